"""Small changes to a set of loans, drawn at random and sifted by price."""

from random import Random

import numpy as np

from slackwater.scheduling.arrays import Codes, Mask, Numbers
from slackwater.tide.finds import Finds

Kind = tuple[int, int]
"""How many nodes are taken, and how many given back."""

KINDS: tuple[Kind, ...] = ((1, 0), (0, 1), (1, 1), (1, 1), (1, 1), (2, 1), (1, 2), (2, 2))

_CAUTION = 0.3
"""A large change of capacity, either way, is the less likely to pay."""


class Exchanges:
    def __init__(self, finds: Finds, chance: Random) -> None:
        self._finds, self._chance = finds, chance

    def apply(self, lent: Mask, kind: Kind, *, price: Numbers, draws: int, only_better: bool = False) -> Mask:
        """`lent` after the best of so many exchanges, or itself if the limits allow none of them."""
        trial, limits, nodes = self._finds.trial, self._finds.limits, self._finds.nodes
        scene, (takes, gives) = trial.scene, kind
        trial.effort.charge(100 + 2 * draws + scene.size // 20)
        free, taken = nodes[~lent[nodes]], nodes[lent[nodes]]
        if len(free) < takes or len(taken) < gives:
            return lent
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
        marginal_rate = np.sort(scene.capacity[nodes] / price[nodes])[max(len(free) - 1, 0)]
        merit = gain - change(price) * marginal_rate - _CAUTION * abs(gain)
        best, other = np.where(usable, merit, -np.inf).argmax(), lent.copy()
        other[ins[:, best]], other[outs[:, best]] = True, False
        return other

    def _draw(self, nodes: Codes, count: int, draws: int) -> Codes:
        numbers = np.frombuffer(self._chance.randbytes(4 * count * draws), dtype="<u4").reshape(count, draws)
        drawn: Codes = nodes[numbers % max(len(nodes), 1)]
        return drawn
