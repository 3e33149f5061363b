"""Keep the room that a reclaim frees for the pods that wait for it.

An offline pod without the selector of lent nodes can run on a reclaimed node, and the scheduler may try it first. So
the node gets a taint that only the waiting pods are made to tolerate. A nomination would not do: the scheduler clears
it each time that it tries the pod, as it does when the first of several victims has gone.
"""

from datetime import timedelta

from slackwater.kube.pods import Pod
from slackwater.scheduling.simulate import Placement
from slackwater.tide.model.pods import is_admitted, is_confined
from slackwater.tide.reclaim.simulation import to_be_ended
from slackwater.tide.state.context import SECONDS_TO_BIND, PlanningContext
from slackwater.tide.state.pools import PoolNode


def keep_room(context: PlanningContext, placement: Placement) -> None:
    """Call this once every reclaim is recorded. `placement` is that of the waiting pods."""
    pool_nodes = context.pool_nodes.values()
    emptied = [pool_node for pool_node in pool_nodes if pool_node.urgent and pool_node.ends_offline_work]
    emptied = [pool_node for pool_node in emptied if would_be_taken(context, pool_node.index)]
    fenced = [pool_node for pool_node in pool_nodes if pool_node.has_room_fence and _is_in_time(context, pool_node)]
    for pool_node in {*emptied, *fenced}:
        awaited = _awaited(context, pool_node, placement)
        if pool_node.ends_offline_work or not all(map(is_admitted, awaited)):
            pool_node.admits = tuple(pod.key for pod in awaited)
        pool_node.keeps_room = bool(awaited) or (pool_node.has_room_fence and _has_admitted_pods(context, pool_node))


def would_be_taken(context: PlanningContext, node: int) -> bool:
    """Whether offline pods could use the node once it is reclaimed. A Job replaces those that are ended."""
    are_confined = all(is_confined(pod, context.keys) for pod in to_be_ended(context, node))
    return bool(context.backlogged[node]) or not are_confined


def _awaited(context: PlanningContext, pool_node: PoolNode, placement: Placement) -> list[Pod]:
    if not pool_node.on_trial:
        return [pod for _, pod in placement.arrivals.get(pool_node.index, ())]
    nodes = context.all_online
    suited = (group for group in placement.groups if nodes.filter_result(group.shape).admitted[pool_node.index])
    return [pod for group in suited for pod in group.pods]


def _has_admitted_pods(context: PlanningContext, pool_node: PoolNode) -> bool:
    """The scheduler may see a use for the node where the planner sees none, as in a trial."""
    admitted = (group.shape for group in context.pending.online if is_admitted(group.pods[0]))
    return any(context.live.nodes.filter_result(shape).admitted[pool_node.index] for shape in admitted)


def _is_in_time(context: PlanningContext, pool_node: PoolNode) -> bool:
    """Pods that have not come by then will not, and the fence keeps out DaemonSets' pods too."""
    last = pool_node.last_reclaim
    return last is not None and context.now - last.at < timedelta(seconds=last.frees_in + 2 * SECONDS_TO_BIND)
