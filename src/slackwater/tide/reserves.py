"""Keeps both reserves at their size, as far as that takes no eviction."""

from slackwater.text import counted
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import Scene
from slackwater.tide.state.node_pods import node_hold
from slackwater.tide.state.pools import Draft, Member


def settle_reserves(scene: Scene, draft: Draft) -> None:
    settle_reserves_for_online_work(scene, draft)
    _fill_offline(scene, draft)


def settle_reserves_for_online_work(scene: Scene, draft: Draft) -> None:
    """The part that takes no node from online work."""
    _settle_online(scene, draft)
    _trim_offline(scene, draft)


def offline_shortfall(draft: Draft) -> int:
    return draft.offline_reserve - len(draft.having(Role.RESERVE_OFFLINE))


def offline_rule(draft: Draft) -> str:
    return f"reserve.offline ({draft.pool.reserve_offline}) asks for {counted(draft.offline_reserve, 'node')}"


def _settle_online(scene: Scene, draft: Draft) -> None:
    def fitness(member: Member) -> tuple[object, ...]:
        """Best first. A node that could not be lent anyway costs nothing to reserve."""
        node = member.index
        offline = not member.role.serves_online
        return (
            (offline, member.role is Role.RESERVE_OFFLINE, not scene.live.nodes.in_service[node]),
            (
                scene.offline_load[node] if offline else 0,
                not _is_held(scene, member),
                not scene.tenants[node].holds,
                -scene.online_load[node],
            ),
            (member.was is not None, node),
        )

    rule = f"reserve.online ({draft.pool.reserve_online}) asks for {counted(draft.online_reserve, 'node')}"
    reserved = sorted(draft.having(Role.RESERVE_ONLINE), key=fitness)
    others = sorted(draft.having(Role.ONLINE, Role.OFFLINE, Role.RESERVE_OFFLINE), key=fitness)
    for member in reserved[draft.online_reserve :]:
        member.becomes(Role.ONLINE, f"{rule}, so it becomes a tide node")
    for member in others[: max(draft.online_reserve - len(reserved), 0)]:
        member.becomes(Role.RESERVE_ONLINE, rule)

    if not scene.pause and len(draft.having(Role.ONLINE)) > draft.min_online:
        _reserve_held_nodes(scene, draft, rule)


def _reserve_held_nodes(scene: Scene, draft: Draft, rule: str) -> None:
    """Exchange nodes of the online reserve that could be lent for tide nodes that could not."""
    usable = [each for each in draft.members if each.role is each.was and not node_hold(each.node)]
    held = (each for each in usable if each.role is Role.ONLINE and _is_held(scene, each))
    lendable = (each for each in usable if each.role is Role.RESERVE_ONLINE and not scene.tenants[each.index].holds)
    for taken, freed in zip(list(held), list(lendable), strict=False):
        taken.becomes(Role.RESERVE_ONLINE, f"{rule}, and this one could not be lent anyway")
        freed.becomes(Role.ONLINE, f"{taken.node.name}, which could not be lent anyway, takes its place in the reserve")


def _is_held(scene: Scene, member: Member) -> bool:
    return any(hold.lasting for _, hold in scene.tenants[member.index].holds)


def _trim_offline(scene: Scene, draft: Draft) -> None:
    def ease_of_tainting(member: Member) -> tuple[bool, int, float]:
        tenants = scene.tenants[member.index]
        return scene.hold(member) is not None, tenants.evictions, scene.offline_load[member.index]

    rule, short = offline_rule(draft), offline_shortfall(draft)
    for member in sorted(draft.having(Role.RESERVE_OFFLINE), key=ease_of_tainting)[: max(-short, 0)]:
        member.becomes(Role.OFFLINE, f"{rule}, so it becomes a tide node")


def _fill_offline(scene: Scene, draft: Draft) -> None:
    def is_free(member: Member) -> bool:
        tenants = scene.tenants[member.index]
        return not tenants.movers if member.role is Role.OFFLINE else not (tenants.evictions or scene.hold(member))

    rule, short = offline_rule(draft), offline_shortfall(draft)
    # A node that joins, or is lent already, takes nothing from online work. The reserve is never reclaimed, so of
    # the lent nodes it takes those with the most offline work.
    free = sorted(
        filter(is_free, draft.having(Role.ONLINE, Role.OFFLINE)) if short > 0 else (),
        key=lambda each: (each.was is not None, each.role is Role.ONLINE, -scene.offline_load[each.index], -each.index),
    )
    for member in free[:short]:
        member.drained = member.role is Role.ONLINE
        member.becomes(Role.RESERVE_OFFLINE, f"{rule}, and this one has no online work")
