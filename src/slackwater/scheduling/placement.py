"""Replays the scheduler: each pod in turn goes to the best node that it fits.

How a scheduler ranks the nodes that a pod fits. A ranking follows one shape's pods as they land.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Codes, Numbers, sum_by
from slackwater.scheduling.pod_constraints import AvoidPredicate, Predicate
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.scheduling.shapes import ZONE, Shape

FULL = -np.inf

_SPREAD_WEIGHT = 2
# One less than the skews of the scheduler's built-in constraints.
_HOST_SLACK, _ZONE_SLACK = 2, 4


class Scorer(Protocol):
    scores: Numbers
    """For each of the ranked nodes; `FULL` once it has no room."""

    def for_next_pod(self, offered: Numbers) -> Numbers:
        """The final scores, from `scores` with `FULL` for the nodes that the pod does not fit."""

    def landed(self, position: int) -> None: ...


class LeastAllocated:
    """By the free shares of CPU and memory, once the pod is on the node."""

    def __init__(self, allocation: Allocation, shape: Shape, nodes: Codes) -> None:
        free, steps = _shares(allocation, shape)
        self.scores, self._steps = (free[0] + free[1])[nodes], (steps[0] + steps[1])[nodes]

    def for_next_pod(self, offered: Numbers) -> Numbers:
        return offered

    def landed(self, position: int) -> None:
        self.scores[position] = self.scores.item(position) - self._steps.item(position)


class DefaultProfile:
    """kube-scheduler also likes a balanced node, and by default parts a workload's pods over hosts and zones.

    `siblings` gives each pod's workload as a count by node, which is kept up, or `None` where there is nothing to part.
    """

    def __init__(self, allocation: Allocation, shape: Shape, nodes: Codes, siblings: Iterable[Numbers | None]) -> None:
        free, steps = _shares(allocation, shape)
        self._free, self._steps, self._nodes = free[:, nodes], steps[:, nodes], nodes
        # The mean of the two shares, less half the gap between them.
        self.scores: Numbers = np.minimum(*self._free)
        self._siblings, self._zones = iter(siblings), allocation.nodes.domains(ZONE)
        self._zone_of = self._zones.codes[nodes]
        self._counts: Numbers | None = None

    def for_next_pod(self, offered: Numbers) -> Numbers:
        if (counts := next(self._siblings)) is not self._counts and counts is not None:
            self._count(counts)
        self._counts, fitting = counts, offered > FULL
        if counts is None or not (hosts := int(np.count_nonzero(fitting))):
            return offered
        crowding = self._on_host * _weight(hosts) + self._in_zone
        worst = crowding * fitting
        scores: Numbers = offered - crowding * (_SPREAD_WEIGHT / worst.item(worst.argmax()))
        return scores

    def landed(self, position: int) -> None:
        cpu = self._free[0, position] = self._free.item(0, position) - self._steps.item(0, position)
        memory = self._free[1, position] = self._free.item(1, position) - self._steps.item(1, position)
        self.scores[position] = min(cpu, memory)
        if self._counts is not None:
            self._counts[self._nodes.item(position)] += 1
            self._on_host[position] += 1
            if zone := self._zone_of.item(position):
                self._in_zone[self._zone_of == zone] += self._zone_weight

    def _count(self, counts: Numbers) -> None:
        codes, values = self._zones.codes, self._zones.values
        self._zone_weight = _weight(len(values) - 1)
        by_zone = sum_by(codes, len(values), counts) * self._zone_weight + _ZONE_SLACK
        by_zone[0] = 0
        self._on_host, self._in_zone = counts[self._nodes], by_zone[self._zone_of] + _HOST_SLACK


def _weight(domains: int) -> float:
    return round(math.log(domains + 2), 6)


def _shares(allocation: Allocation, shape: Shape) -> tuple[Numbers, Numbers]:
    """Each node's free shares of CPU and memory with one such pod on it, and what each further pod takes."""
    request, sizes = allocation.pod_index.requests[-2:, shape.index, None], allocation.pod_index.allocatable[-2:]
    return (allocation.free[-2:] - request) / sizes, request / sizes


NOWHERE = -1

_BARRIERS_KEPT = 64


def place(
    allocation: Allocation, shape: Shape, sources: Sequence[int], siblings: Iterator[Numbers | None] | None = None
) -> list[int]:
    """Take pods off their nodes one by one, and return where each lands, or `NOWHERE`.

    A source is `UNBOUND` or a node that takes no pods. The best node is the least allocated or, given `siblings`,
    the first by the `DefaultProfile`.
    """
    room = allocation.room(shape)
    allowed = allocation.open_to(shape) & (room >= 1)
    shifting: list[Predicate] = []
    for predicate, own in allocation.predicates(shape):
        if own and isinstance(predicate, AvoidPredicate) and predicate.is_per_node:
            room, own = np.minimum(room, 1), False
        if own:
            shifting.append(predicate)
        else:
            allowed &= predicate.passing()

    nodes = allowed.nonzero()[0]
    targets = [NOWHERE] * len(sources)
    if len(nodes):
        scorer = (
            DefaultProfile(allocation, shape, nodes, siblings) if siblings else LeastAllocated(allocation, shape, nodes)
        )
        targets = _choose(nodes, scorer, room, shifting, sources)
    _record(allocation, shape, sources, targets)
    return targets


def _choose(
    nodes: Codes, scorer: Scorer, room: Numbers, predicates: Sequence[Predicate], sources: Sequence[int]
) -> list[int]:
    targets = []
    # The gates' verdicts come round again and again, and spreading one over the nodes is the dear part.
    barriers: dict[tuple[bytes, ...], Numbers] = {}
    for source in sources:
        offered = scorer.scores
        if predicates:
            for predicate in predicates if source != UNBOUND else ():
                predicate.count(source, -1)
            if (verdicts := tuple([predicate.cache_key() for predicate in predicates])) not in barriers:
                passing = np.logical_and.reduce([predicate.passing() for predicate in predicates])
                barriers = barriers if len(barriers) < _BARRIERS_KEPT else {}
                barriers[verdicts] = np.where(passing[nodes], 0, FULL)
            offered = offered + barriers[verdicts]
        best = int(scorer.for_next_pod(offered).argmax())
        if offered.item(best) == FULL:
            targets.append(NOWHERE)
            continue
        targets.append(node := nodes.item(best))
        for predicate in predicates:
            predicate.count(node, +1)
        scorer.landed(best)
        room[node] = left = room.item(node) - 1
        if left < 1:
            scorer.scores[best] = FULL
    return targets


def _record(allocation: Allocation, shape: Shape, sources: Sequence[int], targets: Sequence[int]) -> None:
    # Counted one place up, so that UNBOUND and NOWHERE fall into a first slot that is dropped.
    signs = np.ones(2 * len(sources))
    signs[: len(sources)] = -1
    arrivals = sum_by(np.array([*sources, *targets], dtype=np.intp) + 1, allocation.nodes.size + 1, signs)[1:]
    free = allocation.free
    free -= allocation.pod_index.requests[:, shape.index, None] * arrivals
    for tally in allocation.pod_index.rules.of(shape).counted_in:
        allocation.tallies[tally] = allocation.tallies[tally] + arrivals
