"""Simulates scheduling for the pods of one shape: each in turn goes to the highest-scoring node that it fits."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Codes, Numbers
from slackwater.scheduling.pod_constraints import AvoidPredicate, Predicate
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.scheduling.shapes import ZONE, Shape

NOWHERE = -1

_FULL = -np.inf  # The score of a node that the pod does not fit.
_CACHED_PENALTIES = 64
_FEW_PODS = 4  # So many are quicker to move one by one than as an array of all nodes.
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
    targets, seats, node_at = [], room.data, nodes.data
    record = scorer.record
    adjust = scorer.for_next_pod if isinstance(scorer, DefaultProfile) else None
    scores = unpenalised = scorer.scores
    # The predicates return to the same few states, and expanding a state to all nodes is expensive.
    penalties: dict[tuple[bytes, ...], Numbers] = {}
    for source in sources:
        if predicates:
            for predicate in predicates if source != UNBOUND else ():
                predicate.count(source, -1)
            if (key := tuple([predicate.cache_key() for predicate in predicates])) not in penalties:
                passing = np.logical_and.reduce([predicate.passing() for predicate in predicates])
                penalties = penalties if len(penalties) < _CACHED_PENALTIES else {}
                penalties[key] = np.where(passing[nodes], 0, _FULL)
            scores = unpenalised + penalties[key]
        best = int((adjust(scores) if adjust else scores).argmax())
        if scores.item(best) == _FULL:
            targets.append(NOWHERE)
            continue
        targets.append(node := node_at[best])
        for predicate in predicates:
            predicate.count(node, +1)
        record(best)
        seats[node] = left = seats[node] - 1
        if left < 1:
            unpenalised[best] = _FULL
    return targets


def _apply_moves(allocation: Allocation, shape: Shape, sources: Sequence[int], targets: Sequence[int]) -> None:
    request, tallies = allocation.pod_index.requests[:, shape.index], allocation.pod_index.rules.of(shape).counted_in
    if len(sources) <= _FEW_PODS and not tallies:
        by_node = allocation.free.T
        for source, target in zip(sources, targets, strict=True):
            if source != UNBOUND:
                np.add(left := by_node[source], request, left)
            if target != NOWHERE:
                np.subtract(left := by_node[target], request, left)
        return
    # UNBOUND and NOWHERE fall into a last slot, which is dropped.
    arrivals = np.zeros(allocation.nodes.size + 1)
    counts = arrivals.data  # An array's memoryview is quicker to index than the array.
    for source, target in zip(sources, targets, strict=True):
        counts[source] -= 1
        counts[target] += 1
    arrivals = arrivals[:-1]
    np.subtract(allocation.free, request[:, None] * arrivals, allocation.free)
    for tally in tallies:
        allocation.tallies[tally] = allocation.tallies[tally] + arrivals


class _FreeShares:
    """The free shares of CPU and memory that each of `nodes` has with one more pod of the shape on it."""

    def __init__(self, allocation: Allocation, shape: Shape, nodes: Codes) -> None:
        pod_index, free = allocation.pod_index, allocation.free
        self._cpu_asked = pod_index.requests.item(-2, shape.index)
        self._memory_asked = pod_index.requests.item(-1, shape.index)
        cpu_size = pod_index.allocatable[-2][nodes]
        memory_size = pod_index.allocatable[-1][nodes]
        self._cpu = (free[-2][nodes] - self._cpu_asked) / cpu_size
        self._memory = (free[-1][nodes] - self._memory_asked) / memory_size
        self._cpu_size = cpu_size.data
        self._memory_size = memory_size.data


class LeastAllocated(_FreeShares):
    """Scores nodes by their free shares of CPU and memory with the pod on them."""

    def __init__(self, allocation: Allocation, shape: Shape, nodes: Codes) -> None:
        super().__init__(allocation, shape, nodes)
        self.scores: Numbers = self._cpu + self._memory
        self._scores = self.scores.data

    def record(self, position: int) -> None:
        cpu_step = self._cpu_asked / self._cpu_size[position]
        memory_step = self._memory_asked / self._memory_size[position]
        self._scores[position] -= cpu_step + memory_step


class DefaultProfile(_FreeShares):
    """Also prefers balanced nodes and spreads a workload over hosts and zones, as kube-scheduler does by default.

    For each pod, `siblings` yields its workload's pods by node, which this updates, or `None` if it is not spread.
    """

    def __init__(self, allocation: Allocation, shape: Shape, nodes: Codes, siblings: Iterator[Numbers | None]) -> None:
        super().__init__(allocation, shape, nodes)
        # The mean of the two shares, less half the gap between them.
        self.scores: Numbers = np.minimum(self._cpu, self._memory)
        self._nodes, self._siblings, self._zones = nodes, siblings, allocation.nodes.domains(ZONE)
        self._counts: Numbers | None = None

    def for_next_pod(self, scores: Numbers) -> Numbers:
        """Subtract the spread penalty. `scores` has `_FULL` for the nodes that the pod does not fit."""
        if (counts := next(self._siblings)) is not self._counts and counts is not None:
            self._count(counts)
        self._counts = counts
        if counts is None or not (hosts := int(np.count_nonzero(fitting := scores > _FULL))):
            return scores
        skew = self._on_host * _weight(hosts) + self._in_zone[self._zone_of]
        worst = skew if hosts == len(skew) else skew[fitting]
        adjusted: Numbers = scores - skew * (_SPREAD_WEIGHT / worst.item(worst.argmax()))
        return adjusted

    def record(self, position: int) -> None:
        cpu_step = self._cpu_asked / self._cpu_size[position]
        memory_step = self._memory_asked / self._memory_size[position]
        cpu = self._cpu[position] = self._cpu.item(position) - cpu_step
        memory = self._memory[position] = self._memory.item(position) - memory_step
        self.scores[position] = cpu if cpu < memory else memory
        if self._counts is not None:
            self._counts[self._nodes.item(position)] = self._on_host[position] = self._on_host.item(position) + 1
            if zone := self._zone_of.item(position):
                self._in_zone[zone] = self._in_zone.item(zone) + self._zone_weight

    def _count(self, counts: Numbers) -> None:
        self._zone_weight = _weight(len(self._zones.values) - 1)
        self._in_zone = self._zones.total(counts) * self._zone_weight + _ZONE_SLACK + _HOST_SLACK
        self._in_zone[0] = _HOST_SLACK
        self._on_host, self._zone_of = counts[self._nodes], self._zones.codes[self._nodes]


@cache
def _weight(domains: int) -> float:
    return round(math.log(domains + 2), 6)
