"""Improve a set of loans by simulated annealing, a few nodes at a time.

A price is a guess at what lending each node costs. Only a simulation shows which resource runs out, so several are
tried. Prices pick among random exchanges, and simulations judge them. The constants were tuned on the pools of
benchmarks/packing.py.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from slackwater.scheduling.arrays import Codes, Mask, Numbers, mask_of
from slackwater.scheduling.pod_index import UNBOUND, ShapeGroup
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.candidates import CandidateSets
from slackwater.tide.lend.simulation import LoanSimulation

_GRAIN = 2**20
_SHAPES = 64
"""How many of the commonest shapes stand for the online work."""

_Exchange = tuple[int, int]
"""How many nodes are taken, and how many given back."""

_EXCHANGES: tuple[_Exchange, ...] = ((1, 0), (0, 1), (1, 1), (1, 1), (1, 1), (2, 1), (1, 2), (2, 2))

_CAUTION = 0.3
"""A large change of capacity, either way, is less likely to pay."""

_PRICES_KEPT = 4
_STEPS_PER_LOAN = 100
_NODES_PER_EXCHANGE = 120
"""In a large pool, one simulation judges several exchanges."""
_DRAWS = (1, 8, 24, 48)
_ODDS_OF_REPAIR = 0.06
_HEAT, _FAILURE = 0.14, 0.15
"""As shares of an average node: what a step may lose at first, and what it costs that a set fails at all."""
_FIRST_PENALTY, _LAST_PENALTY, _MAX_PENALTY = 1.3, 4, 1000
"""The cost of stranded work, for each unit of capacity lent. It rises for as long as the set does not work."""
_RISE, _FALL = 1.01, 0.95
_POLISH_DRAWS, _PATIENCE = 512, 40


def prices(simulation: LoanSimulation, bounds: LoanBounds, nodes: Codes) -> Iterator[Numbers]:
    """Yield prices without end. They are whole numbers, so that sums do not depend on the processor."""
    costs: dict[str | None, Numbers] = {}
    for resource, cost in bounds.shares(nodes):
        costs[resource] = costs.get(resource, 0) + cost
    rows = [_normalised(cost, nodes) for cost in (_cost_in_pods(simulation), *costs.values())]
    rng = Random(0)
    weights = [1.0] * len(rows)
    while True:
        mix = sum((weight * row for weight, row in zip(weights, rows, strict=True)), np.zeros(simulation.context.size))
        yield np.ceil(mix / sum(weights) * _GRAIN) + 1
        weights = [rng.random() * rng.random() * rng.random() + 1e-6 for _ in rows]


def cheapest_first(nodes: Codes, price: Numbers, capacity: Numbers) -> Codes:
    # Only steps of a few percent count, so that of like nodes the one with the fewest pods comes first.
    ratio = _normalised(price, nodes)[nodes] / _normalised(capacity, nodes)[nodes].clip(min=1e-12)
    return nodes[np.argsort(np.round(ratio * 32), kind="stable")]


@dataclass(frozen=True)
class _Verdict:
    shortfall: float
    """The stranded work as a share of its pool; zero only if the set works."""
    culprits: list[int]


class Annealing:
    def __init__(self, sets: CandidateSets) -> None:
        self._sets, self._context, self._work_budget = sets, sets.simulation.context, sets.simulation.work_budget
        self._rng = Random(0)
        self._exchanger = _Exchanger(sets, self._rng)
        self._average = float(self._context.capacity[sets.nodes].mean())
        self._verdicts: dict[bytes, _Verdict] = {}

    def run(self, starts: Sequence[tuple[Numbers, Sequence[int]]]) -> None:
        """Start from the best of these sets, each with the price that led to it, and pass through sets that fail."""
        penalty, capacity, nodes = _FIRST_PENALTY, self._context.capacity, self._sets.nodes
        masks = ((price, mask_of(chosen, len(capacity))) for price, chosen in starts if self._work_budget.left > 0.7)
        # Each is scored before the next is taken, so that the work budget can stop this.
        tried = [(self._score(lent, penalty), price, lent) for price, lent in masks]
        if not (ranked := [each[1:] for each in sorted(tried, key=lambda each: -each[0])[:_PRICES_KEPT]]):
            return
        best_price, lent = ranked[0]
        steps = _STEPS_PER_LOAN * int(lent.sum())
        for step in range(steps):
            if (left := min(self._work_budget.left, 1 - step / steps)) <= 0:
                break
            other = self._step(lent, self._rng.choice(ranked)[0], stride=left * len(nodes) / _NODES_PER_EXCHANGE)
            least = self._score(lent, penalty) - _HEAT * self._average * left * self._rng.random()
            if capacity[other].sum() >= least and self._score(other, penalty) >= least:
                lent = other
            penalty *= _RISE if self._judge(lent).shortfall else _FALL
            penalty = min(max(penalty, _FIRST_PENALTY * left + _LAST_PENALTY * (1 - left)), _MAX_PENALTY)
        self._sets.descend(cheapest_first(nodes[lent[nodes]], best_price, capacity))

    def polish(self, price: Numbers) -> None:
        """Try only exchanges that would better the best set, if only by evicting fewer pods."""
        idle = 0
        while self._work_budget and idle < _PATIENCE:
            best = self._sets.best
            lent, kind = mask_of(best.nodes, self._context.size), self._rng.choice(_EXCHANGES)
            other = self._exchanger.apply(lent, kind, price=price, draws=_POLISH_DRAWS, only_better=True)
            if other is not lent:
                self._judge(other)
            idle = idle + 1 if self._sets.best is best else 0

    def _step(self, lent: Mask, price: Numbers, *, stride: float) -> Mask:
        rng, kind = self._rng, self._rng.choice(_EXCHANGES)
        if (culprits := self._judge(lent).culprits) and rng.random() < _ODDS_OF_REPAIR:
            # No price shows that a pod has no place but the one that it is in.
            lent = lent & ~mask_of([rng.choice(culprits)], len(lent))
            return self._exchanger.apply(lent, (rng.randrange(2), 0), price=price, draws=1)
        for _ in range(1 + int(stride * rng.random())):
            lent = self._exchanger.apply(lent, kind, price=price, draws=rng.choice(_DRAWS) if all(kind) else 3)
        return lent

    def _score(self, lent: Mask, penalty: float) -> float:
        return float(self._context.capacity[lent].sum()) - penalty * self._judge(lent).shortfall

    def _judge(self, lent: Mask) -> _Verdict:
        if (key := lent.tobytes()) not in self._verdicts:
            sets = self._sets
            outcome = sets.simulation.attempt([*sets.base.nodes, *sets.nodes[lent[sets.nodes]].tolist()])
            sets.add(outcome)
            stranded = sum(map(self._size, outcome.stranded)) or self._average
            sources = outcome.stranded[0].nodes if outcome.stranded else ()
            self._verdicts[key] = _Verdict(
                shortfall=0 if outcome.works else stranded + _FAILURE * self._average,
                culprits=[node for node in sources if node != UNBOUND and node not in sets.base.nodes],
            )
        return self._verdicts[key]

    def _size(self, group: ShapeGroup) -> float:
        request = self._context.pod_index.requests[:, group.shape.index, None]
        return float((self._context.weights[:, group.nodes] * request).sum())


class _Exchanger:
    def __init__(self, sets: CandidateSets, rng: Random) -> None:
        self._sets, self._rng = sets, rng

    def apply(self, lent: Mask, kind: _Exchange, *, price: Numbers, draws: int, only_better: bool = False) -> Mask:
        """`lent` after the best of so many exchanges, or itself if the bounds allow none of them."""
        simulation, bounds, nodes = self._sets.simulation, self._sets.bounds, self._sets.nodes
        context, (takes, gives) = simulation.context, kind
        simulation.work_budget.charge(100 + 2 * draws + context.size // 20)
        free, taken = nodes[~lent[nodes]], nodes[lent[nodes]]
        if len(free) < takes or len(taken) < gives:
            return lent
        ins, outs = self._draw(free, takes, draws), self._draw(taken, gives, draws)

        def change(figures: Numbers) -> Numbers:
            difference: Numbers = figures[..., ins].sum(axis=-2) - figures[..., outs].sum(axis=-2)
            return difference

        gain = change(context.capacity).round(12)
        usable = bounds.exchanges_allowed(lent.nonzero()[0].tolist(), ins, outs)
        usable &= (np.diff(ins, axis=0) != 0).all(axis=0) & (np.diff(outs, axis=0) != 0).all(axis=0)
        if only_better:
            usable &= (gain > 0) | ((gain == 0) & (change(context.evictions) < 0))
        if not usable.any():
            return lent
        marginal_rate = np.sort(context.capacity[nodes] / price[nodes])[max(len(free) - 1, 0)]
        merit = gain - change(price) * marginal_rate - _CAUTION * abs(gain)
        best, other = np.where(usable, merit, -np.inf).argmax(), lent.copy()
        other[ins[:, best]], other[outs[:, best]] = True, False
        return other

    def _draw(self, nodes: Codes, count: int, draws: int) -> Codes:
        numbers = np.frombuffer(self._rng.randbytes(4 * count * draws), dtype="<u4").reshape(count, draws)
        drawn: Codes = nodes[numbers % max(len(nodes), 1)]
        return drawn


def _cost_in_pods(simulation: LoanSimulation) -> Numbers:
    """A node's own work, and the whole pods that it has room for. Sums of free resources would count fragments."""
    context, allocation = simulation.context, simulation.allocation
    commonest = sorted(context.reschedulable, key=lambda each: -len(each[1]))[:_SHAPES]
    pods = sum(len(nodes) for _, nodes in commonest)
    usable = np.zeros_like(allocation.free)
    for shape, nodes in commonest:
        seats = np.floor(allocation.room(shape)).clip(min=0) * allocation.open_to(shape)
        usable += context.pod_index.requests[:, shape.index, None] * seats * (len(nodes) / pods)
    return context.share_of_pool(usable) + context.online_load


def _normalised(cost: Numbers, nodes: Codes) -> Numbers:
    normalised: Numbers = cost / (cost[nodes].sum() or 1)
    return normalised
