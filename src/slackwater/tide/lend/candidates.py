"""Collect, grow and shrink sets of nodes to lend.

The search prefers a stable set, after which the next plan lends nothing. A plan lends only if some node could be lent
alone, so a set is stable if no node could be after it. A large pool may have no such set that the search can find, so
the next plan also skips a negligible gain.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from heapq import heappop, heappush

import numpy as np

from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Codes, mask_of
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.scheduling.shapes import Shape
from slackwater.text import grouped
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.node_loss import Breach
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.state.context import PlanningContext

LEAST_GAIN = 0.03
"""As a share of the capacity that is lent already."""
_SMALL_POOL = 20
_EXCHANGES = 8
_GROWING_MARGIN = 0.25
_CLIMBING_STEP = 0.01


class CandidateSets:
    """The sets that a search has found, best first. Each starts with the nodes of `base`."""

    def __init__(self, simulation: LoanSimulation, bounds: LoanBounds, base: Outcome, candidates: Codes) -> None:
        self.simulation, self.bounds, self.base, self.candidates = simulation, bounds, base, candidates
        self.nodes = bounds.allowing(base.nodes, candidates)
        """The candidates that no bound rules out, the cheapest to drain first."""
        self.best, self.best_value = base, self.value(base.nodes)
        self._queue: list[tuple[float, float, int, Sequence[int]]] = []
        self._seen: set[frozenset[int]] = set()

    def value(self, nodes: Sequence[int]) -> tuple[float, float]:
        context, chosen = self.simulation.context, list(nodes)
        return round(float(context.capacity[chosen].sum()), 9), -float(context.evictions[chosen].sum())

    @cached_property
    def ideal(self) -> tuple[float, float]:
        """A `value` that no set beats: as many nodes as the bounds allow, all the largest and the cheapest to drain."""
        count = self.bounds.most_nodes(self.base.nodes, self.nodes)
        return self.value([*self.base.nodes, *self.largest_first[:count].tolist()])

    @cached_property
    def largest_first(self) -> Codes:
        return self.nodes[np.argsort(-self.simulation.context.capacity[self.nodes], kind="stable")]

    def others(self, chosen: Sequence[int], among: Codes) -> Codes:
        others: Codes = among[~mask_of(chosen, self.simulation.context.size)[among]]
        return others

    def filled(self, chosen: Sequence[int], order: Codes) -> list[int]:
        return [*chosen, *self.bounds.fill(chosen, self.others(chosen, order))]

    def descend(self, order: Codes, start: Outcome | None = None) -> Codes:
        """Take all that the bounds allow, and give nodes back until it works. Return the untried nodes."""
        start = start or self.base
        added = self.bounds.fill(start.nodes, order)
        self.add(shrink(self.simulation, start, added)[0])
        return self.others(added, order)

    def climb(self, nodes: Sequence[int]) -> None:
        """If a start of `nodes` that beats the best set works, bisect for the longest. Else it costs one simulation."""

        def fails(length: int) -> bool:
            if not self.simulation.work_budget:
                return True
            self.add(outcome := self.simulation.attempt(nodes[:length]))
            return not outcome.works

        totals = self.simulation.context.capacity[list(nodes)].cumsum().round(9)
        shortest = int(totals.searchsorted(self.best_value[0] * (1 + _CLIMBING_STEP), side="right")) + 1
        lengths = range(shortest, len(nodes) + 1, int(len(nodes) * _CLIMBING_STEP) + 1)
        if lengths and not fails(shortest):
            bisect_left(lengths, True, lo=1, key=fails)

    def add(self, outcome: Outcome) -> None:
        if outcome.works:
            if (value := self.value(outcome.nodes)) > self.best_value:
                self.best, self.best_value = outcome, value
            self.suggest([outcome.nodes])

    def suggest(self, sets: Iterable[Sequence[int]]) -> None:
        """Note sets that may or may not work."""
        for nodes in sets:
            if (key := frozenset(nodes)) not in self._seen and self.bounds.left(nodes).min() >= 0:
                self._seen.add(key)
                capacity, spared = self.value(nodes)
                heappush(self._queue, (-capacity, -spared, len(self._seen), nodes))

    def working(self) -> Iterator[Outcome]:
        """Yield the sets that work, best first and including later suggestions, until the work budget is spent."""
        while self._queue and self.simulation.work_budget:
            nodes = heappop(self._queue)[-1]
            if (outcome := self.best if nodes == self.best.nodes else self.simulation.attempt(nodes)).works:
                self.add(outcome)
                yield outcome


def shrink(
    simulation: LoanSimulation, base: Outcome, added: Sequence[int], *, roomiest: bool = False
) -> tuple[Outcome, dict[int, Outcome]]:
    """Return `base` plus as many of `added` as work, the first preferred, and each dropped node's failed outcome.

    It drops the nodes of stranded pods, or else the `roomiest` for them, which leaves slack for the rest.
    """
    kept, dropped = list(added), dict[int, Outcome]()
    # Each round of a large set is expensive, so it sheds more than it must, and twice as much each time. So does a
    # small set once the work budget is spent.
    margin = len(kept) / 400
    while kept:
        outcome = simulation.attempt([*base.nodes, *kept])
        if outcome.works:
            return outcome, dropped
        culprits = _nodes_to_keep(outcome, kept, roomiest=roomiest)
        rest = [node for node in kept if node not in culprits]
        dropped |= dict.fromkeys(
            [*culprits, *_shed(simulation.context, outcome, rest, margin, least=not culprits)], outcome
        )
        kept = [node for node in kept if node not in dropped]
        if margin >= _GROWING_MARGIN or not simulation.work_budget:
            margin = max(2 * margin, _GROWING_MARGIN)
    return base, dropped


def add_in_order(
    simulation: LoanSimulation, bounds: LoanBounds, outcome: Outcome, queue: Sequence[int], *, most: int | None = None
) -> Outcome:
    """Add up to `most` nodes to the loans, in order, passing over those that do not work."""
    goal = len(outcome.nodes) + (len(queue) if most is None else most)
    while len(outcome.nodes) < goal:
        batch = bounds.fill(outcome.nodes, queue)[: goal - len(outcome.nodes)]
        if not batch:
            break
        outcome, _ = shrink(simulation, outcome, batch)
        tried = set(batch)
        queue = [node for node in queue if node not in tried] if simulation.work_budget else []
    return outcome


def is_stuck(simulation: LoanSimulation, chosen: Sequence[int], nodes: Codes) -> bool:
    """Whether it is certain that none of `nodes` could be lent on top of `chosen`."""
    return all(simulation.work_budget and not simulation.attempt([*chosen, node]).works for node in nodes.tolist())


def is_negligible(context: PlanningContext, loans: Sequence[int], *, candidates: int) -> bool:
    """Whether the loans are too few to evict pods for."""
    is_small = context.capacity[list(loans)].sum() < LEAST_GAIN * context.capacity[context.offline_nodes()].sum()
    return bool(candidates > _SMALL_POOL and is_small)


def best_stable(sets: CandidateSets) -> Outcome:
    """The best set that leaves nothing for the next plan to lend, or else the best set."""
    for outcome in sets.working():
        if (node := _next_loan(sets, outcome)) is not None:
            _suggest_with(sets, outcome, node)
        elif sets.simulation.work_budget:
            return outcome
    return sets.best


def _shed(context: PlanningContext, failed: Outcome, nodes: Sequence[int], margin: float, *, least: int) -> list[int]:
    """The last `margin` of the nodes. Where guard rails broke, each of those pools gives its part, all in one round."""
    by_pool = grouped((context.pool_of[node], node) for node in nodes) if failed.broken_rails else {}
    parts = [(by_pool[pool], breach) for pool, breach in failed.broken_rails.items() if pool in by_pool]
    # A pool that lends none of the nodes is short because of the pods that it receives, from any of them.
    if not parts:
        return list(nodes[::-1][: max(int(margin), least)])
    total = sum(len(part) for part, _ in parts)
    shed = []
    for part, breach in parts:
        last_first = part[::-1]
        count = max(int(margin * (len(part) / total)), _too_few_for(context, breach, last_first) + least)
        shed += last_first[:count]
    return shed


def _too_few_for(context: PlanningContext, breach: Breach, nodes: Sequence[int]) -> int:
    """How many of the first nodes are too small together to make up a lack of headroom."""
    if not breach.is_of_headroom:
        return 0
    totals = context.pod_index.allocatable[:, nodes].cumsum(axis=1)
    return int((totals < breach.lacking()[:, None]).any(axis=0).sum())


def _nodes_to_keep(outcome: Outcome, added: Sequence[int], *, roomiest: bool) -> dict[int, None]:
    """A few nodes that, left online, would have room for the stranded pods."""
    allocation, keep = outcome.placement.allocation.copy(), dict[int, None]()
    preference = {node: rank for rank, node in enumerate(added)}
    for group in outcome.stranded:
        sources = sorted(group.nodes, key=lambda node: preference.get(node, -1))
        while sources := sources[: place(allocation, group.shape, [UNBOUND] * len(sources)).count(NOWHERE)]:
            choices = _by_room(allocation, group.shape, added) if roomiest else reversed(sources)
            source = next((node for node in choices if node in preference and node not in keep), None)
            if source is None:
                break
            keep[source] = None
            sources.sort(key=lambda node: node == source)
            fenced = allocation.fenced.copy()
            fenced[source] = False
            allocation = allocation.copy(fenced=fenced)
    return keep


def _by_room(allocation: Allocation, shape: Shape, nodes: Sequence[int]) -> list[int]:
    fits, room = allocation.copy(fenced=np.zeros_like(allocation.fenced)).fits(shape), np.floor(allocation.room(shape))
    return sorted((node for node in reversed(nodes) if fits[node]), key=lambda node: -room[node])


def _next_loan(sets: CandidateSets, outcome: Outcome) -> int | None:
    nodes = sets.bounds.allowing(outcome.nodes, sets.others(outcome.nodes, sets.candidates), lasting_only=True)
    if not len(nodes):
        return None
    later = sets.simulation.after(outcome)
    allowed = LoanBounds(later, counts_only=True).allowing([], nodes).tolist()
    return next((node for node in allowed if later.work_budget and later.attempt([node]).works), None)


def _suggest_with(sets: CandidateSets, outcome: Outcome, node: int) -> None:
    """The same loans with that node too, or with it in place of one that is about as large."""
    capacity = sets.simulation.context.capacity
    loans = sorted(outcome.nodes[len(sets.base.nodes) :], key=lambda loan: abs(capacity[loan] - capacity[node]))
    sets.suggest([*(each for each in outcome.nodes if each != loan), node] for loan in (None, *loans[:_EXCHANGES]))
