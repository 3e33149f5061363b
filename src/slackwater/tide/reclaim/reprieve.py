"""Let offline pods run on where a reclaim does not need their room, as the scheduler's preemption does.

This is for pods that do not select lent nodes, whose replacements would come straight back to the same node. It is for
any pod where only DaemonSets wait, since nothing else is coming for the rest of that node.
"""

from datetime import datetime

from slackwater.declaration.pools import is_daemon
from slackwater.kube.pods import Pod
from slackwater.scheduling.arrays import Numbers
from slackwater.scheduling.pod_index import as_scheduled
from slackwater.scheduling.simulate import simulate
from slackwater.tide.model.pods import is_confined, protection
from slackwater.tide.reclaim.simulation import ReclaimSimulation, Shortfall, to_be_ended
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode


def reprieve(simulation: ReclaimSimulation, shortfall: Shortfall) -> None:
    """Call this once the reclaims that leave `shortfall` are recorded."""
    context = simulation.context
    pool_nodes = context.pool_nodes.values()
    emptied = [pool_node for pool_node in pool_nodes if pool_node.ends_offline_work and not pool_node.on_trial]
    if not emptied:
        return
    # No placement here shows the pods that move to make room.
    receivers = {place for pool_node in pool_nodes if pool_node.makes_room for place in pool_node.evicts.values()}
    arrivals = shortfall.placement.arrivals
    for_daemons = {node for node, pods in arrivals.items() if all(is_daemon(pod) for _, pod in pods)}
    emptied = [node for node in emptied if node.name not in receivers]
    emptied = [node for node in emptied if _may_keep_pods(context, node, is_for_daemons=node.index in for_daemons)]
    if not emptied:
        return
    free = _free_room(simulation, shortfall)
    context.spare(
        {
            node: _fitting(context, node, free[:, node.index], is_for_daemons=node.index in for_daemons)
            for node in emptied
        }
    )
    for pool_node in emptied:
        pool_node.cleared = pool_node.cleared and bool(to_be_ended(context, pool_node.index))


def _free_room(simulation: ReclaimSimulation, shortfall: Shortfall) -> Numbers:
    """What the waiting pods leave of the emptied nodes, if those that have room elsewhere go there."""
    before = simulation.before.placement
    rest = simulate(simulation.opened(before.allocation, shortfall.reclaimed), before.stranded())
    is_as_good = sum(len(group.pods) for group in rest.stranded()) <= shortfall.pods
    return (rest if is_as_good else shortfall.placement).allocation.free


def _may_keep_pods(context: PlanningContext, pool_node: PoolNode, *, is_for_daemons: bool) -> bool:
    """A lent node comes back empty, unless a backlog would fill it at once."""
    taint = pool_node.pool.keys.evict_offline_taint
    if pool_node.was_offline:
        return taint is None and (is_for_daemons or bool(context.backlogged[pool_node.index]))
    return taint not in pool_node.node.spec.taints


def _fitting(context: PlanningContext, pool_node: PoolNode, room: Numbers, *, is_for_daemons: bool) -> list[Pod]:
    """Fill the room that is left with the pods that have the most to lose."""
    running = pool_node.pods.running_work

    def importance(pod: Pod) -> tuple[bool, int, datetime, str]:
        is_protected = protection(pod, pool_node.pool.rails, context.now) is not None
        return not is_protected, -(pod.spec.priority or 0), pod.status.start_time or context.now, pod.key

    candidates = sorted(
        (pod for pod in running if is_for_daemons or not is_confined(pod, context.keys)), key=importance
    )
    resources = len(context.pod_index.resources)
    sizes = context.pod_index.rows_of([as_scheduled(pod) for pod in candidates])[:resources]
    left = room[:resources].clip(min=0)
    kept = []
    for pod, size in zip(candidates, sizes.T, strict=True):
        if (size <= left).all():
            kept.append(pod)
            left = left - size
    # If requests do not explain why the node is needed, it is for a port, a volume or anti-affinity.
    is_any_leaving = len(kept) < len(pool_node.pods.offline) or pool_node.pods.stopping
    return kept if is_any_leaving or not pool_node.cleared else []
