"""Bring both reserves to their size without evicting. `lend/` drains nodes if the offline one stays short."""

from slackwater.text import counted
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.node_pods import node_hold
from slackwater.tide.state.pools import PoolNode, PoolState


def settle_reserves(context: PlanningContext, pool: PoolState) -> None:
    _settle_online(context, pool)
    _trim_offline(context, pool)
    _fill_offline(context, pool)


def reclaim_for_reserves(context: PlanningContext, pool: PoolState) -> None:
    """Do only the part that brings offline nodes back. A node that is online already keeps its role."""
    lacks_online = len(pool.having(Role.RESERVE_ONLINE)) < pool.online_reserve
    if not (lacks_online or offline_shortfall(pool) < 0):
        return
    _settle_online(context, pool)
    _trim_offline(context, pool)
    for pool_node in pool.pool_nodes:
        if pool_node.was and not pool_node.was_offline:
            pool_node.becomes(pool_node.was, "")


def offline_shortfall(pool: PoolState) -> int:
    return pool.offline_reserve - len(pool.having(Role.RESERVE_OFFLINE))


def offline_rule(pool: PoolState) -> str:
    return f"reserve.offline ({pool.declared.reserve_offline}) asks for {counted(pool.offline_reserve, 'node')}"


def _settle_online(context: PlanningContext, pool: PoolState) -> None:
    def fitness(pool_node: PoolNode) -> tuple[object, ...]:
        """Best first. A node that could not be lent anyway costs nothing to reserve."""
        node, offline = pool_node.index, not pool_node.is_online
        readiness = offline, pool_node.role is Role.RESERVE_OFFLINE, not context.live.nodes.in_service[node]
        lost_work = context.offline_load[node] if offline else 0
        lendability = not _has_lasting_hold(pool_node), not pool_node.pods.holds, -context.online_load[node]
        return readiness, lost_work, lendability, pool_node.was is not None, node

    reserved, size = sorted(pool.having(Role.RESERVE_ONLINE), key=fitness), pool.online_reserve
    if not (reserved or size):
        return
    rule = f"reserve.online ({pool.declared.reserve_online}) asks for {counted(size, 'node')}"
    others = pool.having(Role.ONLINE, Role.OFFLINE, Role.RESERVE_OFFLINE) if len(reserved) < size else []
    for pool_node in reserved[size:]:
        pool_node.becomes(Role.ONLINE, f"{rule}, so it becomes a tide node")
    for pool_node in sorted(others, key=fitness)[: size - len(reserved)]:
        pool_node.becomes(Role.RESERVE_ONLINE, rule)

    if not context.pause and len(pool.having(Role.ONLINE)) > pool.min_online:
        _reserve_held_nodes(pool, rule)


def _reserve_held_nodes(pool: PoolState, rule: str) -> None:
    """Exchange nodes of the online reserve that could be lent for tide nodes that could not."""

    def is_usable(pool_node: PoolNode) -> bool:
        return pool_node.role is pool_node.was and not node_hold(pool_node.node)

    held = [each for each in pool.having(Role.ONLINE) if each.pods.holds and _has_lasting_hold(each)]
    lendable = [each for each in pool.having(Role.RESERVE_ONLINE) if not each.pods.holds]
    for taken, freed in zip(filter(is_usable, held), filter(is_usable, lendable), strict=False):
        taken.becomes(Role.RESERVE_ONLINE, f"{rule}, and this one could not be lent anyway")
        freed.becomes(Role.ONLINE, f"{taken.name}, which could not be lent anyway, takes its place in the reserve")


def _has_lasting_hold(pool_node: PoolNode) -> bool:
    return any(hold.lasting for _, hold in pool_node.pods.holds)


def _trim_offline(context: PlanningContext, pool: PoolState) -> None:
    def ease_of_tainting(pool_node: PoolNode) -> tuple[bool, int, float]:
        return context.hold(pool_node) is not None, pool_node.pods.evictions, context.offline_load[pool_node.index]

    rule, short = offline_rule(pool), offline_shortfall(pool)
    for pool_node in sorted(pool.having(Role.RESERVE_OFFLINE), key=ease_of_tainting)[: max(-short, 0)]:
        pool_node.becomes(Role.OFFLINE, f"{rule}, so it becomes a tide node")


def _fill_offline(context: PlanningContext, pool: PoolState) -> None:
    def is_free(pool_node: PoolNode) -> bool:
        if pool_node.role is Role.OFFLINE:
            return not pool_node.pods.reschedulable
        return not (pool_node.pods.evictions or context.hold(pool_node))

    def preference(each: PoolNode) -> tuple[bool, bool, float, int]:
        # A node that joins, or is lent already, takes nothing from online work. The reserve is never reclaimed, so of
        # the lent nodes it takes those with the most offline work.
        return each.was is not None, each.role is Role.ONLINE, -context.offline_load[each.index], -each.index

    if (short := offline_shortfall(pool)) > 0:
        for pool_node in sorted(filter(is_free, pool.having(Role.ONLINE, Role.OFFLINE)), key=preference)[:short]:
            pool_node.drained = pool_node.role is Role.ONLINE
            pool_node.becomes(Role.RESERVE_OFFLINE, f"{offline_rule(pool)}, and this one has no online work")
