"""Improve a set of loans by simulated annealing, a few nodes at a time.

Lending a node costs the work that it would have held online. That is less than its size, by gaps that only a simulation
shows. So the first sets are filled by guessed prices, and each simulation then teaches what every node really holds.
That picks among random exchanges, and simulations judge them. The constants were tuned on the pools of
benchmarks/packing.py, with seeds 1 to 5, and with the guard rails on as well as off.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from slackwater.scheduling.arrays import Codes, Mask, Numbers, mask_of
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.candidates import CandidateSets
from slackwater.tide.lend.simulation import LoanSimulation, Outcome

_GRAIN = 2**20
_SHAPES = 64
"""How many of the commonest shapes stand for the online work."""

_Exchange = tuple[int, int]
"""How many nodes are taken, and how many given back."""

_EXCHANGES: tuple[_Exchange, ...] = ((1, 0), (0, 1), (1, 1), (1, 1), (1, 1), (2, 1), (1, 2), (2, 2))

_STARTS = 12
_STEPS_PER_LOAN = 100
_NODES_PER_EXCHANGE = 120
"""In a large pool, one simulation judges several exchanges."""
_DRAWS, _DRAWS_TO_BEAT = (8, 24, 64, 200), 400
_ODDS_OF_REPAIR, _ODDS_OF_BEATING = 0.1, 0.5
_HEAT, _FAILURE = 0.2, 0.05
"""As shares of an average node: what a step may lose at first, and what it costs that a set fails at all."""
_FIRST_PENALTY, _LAST_PENALTY, _MAX_PENALTY = 1.2, 2, 1000
"""The cost of work with no place, for each unit of capacity lent. It rises for as long as the set does not work."""
_RISE, _FALL = 1.02, 0.95
_PATIENCE = 40

_LEARNING_RATE = 0.6
_SCARCEST, _EVERY = 0.9, 0.4
"""What an exchange is charged for a lack of the scarcest resource, and for its use of every resource."""
_CAUTION = 0.1
"""A large change of capacity, either way, is less likely to pay."""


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
class _Trial:
    """A set that has been simulated."""

    lent: Mask
    capacity: float
    lacking: Numbers
    """The room that it lacks, by resource."""
    shortfall: float
    """The same as a share of the pool; zero only if the set works."""
    to_keep: Sequence[int]
    """The nodes of a pod that found no place."""
    to_lend: Sequence[int]
    """The nodes whose loss would not be survived."""

    def score(self, penalty: float) -> float:
        return self.capacity - penalty * self.shortfall


class Annealing:
    def __init__(self, sets: CandidateSets) -> None:
        self._sets, self._context = sets, sets.simulation.context
        self._rng, self._holdings = Random(0), _Holdings(sets)
        self._average = float(self._context.capacity[sets.nodes].mean())
        self._movable = set(sets.nodes.tolist())
        self._trials: dict[bytes, _Trial] = {}

    def run(self, starts: Sequence[Sequence[int]]) -> None:
        """Start from the best of these sets, and pass through sets that fail."""
        penalty, sets, work_budget = _FIRST_PENALTY, self._sets, self._sets.simulation.work_budget
        fullest = sorted(starts, key=sets.value, reverse=True)[:_STARTS]
        tried = [self._judge(mask_of(chosen, self._context.size)) for chosen in fullest if work_budget.left > 0.7]
        if not (current := max(tried, key=lambda each: each.score(penalty), default=None)):
            return
        steps = _STEPS_PER_LOAN * int(current.lent.sum())
        for step in range(steps):
            if (left := min(work_budget.left, 1 - step / steps)) <= 0:
                break
            # One pod with no place can hide a lack of many nodes, so a walk that has fallen a node behind starts again.
            if sets.best is not sets.base and sets.best_value[0] > current.score(penalty) + self._average:
                current = self._trial_of(sets.best)
            least = current.score(penalty) - _HEAT * self._average * left * self._rng.random()
            other = self._step(current, least=least, stride=left * len(sets.nodes) / _NODES_PER_EXCHANGE)
            if (trial := self._judge(other)).score(penalty) >= least:
                current = trial
            penalty *= _RISE if current.shortfall else _FALL
            penalty = min(max(penalty, _FIRST_PENALTY * left + _LAST_PENALTY * (1 - left)), _MAX_PENALTY)
        if current.shortfall and current.capacity > sets.best_value[0]:
            loans = sets.nodes[current.lent[sets.nodes]]
            sets.descend(cheapest_first(loans, self._holdings.price, self._context.capacity))

    def polish(self) -> None:
        """Try only exchanges that would better the best set, if only by evicting fewer pods."""
        idle, sets = 0, self._sets
        while sets.simulation.work_budget and idle < _PATIENCE:
            best = sets.best
            trial = self._trial_of(best)
            ins, outs = self._draw(trial.lent, self._rng.choice(_EXCHANGES), _DRAWS_TO_BEAT)
            self._judge(self._exchange(trial, trial.lent, ins, outs, least=None))
            idle = idle + 1 if sets.best is best else 0

    def _step(self, current: _Trial, *, least: float, stride: float) -> Mask:
        rng, lent = self._rng, current.lent
        must_beat = rng.random() < _ODDS_OF_BEATING
        for _ in range(1 + int(stride * rng.random())):
            ins, outs = self._draw(lent, rng.choice(_EXCHANGES), _DRAWS_TO_BEAT if must_beat else rng.choice(_DRAWS))
            # No sum shows that a pod has no place but the one that it is in.
            for drawn, culprits in ((ins, current.to_lend), (outs, current.to_keep)):
                if lent is current.lent and culprits and rng.random() < _ODDS_OF_REPAIR:
                    drawn[:1] = rng.choice(culprits)
            lent = self._exchange(current, lent, ins, outs, least=None if must_beat else least)
        return lent

    def _draw(self, lent: Mask, kind: _Exchange, draws: int) -> list[Codes]:
        """The nodes to take and those to give back, with a column for each exchange."""
        nodes = self._sets.nodes
        self._sets.simulation.work_budget.charge(200 + draws + self._context.size // 20)
        sides = []
        for among, count in zip((nodes[~lent[nodes]], nodes[lent[nodes]]), kind, strict=True):
            count = min(count, len(among))
            numbers = np.frombuffer(self._rng.randbytes(4 * count * draws), dtype="<u4").reshape(count, draws)
            sides.append(among[numbers % max(len(among), 1)])
        return sides

    def _exchange(self, known: _Trial, lent: Mask, ins: Codes, outs: Codes, *, least: float | None) -> Mask:
        """`lent` after the most promising of the exchanges that leave the `least` capacity, or beat the best set."""
        context, sets = self._context, self._sets
        gain = _change(context.capacity, ins, outs)
        capacity = (gain + context.capacity[lent].sum()).round(9)
        if least is None:
            best, spared = sets.best_value
            evictions = _change(context.evictions, ins, outs) + context.evictions[lent].sum()
            usable = (capacity > best) | ((capacity == best) & (evictions < -spared))
        else:
            usable = capacity >= least
        usable &= (ins[1:] != ins[:1]).all(axis=0) & (outs[1:] != outs[:1]).all(axis=0)
        if usable.any():
            usable[usable] = sets.bounds.exchanges_allowed(lent.nonzero()[0], ins[:, usable], outs[:, usable])
        if not usable.any():
            return lent
        ins, outs, gain = ins[:, usable], outs[:, usable], gain[usable]
        merit = gain - _CAUTION * abs(gain) - self._holdings.cost(known, lent, ins, outs)
        chosen, other = merit.argmax(), lent.copy()
        other[ins[:, chosen]], other[outs[:, chosen]] = True, False
        return other

    def _judge(self, lent: Mask) -> _Trial:
        if (trial := self._trials.get(lent.tobytes())) is None:
            sets = self._sets
            outcome = sets.simulation.attempt([*sets.base.nodes, *sets.nodes[lent[sets.nodes]].tolist()])
            sets.add(outcome)
            trial = self._trial_of(outcome)
        return trial

    def _trial_of(self, outcome: Outcome) -> _Trial:
        lent = mask_of(outcome.nodes, self._context.size)
        if (key := lent.tobytes()) not in self._trials:
            self._holdings.learn(outcome)
            lacking = outcome.lacking[self._context.rows]
            shortfall = (self._holdings.worth(lacking) or self._average) + _FAILURE * self._average
            sources = outcome.stranded[0].nodes if outcome.stranded else ()
            self._trials[key] = _Trial(
                lent=lent,
                capacity=self._sets.value(outcome.nodes)[0],
                lacking=lacking,
                shortfall=0 if outcome.works else shortfall,
                to_keep=[node for node in sources if node in self._movable],
                to_lend=[each.lost for each in outcome.broken_rails.values() if each.lost in self._movable],
            )
        return self._trials[key]


class _Holdings:
    """How much online work each node has held in the simulations that left it online, by resource."""

    def __init__(self, sets: CandidateSets) -> None:
        context = sets.simulation.context
        self._rows = context.rows
        self._whole = (sets.simulation.allocation.free + context.online_work)[self._rows]
        self._held, self._rates = np.maximum(self._whole, 0), np.ones(context.size)
        self._weights = context.weights[self._rows][:, sets.nodes].mean(axis=1)
        work = context.online_work[self._rows].sum(axis=1)
        self._scarcity = (self.worth(work) / np.where(work > 0, work, np.inf))[:, None]

    @property
    def price(self) -> Numbers:
        price: Numbers = (self._held * self._weights[:, None]).sum(axis=0)
        return price

    def worth(self, amounts: Numbers) -> float:
        """As a share of a pool."""
        return float((amounts * self._weights).sum())

    def learn(self, outcome: Outcome) -> None:
        allocation = outcome.placement.allocation
        self._held += (self._whole - allocation.free[self._rows] - self._held) * (self._rates * allocation.taking)
        self._rates[allocation.taking] = _LEARNING_RATE

    def cost(self, known: _Trial, lent: Mask, ins: Codes, outs: Codes) -> Numbers:
        """For each exchange in `lent`, an estimate of the shortfall. `known` is a set near `lent`."""
        before = known.lacking + (self._held * (lent.astype(np.float64) - known.lent)).sum(axis=1)
        lacking = before[:, None] + _change(self._held, ins, outs)
        scarcest = (lacking * self._scarcity).max(axis=0, initial=0)
        cost: Numbers = _SCARCEST * scarcest + _EVERY * (lacking * self._weights[:, None]).sum(axis=0)
        return cost


def _change(figures: Numbers, ins: Codes, outs: Codes) -> Numbers:
    change: Numbers = figures.take(ins, axis=-1).sum(axis=-2) - figures.take(outs, axis=-1).sum(axis=-2)
    return change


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
