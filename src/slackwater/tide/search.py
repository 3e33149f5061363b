"""Looks for the set of loans with the most capacity, and of those the one that evicts the fewest pods."""

from collections.abc import Sequence
from itertools import combinations, islice

import numpy as np

from slackwater.scheduling.arrays import Codes, Numbers
from slackwater.tide.annealing import Annealing
from slackwater.tide.effort import Effort
from slackwater.tide.finds import Finds
from slackwater.tide.limits import Limits
from slackwater.tide.marks import is_fenced
from slackwater.tide.prices import prices
from slackwater.tide.shrinking import shrink
from slackwater.tide.stability import is_stuck, settled
from slackwater.tide.trial import Outcome, Trial

_FEW = 10
"""Up to this many candidates, every set is considered."""
_PRICES = 24
_NEAR = 0.995
"""A plan with this share of what plain sums allow is not worth improving."""


def search(trial: Trial, limits: Limits, base: Outcome, candidates: Sequence[int]) -> Outcome:
    """`base` with the best loans that are found among the candidates."""
    scene = trial.scene

    def reluctance(node: int) -> tuple[float, bool, float, int]:
        # Other things equal, finish the drain that a killed run began.
        return scene.evictions[node], not is_fenced(scene.members[node].node), scene.online_load[node], -node

    finds = Finds(trial, limits, base, np.array(sorted(candidates, key=reluctance), dtype=np.intp))
    trial.effort = Effort.for_search(len(candidates), share=0.1)
    if is_stuck(trial, base.nodes, finds.nodes):
        return base
    trial.effort = Effort.for_search(len(candidates), share=0.75)
    if len(finds.nodes) <= _FEW:
        sizes = range(1, len(finds.nodes) + 1)
        finds.suggest([*base.nodes, *some] for size in sizes for some in combinations(finds.nodes.tolist(), size))
        _descend(finds, finds.nodes)
    else:
        _explore(finds, trial)
        trial.effort = Effort.for_search(len(candidates), share=0.15)
    return settled(finds)


def _explore(finds: Finds, trial: Trial) -> None:
    nodes, capacity = finds.nodes, trial.scene.capacity
    guesses = list(islice(prices(trial, finds.limits, nodes), _PRICES))
    priced = [_cheapest_first(nodes, price, capacity) for price in guesses]
    orders = [nodes, nodes[np.argsort(-capacity[nodes], kind="stable")], *priced]
    fills = [finds.filled(finds.base.nodes, order) for order in orders]
    fullest = max(range(len(fills)), key=lambda index: finds.value(fills[index]))
    _descend(finds, orders[fullest])
    annealing = Annealing(finds)
    if trial.effort and finds.value(finds.best.nodes)[0] < finds.value(fills[fullest])[0] * _NEAR:
        annealing.run(list(zip(guesses, fills[2:], strict=True)))
    annealing.polish(guesses[0])


def _cheapest_first(nodes: Codes, price: Numbers, capacity: Numbers) -> Codes:
    # Only steps of a few percent count, so that of like nodes the one with the fewest pods comes first.
    ratio = price[nodes] / price[nodes].sum() * capacity[nodes].sum() / np.maximum(capacity[nodes], 1e-12)
    return nodes[np.argsort(np.round(ratio * 32), kind="stable")]


def _descend(finds: Finds, order: Codes) -> None:
    """Take all that the limits allow, and give nodes back until it works."""
    base = finds.base
    outcome, _ = shrink(finds.trial, base, finds.filled(base.nodes, order)[len(base.nodes) :])
    finds.add(outcome)
