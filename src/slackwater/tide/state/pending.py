"""Pods that have no node yet."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import numpy as np

from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Mask
from slackwater.scheduling.pod_index import UNBOUND, ShapeGroup
from slackwater.scheduling.shapes import Shape
from slackwater.scheduling.simulate import EvictionOrder
from slackwater.text import listed
from slackwater.tide.model.plan import Waiting
from slackwater.tide.model.pods import is_labelled_online
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolState

_LONG_WAIT = timedelta(minutes=5)


def unbound(allocation: Allocation, groups: Iterable[ShapeGroup]) -> list[ShapeGroup]:
    """The families' pods as pods with no node, hardest first."""
    pods = [(group.shape, pod) for group in groups for pod in group.pods]
    return EvictionOrder(allocation).groups([(UNBOUND, pods)], staying=allocation.taking)


def refused_since(pod: Pod, now: datetime) -> datetime:
    return (pod.refusal and pod.refusal.last_transition_time) or now


def could_take(context: PlanningContext, allocation: Allocation, shape: Shape) -> Mask:
    """The nodes that would have room for the pod if they ran nothing but what stays on them."""
    none = np.zeros(context.size, dtype=np.bool_)
    return allocation.copy(fenced=none, absent=none).fits(shape, context.pod_index.allocatable - context.fixed)


def online_in_principle(context: PlanningContext, pool: PoolState) -> Mask:
    return context.mask(pool.having(Role.RESERVE_ONLINE, Role.ONLINE, Role.OFFLINE))


def names(group: ShapeGroup) -> str:
    return listed([pod.key for pod in group.pods])


def warn_of_unserved(context: PlanningContext, allocation: Allocation, group: ShapeGroup) -> None:
    """Tell the pools that a waiting pod selects why no reclaim helps it."""
    takers = could_take(context, allocation, group.shape)
    for pool in _concerned(context, group.shape, group.pods[0]):
        nodes = online_in_principle(context, pool)
        if (takers & nodes).any():
            cause = "the pool has no room, and no node is left to reclaim that would help"
        else:
            emptied = context.pod_index.allocatable - context.fixed
            cause = f"no node of the pool could take it: {allocation.why_not(group.shape, nodes, emptied)}"
        pool.warnings.append(f"{names(group)} must go on waiting, as {cause}")


def warn_of_obstructed(context: PlanningContext) -> None:
    for group, obstacle in context.queue.obstructed:
        for pool in _concerned(context, group.shape, group.pods[0]) if group.pods[0].refusal else ():
            pool.warnings.append(f"no node is reclaimed for {listed([pod.key for pod in group.pods])}, as {obstacle}")


def note_long_waits(context: PlanningContext) -> None:
    """Find the pods that may be waiting because of us: the pool could take them, and has offline or tainted nodes."""
    for group in context.queue.demand:
        pods = [pod for pod in group.pods if context.now - refused_since(pod, context.now) >= _LONG_WAIT]
        if not pods:
            continue
        allocation, first = (
            context.live.copy(nodes=context.all_online),
            min(pods, key=lambda pod: refused_since(pod, context.now)),
        )
        takers = could_take(context, allocation, group.shape)
        closed = takers & ~context.live.nodes.filter_result(group.shape).admitted
        for pool in context.pools:
            offline = context.mask(each for each in pool.pool_nodes if each.was and not each.was.serves_online)
            tainted = context.mask(
                each for each in pool.pool_nodes if pool.declared.keys.evict_offline_taint in each.node.spec.taints
            )
            if (offline.any() and (takers & context.mask(pool.pool_nodes)).any()) or (closed & tainted).any():
                since, message = refused_since(first, context.now), first.refusal.message if first.refusal else ""
                pool.waiting.append(Waiting(pods=tuple(pod.key for pod in pods), since=since, message=message))


def _concerned(context: PlanningContext, shape: Shape, pod: Pod) -> list[PoolState]:
    """A pod that selects no pool is none of our business, unless it is labelled online."""
    selected = context.all_online.filter_result(shape).selected
    concerned = [pool for pool in context.pools if (selected & context.mask(pool.pool_nodes)).any()]
    return concerned or [pool for pool in context.pools if pool.pool_nodes and is_labelled_online(pod)]
