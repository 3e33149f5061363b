"""Search for the set of loans with the most capacity, and of those the one that evicts the fewest pods."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from slackwater.scheduling.arrays import Codes
from slackwater.tide.lend.annealing import Annealing, cheapest_first, prices
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.candidates import LEAST_GAIN, CandidateSets, best_stable, is_negligible, is_stuck
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.lend.spares import can_keep_spares, with_more_spares, without_needless_spares
from slackwater.tide.model.marks import is_fenced

_FEW = 10
"""Up to this many candidates, every set is considered."""
_PRICES = 24
_NEAR = 0.99
"""A set with this share of the fullest set's capacity is not worth annealing, so polishing gets that work."""
_FAR, _REFILLS = 0.93, 3
"""Below this share, other orders are tried, and the set is refilled even if the work budget is spent."""
_ROUNDS_OF_SPARES = 3
"""Each round finds the large pods that the spares so far cannot take, such as those of another zone."""
_MANY_NODES, _FEW_PODS_A_NODE = 150, 6
_DISCOUNT_FOR_CONSTRAINTS = 0.5

# Each step gets its own share of the work budget, so that none can starve a later one. The whole takes about 3.5 s. A
# plain pool of 150 nodes is planned in 0.25 s, and a hard one may take 4 times as long. That leaves the main search a
# sixth, and the steps around it, which usually end early, a few percent each.
_FOR_FIRST_SET = 0.05
"""To find a node that can be lent alone, and to shrink the first set. After that, shrinking takes larger steps."""
_FOR_OTHER_ORDERS = 0.4
"""Only a very large pool reaches this, since most orders cost one simulation."""
_FOR_SEARCHING = 0.17
"""To anneal, or to try every set. With 0.6, annealing lends about 0.3% of a tight pool more."""
_FOR_POLISHING, _FOR_STABILITY = 0.02, 0.04


def search(simulation: LoanSimulation, bounds: LoanBounds, base: Outcome, candidates: Sequence[int]) -> Outcome:
    """Return `base` plus the best loans found among the candidates, and any spare nodes that they need."""
    ordered = _cheapest_to_drain_first(simulation, candidates)
    plain = _Search(simulation.keeping(base.spares), bounds, base, ordered)
    best = _begin_with_spares(plain, ordered, enough=plain.most * _NEAR)
    # Where spares already come this close, a whole search without them has too little to win.
    if best.lent < plain.most * (1 - LEAST_GAIN):
        plain.finish()
    if best.lent > plain.lent and can_keep_spares(simulation, outcome := best.finish()):
        return without_needless_spares(simulation, outcome)
    return without_needless_spares(simulation, plain.finish())


def _begin_with_spares(plain: "_Search", candidates: Sequence[int], *, enough: float) -> "_Search":
    """Begin again with more spares while large pods break `surviveNodeLoss`, and return the best beginning."""
    best = latest = plain
    for _ in range(_ROUNDS_OF_SPARES):
        if best.lent >= enough or not (base := with_more_spares(latest.simulation, latest.sets.base, candidates)):
            break
        simulation = plain.simulation.keeping(base.spares)
        rest = [node for node in candidates if node not in base.spares]
        latest = _Search(simulation, LoanBounds(simulation, node_loss=True), base, rest, to_beat=best.lent)
        if latest.lent > best.lent:
            best = latest
    return best


class _Search:
    """A search in two parts, so that a beginning that beats no earlier search costs little."""

    def __init__(
        self,
        simulation: LoanSimulation,
        bounds: LoanBounds,
        base: Outcome,
        candidates: Sequence[int],
        *,
        to_beat: float = 0,
    ) -> None:
        """Try every set of a few candidates that lends more than `to_beat`. Of many, try the greedy sets."""
        self.simulation = simulation
        self.sets = sets = CandidateSets(simulation, bounds, base, np.array(candidates, dtype=np.intp))
        self._in_spares = sets.value(base.spares)[0]
        self._chosen: Outcome | None = None
        self._fills: _Fills | None = None
        simulation.reset_budget(_FOR_FIRST_SET)
        if is_stuck(simulation, base.nodes, sets.nodes):
            self._chosen = base
        elif len(sets.nodes) <= _FEW:
            self._chosen = _best_of_all(sets, simulation, to_beat=to_beat + self._in_spares)
        else:
            self._fills = _fill_greedily(sets, one_works=bool(simulation.work_budget))

    @property
    def lent(self) -> float:
        """The capacity that the best set so far lends."""
        return self.sets.value((self._chosen or self.sets.best).loans)[0]

    @property
    def most(self) -> float:
        """The capacity that the bounds would let it lend."""
        if not len(self.sets.nodes):
            return self.lent
        return (self._fills.most if self._fills else self.sets.ideal[0]) - self._in_spares

    def finish(self) -> Outcome:
        if self._chosen:
            return self._chosen
        if self._fills:
            _improve(self.sets, self.simulation, self._fills)
        self.simulation.reset_budget(_FOR_STABILITY)
        is_affordable = self.simulation.work_budget.affords(self.sets.best.placement)
        self._chosen = best_stable(self.sets) if is_affordable else self.sets.best
        return self._chosen


class _Fills(NamedTuple):
    """The sets that the bounds allow, one for each order of the nodes."""

    sets: list[list[int]]
    most: float
    """The capacity of the fullest."""
    untried: Codes
    one_works: bool
    """Some node is known to be lendable alone. Annealing needs that, or some set that works."""


