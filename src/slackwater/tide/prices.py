"""Guesses at what lending each node costs. Which resource runs out shows only in a replay, so there are many."""

from collections.abc import Iterator
from random import Random

import numpy as np

from slackwater.scheduling.arrays import Codes, Numbers
from slackwater.tide.limits import Limits
from slackwater.tide.trial import Trial

_GRAIN = 2**20
_SHAPES = 64
"""How many of the commonest shapes stand for the online work."""


def prices(trial: Trial, limits: Limits, nodes: Codes) -> Iterator[Numbers]:
    """An endless series, each with a whole number for every node, so that sums do not depend on the processor."""
    costs: dict[str | None, Numbers] = {}
    for limit in limits.rows:
        if limit.cost[nodes].sum() > limit.most:
            costs[limit.resource] = costs.get(limit.resource, 0) + _normalised(limit.cost.astype(np.float64), nodes)
    rows = [_normalised(cost, nodes) for cost in (_in_pods(trial), *costs.values())]
    chance = Random(0)
    weights = [1.0] * len(rows)
    while True:
        mix = sum((weight * row for weight, row in zip(weights, rows, strict=True)), np.zeros(trial.scene.size))
        yield np.ceil(mix / sum(weights) * _GRAIN) + 1
        weights = [chance.random() * chance.random() * chance.random() + 1e-6 for _ in rows]


def cheapest_first(nodes: Codes, price: Numbers, capacity: Numbers) -> Codes:
    # Only steps of a few percent count, so that of like nodes the one with the fewest pods comes first.
    ratio = _normalised(price, nodes)[nodes] / _normalised(capacity, nodes)[nodes].clip(min=1e-12)
    return nodes[np.argsort(np.round(ratio * 32), kind="stable")]


def _in_pods(trial: Trial) -> Numbers:
    """A node's own work, and the whole pods that it has room for. Sums of free resources would count scraps too."""
    scene, layout = trial.scene, trial.layout
    commonest = sorted(scene.movers, key=lambda each: -len(each[1]))[:_SHAPES]
    pods = sum(len(nodes) for _, nodes in commonest)
    usable = np.zeros_like(layout.free)
    for shape, nodes in commonest:
        seats = np.floor(layout.room(shape)).clip(min=0) * layout.open_to(shape)
        usable += scene.census.requests[:, shape.index, None] * seats * (len(nodes) / pods)
    return scene.share_of_pool(usable) + scene.online_load


def _normalised(cost: Numbers, nodes: Codes) -> Numbers:
    normalised: Numbers = cost / (cost[nodes].sum() or 1)
    return normalised
