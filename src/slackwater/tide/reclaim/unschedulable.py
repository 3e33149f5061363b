"""Trial reclaims, for pods that stay unschedulable although the planner has a place for them.

The planner's model lacks something then, such as a device or a local volume, so it tries lent nodes: one, then two,
then four. The marks record the progress: a node that was reclaimed or lent after a pod became unschedulable has been
offered to that pod. A node that did not help is lent again, and is not tried twice.
"""

from datetime import datetime, timedelta

from slackwater.scheduling.pod_index import ShapeGroup
from slackwater.scheduling.shapes import Shape
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.simulation import ReclaimSimulation, to_be_ended
from slackwater.tide.state.context import SECONDS_TO_BIND, PlanningContext
from slackwater.tide.state.pending import pod_names, refused_since
from slackwater.tide.state.pools import PoolNode

_MOST_IN_VAIN = 15
"""After so many nodes have not helped a pod, only empty ones are tried."""


def reclaim_for_unschedulable(simulation: ReclaimSimulation) -> None:
    """Call this once the reclaims that the model asks for are recorded."""
    now, waiting = simulation.context.now, {group.shape: group.pods for group in simulation.waiting}
    for group in simulation.before.placement.placed():
        since = min(refused_since(pod, now) for pod in waiting[group.shape])
        if now - since >= timedelta(seconds=SECONDS_TO_BIND):
            _try_nodes(simulation, group, since)


def _try_nodes(simulation: ReclaimSimulation, group: ShapeGroup, since: datetime) -> None:
    context, fits = simulation.context, simulation.allocation.fits(group.shape)
    admitted = simulation.allocation.open_to(group.shape)
    suitable = [each for node, each in context.pool_nodes.items() if admitted[node]]
    untried = [
        each
        for each in suitable
        if fits[each.index]
        and simulation.candidates[each.index]
        and not each.ends_offline_work
        and (simulation.lent[each.index] or to_be_ended(context, each.index))
        and not _was_offered(each, since)
    ]
    tried = [each for each in suitable if (last := each.last_reclaim) and last.on_trial and last.at >= since]
    if sum(not _runs(each, group.shape) for each in tried) >= _MOST_IN_VAIN:
        untried = [each for each in untried if not to_be_ended(context, each.index)]
    cause = f"the scheduler has refused {pod_names(group)} since {since.isoformat(timespec='seconds')}"
    for pool_node in untried:
        pool_node.pool.frozen = f"{cause}, and lent nodes are being tried"
    if any(_is_coming_free(context, each) for each in suitable):
        return
    # Never more than half, so that the pool is not empty while those that did not help are lent again.
    count = min(len(tried) + 1, max((len(tried) + len(untried)) // 2, 1))
    for pool_node in sorted(untried, key=lambda each: simulation.losses[each.index])[:count]:
        pool_node.cleared, pool_node.urgent, pool_node.on_trial = pool_node.is_online, True, True
        reason = f"{cause} for a cause that is not modelled, and this is the cheapest node to try"
        pool_node.becomes(pool_node.role if pool_node.cleared else Role.ONLINE, reason)


def _was_offered(pool_node: PoolNode, since: datetime) -> bool:
    """Whether the scheduler could have used the node for a pod that has been unschedulable `since` then."""
    if pool_node.last_reclaim and pool_node.last_reclaim.at >= since:
        return True
    lent_at = pool_node.mark.moved_at if pool_node.mark and not pool_node.is_online else None
    return lent_at is not None and lent_at - since >= timedelta(seconds=SECONDS_TO_BIND)


def _is_coming_free(context: PlanningContext, pool_node: PoolNode) -> bool:
    last = pool_node.last_reclaim
    return pool_node.ends_offline_work or (last is not None and not context.scheduler_had_time(last))


def _runs(pool_node: PoolNode, shape: Shape) -> bool:
    return any(other is shape for other, _ in pool_node.pods.reschedulable)
