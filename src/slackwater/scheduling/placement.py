"""Replays the scheduler: each pod in turn goes to the best node that it fits."""

from collections.abc import Iterator, Sequence

import numpy as np

from slackwater.scheduling.arrays import Codes, Numbers, sum_by
from slackwater.scheduling.census import UNBOUND
from slackwater.scheduling.gates import AvoidGate, Gate
from slackwater.scheduling.layout import Layout
from slackwater.scheduling.rankings import FULL, DefaultProfile, LeastAllocated, Ranking
from slackwater.scheduling.shapes import Shape

NOWHERE = -1

_BARRIERS_KEPT = 64


def place(
    layout: Layout, shape: Shape, sources: Sequence[int], siblings: Iterator[Numbers | None] | None = None
) -> list[int]:
    """Take pods off their nodes one by one, and return where each lands, or `NOWHERE`.

    A source is `UNBOUND` or a node that takes no pods. The best node is the least allocated or, given `siblings`,
    the first by the `DefaultProfile`.
    """
    room = layout.room(shape)
    allowed = layout.open_to(shape) & (room >= 1)
    shifting: list[Gate] = []
    for gate, own in layout.gates(shape):
        if own and isinstance(gate, AvoidGate) and gate.is_per_node:
            room, own = np.minimum(room, 1), False
        if own:
            shifting.append(gate)
        else:
            allowed &= gate.passing()

    nodes = allowed.nonzero()[0]
    targets = [NOWHERE] * len(sources)
    if len(nodes):
        ranking = DefaultProfile(layout, shape, nodes, siblings) if siblings else LeastAllocated(layout, shape, nodes)
        targets = _choose(nodes, ranking, room, shifting, sources)
    _record(layout, shape, sources, targets)
    return targets


def _choose(nodes: Codes, ranking: Ranking, room: Numbers, gates: Sequence[Gate], sources: Sequence[int]) -> list[int]:
    targets = []
    # The gates' verdicts come round again and again, and spreading one over the nodes is the dear part.
    barriers: dict[tuple[bytes, ...], Numbers] = {}
    for source in sources:
        offered = ranking.scores
        if gates:
            for gate in gates if source != UNBOUND else ():
                gate.count(source, -1)
            if (verdicts := tuple([gate.verdict() for gate in gates])) not in barriers:
                passing = np.logical_and.reduce([gate.passing() for gate in gates])
                barriers = barriers if len(barriers) < _BARRIERS_KEPT else {}
                barriers[verdicts] = np.where(passing[nodes], 0, FULL)
            offered = offered + barriers[verdicts]
        best = int(ranking.for_next_pod(offered).argmax())
        if offered.item(best) == FULL:
            targets.append(NOWHERE)
            continue
        targets.append(node := nodes.item(best))
        for gate in gates:
            gate.count(node, +1)
        ranking.landed(best)
        room[node] = left = room.item(node) - 1
        if left < 1:
            ranking.scores[best] = FULL
    return targets


def _record(layout: Layout, shape: Shape, sources: Sequence[int], targets: Sequence[int]) -> None:
    # Counted one place up, so that UNBOUND and NOWHERE fall into a first slot that is dropped.
    signs = np.ones(2 * len(sources))
    signs[: len(sources)] = -1
    arrivals = sum_by(np.array([*sources, *targets], dtype=np.intp) + 1, layout.nodes.size + 1, signs)[1:]
    free = layout.free
    free -= layout.census.requests[:, shape.index, None] * arrivals
    for tally in layout.census.rules.of(shape).counted_in:
        layout.tallies[tally] = layout.tallies[tally] + arrivals
