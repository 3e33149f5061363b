"""The pods on each node of a pool, by what a loan or a reclaim would do to them.

Why a pod may not be evicted, and so holds its node.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import compress, repeat
from typing import Any

import numpy as np

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import PoolKeys, is_daemon, is_offline, requires
from slackwater.kube.kinds import BUDGETS, Budget
from slackwater.kube.nodes import Node
from slackwater.kube.objects import Kind
from slackwater.kube.pods import DO_NOT_DISRUPT, SAFE_VOLUMES, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerated, tolerates_forever
from slackwater.kube.workloads import (
    DEPLOYMENTS,
    REPLICA_SETS,
    STATEFUL_SETS,
    DeploymentSpec,
    ReplicatedSpec,
    WorkloadName,
    workload_of,
)
from slackwater.scheduling.allocation import Batch
from slackwater.scheduling.pod_index import PodIndex
from slackwater.scheduling.shapes import ShapedPod
from slackwater.tide.model.marks import FENCE_TAINT
from slackwater.tide.model.pods import (
    belongs_to_node,
    deleted_by,
    is_detached,
    is_due,
    is_evictable,
    is_labelled_online,
    is_overdue,
    is_static,
    protection,
    selects,
)
from slackwater.tide.state.pools import PoolState

_OWNERS: tuple[Kind[Any], ...] = (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)


@dataclass(frozen=True)
class Hold:
    cause: str
    """The rest of a sentence that starts with the pod's name."""
    liftable: bool = False
    """An `evictable` entry would lift it, and is a fair remedy."""
    lasting: bool = True
    """It does not end by itself."""


class EvictionBlockers:
    """A drain that has `started` closes budgets and thins workloads itself. Those then pace it, and hold nothing."""

    def __init__(self, state: ClusterState, pod_index: PodIndex, *, now: datetime, started: bool = False) -> None:
        self._now = now
        self._owners: dict[WorkloadName, DeploymentSpec | ReplicatedSpec] = {
            WorkloadName(kind.name, owner.metadata.namespace, owner.name): owner.spec
            for kind in _OWNERS
            for owner in state.all(kind)
        }
        self._pod_index = pod_index
        self._started = started
        self._budgets: dict[tuple[str, tuple[str, str] | None], list[Budget]] = defaultdict(list)
        for budget in state.all(BUDGETS):
            if selector := budget.spec.selector:
                self._budgets[budget.metadata.namespace, min(selector.match_labels.items(), default=None)].append(
                    budget
                )
        self._replicas: Counter[tuple[str, ...]] = Counter()
        for group in pod_index.groups:
            if group.pods[0].spec.node_name and not group.shape.terminating:
                self._replicas[_workload(group.pods[0])] += len(group.pods)

    def of_evicted(self, pod: Pod, rails: GuardRails) -> Hold | None:
        if is_detached(pod):
            return Hold("was taken out of its ReplicaSet by a drain that has not finished", lasting=False)
        if pod.metadata.controller is None:
            return Hold("has no controller, so nothing would replace it")
        if cause := protection(pod, rails, self._now):
            return Hold(cause)
        is_free = is_evictable(pod, rails)
        if not is_free and (pod.spec.restart_policy != "Always" or pod.metadata.controller.kind == "Job"):
            return Hold("runs to completion, and holds its node until it ends", lasting=False)
        if cause := self._refusal(pod):
            return Hold(cause, lasting=False)
        if cause := self._unknown(pod, rails):
            return Hold(cause)
        cause = None if is_free else self._loss(pod, rails)
        return Hold(cause, liftable=True) if cause else None

    def of_daemon(self, pod: Pod, keys: PoolKeys, rails: GuardRails) -> Hold | None:
        """Only a NoExecute taint that the pool's manifest names can delete a DaemonSet's pod."""
        fatal = [taint for taint in keys.taints if deleted_by(taint, pod)]
        if not fatal or (is_evictable(pod, rails) and not protection(pod, rails, self._now)):
            return None
        wanted = " and ".join(f"{{key: {taint.key}, operator: Exists}}" for taint in fatal)
        return Hold(
            f"would be deleted by the pool's NoExecute taint, unless its DaemonSet gets the toleration {wanted}"
        )

    def _refusal(self, pod: Pod) -> str | None:
        """What the Eviction API would answer."""
        if pod.status.phase == "Pending":
            return None
        shortlists = (
            self._budgets.get((pod.metadata.namespace, label), ()) for label in (None, *pod.metadata.labels.items())
        )
        budgets = [budget for shortlist in shortlists for budget in shortlist if budget.covers(pod)]
        if len(budgets) > 1:
            names = ", ".join(sorted(budget.key for budget in budgets))
            return f"is under more than one PodDisruptionBudget ({names}), so the Eviction API refuses it"
        if not budgets or self._started or _may_go_unready(pod, budgets[0]):
            return None
        budget = budgets[0]
        if budget.status.disruptions_allowed <= 0:
            return f"is under the PodDisruptionBudget {budget.key}, which allows no disruption"
        observed = budget.status.observed_generation
        if observed is not None and observed < budget.metadata.generation:
            return f"is under the PodDisruptionBudget {budget.key}, whose status is out of date"
        return None

    def _loss(self, pod: Pod, rails: GuardRails) -> str | None:
        """What an eviction would cost that a rollout does not."""
        workload = _workload(pod)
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

    def _unknown(self, pod: Pod, rails: GuardRails) -> str | None:
        """What keeps us from saying where the pod's replacement would go."""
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


