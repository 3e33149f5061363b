"""Improves a set of loans a few nodes at a time. Prices choose the exchanges, and replays judge them.

The constants were tuned on the pools of benchmarks/packing.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from slackwater.scheduling.arrays import Mask, Numbers, mask_of
from slackwater.scheduling.census import UNBOUND
from slackwater.tide.exchanges import KINDS, Exchanges
from slackwater.tide.finds import Finds
from slackwater.tide.prices import cheapest_first
from slackwater.tide.replay import Group

_PRICES_KEPT = 4
_STEPS_PER_LOAN = 100
_NODES_PER_EXCHANGE = 120
"""In a large pool, one replay judges several exchanges."""
_DRAWS = (1, 8, 24, 48)
_ODDS_OF_REPAIR = 0.06
_HEAT, _FAILURE = 0.14, 0.15
"""As shares of an average node: what a step may lose at first, and what it costs that a set fails at all."""
_FIRST_FINE, _LAST_FINE, _HIGHEST_FINE = 1.3, 4, 1000
"""What stranded work costs, against as much capacity lent. It rises for as long as the set does not work."""
_RISE, _FALL = 1.01, 0.95
_POLISH_DRAWS, _PATIENCE = 512, 40


@dataclass(frozen=True)
class _Verdict:
    shortfall: float
    """The stranded work as a share of its pool; nothing only if the set works."""
    culprits: list[int]


class Annealing:
    def __init__(self, finds: Finds) -> None:
        self._finds, self._scene, self._effort = finds, finds.trial.scene, finds.trial.effort
        self._chance = Random(0)
        self._exchanges = Exchanges(finds, self._chance)
        self._average = float(self._scene.capacity[finds.nodes].mean())
        self._verdicts: dict[bytes, _Verdict] = {}

    def run(self, starts: Sequence[tuple[Numbers, Sequence[int]]]) -> None:
        """Start from the best of these sets, each with the price that led to it, and pass through sets that fail."""
        fine, capacity, nodes = _FIRST_FINE, self._scene.capacity, self._finds.nodes
        tried = ((price, mask_of(chosen, len(capacity))) for price, chosen in starts if self._effort.left > 0.7)
        if not (ranked := sorted(tried, key=lambda each: -self._score(each[1], fine))[:_PRICES_KEPT]):
            return
        best_price, lent = ranked[0]
        steps = _STEPS_PER_LOAN * int(lent.sum())
        for step in range(steps):
            if (left := min(self._effort.left, 1 - step / steps)) <= 0:
                break
            other = self._step(lent, self._chance.choice(ranked)[0], stride=left * len(nodes) / _NODES_PER_EXCHANGE)
            least = self._score(lent, fine) - _HEAT * self._average * left * self._chance.random()
            if capacity[other].sum() >= least and self._score(other, fine) >= least:
                lent = other
            fine *= _RISE if self._judge(lent).shortfall else _FALL
            fine = min(max(fine, _FIRST_FINE * left + _LAST_FINE * (1 - left)), _HIGHEST_FINE)
        self._finds.descend(cheapest_first(nodes[lent[nodes]], best_price, capacity))

    def polish(self, price: Numbers) -> None:
        """Try only exchanges that would better the best set, if only by evicting fewer pods."""
        idle = 0
        while self._effort and idle < _PATIENCE:
            best = self._finds.best
            lent, kind = mask_of(best.nodes, self._scene.size), self._chance.choice(KINDS)
            other = self._exchanges.apply(lent, kind, price=price, draws=_POLISH_DRAWS, only_better=True)
            if other is not lent:
                self._judge(other)
            idle = idle + 1 if self._finds.best is best else 0

    def _step(self, lent: Mask, price: Numbers, *, stride: float) -> Mask:
        chance, kind = self._chance, self._chance.choice(KINDS)
        if (culprits := self._judge(lent).culprits) and chance.random() < _ODDS_OF_REPAIR:
            # No price shows that a pod has no place but the one that it is in.
            lent = lent & ~mask_of([chance.choice(culprits)], len(lent))
            return self._exchanges.apply(lent, (chance.randrange(2), 0), price=price, draws=1)
        for _ in range(1 + int(stride * chance.random())):
            lent = self._exchanges.apply(lent, kind, price=price, draws=chance.choice(_DRAWS) if all(kind) else 3)
        return lent

    def _score(self, lent: Mask, fine: float) -> float:
        return float(self._scene.capacity[lent].sum()) - fine * self._judge(lent).shortfall

    def _judge(self, lent: Mask) -> _Verdict:
        if (key := lent.tobytes()) not in self._verdicts:
            finds = self._finds
            outcome = finds.trial.attempt([*finds.base.nodes, *finds.nodes[lent[finds.nodes]].tolist()])
            finds.add(outcome)
            stranded = sum(map(self._size, outcome.stranded)) or self._average
            sources = outcome.stranded[0].sources if outcome.stranded else ()
            self._verdicts[key] = _Verdict(
                shortfall=0 if outcome.works else stranded + _FAILURE * self._average,
                culprits=[node for node in sources if node != UNBOUND and node not in finds.base.nodes],
            )
        return self._verdicts[key]

    def _size(self, group: Group) -> float:
        request = self._scene.census.requests[:, group.shape.index, None]
        return float((self._scene.weights[:, group.sources] * request).sum())
