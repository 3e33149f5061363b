"""Helpers for unbound pods: which nodes could take them, and warnings about those that must go on waiting."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

import numpy as np

from slackwater.declaration.pools import is_offline, requires
from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Mask, Numbers, mask_of
from slackwater.scheduling.pod_index import UNBOUND, ShapeGroup, as_scheduled
from slackwater.scheduling.shapes import Shape
from slackwater.scheduling.simulate import EvictionOrder
from slackwater.text import grouped, listed
from slackwater.tide.model.plan import Waiting
from slackwater.tide.model.pods import has_started_since, is_admitted, is_labelled_online, is_overdue
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode, PoolState
from slackwater.tide.state.unlisted_devices import with_unknown_devices

_OUTRANKED = "the batch work on its lent node has a higher priority; give its DaemonSet a priority class above that"
_LONG_WAIT = timedelta(minutes=5)
_SHORTEST_PAUSE = timedelta(seconds=5)
_LONGEST_PAUSE = timedelta(hours=1)


def unbound(allocation: Allocation, groups: Iterable[ShapeGroup]) -> list[ShapeGroup]:
    """The groups' pods without their nodes, the hardest to place first."""
    pods = [(group.shape, pod) for group in groups for pod in group.pods]
    return EvictionOrder(allocation).groups([(UNBOUND, pods)], staying=allocation.taking)


def refused_since(pod: Pod, now: datetime) -> datetime:
    return (pod.refusal and pod.refusal.last_transition_time) or now


def could_take(context: PlanningContext, allocation: Allocation, shape: Shape, free: Numbers | None = None) -> Mask:
    """The nodes that would have room for the pod if they ran only their `fixed` pods, or else had `free`."""
    free = context.pod_index.allocatable - context.fixed if free is None else free
    none = np.zeros(context.size, dtype=np.bool_)
    return allocation.copy(fenced=none, absent=none).fits(shape, free)


def _might_take(context: PlanningContext, allocation: Allocation, group: ShapeGroup, free: Numbers) -> Mask:
    """Like `could_take`, with the nodes that may have a device which they do not list."""
    hoped = with_unknown_devices(context, group, free)
    return could_take(context, allocation, group.shape, free if hoped is None else hoped)


def _stuck_offline_pods(context: PlanningContext) -> dict[int, list[Pod]]:
    """By node, the offline pods that have outlived their grace period. No plan counts on their room."""
    return grouped(
        (node, pod)
        for node, pool_node in context.pool_nodes.items()
        for pod in context.state.pods_on(pool_node.name)
        if pod.metadata.deletion_timestamp and is_overdue(pod, context.now) and is_offline(pod, pool_node.pool.keys)
    )


def _free_without(context: PlanningContext, stuck: Mapping[int, list[Pod]]) -> Numbers:
    """What the nodes would have free if they ran only their `fixed` pods, and the `stuck` ones went."""
    free = context.pod_index.allocatable - context.fixed
    for node, pods in stuck.items():
        free[:, node] += context.pod_index.rows_of([as_scheduled(pod) for pod in pods]).sum(axis=1)
    return free


def could_be_online(context: PlanningContext) -> Mask:
    return context.having(Role.RESERVE_ONLINE, Role.ONLINE, Role.OFFLINE)


def waiting_out_a_pause(context: PlanningContext) -> dict[Shape, list[PoolNode]]:
    """Return the waiting pods for which room was just made in vain, with the nodes that offline pods took again.

    That happens where no fence could keep the room, and the scheduler may prefer such pods on every node, every time.
    So no work is ended for the waiting pods, on any node, until they have waited as long again.
    """
    pool_nodes = context.pool_nodes.values() if context.pending.demand else ()
    retaken = [pool_node for pool_node in pool_nodes if _is_retaken(context, pool_node)]
    if not retaken:
        return {}
    paused: dict[Shape, list[PoolNode]] = {}
    reclaimed = context.live.copy(nodes=context.all_online)
    for group in context.pending.demand:
        since = max(refused_since(pod, context.now) for pod in group.pods)
        if recent := [pool_node for pool_node in retaken if _is_too_soon(pool_node, since, context.now)]:
            suitable = could_take(context, reclaimed, group.shape)
            if theirs := [pool_node for pool_node in recent if suitable[pool_node.index]]:
                paused[group.shape] = theirs
    return paused


def _is_retaken(context: PlanningContext, pool_node: PoolNode) -> bool:
    last = pool_node.last_reclaim
    if not last or pool_node.was_offline:
        return False
    running = (pod for pod in pool_node.pods.offline if not pod.metadata.deletion_timestamp)
    # One that selects lent nodes came just before the reclaim, and cannot come again.
    unconfined = (pod for pod in running if not requires(pod, pool_node.pool.keys.offline_label))
    if not any(has_started_since(pod, last.at) for pod in unconfined):
        return False
    # Where the room was kept for a pod that came, offline pods have taken only what it left.
    return not has_served(context, pool_node, since=last.at)


def has_served(context: PlanningContext, pool_node: PoolNode, *, since: datetime) -> bool:
    """Whether a pod that the node's room was kept for has started on it since then."""
    newcomers = (pod for pod in context.state.pods_on(pool_node.name) if has_started_since(pod, since))
    return any(is_admitted(pod, pool_node.name) for pod in newcomers)


