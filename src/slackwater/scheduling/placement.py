"""Simulates scheduling for the pods of one shape: each in turn goes to the highest-scoring node that it fits."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Codes, Numbers, sum_by
from slackwater.scheduling.pod_constraints import AvoidPredicate, Predicate
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.scheduling.shapes import ZONE, Shape

NOWHERE = -1

_FULL = -np.inf  # The score of a node that the pod does not fit.
_CACHED_PENALTIES = 64
_SPREAD_WEIGHT = 2
# maxSkew - 1 of the scheduler's default spread constraints.
_HOST_SLACK, _ZONE_SLACK = 2, 4


def place(
    allocation: Allocation, shape: Shape, sources: Sequence[int], siblings: Iterator[Numbers | None] | None = None
) -> list[int]:
    """Move pods off their nodes one by one, and return each one's new node, or `NOWHERE`.

    A source is `UNBOUND` or a node that takes no pods. `siblings` selects `DefaultProfile` over `LeastAllocated`.
    """
    room = allocation.room(shape)
    allowed = allocation.open_to(shape) & (room >= 1)
    changing: list[Predicate] = []
    for predicate, own in allocation.predicates(shape):
        if own and isinstance(predicate, AvoidPredicate) and predicate.is_per_node:
            room, own = np.minimum(room, 1), False  # One pod per node needs no recount after each pod.
        if own:
            changing.append(predicate)
        else:
            allowed &= predicate.passing()

    nodes = allowed.nonzero()[0]
    targets = [NOWHERE] * len(sources)
    if len(nodes):
        scorer = (
            DefaultProfile(allocation, shape, nodes, siblings) if siblings else LeastAllocated(allocation, shape, nodes)
        )
        targets = _choose(nodes, scorer, room, changing, sources)
    _apply_moves(allocation, shape, sources, targets)
    return targets


def _choose(
    nodes: Codes,
    scorer: "LeastAllocated | DefaultProfile",
    room: Numbers,
    predicates: Sequence[Predicate],
    sources: Sequence[int],
) -> list[int]:
    targets = []
    # The predicates return to the same few states, and expanding a state to all nodes is expensive.
    penalties: dict[tuple[bytes, ...], Numbers] = {}
    for source in sources:
        scores = scorer.scores
        if predicates:
            for predicate in predicates if source != UNBOUND else ():
                predicate.count(source, -1)
            if (key := tuple([predicate.cache_key() for predicate in predicates])) not in penalties:
                passing = np.logical_and.reduce([predicate.passing() for predicate in predicates])
                penalties = penalties if len(penalties) < _CACHED_PENALTIES else {}
                penalties[key] = np.where(passing[nodes], 0, _FULL)
            scores = scores + penalties[key]
        best = int(scorer.for_next_pod(scores).argmax())
        if scores.item(best) == _FULL:
            targets.append(NOWHERE)
            continue
        targets.append(node := nodes.item(best))
        for predicate in predicates:
            predicate.count(node, +1)
        scorer.record(best)
        room[node] = left = room.item(node) - 1
        if left < 1:
            scorer.scores[best] = _FULL
    return targets


def _apply_moves(allocation: Allocation, shape: Shape, sources: Sequence[int], targets: Sequence[int]) -> None:
    # Indices are shifted by one, so that UNBOUND and NOWHERE fall into a first slot that is dropped.
    signs = np.ones(2 * len(sources))
    signs[: len(sources)] = -1
    arrivals = sum_by(np.array([*sources, *targets], dtype=np.intp) + 1, allocation.nodes.size + 1, signs)[1:]
    free = allocation.free
    free -= allocation.pod_index.requests[:, shape.index, None] * arrivals
    for tally in allocation.pod_index.rules.of(shape).counted_in:
        allocation.tallies[tally] = allocation.tallies[tally] + arrivals


class LeastAllocated:
    """Scores nodes by their free shares of CPU and memory with the pod on them."""

    def __init__(self, allocation: Allocation, shape: Shape, nodes: Codes) -> None:
        free, steps = _free_shares(allocation, shape)
        self.scores, self._steps = (free[0] + free[1])[nodes], (steps[0] + steps[1])[nodes]

    def for_next_pod(self, scores: Numbers) -> Numbers:
        return scores

    def record(self, position: int) -> None:
        self.scores[position] = self.scores.item(position) - self._steps.item(position)


class DefaultProfile:
    """Also prefers balanced nodes and spreads a workload over hosts and zones, as kube-scheduler does by default.

    For each pod, `siblings` yields its workload's pods by node, which this updates, or `None` if it is not spread.
    """

    def __init__(self, allocation: Allocation, shape: Shape, nodes: Codes, siblings: Iterable[Numbers | None]) -> None:
        free, steps = _free_shares(allocation, shape)
        self._free, self._steps, self._nodes = free[:, nodes], steps[:, nodes], nodes
        # The mean of the two shares, less half the gap between them.
        self.scores: Numbers = np.minimum(*self._free)
        self._siblings, self._zones = iter(siblings), allocation.nodes.domains(ZONE)
        self._zone_of = self._zones.codes[nodes]
        self._counts: Numbers | None = None

    def for_next_pod(self, scores: Numbers) -> Numbers:
        """Subtract the spread penalty. `scores` has `_FULL` for the nodes that the pod does not fit."""
        if (counts := next(self._siblings)) is not self._counts and counts is not None:
            self._count(counts)
        self._counts, fitting = counts, scores > _FULL
        if counts is None or not (hosts := int(np.count_nonzero(fitting))):
            return scores
        skew = self._on_host * _weight(hosts) + self._in_zone
        worst = skew * fitting
        adjusted: Numbers = scores - skew * (_SPREAD_WEIGHT / worst.item(worst.argmax()))
        return adjusted

    def record(self, position: int) -> None:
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


def _free_shares(allocation: Allocation, shape: Shape) -> tuple[Numbers, Numbers]:
    """Return each node's free shares of CPU and memory with one such pod on it, and what each further pod takes."""
    request, sizes = allocation.pod_index.requests[-2:, shape.index, None], allocation.pod_index.allocatable[-2:]
    return (allocation.free[-2:] - request) / sizes, request / sizes
