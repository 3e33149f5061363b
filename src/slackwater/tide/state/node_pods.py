"""The pods on one node, and what blocks their eviction: PodDisruptionBudgets, annotations, local data and so on."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import PoolKeys, is_daemon
from slackwater.declaration.units import format_duration
from slackwater.kube.kinds import Budget
from slackwater.kube.nodes import Node
from slackwater.kube.owners import Owners
from slackwater.kube.pods import DO_NOT_DISRUPT, SAFE_VOLUMES, Pod, effective_requests, resized
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import controller_of, replica_set_of
from slackwater.kube.taints import tolerated
from slackwater.scheduling.pod_index import PodIndex
from slackwater.scheduling.shapes import ShapedPod
from slackwater.text import counted
from slackwater.tide.model.disruption import Disruptions
from slackwater.tide.model.marks import FENCE_TAINT
from slackwater.tide.model.pods import (
    deleted_by,
    is_evictable,
    is_mid_batch,
    protection,
    runs_to_completion,
    seconds_left,
)
from slackwater.tide.tolerations import toleration

# With the default cooldown, the longest wait after a failed loan is 21 hours.
_MOST_DOUBLINGS = 7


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
    """Online pods, each with the shape of its replacement. A loan must find another node for that."""
    displaced: list[ShapedPod] = []
    """Batch pods on Mid, and offline pods that a lent node's taint would delete. A loan finds them no place."""
    offline: list[Pod] = []
    """Pods that a reclaim deletes, or whose grace period it shortens."""
    rank: float = -math.inf
    """The highest `offline_rank` among those."""
    spared: list[Pod] = []
    """Offline pods that this plan leaves running. `PlanningContext.spare` moves them here."""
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
        running = self.running_work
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
    def running_work(self) -> list[Pod]:
        """The offline pods that have work to lose. That of a terminating pod is lost already."""
        return [pod for pod in self.offline if not (pod.metadata.deletion_timestamp or is_daemon(pod))]

    @property
    def evictions(self) -> int:
        return len(self.reschedulable) + len(self.displaced)

    @property
    def hold_lines(self) -> list[str]:
        return sorted([f"{pod.key} {hold.cause}" for pod, hold in self.holds])


