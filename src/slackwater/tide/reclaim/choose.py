"""Of the sets of nodes that serve online work, reclaims the one that loses the least offline work."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, combinations, takewhile
from math import comb

import numpy as np

from slackwater.declaration.units import format_duration
from slackwater.text import listed
from slackwater.tide.model.pods import seconds_left
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.make_room import make_room
from slackwater.tide.reclaim.simulation import Lack, Loss, Needs, to_be_ended, together
from slackwater.tide.reclaim.unschedulable import believe_the_scheduler
from slackwater.tide.state.context import Scene
from slackwater.tide.state.headroom import describe_lack
from slackwater.tide.state.pending import note_long_waits, warn_of_obstructed, warn_of_unserved
from slackwater.tide.state.work_budget import Effort

_EFFORT = 300_000
_FEW_COMBINATIONS = 512


def reclaim(scene: Scene) -> None:
    needs = Needs(scene)
    lack = needs.after(())
    while more := needs.nodes_for(lack.replay, taken=lack.reclaimed) or _for_rails(needs, lack):
        lack = needs.after((*lack.reclaimed, *more))
    lack = _lightest(needs, _shortest(needs, lack))
    _record(needs, lack)
    believe_the_scheduler(needs)
    for group in make_room(needs, lack):
        warn_of_unserved(scene, lack.replay.layout, group)
    warn_of_obstructed(scene)
    note_long_waits(scene)
    for draft in scene.drafts:
        if draft.rails.cooldown and any(member.ends_offline_work for member in draft.members):
            rail = draft.rail("cooldown", format_duration(draft.rails.cooldown))
            draft.frozen = f"this plan reclaims in the pool, and {rail} starts with that"


def _for_rails(needs: Needs, lack: Lack) -> list[int]:
    offer, opened = np.maximum(needs.layout.free[needs.scene.rows], 0), []
    for draft, tide in needs.tide.items():
        available = tide & needs.serving & lack.replay.layout.absent
        room, nodes = lack.headroom[draft].lacking, lack.nodes[draft]
        while (useful := available if nodes > 0 else available & offer[room > 0].any(axis=0)).any():
            opened.append(needs.cheapest(useful, offer=offer, wanted=room))
            available[opened[-1]] = False
            room, nodes = np.maximum(room - offer[:, opened[-1]], 0), nodes - 1
    return opened


def _shortest(needs: Needs, lack: Lack) -> Lack:
    """Pods pack better when all the nodes are open from the start, so the last to be opened may not be needed."""

    def is_enough(count: int) -> bool:
        return needs.after(lack.reclaimed[:count]).is_no_worse_than(lack)

    count = len(lack.reclaimed)
    if not count or not is_enough(count - 1):
        return lack
    return needs.after(lack.reclaimed[: bisect_left(range(count - 1), True, key=is_enough)])


def _lightest(needs: Needs, lack: Lack) -> Lack:
    """Greed can take a node too many, or a busier one than it must."""
    effort, goal = Effort(_EFFORT), lack
    improved = bool(lack.reclaimed)
    while improved:
        improved = False
        for nodes in _lighter_sets(needs, lack.reclaimed):
            if not effort.spend(needs.waiting, nodes=needs.scene.size):
                return lack
            if (other := needs.after(nodes)).is_no_worse_than(goal):
                lack, improved = other, True
                break
    return lack


def _lighter_sets(needs: Needs, chosen: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    alone = needs.losses

    def weight(nodes: tuple[int, ...]) -> Loss:
        return together(map(alone.__getitem__, nodes))

    lent, taken, heaviest = sorted(alone, key=alone.__getitem__), set(chosen), weight(chosen)
    counts = accumulate(comb(len(lent), size) for size in range(len(lent) + 1))
    sizes = range(sum(1 for _ in takewhile(lambda count: count <= _FEW_COMBINATIONS, counts)))
    if len(chosen) in sizes:
        every = (nodes for size in sizes for nodes in combinations(lent, size))
        yield from sorted((nodes for nodes in every if weight(nodes) < heaviest), key=weight)
        return
    heaviest_first = [node for node in reversed(lent) if node in taken]
    for node in heaviest_first:
        yield tuple(kept for kept in chosen if kept != node)
    for node in heaviest_first:
        for other in lent[: bisect_left(lent, alone[node], key=alone.__getitem__)]:
            if other not in taken:
                yield tuple(other if kept == node else kept for kept in chosen)


def _needed_by_pods(needs: Needs, lack: Lack) -> set[int]:
    """The reclaimed nodes, less those that only a guard rail asks for. It matters only where grace would be cut."""
    scene, needed, effort = needs.scene, list(lack.reclaimed), Effort(_EFFORT)
    for node in sorted(needed, key=needs.losses.__getitem__, reverse=True):
        grace = scene.draft_of[node].rails.reclaim_grace
        is_slow = any(seconds_left(pod, scene.now) > grace for pod in to_be_ended(scene, node))
        if is_slow and effort.spend(needs.waiting, nodes=scene.size):
            rest = [other for other in needed if other != node]
            needed = rest if needs.after(rest).pods <= lack.pods else needed
    return set(needed)


def _record(needs: Needs, lack: Lack) -> None:
    scene = needs.scene
    guests: dict[int, list[str]] = {}
    for _, pod, _, target in lack.replay.landings():
        guests.setdefault(target, []).append(pod.key)
    before = needs.after(())
    # What would still be lacking with only the nodes that pods wait for.
    rest = needs.after([node for node in lack.reclaimed if node in guests])
    waiting = listed([pod.key for group in needs.waiting for pod in group.pods])
    urgent = _needed_by_pods(needs, lack) if before.pods > lack.pods else ()
    for node in lack.reclaimed:
        draft, member = scene.draft_of[node], scene.members[node]
        member.urgent = node in urgent
        if not needs.lent[node]:
            member.cleared = bool(to_be_ended(scene, node))
            pods = listed(guests[node]) if node in guests else waiting
            cause = f"offline pods take the room that the waiting {pods} can use"
            member.reason = "; ".join(filter(None, (member.reason, cause if member.cleared else "")))
            continue
        causes = [f"it has room for the waiting {listed(guests[node])}"] if node in guests else []
        without = before if node in guests else rest
        if without.nodes[draft]:
            causes.append(
                f"{draft.rail('minOnlineNodes', draft.rails.min_online_nodes)} asks for more online tide nodes"
            )
        if without.headroom[draft].lacking.any() and not (node in guests and before.pods):
            causes.append(f"without it {describe_lack(scene, draft, without.headroom[draft])}")
        member.becomes(Role.ONLINE, "; ".join(causes) or f"it lets the waiting {waiting} spread")
