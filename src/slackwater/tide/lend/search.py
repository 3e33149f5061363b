"""Search for the set of loans with the most capacity, and of those the one that evicts the fewest pods."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from slackwater.scheduling.arrays import Codes
from slackwater.tide.lend.annealing import Annealing, cheapest_first, prices
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.candidates import CandidateSets, best_stable, is_negligible, is_stuck
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.model.marks import is_fenced

_FEW = 10
"""Up to this many candidates, every set is considered."""
_PRICES = 24
_NEAR = 0.99
"""A set with this share of the fullest set's capacity is not worth annealing, so polishing gets that work."""
_FAR, _REFILLS = 0.93, 3
"""Below this share, other orders are tried, and the set is refilled even if the work budget is spent."""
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
    """Return `base` plus the best loans found among the candidates."""
    context = simulation.context

    def drain_cost(node: int) -> tuple[float, bool, float, int]:
        # Other things equal, finish the drain that a killed run began.
        return context.evictions[node], not is_fenced(context.pool_nodes[node].node), context.online_load[node], -node

    ordered = sorted(set(candidates) - set(_pinned(simulation)), key=drain_cost)
    sets = CandidateSets(simulation, bounds, base, np.array(ordered, dtype=np.intp))
    simulation.reset_budget(_FOR_FIRST_SET)
    if is_stuck(simulation, base.nodes, sets.nodes):
        return base
    if len(sets.nodes) <= _FEW:
        return _best_of_all(sets, simulation)
    _explore(sets, simulation, one_works=bool(simulation.work_budget))
    simulation.reset_budget(_FOR_STABILITY)
    return best_stable(sets) if simulation.work_budget.affords(sets.best.placement) else sets.best


def _pinned(simulation: LoanSimulation) -> Iterator[int]:
    """The nodes with a pod that no other node admits, as with a local volume. The bounds cannot see that."""
    for shape, nodes in simulation.context.reschedulable:
        admitting = simulation.allocation.open_to(shape)
        if (count := np.count_nonzero(admitting)) <= 1:
            yield from (node for node in nodes if admitting[node] == count)


def _best_of_all(sets: CandidateSets, simulation: LoanSimulation) -> Outcome:
    """Try the sets from best to worst. If that takes too long, polish a greedy one."""
    simulation.reset_budget(_FOR_SEARCHING)
    sizes = range(1, len(sets.nodes) + 1)
    sets.suggest([*sets.base.nodes, *some] for size in sizes for some in combinations(sets.nodes.tolist(), size))
    sets.descend(sets.nodes)
    outcome = best_stable(sets)
    if simulation.work_budget:
        return outcome
    simulation.reset_budget(_FOR_POLISHING)
    Annealing(sets).polish()
    return sets.best


def _explore(sets: CandidateSets, simulation: LoanSimulation, *, one_works: bool) -> None:
    """Fill greedily in several orders, shrink the fullest set until it works, then anneal and polish it.

    `one_works` says that some node is known to be lendable alone. Annealing needs that, or some set that works.
    """
    nodes, capacity = sets.nodes, simulation.context.capacity
    # Where nodes are alike, the first order is often as good as any can be.
    is_ideal = sets.value(first := sets.filled(sets.base.nodes, nodes)) >= sets.ideal
    rest = sets.descend(nodes) if is_ideal else nodes
    if sets.best_value >= sets.ideal or (is_ideal and _is_negligible(sets, first)):
        return
    priced = (cheapest_first(nodes, each, capacity) for each in islice(prices(simulation, sets.bounds, nodes), _PRICES))
    orders = [nodes, sets.largest_first, *priced]
    fills = [first, *(sets.filled(sets.base.nodes, order) for order in orders[1:])]
    fullest = max(range(len(fills)), key=lambda index: sets.value(fills[index]))
    most, rest = sets.value(fills[fullest])[0], rest if is_ideal else sets.descend(orders[fullest])
    if _is_negligible(sets, fills[fullest]):
        return
    if sets.best_value[0] < most * _FAR:
        _try_other_nodes(sets, simulation, fills, rest, enough=most * _FAR)
    if sets.best is sets.base and not one_works:
        return
    annealing, share = Annealing(sets), _FOR_SEARCHING * _effort(sets) * _use_of_sums(sets)
    if sets.best_value[0] < most * _NEAR:
        simulation.reset_budget(share)
        # Annealing gains nothing unless it can try exchanging a good part of the loans.
        if simulation.work_budget.affords(sets.best.placement, times=max(_PRICES, len(sets.best.nodes) // 2)):
            annealing.run(fills[2:])
        share = 0
    simulation.reset_budget(max(share, _FOR_POLISHING))
    if simulation.work_budget.affords(sets.best.placement):
        annealing.polish()


def _try_other_nodes(
    sets: CandidateSets, simulation: LoanSimulation, fills: Sequence[Sequence[int]], untried: Codes, *, enough: float
) -> None:
    """The totals were far too hopeful, as when a large pod must survive its node's loss. So another order may win."""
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
