"""Reclaims for pods that the scheduler goes on refusing although the planner has a place for them.

The planner's model lacks something then, such as a device or a local volume, so it tries lent nodes: one, then two,
then four. The marks remember the trial, since a node that was reclaimed or lent after a pod's refusal has been open to
that pod. A node that did not help is lent again, and is not tried twice.
"""

from datetime import datetime, timedelta

from slackwater.scheduling.pod_index import ShapeGroup
from slackwater.scheduling.shapes import Shape
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.simulation import ReclaimSimulation, to_be_ended
from slackwater.tide.state.context import PATIENCE, PlanningContext
from slackwater.tide.state.pending import names, refused_since
from slackwater.tide.state.pools import PoolNode

_MOST_IN_VAIN = 15
"""After so many nodes have not helped a pod, only empty ones are tried."""


def reclaim_for_unschedulable(simulation: ReclaimSimulation) -> None:
    """Call this once the reclaims that the model asks for are recorded."""
    now = simulation.context.now
    for group in simulation.after(()).placement.placed():
        pods = (pod for each in simulation.waiting if each.shape is group.shape for pod in each.pods)
        since = min(refused_since(pod, now) for pod in pods)
        if now - since >= timedelta(seconds=PATIENCE):
            _try_nodes(simulation, group, since)


def _try_nodes(simulation: ReclaimSimulation, group: ShapeGroup, since: datetime) -> None:
    context, fits = simulation.context, simulation.allocation.fits(group.shape)
    admitted = simulation.allocation.open_to(group.shape)
    suitable = [pool_node for node, pool_node in context.pool_nodes.items() if admitted[node]]
    untried = [
        pool_node
        for pool_node in suitable
        if fits[pool_node.index]
        and simulation.candidates[pool_node.index]
        and not pool_node.ends_offline_work
        and (simulation.lent[pool_node.index] or to_be_ended(context, pool_node.index))
        and not _has_been_open(pool_node, since)
    ]
    tried = [each for each in suitable if (last := each.last_reclaim) and last.on_trial and last.at >= since]
    if sum(not _runs(context, pool_node, group.shape) for pool_node in tried) >= _MOST_IN_VAIN:
        untried = [pool_node for pool_node in untried if not to_be_ended(context, pool_node.index)]
    cause = f"the scheduler has refused {names(group)} since {since.isoformat(timespec='seconds')}"
    for pool_node in untried:
        context.pool_of[pool_node.index].frozen = f"{cause}, and lent nodes are being tried"
    if any(_is_coming_free(context, pool_node) for pool_node in suitable):
        return
    # Never more than half, so that the pool is not empty while those that did not help are lent again.
    count = min(len(tried) + 1, max((len(tried) + len(untried)) // 2, 1))
    for pool_node in sorted(untried, key=lambda each: simulation.losses[each.index])[:count]:
        pool_node.cleared, pool_node.urgent, pool_node.on_trial = pool_node.role.serves_online, True, True
        reason = f"{cause} for a cause that is not modelled, and this is the cheapest node to try"
        pool_node.becomes(pool_node.role if pool_node.cleared else Role.ONLINE, reason)


def _has_been_open(pool_node: PoolNode, since: datetime) -> bool:
    """Whether the scheduler has had the node on offer for a pod that it first refused at `since`."""
    if pool_node.last_reclaim and pool_node.last_reclaim.at >= since:
        return True
    lent_at = pool_node.mark.moved_at if pool_node.mark and not pool_node.role.serves_online else None
    return lent_at is not None and lent_at - since >= timedelta(seconds=PATIENCE)


def _is_coming_free(context: PlanningContext, pool_node: PoolNode) -> bool:
    last = pool_node.last_reclaim
    return pool_node.ends_offline_work or (last is not None and not context.has_had_its_chance(last))


def _runs(context: PlanningContext, pool_node: PoolNode, shape: Shape) -> bool:
    return any(other is shape for other, _ in context.node_pods[pool_node.index].reschedulable)
