"""Trial reclaims, for pods that stay unschedulable although the planner has a place for them, or cannot tell.

The planner's model lacks something then, such as a device, so it tries lent nodes: one, then two, then four. The marks
record the progress: a node that was reclaimed or lent after a pod became unschedulable has been offered to that pod. A
node that did not help is lent again, and `trials.py` remembers it.
"""

from datetime import datetime, timedelta

from slackwater.scheduling.arrays import Numbers
from slackwater.scheduling.pod_index import ShapeGroup
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.simulation import ReclaimSimulation, Shortfall, to_be_ended
from slackwater.tide.reclaim.trials import TrialRecord, is_cut_short, trial_key
from slackwater.tide.state.context import SECONDS_TO_BIND, PlanningContext
from slackwater.tide.state.pending import pod_names, refused_since
from slackwater.tide.state.pools import PoolNode
from slackwater.tide.state.unlisted_devices import devices_in_use, likely_to_serve, with_unknown_devices


def reclaim_for_unschedulable(simulation: ReclaimSimulation, shortfall: Shortfall) -> None:
    """Call this once the reclaims that the model asks for, which leave `shortfall`, are recorded."""
    context = simulation.context
    free = simulation.allocation.free
    doubted = [(group, free) for group in simulation.before.placement.placed()]
    for group in shortfall.placement.stranded():
        if (hoped := with_unknown_devices(context, group, free)) is not None:
            doubted.append((group, hoped))
    waiting = {group.shape: group.pods for group in simulation.waiting}
    for group, room in doubted:
        pods = waiting[group.shape]
        since = min(refused_since(pod, context.now) for pod in pods)
        if context.now - since >= timedelta(seconds=SECONDS_TO_BIND):
            workloads = tuple(sorted({trial_key(context, pod) for pod in pods}))
            _try_nodes(simulation, group, room, workloads, since)


def _try_nodes(
    simulation: ReclaimSimulation, group: ShapeGroup, free: Numbers, workloads: tuple[str, ...], since: datetime
) -> None:
    context = simulation.context
    admitted = simulation.allocation.open_to(group.shape)
    fitting = simulation.allocation.fits(group.shape, free) & simulation.candidates
    suitable = [pool_node for node, pool_node in context.pool_nodes.items() if admitted[node]]
    unoffered = [node for node in suitable if fitting[node.index] and not _was_offered(context, node, since)]
    # Where other pods hold the device that these lack, a trial is no mere guess, and no stranger's failure may stop it.
    record = TrialRecord(context, workloads, since, own_only=bool(likely_to_serve(context, group.shape).any()))
    untried = _worth_trying(simulation, group, unoffered, record)
    cause = f"the scheduler has refused {pod_names(group)} since {since.isoformat(timespec='seconds')}"
    for pool_node in untried:
        pool_node.pool.frozen = f"{cause}, and lent nodes are being tried"
    if any(_is_coming_free(context, pool_node) for pool_node in suitable):
        return
    tried = [node for node in suitable if (last := node.last_reclaim) and last.on_trial and last.at >= since]
    # Never more than half at once, so that the pool is not empty while those that did not help are lent again.
    count = min(len(tried) + 1, max((len(tried) + len(unoffered)) // 2, 1))
    for pool_node in untried[:count]:
        pool_node.cleared = pool_node.is_online
        pool_node.urgent = True
        pool_node.on_trial = True
        pool_node.tried_for = workloads
        reason = f"{cause} for a cause that is not modelled, and this is the cheapest node to try"
        pool_node.becomes(pool_node.role if pool_node.cleared else Role.ONLINE, reason)


def _worth_trying(
    simulation: ReclaimSimulation, group: ShapeGroup, pool_nodes: list[PoolNode], record: TrialRecord
) -> list[PoolNode]:
    """Return those that may still be tried: the likeliest to help first, and then the cheapest."""
    context = simulation.context
    likely = likely_to_serve(context, group.shape)
    in_use = devices_in_use(context, group.shape, simulation.allocation.free)

    def order(pool_node: PoolNode) -> tuple[object, ...]:
        return (
            not is_cut_short(context, pool_node),
            # Online pods keep their devices, so a node that has helped them may have none left.
            in_use[pool_node.index],
            not record.has_helped(pool_node),
            not likely[pool_node.index],
            simulation.losses[pool_node.index],
        )

    chosen = []
    for pool_node in sorted(pool_nodes, key=order):
        ends_work = bool(to_be_ended(context, pool_node.index))
        if pool_node.ends_offline_work or pool_node.lost or not (ends_work or simulation.lent[pool_node.index]):
            continue
        if record.may_try(pool_node, ends_work=ends_work) and (not ends_work or record.spend(pool_node)):
            chosen.append(pool_node)
    return chosen


def _was_offered(context: PlanningContext, pool_node: PoolNode, since: datetime) -> bool:
    """Whether the scheduler could have used the node for a pod that has been unschedulable `since` then."""
    if pool_node.last_reclaim and pool_node.last_reclaim.at >= since:
        return not is_cut_short(context, pool_node)
    lent_at = pool_node.mark.moved_at if pool_node.mark and not pool_node.is_online else None
    return lent_at is not None and lent_at - since >= timedelta(seconds=SECONDS_TO_BIND)


def _is_coming_free(context: PlanningContext, pool_node: PoolNode) -> bool:
    last = pool_node.last_reclaim
    return pool_node.ends_offline_work or (last is not None and not context.scheduler_had_time(last))
