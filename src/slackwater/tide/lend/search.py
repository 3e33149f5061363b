"""Looks for the set of loans with the most capacity, and of those the one that evicts the fewest pods."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from slackwater.tide.lend.annealing import Annealing, cheapest_first, prices
from slackwater.tide.lend.bounds import Limits
from slackwater.tide.lend.candidates import Finds, is_stuck, is_trifling, settled
from slackwater.tide.lend.simulation import Outcome, Trial
from slackwater.tide.model.marks import is_fenced

_FEW = 10
"""Up to this many candidates, every set is considered."""
_PRICES = 24
_NEAR = 0.99
"""A plan with this share of what plain sums allow is not worth improving."""
_FAR, _REFILLS = 0.93, 3
"""A plan with less takes other nodes for those that it gave back, whatever effort is left."""


def search(trial: Trial, limits: Limits, base: Outcome, candidates: Sequence[int]) -> Outcome:
    """`base` with the best loans that are found among the candidates."""
    scene = trial.scene

    def reluctance(node: int) -> tuple[float, bool, float, int]:
        # Other things equal, finish the drain that a killed run began.
        return scene.evictions[node], not is_fenced(scene.members[node].node), scene.online_load[node], -node

    willing = sorted(set(candidates) - set(_pinned(trial)), key=reluctance)
    finds = Finds(trial, limits, base, np.array(willing, dtype=np.intp))
    trial.allow(0.05)
    if is_stuck(trial, base.nodes, finds.nodes):
        return base
    if len(finds.nodes) <= _FEW:
        trial.allow(0.8)
        sizes = range(1, len(finds.nodes) + 1)
        finds.suggest([*base.nodes, *some] for size in sizes for some in combinations(finds.nodes.tolist(), size))
        finds.descend(finds.nodes)
    else:
        _explore(finds, trial)
        trial.allow(0.08)
    return settled(finds) if trial.effort.affords(finds.best.replay) else finds.best


def _pinned(trial: Trial) -> Iterator[int]:
    """The nodes with a pod that no other node admits, as with a local volume. Sums would count on them in vain."""
    for shape, nodes in trial.scene.movers:
        admitting = trial.layout.open_to(shape)
        if (count := np.count_nonzero(admitting)) <= 1:
            yield from (node for node in nodes if admitting[node] == count)


def _explore(finds: Finds, trial: Trial) -> None:
    nodes, capacity = finds.nodes, trial.scene.capacity
    guesses = list(islice(prices(trial, finds.limits, nodes), _PRICES))
    priced = [cheapest_first(nodes, price, capacity) for price in guesses]
    orders = [nodes, nodes[np.argsort(-capacity[nodes], kind="stable")], *priced]
    fills = [finds.filled(finds.base.nodes, order) for order in orders]
    fullest = max(range(len(fills)), key=lambda index: finds.value(fills[index]))
    most, rest = finds.value(fills[fullest])[0], finds.descend(orders[fullest])
    if is_trifling(trial.scene, fills[fullest], candidates=len(finds.candidates)):
        return
    for _ in range(_REFILLS):
        if finds.value(finds.best.nodes)[0] < most * _FAR:
            rest = finds.descend(rest, finds.best)
    trial.allow(0.8)
    if trial.effort.affords(finds.best.replay, times=_PRICES) and finds.value(finds.best.nodes)[0] < most * _NEAR:
        Annealing(finds).run(list(zip(guesses, fills[2:], strict=True)))
    trial.allow(0.05)
    if trial.effort.affords(finds.best.replay):
        Annealing(finds).polish(guesses[0])
