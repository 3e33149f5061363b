"""Follows evicted pods until their controllers have replaced them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from slackwater.kube.pods import PODS, Pod, PodStatus
from slackwater.kube.state import ClusterState
from slackwater.tide.pod_types import is_overdue


@dataclass(frozen=True)
class Debt:
    """An evicted pod whose replacement does not run yet."""

    evicted: Pod
    replacement: Pod | None
    is_stopping: bool = False
    """The evicted pod is still within its grace period."""

    @property
    def is_bound(self) -> bool:
        return self.replacement is not None and bool(self.replacement.spec.node_name)

    @property
    def is_refused(self) -> bool:
        conditions = self.replacement.status.conditions if self.replacement and not self.is_bound else ()
        return any((each.type, each.status) == ("PodScheduled", "False") for each in conditions)

    def __str__(self) -> str:
        if self.replacement is None:
            return f"{self.evicted.key} has not been replaced"
        state = "has not become ready" if self.is_bound else "cannot be scheduled"
        return f"{self.replacement.key}, which replaces {self.evicted.key}, {state}"


class Replacements:
    """Pods do not say which one they replace, so a controller's new pods answer for its evicted ones in turn."""

    def __init__(self) -> None:
        self.debts: list[Debt] = []
        self._evicted: dict[str, list[Pod]] = defaultdict(list)
        self._earlier: dict[str, set[str]] = {}
        self._pods: dict[str, list[Pod]] = {}
        self._serving: Counter[str] = Counter()
        self._owing: set[str] = set()

    def observe(self, state: ClusterState) -> None:
        self._pods = defaultdict(list)
        for pod in state.all(PODS):
            self._pods[_controller(pod)].append(pod)
        self._serving = Counter(_controller(pod) for pod in state.pods if _serves(pod))
        now, terminating = datetime.now(UTC), (pod for pod in state.pods if pod.metadata.deletion_timestamp)
        stopping = {pod.metadata.uid for pod in terminating if not is_overdue(pod, now)}
        self.debts = []
        for controller, evicted in self._evicted.items():
            new = [pod for pod in self._pods[controller] if pod.metadata.uid not in self._earlier[controller]]
            done = sum(_serves(pod) or pod.status.phase == "Succeeded" for pod in new)
            starting = (pod for pod in new if not (_serves(pod) or pod.finished or pod.metadata.deletion_timestamp))
            self.debts += [Debt(pod, next(starting, None), pod.metadata.uid in stopping) for pod in evicted[done:]]
        self._owing = {_controller(debt.evicted) for debt in self.debts}

    def expect(self, evicted: Pod) -> None:
        controller = _controller(evicted)
        if controller not in self._earlier:
            self._earlier[controller] = {pod.metadata.uid for pod in self._pods[controller]}
        self._evicted[controller].append(evicted)
        self._serving[controller] -= _serves(evicted)
        self._owing.add(controller)
        self.debts.append(Debt(evicted, None))

    def is_last_standing(self, pod: Pod) -> bool:
        """Evicting it now would take its workload down, which no budget may be there to prevent."""
        controller = _controller(pod)
        return controller in self._owing and _serves(pod) and self._serving[controller] <= 1

    def with_unborn(self, state: ClusterState) -> ClusterState:
        """The state with a stand-in for each replacement that is yet to be created, which needs its room too."""
        unborn = [_stand_in(debt.evicted) for debt in self.debts if debt.replacement is None]
        return ClusterState({**state.objects, PODS: [*state.all(PODS), *unborn]}) if unborn else state


def _controller(pod: Pod) -> str:
    controller = pod.metadata.controller
    return controller.uid if controller else ""


def _serves(pod: Pod) -> bool:
    return pod.ready and not pod.metadata.deletion_timestamp


def _stand_in(pod: Pod) -> Pod:
    return Pod(
        metadata=replace(pod.metadata, name=f"{pod.name} (its replacement)", uid="", deletion_timestamp=None),
        spec=replace(pod.spec, node_name=""),
        status=PodStatus(phase="Pending"),
    )
