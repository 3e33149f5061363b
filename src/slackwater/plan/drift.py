"""Finds drift: sorts a plan's changes by cause, and looks for overdue reclaims and Mid withdrawals."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from slackwater.changes import Cause, Change
from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.units import Share
from slackwater.kube.nodes import NODES, Node, NodeSpec
from slackwater.kube.objects import Condition
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.kube.surges import Surge, is_surged
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.plan.model import Plan
from slackwater.text import listed
from slackwater.tide.model.disruption import Disruptions
from slackwater.tide.model.leases import is_watched
from slackwater.tide.model.marks import Fence, NodeRoleMark, has_room_fence, recorded_owner
from slackwater.tide.model.node_patch import labels_and_taints_patch, node_changes
from slackwater.tide.model.plan import serves_demand
from slackwater.tide.planner import plan_tide

_OVERDUE_AFTER = timedelta(minutes=5)


class Finding(NamedTuple):
    cluster: str
    change: Change


class Drift(msgspec.Struct, frozen=True, kw_only=True):
    plan: Plan
    edited: list[Finding]
    unapplied: list[Finding]
    overdue: list[str]
    waiting: list[str]
    """Online pods that have waited for minutes while nodes are kept for offline work."""
    moved: list[Finding]
    """Changes caused by demand or metrics. They are not drift: the next run applies them."""
    unchecked: list[str]
    """The clusters that are down or unhealthy, or whose usage was not read."""

    @property
    def drifted(self) -> bool:
        return bool(self.edited or self.unapplied or self.overdue or self.waiting)


def find_drift(plan: Plan, declaration: Declaration, snapshot: Snapshot) -> Drift:
    findings: dict[Cause, list[Finding]] = {cause: [] for cause in Cause}
    for name, change in plan.changes():
        findings[change.cause].append(Finding(name, change))
    overdue: list[str] = []
    unread: list[str] = []
    for cluster in declaration.clusters:
        if state := snapshot.reachable.get(cluster.name):
            late = [*_late_reclaims(cluster, state, plan), *_late_withdrawals(cluster, plan)]
            # A watcher has its own view of Prometheus, and evicts within a minute.
            if not is_watched(state, stack=plan.stack, now=plan.now):
                late += _late_evictions(cluster, plan)
                late += _unattended_drains(state, plan.stack)
                unread += _unread_usage(cluster, state, plan)
            else:
                late += _stale_surges(state, plan)
            overdue += [f"{cluster.name}: {line}" for line in late]
            findings[Cause.EDIT] += _unrepaired_edits(cluster.name, state, plan.written)
    for key, planned in plan.written.objects.items():
        overdue += (f"{member}: the rollout of {key} has passed its progress deadline" for member in planned.stalled)
    return Drift(
        plan=plan,
        edited=findings[Cause.EDIT],
        unapplied=findings[Cause.DECLARATION],
        overdue=overdue,
        waiting=list(plan.written.long_waits()),
        moved=findings[Cause.DEMAND],
        unchecked=[*plan.unread(refused=False), *_unhealthy(snapshot), *unread],
    )


def _unhealthy(snapshot: Snapshot) -> Iterator[str]:
    for name, state in snapshot.reachable.items():
        if state.unhealthy:
            yield f"cluster {name} is unhealthy, so only reclaims and withdrawals were checked: {state.unhealthy}"


def _unrepaired_edits(cluster: str, state: ClusterState, plan: Plan) -> Iterator[Finding]:
    """Yield the manual edits that are not among the plan's changes, as it agrees with them or cannot undo them."""
    nodes = state.by_key(NODES)
    for pool in plan.clusters[cluster].pools.values():
        reported = {(change.name, change.target, change.key) for change in pool.changes}
        for node in () if pool.refusal else map(nodes.__getitem__, pool.nodes):
            if mark := NodeRoleMark.read(node):
                applied = replace(pool.goal.pool, name=mark.pool, keys=mark.keys)
                undo = labels_and_taints_patch(node, mark.role, tainted=bool(mark.taints), pool=applied, mark=mark)
                for change in node_changes(node, undo, mark, cause=Cause.DEMAND):
                    if change.cause is Cause.EDIT and (change.name, change.target, change.key) not in reported:
                        yield Finding(cluster, change)


def _late_reclaims(cluster: Cluster, state: ClusterState, plan: Plan) -> Iterator[str]:
    pools = plan.written.clusters[cluster.name].pools
    reclaims = {name: moves for name, pool in pools.items() if (moves := list(filter(serves_demand, pool.moves)))}
    late = _pools_in_need_since(plan.now - _OVERDUE_AFTER, cluster, state, stack=plan.stack) if reclaims else ()
    for name, moves in reclaims.items():
        if name in late:
            yield f"pool {name}: the reclaim of {listed([move.node for move in moves])} is overdue: {moves[0].reason}"


