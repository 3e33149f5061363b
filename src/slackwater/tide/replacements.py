"""Follows the workloads whose pods a drain has moved, from its fences' records and the cluster alone.

A pod does not say which pod it replaces, so a workload counts as replaced once it has as many available as before.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from slackwater.declaration.units import format_duration
from slackwater.kube.controllers import CONTROLLER_KINDS
from slackwater.kube.objects import Condition
from slackwater.kube.owners import Workload
from slackwater.kube.pods import PODS, Pod, PodStatus
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import SURGE, controller_of
from slackwater.kube.workloads import WorkloadName
from slackwater.tide.model.disruption import Disruptions
from slackwater.tide.model.marks import Moved
from slackwater.tide.model.pods import is_overdue


class Replacement:
    """One workload's way back to the replicas that it had."""

    def __init__(self, workload: Workload, record: Moved, now: datetime) -> None:
        self.workload = workload
        self._record = record
        self._now = now

    @property
    def is_done(self) -> bool:
        surged = sum(self.workload.is_available(pod, self._now) for pod in self.workload.surged)
        return self.workload.available(self._now) - surged >= self._wanted

    @property
    def is_late(self) -> bool:
        return self._now > self._record.deadline and not self.is_done

    @property
    def is_under_way(self) -> bool:
        """Whether only time is needed: a pod is starting, or an evicted one is within its grace period."""
        return self._now <= self._record.deadline and bool(self._stopping or self.workload.starting(self._now))

    @property
    def is_bound(self) -> bool:
        return self.is_done or not (self._to_be_made or self._unbound)

    @property
    def refused(self) -> Pod | None:
        """A replacement that the scheduler has found no node for."""
        if self.is_done:
            return None
        return next((pod for pod in self._unbound if any(map(_is_refusal, pod.status.conditions))), None)

    @property
    def is_stuck(self) -> bool:
        """A refusal counts only once the evicted pod has gone, whose zone, port or volume its replacement may need."""
        return self.refused is not None and not self._stopping

    @property
    def is_unmade(self) -> bool:
        """Its controller has had no reason to wait, and has made no replacement. A quota or a webhook may refuse it."""
        return bool(self._to_be_made) and not self._stopping

    def placeholders(self) -> Iterator[Pod]:
        """Yield a pod for each replacement that does not exist yet, since it needs room too."""
        examples = [*self.workload.terminating, *self.workload.surged]
        sibling = next(self.workload.pods, None)
        for number in range(self._to_be_made):
            if number < len(examples):
                yield _placeholder(examples[number], number)
            elif sibling:
                yield _placeholder(sibling.replica(), number)

    def __str__(self) -> str:
        name = self.workload.name
        if refused := self.refused:
            return f"{refused.key}, a replacement in {name}, cannot be scheduled"
        if not (starting := self.workload.starting(self._now)):
            return f"{name} has not replaced the pod that was moved; its controller's Events may say why"
        if self.is_late:
            deadline = format_duration(self.workload.rollout.progress_deadline)
            return f"{starting[0].key}, a replacement in {name}, has not become ready within {deadline}"
        return f"{starting[0].key}, a replacement in {name}, has not become ready"

    @property
    def _wanted(self) -> int:
        """A workload that has been scaled down or deleted makes fewer replacements, or none."""
        workload = self.workload
        is_deleted = workload.name.kind in CONTROLLER_KINDS and not (workload.groups or workload.terminating)
        return (
            min(self._record.replicas, workload.desired)
            if workload.controllers or is_deleted
            else self._record.replicas
        )

    @property
    def _to_be_made(self) -> int:
        return max(self._wanted - self.workload.replicas, 0)

    @property
    def _unbound(self) -> list[Pod]:
        return [pod for pod in self.workload.pods if not pod.spec.node_name]

    @property
    def _stopping(self) -> list[Pod]:
        return [pod for pod in self.workload.terminating if not is_overdue(pod, self._now)]


def replacements(disruptions: Disruptions, moved: Mapping[str, Moved], now: datetime) -> dict[str, Replacement]:
    owners = disruptions.owners
    return {name: Replacement(owners.named(WorkloadName.parse(name)), record, now) for name, record in moved.items()}


def with_placeholders(state: ClusterState, awaited: Mapping[str, Replacement]) -> ClusterState:
    placeholders = [pod for replacement in awaited.values() for pod in replacement.placeholders()]
    return state.replacing({PODS: [*state.all(PODS), *placeholders]}) if placeholders else state


def _is_refusal(condition: Condition) -> bool:
    return (condition.type, condition.status) == ("PodScheduled", "False")


def _placeholder(pod: Pod, number: int) -> Pod:
    controller = controller_of(pod)
    metadata = replace(
        pod.metadata,
        name=f"{pod.name} (replacement {number + 1})",
        uid="",
        deletion_timestamp=None,
        annotations={key: value for key, value in pod.metadata.annotations.items() if key != SURGE},
        owner_references=(replace(controller, controller=True),) if controller else (),
    )
    return Pod(metadata=metadata, spec=replace(pod.spec, node_name=""), status=PodStatus(phase="Pending"))
