"""Keep the room that a reclaim frees for the pods that wait for it.

An offline pod without the selector of lent nodes can run on a reclaimed node, and the scheduler may try it first. So
the node gets a taint of its own, which only the pods planned for it are made to tolerate. A nomination would not do:
the scheduler clears it each time that it tries the pod, as it does when the first of several victims has gone.
"""

from slackwater.kube.pods import Pod
from slackwater.scheduling.simulate import Placement
from slackwater.tide.model.marks import TIME_FOR_THE_NEXT_RUN, is_draining
from slackwater.tide.model.pods import is_admitted, is_confined
from slackwater.tide.reclaim.simulation import to_be_ended
from slackwater.tide.state.context import SECONDS_TO_BIND, PlanningContext
from slackwater.tide.state.pending import could_take, has_served
from slackwater.tide.state.pools import PoolNode

_SECONDS_TO_SPARE = 2 * SECONDS_TO_BIND


def keep_room(context: PlanningContext, placement: Placement, *, ends_drains: bool) -> None:
    """Call this once every reclaim is recorded. `placement` is that of the waiting pods.

    With `ends_drains`, the plan takes a drain's fence off a node that they need, which opens it to offline pods too.
    """
    pool_nodes = context.pool_nodes.values()
    emptied = [pool_node for pool_node in pool_nodes if pool_node.urgent and pool_node.ends_offline_work]
    if ends_drains:
        receivers = (context.pool_nodes[node] for node in placement.arrivals.keys() & context.pool_nodes.keys())
        emptied += [pool_node for pool_node in receivers if is_draining(pool_node.node)]
    emptied = [pool_node for pool_node in emptied if would_be_taken(context, pool_node.index)]
    fenced = [pool_node for pool_node in pool_nodes if pool_node.has_room_fence and _is_in_time(context, pool_node)]
    stranded = {pod.key for group in placement.stranded() for pod in group.pods} if fenced else set()
    for pool_node in {*emptied, *fenced}:
        admitted = _admitted(context, pool_node)
        arrivals = [pod for pod in _arrivals(context, pool_node, placement) if not is_admitted(pod, pool_node.name)]
        if not stranded.isdisjoint(pod.key for pod in admitted):
            # The plan's place for another pod here is the very room that is kept.
            arrivals = []
        elif not (admitted or arrivals):
            arrivals = _successors(context, pool_node, placement)
        pool_node.keeps_room = bool(admitted or arrivals)
        if arrivals or pool_node.ends_offline_work or pool_node.makes_room:
            pool_node.admits = tuple(sorted({*pool_node.admits, *(pod.key for pod in (*admitted, *arrivals))}))


def would_be_taken(context: PlanningContext, node: int) -> bool:
    """Whether offline pods could use the node once it is reclaimed. A Job replaces those that are ended."""
    are_confined = all(is_confined(pod, context.keys) for pod in to_be_ended(context, node))
    return bool(context.backlogged[node]) or not are_confined


def _arrivals(context: PlanningContext, pool_node: PoolNode, placement: Placement) -> list[Pod]:
    if not pool_node.on_trial:
        return [pod for _, pod in placement.arrivals.get(pool_node.index, ())]
    nodes = context.all_online
    suited = (group for group in placement.groups if nodes.filter_result(group.shape).admitted[pool_node.index])
    return [pod for group in suited for pod in group.pods]


def _successors(context: PlanningContext, pool_node: PoolNode, placement: Placement) -> list[Pod]:
    """If the pod that room was being made for has gone unserved, the attempt goes on for another that waits."""
    made_room_at = pool_node.mark.made_room_at if pool_node.mark and pool_node.has_room_fence else None
    last = pool_node.last_reclaim
    if made_room_at is None or (last and last.at > made_room_at):
        return []
    if has_served(context, pool_node, since=made_room_at):
        return []
    unfenced = placement.allocation.copy(nodes=context.all_online)
    suited = (group for group in placement.stranded() if could_take(context, unfenced, group.shape)[pool_node.index])
    return [group.pods[0] for group in suited if group.shape.spec.preemption_policy != "Never"][:1]


def _admitted(context: PlanningContext, pool_node: PoolNode) -> list[Pod]:
    """The unbound pods that have the node's toleration already."""
    groups = (group for group in context.pending.online if is_admitted(group.pods[0], pool_node.name))
    suited = (group for group in groups if context.all_online.filter_result(group.shape).admitted[pool_node.index])
    return [pod for group in suited for pod in group.pods]


def _is_in_time(context: PlanningContext, pool_node: PoolNode) -> bool:
    """Pods that have not come by then will not, and the fence keeps out DaemonSets' pods too."""
    last = pool_node.last_reclaim
    if last and (context.now - last.at).total_seconds() < last.frees_in + _SECONDS_TO_SPARE:
        return True
    made_room_at = pool_node.mark.made_room_at if pool_node.mark else None
    if made_room_at is None:
        return False
    # A surge has a deadline of its own.
    seconds = pool_node.pool.rails.drain_timeout + TIME_FOR_THE_NEXT_RUN.total_seconds()
    return pool_node.name in context.surged or (context.now - made_room_at).total_seconds() < seconds