def _may_go_unready(pod: Pod, budget: Budget) -> bool:
    unready = any(condition.type == "Ready" and condition.status != "True" for condition in pod.status.conditions)
    is_met = budget.status.current_healthy >= budget.status.desired_healthy > 0
    return unready and (is_met or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")


def _workload(pod: Pod) -> tuple[str, str, str]:
    controller = pod.metadata.controller
    return (pod.metadata.namespace, controller.kind, controller.name) if controller else ("", "", "")


@dataclass(kw_only=True, slots=True)
class NodePods:
    reschedulable: list[ShapedPod] = field(default_factory=list)
    """Online work: a loan must find each a place."""
    displaced: list[ShapedPod] = field(default_factory=list)
    """Offline pods that a lent node's taint would delete. A loan evicts them, and finds them no place."""
    offline: list[ShapedPod] = field(default_factory=list)
    """What a reclaim ends, or hastens if it is terminating already."""
    stopping: list[ShapedPod] = field(default_factory=list)
    """Other terminating pods that are due within `reclaimGrace`."""
    fixed: list[ShapedPod] = field(default_factory=list)
    """Takes room but is not online work, and outlasts a reclaim."""
    unshielded: list[ShapedPod] = field(default_factory=list)
    """Not offline work, yet a reclaimed node's taint would delete it."""
    holds: list[tuple[Pod, Hold]] = field(default_factory=list)

    @property
    def evictions(self) -> int:
        return len(self.reschedulable) + len(self.displaced)

    @property
    def hold_lines(self) -> list[str]:
        return sorted(f"{pod.key} {hold.cause}" for pod, hold in self.holds)


def classify_pods(
    pools: Sequence[PoolState], pod_index: PodIndex, holds: EvictionBlockers, *, now: datetime
) -> tuple[dict[int, NodePods], dict[str, list[Batch]]]:
    """Each member's tenants, by the node's index; and all the members' together, by the name of their list.

    A family is judged once for all its pods on like nodes.
    """
    node_pods = {pool_node.index: NodePods() for pool in pools for pool_node in pool.pool_nodes}
    settings: dict[tuple[PoolState, bool, bool], int] = {}
    setting_of = np.full(len(pod_index.node_names) + 1, -1)  # the last is for UNBOUND
    for pool in pools:
        for pool_node in pool.pool_nodes:
            was_offline = pool_node.was is not None and not pool_node.was.serves_online
            setting = pool, was_offline, pool.declared.keys.evict_online_taint in pool_node.node.spec.taints
            setting_of[pool_node.index] = settings.setdefault(setting, len(settings))
    by_code, batches = list(settings), defaultdict[str, list[Batch]](list)
    for group in pod_index.groups:
        codes = setting_of[group.nodes].tolist()
        for code in sorted(set(codes) - {-1}):
            there = list(map(code.__eq__, codes))
            pods, nodes = list(compress(group.pods, there)), list(compress(group.nodes, there))
            pool, was_offline, tainted = by_code[code]
            if group.shape.terminating:
                for node, pod in zip(nodes, pods, strict=True):
                    batches[kind := _judge_terminating(pod, pool, now)].append((group.shape, [node]))
                    getattr(node_pods[node], kind).append((group.shape, pod))
                continue
            kinds, hold = _judge(pods[0], holds, pool, was_offline=was_offline, tainted=tainted)
            for kind in kinds:
                batches[kind].append((group.shape, nodes))
                for node, shaped_pod in zip(nodes, zip(repeat(group.shape), pods), strict=True):
                    getattr(node_pods[node], kind).append(shaped_pod)
            if hold:
                for node, pod in zip(nodes, pods, strict=True):
                    node_pods[node].holds.append((pod, hold))
    return node_pods, batches


def _judge_terminating(pod: Pod, pool: PoolState, now: datetime) -> str:
    if is_offline(pod, pool.declared.keys) and not (belongs_to_node(pod) or is_overdue(pod, now)):
        return "offline"
    return "stopping" if is_due(pod, now, within=pool.rails.reclaim_grace) else "fixed"


def _judge(
    pod: Pod, holds: EvictionBlockers, pool: PoolState, *, was_offline: bool, tainted: bool
) -> tuple[list[str], Hold | None]:
    """The lists of `NodePods` that the pod is in, and why it holds its node."""
    keys, rails = pool.declared.keys, pool.rails
    if is_static(pod):
        return ["fixed"], None
    if is_daemon(pod) and was_offline and requires(pod, keys.offline_label):
        return ["offline"], None
    if is_offline(pod, keys) and not is_daemon(pod):
        if deleted_by(keys.evict_online_taint, pod) and not tainted:
            return ["offline", "displaced"], holds.of_evicted(pod, rails)
        return ["offline"], None
    kinds = ["unshielded"] if keys.evict_offline_taint and deleted_by(keys.evict_offline_taint, pod) else []
    if is_daemon(pod):
        return [*kinds, "fixed"], holds.of_daemon(pod, keys, rails)
    may_stay = tolerates_forever(keys.evict_online_taint, pod.spec.tolerations)
    if not may_stay or is_labelled_online(pod) or selects(pod, keys.online_label):
        return [*kinds, "reschedulable"], holds.of_evicted(pod, rails)
    return [*kinds, "fixed"], None