class EvictionBlockers:
    """Finds holds. A `started` drain itself uses up PodDisruptionBudgets and replicas, so those then only pace it."""

    def __init__(
        self,
        state: ClusterState,
        pod_index: PodIndex,
        *,
        now: datetime,
        started: bool = False,
        owners: Owners | None = None,
    ) -> None:
        self.disruptions = Disruptions(state, now=now, owners=owners)
        self._pod_index = pod_index
        self._now = now
        self._started = started

    def of_evicted(self, pod: Pod, rails: GuardRails) -> Hold | None:
        if controller_of(pod) is None:
            return Hold("has no controller, so nothing would replace it")
        if cause := self._protection(pod, rails):
            return Hold(cause)
        if is_mid_batch(pod):
            cause = self._budget_refusal(pod)
            return Hold(cause, lasting=False) if cause else None
        opted_in = is_evictable(pod, rails)
        if not opted_in and runs_to_completion(pod):
            return Hold("runs to completion, and holds its node until it ends", lasting=False)
        if cause := self._budget_refusal(pod):
            return Hold(cause, lasting=False)
        if cause := self._unpredictable(pod, rails):
            return Hold(cause)
        if not self._started and (quota := self.disruptions.full_quota(pod)):
            return Hold(f"cannot be replaced, as the ResourceQuota {quota} has no room for its replacement")
        if not opted_in and (cause := self._disruption(pod, rails)):
            return Hold(cause, liftable=True)
        cause = self._bad_moment(pod, rails)
        return Hold(cause, lasting=False) if cause else None

    def of_surged(self, pod: Pod) -> Hold | None:
        if cause := self.disruptions.why_stale(pod):
            stays_out = self.disruptions.must_stay_out(pod)
            fate = "serves outside its ReplicaSet until it is replaced" if stays_out else "goes back to its ReplicaSet"
            return Hold(f"{fate}, as {cause}", lasting=False)
        return (
            None if self._started else Hold("is outside its ReplicaSet until its replacement is ready", lasting=False)
        )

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
        budgets = self.disruptions.budgets(pod)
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

    def _protection(self, pod: Pod, rails: GuardRails) -> str | None:
        if cause := protection(pod, rails, self._now):
            return cause
        for mate in self.disruptions.owners.of(pod).mates(pod):
            if cause := protection(mate, rails, self._now):
                return f"restarts together with {mate.key}, which {cause}"
        return None

    def _disruption(self, pod: Pod, rails: GuardRails) -> str | None:
        """What an eviction would cost that a rollout does not."""
        workload = self.disruptions.owners.of(pod)
        is_sole = self.disruptions.is_sole(pod)
        if pod.spec.volumes and (cause := _local_data(pod, is_sole=is_sole)):
            return cause
        if pod.spec.volumes and (claim := self.disruptions.claim_on_host_path(pod)):
            return f"mounts the claim {claim}, whose hostPath volume would not follow it"
        if pod.spec.volumes and (claim := self.disruptions.claim_shared_on_node(pod)):
            return f"shares the claim {claim} with another pod, and only one node can attach it"
        if is_sole and rails.evict_sole_replicas:
            return None
        if is_sole and workload.mates(pod):
            return f"would restart all of its {workload.name.kind}, and evictSoleReplicas is off"
        if is_sole:
            return f"is the only pod of its {workload.name.kind}, and evictSoleReplicas is off"
        if self.disruptions.needs_surge(pod) and (cause := self.disruptions.why_no_surge(pod)):
            return f"must be replaced before it goes, by its {workload.name.kind}'s strategy, but {cause}"
        return None

    def _bad_moment(self, pod: Pod, rails: GuardRails) -> str | None:
        """Why the pod's workload must be left alone for now."""
        workload = self.disruptions.owners.of(pod)
        if workload.is_rolling_out:
            return f"belongs to {workload.name}, which is being rolled out"
        if self._started:
            return None
        failures = self.disruptions.failures
        if failure := failures.get(str(workload.name)) if failures else None:
            wait = rails.cooldown * 2 ** min(failure.count, _MOST_DOUBLINGS)
            left = wait - (self._now - failure.at).total_seconds()
            if left > 0:
                failed = f"the last {counted(failure.count, 'loan')} failed" if failure.count > 1 else "a loan failed"
                return f"belongs to {workload.name}, for which {failed}; the next try is in {format_duration(left)}"
        return self.disruptions.obstacle(pod)

    def _unpredictable(self, pod: Pod, rails: GuardRails) -> str | None:
        """Why the planner cannot tell where the pod's replacement would go."""
        spec = pod.spec
        if (controller := self.disruptions.owners.controller(pod)) and controller.spec.template.spec.node_name:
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


def _local_data(pod: Pod, *, is_sole: bool) -> str | None:
    expendable = {name.strip() for name in pod.metadata.annotations.get(SAFE_VOLUMES, "").split(",")} - {""}
    for volume in pod.spec.volumes:
        if volume.name in expendable:
            continue
        if volume.host_path is not None:
            return "has a hostPath volume"
        is_on_disk = volume.empty_dir and not volume.empty_dir.medium.startswith(("Memory", "HugePages"))
        # Each rollout of a ReplicaSet discards its pods' scratch space, and the other replicas have their own.
        if is_on_disk and (is_sole or replica_set_of(pod) is None):
            return "has an emptyDir on disk"
    return None


def _is_evictable_as_unready(pod: Pod, budget: Budget) -> bool:
    unready = any(condition.type == "Ready" and condition.status != "True" for condition in pod.status.conditions)
    is_met = budget.status.current_healthy >= budget.status.desired_healthy > 0
    return unready and (is_met or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")
