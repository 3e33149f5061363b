"""Search for the set of loans with the most capacity, and of those the one that evicts the fewest pods."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from slackwater.tide.lend.annealing import Annealing, cheapest_first, prices
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.candidates import CandidateSets, best_stable, is_negligible, is_stuck
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.model.marks import is_fenced

_FEW = 10
"""Up to this many candidates, every set is considered."""
_PRICES = 24
_NEAR = 0.99
"""A set with this share of the capacity that the bounds allow is not worth annealing."""
_FAR, _REFILLS = 0.93, 3
"""A set with less than this share is refilled with other nodes, even if the work budget is spent."""
_MANY_NODES, _FEW_PODS_A_NODE = 120, 4


def search(simulation: LoanSimulation, bounds: LoanBounds, base: Outcome, candidates: Sequence[int]) -> Outcome:
    """Return `base` plus the best loans found among the candidates."""
    context = simulation.context

    def drain_cost(node: int) -> tuple[float, bool, float, int]:
        # Other things equal, finish the drain that a killed run began.
        return context.evictions[node], not is_fenced(context.pool_nodes[node].node), context.online_load[node], -node

    ordered = sorted(set(candidates) - set(_pinned(simulation)), key=drain_cost)
    sets = CandidateSets(simulation, bounds, base, np.array(ordered, dtype=np.intp))
    simulation.reset_budget(0.05)
    if is_stuck(simulation, base.nodes, sets.nodes):
        return base
    if len(sets.nodes) <= _FEW:
        simulation.reset_budget(0.8)
        sizes = range(1, len(sets.nodes) + 1)
        sets.suggest([*base.nodes, *some] for size in sizes for some in combinations(sets.nodes.tolist(), size))
        sets.descend(sets.nodes)
    else:
        _explore(sets, simulation, one_works=bool(simulation.work_budget))
        simulation.reset_budget(0.08)
    return best_stable(sets) if simulation.work_budget.affords(sets.best.placement) else sets.best


def _pinned(simulation: LoanSimulation) -> Iterator[int]:
    """The nodes with a pod that no other node admits, as with a local volume. The bounds cannot see that."""
    for shape, nodes in simulation.context.reschedulable:
        admitting = simulation.allocation.open_to(shape)
        if (count := np.count_nonzero(admitting)) <= 1:
            yield from (node for node in nodes if admitting[node] == count)


def _explore(sets: CandidateSets, simulation: LoanSimulation, *, one_works: bool) -> None:
    """Fill greedily in several orders, shrink the fullest set until it works, then anneal and polish it.

    `one_works` says that some node is known to be lendable alone. Annealing needs that, or some set that works.
    """
    nodes, capacity = sets.nodes, simulation.context.capacity
    # Where nodes are alike, the first order is often as good as any can be.
    is_ideal = sets.value(first := sets.filled(sets.base.nodes, nodes)) >= sets.ideal
    rest = sets.descend(nodes) if is_ideal else nodes
    if sets.value(sets.best.nodes) >= sets.ideal or (is_ideal and _is_negligible(sets, first)):
        return
    guesses = list(islice(prices(simulation, sets.bounds, nodes), _PRICES))
    priced = [cheapest_first(nodes, price, capacity) for price in guesses]
    orders = [nodes, nodes[np.argsort(-capacity[nodes], kind="stable")], *priced]
    fills = [sets.filled(sets.base.nodes, order) for order in orders]
    fullest = max(range(len(fills)), key=lambda index: sets.value(fills[index]))
    most, rest = sets.value(fills[fullest])[0], rest if is_ideal else sets.descend(orders[fullest])
    if _is_negligible(sets, fills[fullest]):
        return
    for _ in range(_REFILLS):
        if sets.value(sets.best.nodes)[0] < most * _FAR:
            rest = sets.descend(rest, sets.best)
    if sets.best is sets.base and not one_works:
        return
    simulation.reset_budget(0.8 * _effort(sets))
    can_improve = sets.value(sets.best.nodes)[0] < most * _NEAR
    # Annealing gains nothing unless it can try exchanging a good part of the loans.
    steps = max(_PRICES, len(sets.best.nodes) // 2)
    if can_improve and simulation.work_budget.affords(sets.best.placement, times=steps):
        Annealing(sets).run(list(zip(guesses, fills[2:], strict=True)))
    simulation.reset_budget(0.05)
    if simulation.work_budget.affords(sets.best.placement):
        Annealing(sets).polish(guesses[0])


def _is_negligible(sets: CandidateSets, loans: Sequence[int]) -> bool:
    return is_negligible(sets.simulation.context, loans, candidates=len(sets.candidates))


def _effort(sets: CandidateSets) -> float:
    """The share of the work budget that annealing is worth. It gains the most among many nodes with few pods each."""
    nodes, pods = len(sets.candidates), float(sets.simulation.context.evictions[sets.candidates].sum())
    return min(nodes / _MANY_NODES, 1) * min(_FEW_PODS_A_NODE * nodes / max(pods, 1), 1) ** 2
