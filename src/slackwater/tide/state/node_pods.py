"""The pods on one node, and what blocks their eviction: PodDisruptionBudgets, annotations, local data and so on."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import PoolKeys, is_daemon
from slackwater.kube.kinds import BUDGETS, Budget
from slackwater.kube.nodes import Node
from slackwater.kube.objects import Kind
from slackwater.kube.pods import DO_NOT_DISRUPT, SAFE_VOLUMES, Pod, effective_requests, resized
from slackwater.kube.selectors import SelectorIndex
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerated
from slackwater.kube.workloads import (
    DEPLOYMENTS,
    REPLICA_SETS,
    STATEFUL_SETS,
    DeploymentSpec,
    ReplicatedSpec,
    WorkloadName,
    workload_of,
)
from slackwater.scheduling.pod_index import PodIndex
from slackwater.scheduling.shapes import ShapedPod
from slackwater.text import grouped
from slackwater.tide.model.marks import FENCE_TAINT
from slackwater.tide.model.pods import (
    deleted_by,
    is_detached,
    is_evictable,
    protection,
    seconds_left,
)
from slackwater.tide.tolerations import toleration

_OWNERS: tuple[Kind[Any], ...] = (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)


@dataclass(frozen=True)
class Hold:
    """Why a pod may not be evicted, and so keeps its node from being drained."""

    cause: str
    """The rest of a sentence that starts with the pod's name."""
    liftable: bool = False
    """An `evictable` entry would lift it, and is a fair remedy."""
    lasting: bool = True
    """It does not end by itself."""


class ReclaimCost(NamedTuple):
    """What reclaiming a node would end. `Loss` explains the fields."""

    protected: int
    priority: float
    wait: float
    work: dict[str, tuple[float, float]]
    """By resource, the requests times their ages `at` a moment, and how much each second adds to that."""
    at: datetime


class NodePods(msgspec.Struct, kw_only=True):
    reschedulable: list[ShapedPod] = []
    """Online pods. A loan must find another node for each."""
    displaced: list[ShapedPod] = []
    """Offline pods that a lent node's taint would delete. A loan evicts them, and finds them no place."""
    offline: list[Pod] = []
    """Pods that a reclaim deletes, or whose grace period it shortens."""
    stopping: list[Pod] = []
    """Other terminating pods that are due within `reclaimGrace`."""
    without_toleration: list[Pod] = []
    """Pods that are not offline, but that a reclaimed node's NoExecute taint would delete."""
    holds: list[tuple[Pod, Hold]] = []
    cost: ReclaimCost | None = None
    """Set where a `ClusterIndex` knows it already."""

    def reclaim_cost(self, rails: GuardRails, now: datetime) -> ReclaimCost:
        if self.cost:
            return self.cost
        # The work of a pod that is terminating is lost already.
        running = [pod for pod in self.offline if not (pod.metadata.deletion_timestamp or is_daemon(pod))]
        work: dict[str, tuple[float, float]] = {}
        for pod in running:
            age = max((now - (pod.status.start_time or now)).total_seconds(), 1)
            for resource, amount in effective_requests(resized(pod.spec, pod)).items():
                done, rate = work.get(resource, (0, 0))
                work[resource] = done + amount * age, rate + (amount if pod.status.start_time else 0)
        waits = (seconds_left(pod, now) for pod in (*self.offline, *self.stopping) if not is_daemon(pod))
        return ReclaimCost(
            protected=sum(protection(pod, rails, now) is not None for pod in running),
            priority=max((pod.spec.priority or 0 for pod in running), default=-math.inf),
            wait=max((max(min(wait, rails.reclaim_grace), 1) for wait in waits), default=0),
            work=work,
            at=now,
        )

    @property
    def evictions(self) -> int:
        return len(self.reschedulable) + len(self.displaced)

    @property
    def hold_lines(self) -> list[str]:
        return sorted([f"{pod.key} {hold.cause}" for pod, hold in self.holds])