def _pools_in_need_since(then: datetime, cluster: Cluster, state: ClusterState, *, stack: str) -> set[str]:
    old_pods = [pod for pod in state.pods if not _changed_since(then, pod.status.conditions, "PodScheduled")]
    as_it_was = state.replacing({PODS: old_pods, NODES: [_as_of(then, node) for node in state.nodes]})
    # In that state, the capacity of pods that were since replaced looks free. So also try the pods that waited all
    # along against the current pods, without the guard rails, which may only just have started to need a node.
    waiting = [pod for pod in old_pods if not pod.spec.node_name]
    still_waiting = state.replacing({PODS: [*waiting, *(pod for pod in state.pods if pod.spec.node_name)]})
    bare = replace(cluster, pools=tuple(replace(pool, rails=_without_margins(pool.rails)) for pool in cluster.pools))
    plans = (plan_tide(*each, stack=stack, now=then) for each in ((cluster, as_it_was), (bare, still_waiting)))
    return {name for pools in plans for name, pool in pools.items() if any(map(serves_demand, pool.moves))}


def _without_margins(rails: GuardRails) -> GuardRails:
    return replace(rails, min_online_nodes=0, headroom=Share(0, percent=True), forecast=None, windows=())


def _as_of(then: datetime, node: Node) -> Node:
    """Return the node back in service, if it has failed or been cordoned since `then`."""
    failed = not node.ready and _changed_since(then, node.status.conditions, "Ready")
    cordoning = node.metadata.managers_of("spec", "unschedulable") if node.spec.unschedulable else ()
    cordoned = any(each.manager in cordoning and (each.time or then) > then for each in node.metadata.managed_fields)
    if not (failed or cordoned):
        return node
    taints = tuple(taint for taint in node.spec.taints if not taint.key.startswith("node.kubernetes.io/"))
    ready = replace(node.status, conditions=(Condition(type="Ready", status="True"),))
    return replace(node, spec=NodeSpec(taints=taints), status=ready)


def _changed_since(then: datetime, conditions: Iterable[Condition], kind: str) -> bool:
    return any(each.type == kind and (each.last_transition_time or then) > then for each in conditions)


def _unattended_drains(state: ClusterState, stack: str) -> Iterator[str]:
    """Only a run ends a drain, and until then a surged pod may outlast a rollout or a scale to 0."""
    for node in state.nodes:
        owner = recorded_owner(node, NodeRoleMark.read(node))
        if not owner or owner[0] != stack:
            continue
        fence = Fence.read(node)
        if surged := [pod.key for pod in state.pods_on(node.name) if is_surged(pod)]:
            yield f"no watcher is alive to finish moving {listed(surged)}, which runs outside its ReplicaSet"
        elif fence and fence.moved:
            yield f"no watcher is alive to finish the drain of {node.name}, which stays fenced until the next apply"
        elif has_room_fence(node):
            yield f"no watcher is alive to take the fence off {node.name}, which keeps room for pods that waited"


def _stale_surges(state: ClusterState, plan: Plan) -> Iterator[str]:
    """A watcher puts these back within seconds, but the Lease of one that was killed lasts a minute more."""
    surged = [pod for pod in state.pods if (surge := Surge.read(pod)) and surge.stack == plan.stack and is_surged(pod)]
    if not surged:
        return
    disruptions = Disruptions(state, now=plan.now)
    for pod in surged:
        if (cause := disruptions.why_stale(pod)) and not disruptions.must_stay_out(pod):
            yield f"{pod.key} runs outside its ReplicaSet, though {cause}"


def _late_withdrawals(cluster: Cluster, plan: Plan) -> Iterator[str]:
    if (mid := plan.written.clusters[cluster.name].mid) is None:
        return
    deadline = plan.now - _OVERDUE_AFTER
    withdrawn = {
        change.name
        for change in mid.changes
        if change.cause is Cause.DEMAND and change.key in (MID_CPU, MID_MEMORY) and change.new is None
    }
    # Nothing records when a NodeMetric or a series was deleted, so such a withdrawal always counts as overdue.
    if late := sorted(node for node in withdrawn if node not in mid.stale_since or mid.stale_since[node] < deadline):
        yield f"the withdrawal of Mid from {listed(late)} is overdue: there are no fresh metrics"


def _late_evictions(cluster: Cluster, plan: Plan) -> Iterator[str]:
    mid = plan.written.clusters[cluster.name].mid
    for node, shortage in mid.shortages.items() if mid else ():
        if victims := shortage.victims():
            yield f"no watcher is alive to evict {listed(victims)} from {node}: {shortage.reason}"


def _unread_usage(cluster: Cluster, state: ClusterState, plan: Plan) -> Iterator[str]:
    is_needed = cluster.has_mid_from_prometheus and plan.written.clusters[cluster.name].mid
    if is_needed and not (state.usage and state.usage.peaks and not state.usage.fault):
        fault = (state.usage and state.usage.fault) or "its usage was not read from Prometheus"
        yield f"Mid in {cluster.name} was not checked: {fault}"
