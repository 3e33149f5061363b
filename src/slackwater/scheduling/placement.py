"""Replays the scheduler: each pod in turn goes to the best-scoring node that it fits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.scheduling.arrays import Numbers, sum_by
from slackwater.scheduling.census import UNBOUND
from slackwater.scheduling.gates import AvoidGate, Gate
from slackwater.scheduling.layout import Layout
from slackwater.scheduling.shapes import Shape

NOWHERE = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Scoring:
    """A node scores the mean of its free shares of CPU and memory, once the pod is on it."""

    balanced: bool = False
    """Take off half the gap between the two shares, as the default profile's second resource score does."""
    bias: Numbers | None = None
    """Added to each node's score: a stand-in for random tie-breaks and for the scores that are not modelled."""


LEAST_ALLOCATED = Scoring()


def place(layout: Layout, shape: Shape, sources: Sequence[int], scoring: Scoring = LEAST_ALLOCATED) -> list[int]:
    """Take pods off their nodes one by one, and return where each lands, or `NOWHERE`.

    A source is `UNBOUND` or a node that takes no pods.
    """
    free, request = layout.free, layout.census.requests[:, shape.index]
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

    cpu_size, memory_size = layout.census.allocatable[-2:]
    cpu_step, memory_step = request[-2] / cpu_size, request[-1] / memory_size
    cpu, memory = free[-2] / cpu_size - cpu_step, free[-1] / memory_size - memory_step
    if scoring.bias is not None:
        cpu, memory = cpu + scoring.bias, memory + scoring.bias
    scores = np.where(allowed, np.minimum(cpu, memory) if scoring.balanced else cpu + memory, -np.inf)

    targets = []
    for source in sources:
        offered = scores
        for gate in shifting:
            if source != UNBOUND:
                gate.count(source, -1)
            offered = np.where(gate.passing(), offered, -np.inf)
        node = int(offered.argmax()) if len(offered) else NOWHERE
        if node == NOWHERE or offered[node] == -np.inf:
            targets.append(NOWHERE)
            continue
        targets.append(node)
        for gate in shifting:
            gate.count(node, +1)
        room[node] = room_left = room[node] - 1
        cpu[node] = cpu_left = cpu[node] - cpu_step[node]
        memory[node] = memory_left = memory[node] - memory_step[node]
        score = min(cpu_left, memory_left) if scoring.balanced else cpu_left + memory_left
        scores[node] = score if room_left >= 1 else -np.inf
    _record(layout, shape, sources, targets)
    return targets


def _record(layout: Layout, shape: Shape, sources: Sequence[int], targets: Sequence[int]) -> None:
    # Counted one place up, so that UNBOUND and NOWHERE fall into a first slot that is dropped.
    size = layout.nodes.size + 1
    arrivals = (sum_by(np.add(targets, 1), size) - sum_by(np.add(sources, 1), size))[1:]
    layout.free[:] -= layout.census.requests[:, shape.index, None] * arrivals
    for tally in layout.census.rules.of(shape).counted_in:
        layout.tallies[tally] = layout.tallies[tally] + arrivals
