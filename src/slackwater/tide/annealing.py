"""Improves a set of loans by exchanging a few nodes at a time. Prices choose the exchanges, and replays judge them."""

from collections.abc import Sequence
from random import Random

import numpy as np

from slackwater.scheduling.arrays import Codes, Mask, Numbers, mask_of
from slackwater.tide.finds import Finds
from slackwater.tide.prices import cheapest_first
from slackwater.tide.replay import Group

_EXCHANGES = ((1, 0), (0, 1), (1, 1), (1, 1), (1, 1), (2, 1), (1, 2), (2, 2))
"""How many nodes are taken, and how many given back."""
_DRAWS = (1, 8, 48, 48, 48, 48)
"""How many exchanges are drawn, of which the best by price is tried."""
_PRICES_KEPT = 4
_HEAT = 0.14
"""At first a step may lose up to this share of an average node."""
_LOWEST_FINE = 1.3
"""What stranded work costs, against as much capacity lent. It rises for as long as the set does not work."""
_STEPS_PER_NODE = 60
_NODES_PER_EXCHANGE = 50
"""In a large pool, one replay judges several exchanges."""
_POLISH_DRAWS = 512
_PATIENCE = 40


class Annealing:
    def __init__(self, finds: Finds) -> None:
        self._finds, self._scene, self._effort = finds, finds.trial.scene, finds.trial.effort
        self._chance = Random(0)
        self._shortfalls: dict[bytes, float] = {}

    def run(self, starts: Sequence[tuple[Numbers, Sequence[int]]]) -> None:
        """Start from the best of these sets, each with the price that led to it, and pass through sets that fail."""
        fine, size, nodes = _LOWEST_FINE, self._scene.size, self._finds.nodes
        tried = ((price, mask_of(chosen, size)) for price, chosen in starts if self._effort.left > 0.7)
        ranked = sorted(tried, key=lambda each: -self._score(each[1], fine))[:_PRICES_KEPT]
        if not ranked:
            return
        lent, steps = ranked[0][1], _STEPS_PER_NODE * len(nodes)
        stride = len(nodes) / _NODES_PER_EXCHANGE
        heat = _HEAT * self._scene.capacity[nodes].mean()
        for step in range(steps):
            if (left := min(self._effort.left, 1 - step / steps)) <= 0:
                break
            other, price, kind = lent, self._chance.choice(ranked)[0], self._chance.choice(_EXCHANGES)
            for _ in range(1 + int(stride * left * self._chance.random())):
                other = self._exchanged(other, price, kind, self._chance.choice(_DRAWS))
            least = self._score(lent, fine) - heat * left * self._chance.random()
            if self._scene.capacity[other].sum() >= least and self._score(other, fine) >= least:
                lent = other
            fine = max(fine * (1.01 if self._shortfall(lent) else 0.95), _LOWEST_FINE)
        self._finds.descend(cheapest_first(nodes[lent[nodes]], ranked[0][0], self._scene.capacity))

    def polish(self, price: Numbers) -> None:
        """Try only exchanges that would better the best set, if only by evicting fewer pods."""
        idle = 0
        while self._effort and idle < _PATIENCE:
            best = self._finds.best
            lent, kind = mask_of(best.nodes, self._scene.size), self._chance.choice(_EXCHANGES)
            if (other := self._exchanged(lent, price, kind, _POLISH_DRAWS, only_better=True)) is not lent:
                self._shortfall(other)
            idle = idle + 1 if self._finds.best is best else 0

    def _exchanged(
        self, lent: Mask, price: Numbers, kind: tuple[int, int], draws: int, *, only_better: bool = False
    ) -> Mask:
        self._effort.charge(100 + 2 * draws + self._scene.size // 20)
        scene, limits, nodes = self._scene, self._finds.limits, self._finds.nodes
        takes, gives = kind
        free, taken = nodes[~lent[nodes]], nodes[lent[nodes]]
        if len(free) < takes or len(taken) < gives:
            return lent
        draws = draws if only_better or (takes and gives) else min(draws, 3)
        ins, outs = self._draw(free, takes, draws), self._draw(taken, gives, draws)

        def change(figures: Numbers) -> Numbers:
            difference: Numbers = figures[..., ins].sum(axis=-2) - figures[..., outs].sum(axis=-2)
            return difference

        gain = change(scene.capacity).round(12)
        usable = (change(limits.cost) <= limits.left(lent.nonzero()[0].tolist())[:, None]).all(axis=0)
        usable &= (np.diff(ins, axis=0) != 0).all(axis=0) & (np.diff(outs, axis=0) != 0).all(axis=0)
        if only_better:
            usable &= (gain > 0) | ((gain == 0) & (change(scene.evictions) < 0))
        if not usable.any():
            return lent
        # Capacity is worth what it costs at the margin. A large step either way is the less likely to pay.
        rates = np.sort(scene.capacity[nodes] / price[nodes])
        merit = gain - change(price) * rates[max(len(free) - 1, 0)] - 0.3 * abs(gain)
        best = np.where(usable, merit, -np.inf).argmax()
        other = lent.copy()
        other[ins[:, best]], other[outs[:, best]] = True, False
        return other

    def _draw(self, nodes: Codes, count: int, draws: int) -> Codes:
        numbers = np.frombuffer(self._chance.randbytes(4 * count * draws), dtype="<u4").reshape(count, draws)
        drawn: Codes = nodes[numbers % max(len(nodes), 1)]
        return drawn

    def _score(self, lent: Mask, fine: float) -> float:
        return float(self._scene.capacity[lent].sum()) - fine * self._shortfall(lent)

    def _shortfall(self, lent: Mask) -> float:
        """The stranded work as a share of its pool, and nothing only if the set works."""
        if (key := lent.tobytes()) not in self._shortfalls:
            finds, scene = self._finds, self._scene
            outcome = finds.trial.attempt([*finds.base.nodes, *finds.nodes[lent[finds.nodes]].tolist()])
            finds.add(outcome)
            least = float(scene.capacity[finds.nodes].mean()) * (1 if outcome.broken_rail else 0.02)
            stranded = sum(max(self._size(group), least * len(group.pods)) for group in outcome.stranded)
            self._shortfalls[key] = least if outcome.broken_rail else stranded
        return self._shortfalls[key]

    def _size(self, group: Group) -> float:
        return float(
            self._scene.weights[:, group.sources].sum(axis=1) @ self._scene.census.requests[:, group.shape.index]
        )
