"""Reclaims the fewest lent nodes that serve online work, and of those the ones with the least offline work."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import combinations
from math import comb

import numpy as np

from slackwater.scheduling import NOWHERE, place
from slackwater.scheduling.arrays import Mask, Numbers
from slackwater.tide.effort import Effort
from slackwater.tide.headroom import describe_lack
from slackwater.tide.needs import Lack, Needs
from slackwater.tide.roles import Role
from slackwater.tide.scene import Scene
from slackwater.tide.waiting import warn_of_unserved
from slackwater.wording import listed

_EFFORT = 300_000
_FEW_COMBINATIONS = 500


def reclaim(scene: Scene) -> None:
    needs = Needs(scene)
    lack = needs.after(())
    while more := _for_pods(needs, lack) or _for_rails(needs, lack):
        lack = needs.after((*lack.reclaimed, *more))
    lack = _lightest(needs, _shortest(needs, lack))
    _record(needs, lack)
    for group in lack.replay.stranded():
        warn_of_unserved(scene, lack.replay.layout, group)


def _for_pods(needs: Needs, lack: Lack) -> list[int]:
    """Open nodes one at a time for the pods that are still stranded."""
    layout, stranded, opened = lack.replay.layout.copy(), lack.replay.stranded(), []
    requests = needs.scene.census.requests
    left = sum((requests[:, group.shape.index] * len(group.pods) for group in stranded), np.zeros(len(requests)))
    for group in stranded:
        shape, sources = group.shape, group.sources
        while sources := sources[: place(layout, shape, sources).count(NOWHERE)]:
            takers = layout.copy(absent=np.zeros_like(layout.absent)).fits(shape) & layout.absent
            if not takers.any():
                break
            placed = requests[:, shape.index] * (len(group.pods) - len(sources))
            opened.append(_best(needs, takers, offer=layout.free, wanted=left - placed))
            absent = layout.absent.copy()
            absent[opened[-1]] = False
            layout = layout.copy(absent=absent)
        left -= requests[:, shape.index] * len(group.pods)
    return opened


def _for_rails(needs: Needs, lack: Lack) -> list[int]:
    offer, opened = np.maximum(needs.layout.free[needs.scene.rows], 0), []
    for draft, tide in needs.tide.items():
        available = tide & needs.serving & lack.replay.layout.absent
        room, nodes = lack.headroom[draft].lacking, lack.nodes[draft]
        while (useful := available if nodes > 0 else available & offer[room > 0].any(axis=0)).any():
            opened.append(_best(needs, useful, offer=offer, wanted=room))
            available[opened[-1]] = False
            room, nodes = np.maximum(room - offer[:, opened[-1]], 0), nodes - 1
    return opened


def _best(needs: Needs, among: Mask, *, offer: Numbers, wanted: Numbers) -> int:
    nodes, rows = np.flatnonzero(among), np.flatnonzero(wanted > 0)
    covered = np.minimum(offer[np.ix_(rows, nodes)] / wanted[rows, None], 1).sum(axis=0)
    nodes = nodes[covered == covered.max()]
    return int(nodes[needs.scene.offline_load[nodes].argmin()])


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
    load, tenants = needs.scene.offline_load, needs.scene.tenants

    def weight(nodes: tuple[int, ...]) -> tuple[int, float, int]:
        return len(nodes), round(float(load[list(nodes)].sum()), 12), sum(len(tenants[node].offline) for node in nodes)

    alone = {node: weight((node,)) for node in np.flatnonzero(needs.lent).tolist()}
    lent, taken = sorted(alone, key=alone.__getitem__), set(chosen)
    sizes = range(len(chosen) + 1)
    if len(chosen) < 10 and sum(comb(len(lent), size) for size in sizes) <= _FEW_COMBINATIONS:
        every = (nodes for size in sizes for nodes in combinations(lent, size))
        yield from sorted((nodes for nodes in every if weight(nodes) < weight(chosen)), key=weight)
        return
    heaviest_first = [node for node in reversed(lent) if node in taken]
    for node in heaviest_first:
        yield tuple(kept for kept in chosen if kept != node)
    for node in heaviest_first:
        for other in lent[: bisect_left(lent, alone[node], key=alone.__getitem__)]:
            if other not in taken:
                yield tuple(other if kept == node else kept for kept in chosen)


def _record(needs: Needs, lack: Lack) -> None:
    scene = needs.scene
    guests: dict[int, list[str]] = {}
    for _, pod, _, target in lack.replay.landings():
        guests.setdefault(target, []).append(pod.key)
    before = needs.after(())
    # What would still be lacking with only the nodes that pods wait for.
    rest = needs.after([node for node in lack.reclaimed if node in guests])
    waiting = listed([pod.key for group in needs.waiting for pod in group.pods])
    for node in lack.reclaimed:
        draft = scene.draft_of[node]
        causes = [f"it has room for the waiting {listed(guests[node])}"] if node in guests else []
        without = before if node in guests else rest
        if without.nodes[draft]:
            causes.append(
                f"{draft.rail('minOnlineNodes', draft.rails.min_online_nodes)} asks for more online tide nodes"
            )
        if without.headroom[draft].lacking.any() and not (node in guests and before.pods):
            causes.append(f"without it {describe_lack(scene, draft, without.headroom[draft])}")
        scene.members[node].becomes(Role.ONLINE, "; ".join(causes) or f"it lets the waiting {waiting} spread")