class EvictionBlockers:
    """Finds holds. A `started` drain itself uses up PodDisruptionBudgets and replicas, so those then only pace it."""

    def __init__(self, state: ClusterState, pod_index: PodIndex, *, now: datetime, started: bool = False) -> None:
        self._now = now
        self._owners: dict[WorkloadName, DeploymentSpec | ReplicatedSpec] = {
            WorkloadName(kind.name, owner.metadata.namespace, owner.name): owner.spec
            for kind in _OWNERS
            for owner in state.all(kind)
        }
        self._pod_index = pod_index
        self._started = started
        budgets = grouped(
            (each.metadata.namespace, (each.spec.selector, each)) for each in state.all(BUDGETS) if each.spec.selector
        )
        self._budgets = {namespace: SelectorIndex(entries) for namespace, entries in budgets.items()}
        self._replicas: Counter[tuple[str, ...]] = Counter()
        for group in pod_index.groups:
            if group.pods[0].spec.node_name and not group.shape.terminating:
                self._replicas[_controller_key(group.pods[0])] += len(group.pods)

    def of_evicted(self, pod: Pod, rails: GuardRails) -> Hold | None:
        if is_detached(pod):
            return Hold("was taken out of its ReplicaSet by a drain that has not finished", lasting=False)
        if pod.metadata.controller is None:
            return Hold("has no controller, so nothing would replace it")
        if cause := protection(pod, rails, self._now):
            return Hold(cause)
        opted_in = is_evictable(pod, rails)
        if not opted_in and (pod.spec.restart_policy != "Always" or pod.metadata.controller.kind == "Job"):
            return Hold("runs to completion, and holds its node until it ends", lasting=False)
        if cause := self._budget_refusal(pod):
            return Hold(cause, lasting=False)
        if cause := self._unpredictable(pod, rails):
            return Hold(cause)
        cause = None if opted_in else self._disruption(pod, rails)
        return Hold(cause, liftable=True) if cause else None

    def of_daemon(self, pod: Pod, keys: PoolKeys, rails: GuardRails) -> Hold | None:
        """Only a NoExecute taint that the pool's manifest names can delete a DaemonSet's pod."""
        fatal = [taint for taint in keys.taints if deleted_by(taint, pod)]
        if not fatal or (is_evictable(pod, rails) and not protection(pod, rails, self._now)):
            return None
        return Hold(f"would be deleted by the pool's NoExecute taint, unless its DaemonSet gets {toleration(*fatal)}")

    def _budget_refusal(self, pod: Pod) -> str | None:
        """Why the Eviction API would refuse the pod."""
        if pod.status.phase == "Pending":
            return None
        index = self._budgets.get(pod.metadata.namespace)
        budgets = index.matching(pod.metadata.labels) if index else []
        if len(budgets) > 1:
            names = ", ".join(sorted(budget.key for budget in budgets))
            return f"is under more than one PodDisruptionBudget ({names}), so the Eviction API refuses it"
        if not budgets or self._started or _is_evictable_as_unready(pod, budgets[0]):
            return None
        budget = budgets[0]
        if budget.status.disruptions_allowed <= 0:
            return f"is under the PodDisruptionBudget {budget.key}, which allows no disruption"
        observed = budget.status.observed_generation
        if observed is not None and observed < budget.metadata.generation:
            return f"is under the PodDisruptionBudget {budget.key}, whose status is out of date"
        return None

    def _disruption(self, pod: Pod, rails: GuardRails) -> str | None:
        """What an eviction would cost that a rollout does not."""
        workload = _controller_key(pod)
        is_scaled_to_one = (owner := self._owners.get(workload_of(pod))) is not None and owner.replicas == 1
        has_siblings = self._replicas[workload] > 1 or (self._started and not is_scaled_to_one)
        expendable = {name.strip() for name in pod.metadata.annotations.get(SAFE_VOLUMES, "").split(",")} - {""}
        for volume in (volume for volume in pod.spec.volumes if volume.name not in expendable):
            if volume.host_path is not None:
                return "has a hostPath volume"
            is_on_disk = volume.empty_dir and not volume.empty_dir.medium.startswith(("Memory", "HugePages"))
            if is_on_disk and not (has_siblings and workload[1] == "ReplicaSet"):
                return "has an emptyDir on disk"
        if not (has_siblings or rails.evict_sole_replicas):
            return f"is the only pod of its {workload_of(pod).kind}, and evictSoleReplicas is off"
        return None

    def _unpredictable(self, pod: Pod, rails: GuardRails) -> str | None:
        """Why the planner cannot tell where the pod's replacement would go."""
        spec = pod.spec
        if (owner := self._owners.get(workload_of(pod))) and owner.template.spec.node_name:
            return "has a template that sets nodeName, so its replacement would come straight back"
        if spec.resource_claims:
            return "has resource claims, which are not modelled"
        if spec.scheduler_name not in rails.compatible_schedulers:
            return f"uses the scheduler {spec.scheduler_name}, which is not in compatibleSchedulers and is not modelled"
        if claim := self._pod_index.storage.needs(pod).unknown:
            return f"mounts the claim {claim}, whose volume is not known"
        if tolerated(FENCE_TAINT, spec.tolerations):
            return "tolerates every NoSchedule taint, the fence too, so its replacement could come straight back"
        return None


def node_hold(node: Node) -> str | None:
    """Why the node may not be drained, whatever runs on it."""
    if node.is_being_deleted:
        return "the node is being deleted"
    if not node.ready:
        return "the node is not Ready"
    if node.spec.unschedulable:
        return "the node is cordoned"
    if node.metadata.annotations.get(DO_NOT_DISRUPT) == "true":
        return f'the node is annotated {DO_NOT_DISRUPT}: "true"'
    return None


def _is_evictable_as_unready(pod: Pod, budget: Budget) -> bool:
    unready = any(condition.type == "Ready" and condition.status != "True" for condition in pod.status.conditions)
    is_met = budget.status.current_healthy >= budget.status.desired_healthy > 0
    return unready and (is_met or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")


def _controller_key(pod: Pod) -> tuple[str, str, str]:
    controller = pod.metadata.controller
    return (pod.metadata.namespace, controller.kind, controller.name) if controller else ("", "", "")