def _cheapest_to_drain_first(simulation: LoanSimulation, candidates: Sequence[int]) -> list[int]:
    context = simulation.context

    def drain_cost(node: int) -> tuple[float, bool, float, int]:
        # Other things equal, finish the drain that a killed run began.
        return context.evictions[node], not is_fenced(context.pool_nodes[node].node), context.online_load[node], -node

    return sorted(set(candidates) - set(_pinned(simulation)), key=drain_cost)


def _pinned(simulation: LoanSimulation) -> Iterator[int]:
    """The nodes with a pod that no other node admits, as with a local volume. The bounds cannot see that."""
    for shape, nodes in simulation.context.reschedulable:
        admitting = simulation.allocation.open_to(shape)
        if (count := np.count_nonzero(admitting)) <= 1:
            yield from (node for node in nodes if admitting[node] == count)


def _best_of_all(sets: CandidateSets, simulation: LoanSimulation, *, to_beat: float) -> Outcome:
    """Try the sets from best to worst. If that takes too long, polish a greedy one."""
    simulation.reset_budget(_FOR_SEARCHING)
    sizes = range(1, len(sets.nodes) + 1)
    every = ([*sets.base.nodes, *some] for size in sizes for some in combinations(sets.nodes.tolist(), size))
    sets.suggest(nodes for nodes in every if not to_beat or sets.value(nodes)[0] > to_beat)
    sets.descend(sets.nodes)
    outcome = best_stable(sets)
    if simulation.work_budget:
        return outcome
    simulation.reset_budget(_FOR_POLISHING)
    Annealing(sets).polish()
    return sets.best


def _fill_greedily(sets: CandidateSets, *, one_works: bool) -> _Fills | None:
    """Fill in several orders, and shrink the fullest set until it works. Return the fills, if more work could pay."""
    simulation = sets.simulation
    nodes, capacity = sets.nodes, simulation.context.capacity
    # Where nodes are alike, the first order is often as good as any can be.
    is_ideal = sets.value(first := sets.filled(sets.base.nodes, nodes)) >= sets.ideal
    rest = sets.descend(nodes) if is_ideal else nodes
    if sets.best_value >= sets.ideal or (is_ideal and _is_negligible(sets, first)):
        return None
    priced = (cheapest_first(nodes, each, capacity) for each in islice(prices(simulation, sets.bounds, nodes), _PRICES))
    orders = [nodes, sets.largest_first, *priced]
    fills = [first, *(sets.filled(sets.base.nodes, order) for order in orders[1:])]
    fullest = max(range(len(fills)), key=lambda index: sets.value(fills[index]))
    most, rest = sets.value(fills[fullest])[0], rest if is_ideal else sets.descend(orders[fullest])
    return None if _is_negligible(sets, fills[fullest]) else _Fills(fills, most, rest, one_works)


def _improve(sets: CandidateSets, simulation: LoanSimulation, fills: _Fills) -> None:
    """Try the other orders, then anneal and polish the best set."""
    most = fills.most
    if sets.best_value[0] < most * _FAR:
        _try_other_nodes(sets, simulation, fills.sets, fills.untried, enough=most * _FAR)
    if sets.best is sets.base and not fills.one_works:
        return
    annealing, share = Annealing(sets), _FOR_SEARCHING * _effort(sets) * _use_of_sums(sets)
    if sets.best_value[0] < most * _NEAR:
        simulation.reset_budget(share)
        # Annealing gains nothing unless it can try exchanging a good part of the loans.
        if simulation.work_budget.affords(sets.best.placement, times=max(_PRICES, len(sets.best.nodes) // 2)):
            annealing.run(fills.sets[2:])
        share = 0
    simulation.reset_budget(max(share, _FOR_POLISHING))
    if simulation.work_budget.affords(sets.best.placement):
        annealing.polish()


def _try_other_nodes(
    sets: CandidateSets, simulation: LoanSimulation, fills: Sequence[Sequence[int]], untried: Codes, *, enough: float
) -> None:
    """The totals were far too hopeful, as when large pods leave large gaps. So another order may win."""
    for_first_set = simulation.work_budget
    simulation.reset_budget(_FOR_OTHER_ORDERS * _effort(sets))
    for fill in dict.fromkeys(map(tuple, fills)):
        sets.climb(fill)
    simulation.work_budget = for_first_set
    for _ in range(_REFILLS):
        if sets.best_value[0] < enough:
            untried = sets.descend(sets.others(sets.best.nodes, untried), sets.best)


def _is_negligible(sets: CandidateSets, loans: Sequence[int]) -> bool:
    return is_negligible(sets.simulation.context, loans, candidates=len(sets.candidates))


def _effort(sets: CandidateSets) -> float:
    """The share of the work budget that annealing is worth. It gains the most among many nodes with few pods each."""
    nodes, pods = len(sets.candidates), float(sets.simulation.context.evictions[sets.candidates].sum())
    return min(nodes / _MANY_NODES, 1) * min(_FEW_PODS_A_NODE * nodes / max(pods, 1), 1) ** 2


def _use_of_sums(sets: CandidateSets) -> float:
    """Annealing picks exchanges by sums of resources. Those say less of a pod whose place depends on other pods."""
    context = sets.simulation.context
    counts = [(len(nodes), bool(context.pod_index.rules.of(shape).tests)) for shape, nodes in context.reschedulable]
    constrained = sum(pods for pods, is_constrained in counts if is_constrained)
    return 1 - _DISCOUNT_FOR_CONSTRAINTS * constrained / max(sum(pods for pods, _ in counts), 1)
