"""Replays the scheduler: each pod in turn goes to the least allocated node that it fits."""

from collections.abc import Sequence

import numpy as np

from slackwater.scheduling.arrays import Codes, Numbers, sum_by
from slackwater.scheduling.census import UNBOUND
from slackwater.scheduling.gates import AvoidGate, Gate
from slackwater.scheduling.layout import Layout
from slackwater.scheduling.shapes import Shape

NOWHERE = -1

_FULL = -np.inf


def place(layout: Layout, shape: Shape, sources: Sequence[int]) -> list[int]:
    """Take pods off their nodes one by one, and return where each lands, or `NOWHERE`.

    A source is `UNBOUND` or a node that takes no pods.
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
    request, sizes = layout.census.requests[-2:, shape.index, None], layout.census.allocatable[-2:]
    cpu, memory = (layout.free[-2:] - request) / sizes
    steps = request / sizes
    targets = [NOWHERE] * len(sources)
    if len(nodes):
        targets = _choose(nodes, (cpu + memory)[nodes], steps[0] + steps[1], room, shifting, sources)
    _record(layout, shape, sources, targets)
    return targets


def _choose(
    nodes: Codes, scores: Numbers, steps: Numbers, room: Numbers, gates: Sequence[Gate], sources: Sequence[int]
) -> list[int]:
    """A node scores its free shares of CPU and memory with the pod on it, and a step less for each further pod."""
    targets = []
    # The gates' verdicts come round again and again, and spreading one over the nodes is the dear part.
    barriers: dict[tuple[bytes, ...], Numbers] = {}
    for source in sources:
        offered = scores
        if gates:
            for gate in gates if source != UNBOUND else ():
                gate.count(source, -1)
            if (verdicts := tuple([gate.verdict() for gate in gates])) not in barriers:
                passing = np.logical_and.reduce([gate.passing() for gate in gates])
                barriers = barriers if len(barriers) < 64 else {}
                barriers[verdicts] = np.where(passing[nodes], 0, _FULL)
            offered = scores + barriers[verdicts]
        best = offered.argmax()
        if (score := offered.item(best)) == _FULL:
            targets.append(NOWHERE)
            continue
        targets.append(node := nodes.item(best))
        for gate in gates:
            gate.count(node, +1)
        room[node] = left = room.item(node) - 1
        scores[best] = score - steps.item(node) if left >= 1 else _FULL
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