def _is_too_soon(pool_node: PoolNode, since: datetime, now: datetime) -> bool:
    last = pool_node.last_reclaim
    if not last or last.at < since:
        return False
    return now - last.at < min(max(last.at - since, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def warn_of_retaken(context: PlanningContext) -> None:
    retaken = {pool_node for pool_nodes in waiting_out_a_pause(context).values() for pool_node in pool_nodes}
    for pool, names in grouped((pool_node.pool, pool_node.name) for pool_node in retaken).items():
        label = pool.keys.offline_label
        pool.warnings.append(
            f"new offline pods have taken the room that was made on {listed(sorted(names))}, so room is made less and "
            f"less often; give them the nodeSelector {label.key}: {label.value}, which keeps them off online nodes"
        )


def pod_names(group: ShapeGroup) -> str:
    return listed([pod.key for pod in group.pods])


def warn_of_unserved(
    context: PlanningContext, allocation: Allocation, groups: Collection[ShapeGroup], obstacles: Mapping[Shape, str]
) -> None:
    """Tell the pools that waiting pods select why no reclaim helps them, and the `obstacles` to making room."""
    usable, emptied = could_be_online(context), context.pod_index.allocatable - context.fixed
    stuck = _stuck_offline_pods(context) if groups else {}
    for group in groups:
        able = set(context.pools_with(could_take(context, allocation, group.shape) & usable))
        hopeful = set(context.pools_with(_might_take(context, allocation, group, emptied) & usable))
        freed = could_take(context, allocation, group.shape, _free_without(context, stuck)) & usable
        blocking = grouped((context.pool_of[node], pod.key) for node in stuck if freed[node] for pod in stuck[node])
        names = pod_names(group)
        for pool in _pools_to_warn(context, group):
            if kept := [node.name for node in pool.pool_nodes if _is_kept_for(node, group)]:
                cause = f"room is still being made on {listed(kept)}"
            elif pool in blocking:
                cause = f"its room is held by {listed(blocking[pool], most=3)}, which should have stopped by now"
            elif pool in able:
                cause = "no node that suits it has room, and no node is left to reclaim that would help"
                if obstacle := obstacles.get(group.shape):
                    cause += f"; {obstacle}"
            else:
                nodes = usable & mask_of(context.members[pool], context.size)
                cause = f"no node of the pool could take it: {allocation.why_not(group.shape, nodes, emptied)}"
                if pool in hopeful:
                    cause += "; trial reclaims look for a node that has the device without listing it"
            pool.warnings.append(f"{names} must go on waiting, as {cause}")


def _is_kept_for(pool_node: PoolNode, group: ShapeGroup) -> bool:
    return pool_node.has_room_fence and is_admitted(group.pods[0], pool_node.name)


def warn_of_obstructed(context: PlanningContext) -> None:
    outright = [(group, "the scheduler refuses it whatever the node") for group in context.pending.refused_outright]
    outranked = [(group, _OUTRANKED) for group in context.pending.outranked]
    for group, obstacle in (*context.pending.obstructed, *outright, *outranked):
        for pool in _pools_to_warn(context, group) if group.pods[0].refusal else ():
            pool.warnings.append(f"no node is reclaimed for {pod_names(group)}, as {obstacle}")


def note_long_waits(context: PlanningContext) -> None:
    """Find the pods that may be waiting because of us: the pool could take them, but has offline work or taints."""
    overdue = [
        (group, pods)
        for group in (*context.pending.demand, *context.pending.refused_outright, *context.pending.outranked)
        if (pods := [pod for pod in group.pods if context.now - refused_since(pod, context.now) >= _LONG_WAIT])
    ]
    if not overdue:
        return
    pool_nodes, reclaimed = context.pool_nodes.values(), context.live.copy(nodes=context.all_online)
    reclaimed.count(context.outgoing, -1)
    lenders = {each.pool for each in pool_nodes if each.was_offline}
    in_lenders = context.mask(each for each in pool_nodes if each.pool in lenders)
    stuck = _stuck_offline_pods(context)
    free = _free_without(context, stuck)
    occupied = context.mask(each for each in pool_nodes if each.pods.offline or each.index in stuck)
    tainted = context.mask(each for each in pool_nodes if each.pool.keys.evict_offline_taint in each.node.spec.taints)
    for group, pods in overdue:
        first = min(pods, key=lambda pod: refused_since(pod, context.now))
        since, message = refused_since(first, context.now), first.refusal.message if first.refusal else ""
        waiting = Waiting(pods=tuple(pod.key for pod in pods), since=since, message=message)
        closed = tainted & ~context.live.nodes.filter_result(group.shape).admitted
        for pool in context.pools_with(_might_take(context, reclaimed, group, free) & (in_lenders | occupied | closed)):
            pool.waiting.append(waiting)


def _pools_to_warn(context: PlanningContext, group: ShapeGroup) -> list[PoolState]:
    """The pools that the pods select. If there is none, all pools, provided that the pods are labelled online."""
    selected = context.pools_with(context.all_online.filter_result(group.shape).selected)
    return selected or [pool for pool in context.pools if pool.pool_nodes and is_labelled_online(group.pods[0])]
