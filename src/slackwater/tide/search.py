"""Looks for the set of loans with the most capacity, and of those the one that evicts the fewest pods."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from random import Random

import numpy as np

from slackwater.scheduling.arrays import Codes, Numbers, mask_of
from slackwater.tide.limits import Limits
from slackwater.tide.marks import is_fenced
from slackwater.tide.shrinking import shrink
from slackwater.tide.trial import Outcome, Trial

_FEW = 11
"""Up to this many candidates, every set is considered."""
_PATIENCE = 3000
"""Random changes in a row that bring nothing, before the search ends."""


class Search:
    def __init__(self, trial: Trial, limits: Limits, base: Outcome, candidates: Sequence[int]) -> None:
        self._trial, self._limits, self._base = trial, limits, base
        self._scene = scene = trial.scene
        self._evictions = np.zeros(scene.size)
        for node, tenants in scene.tenants.items():
            self._evictions[node] = tenants.evictions

        def reluctance(node: int) -> tuple[float, bool, float, int]:
            # Other things equal, finish the drain that a killed run began.
            return self._evictions[node], not is_fenced(scene.members[node].node), scene.online_load[node], -node

        self._candidates: Codes = limits.allowing(base.nodes, np.array(sorted(candidates, key=reluctance), np.intp))
        self._tried: set[frozenset[int]] = set()

    def best(self) -> Outcome:
        orders = sorted(
            self._orders(), key=lambda order: self._value(self._fill(self._base.nodes, order)), reverse=True
        )
        best = self._base
        for position, order in enumerate(orders):
            filled = self._fill(self._base.nodes, order)
            if (position == 0 or self._trial.effort) and self._is_promising(filled, best):
                shrunk, _ = shrink(self._trial, self._base, filled[len(self._base.nodes) :])
                best = max(best, self._grow(shrunk, order), key=lambda outcome: self._value(outcome.nodes))
        return self._exhaust(best) if len(self._candidates) <= _FEW else self._wander(best, orders)

    def _value(self, nodes: Sequence[int]) -> tuple[float, float]:
        chosen = list(nodes)
        return round(float(self._scene.capacity[chosen].sum()), 9), -float(self._evictions[chosen].sum())

    def _is_promising(self, nodes: Sequence[int], best: Outcome) -> bool:
        """Better than the best so far, and not asked about before."""
        if self._value(nodes) <= self._value(best.nodes) or (key := frozenset(nodes)) in self._tried:
            return False
        self._tried.add(key)
        return True

    def _fill(self, chosen: Sequence[int], order: Codes) -> list[int]:
        return [*chosen, *self._limits.fill(chosen, order[~mask_of(chosen, self._scene.size)[order]])]

    def _orders(self) -> Iterator[Codes]:
        """By capacity for the room used up. Which resource is short shows only at the end, so try several prices."""
        nodes, limits = self._candidates, self._limits
        capacity = self._scene.capacity[nodes]
        yield nodes[np.argsort(-capacity, kind="stable")]
        yield nodes
        used: dict[str, Numbers] = {}
        for limit in limits.rows:
            if limit.resource and (cost := limit.cost[nodes]).sum() > limit.most:
                used[limit.resource] = used.get(limit.resource, 0) + cost / cost.sum()
        mixes = (mix for size in (1, 2, 3) for mix in combinations(used.values(), size))
        for mix in mixes:
            price = sum(mix) + sum(used.values()) / 100
            yield nodes[np.argsort(np.round(price / np.maximum(capacity, 1e-12), 2), kind="stable")]

    def _grow(self, outcome: Outcome, order: Codes) -> Outcome:
        rest = order[~mask_of(outcome.nodes, self._scene.size)[order]]
        while self._trial.effort and len(rest := self._limits.allowing(outcome.nodes, rest)):
            larger = self._trial.confirmed([*outcome.nodes, int(rest[0])])
            outcome, rest = larger if larger.works else outcome, rest[1:]
        return outcome

    def _exhaust(self, best: Outcome) -> Outcome:
        nodes, base = self._candidates.tolist(), self._base.nodes
        sets = [[*base, *some] for size in range(1, len(nodes) + 1) for some in combinations(nodes, size)]
        for chosen in sorted(
            (each for each in sets if self._limits.left(each).min() >= 0), key=self._value, reverse=True
        ):
            if self._trial.effort and self._is_promising(chosen, best):
                outcome = self._trial.confirmed(chosen)
                best = outcome if outcome.works else best
        return best

    def _wander(self, best: Outcome, orders: Sequence[Codes]) -> Outcome:
        """Give a few nodes back and take others instead, for as long as that pays."""
        random, fixed, idle = Random(0), len(self._base.nodes), 0
        while self._trial.effort and idle < _PATIENCE and len(best.nodes) > fixed:
            self._trial.effort.charge(100 + self._scene.size // 2)
            movable = best.nodes[fixed:]
            returned = {movable[int(random.random() * len(movable))] for _ in range(1 + int(random.random() * 3))}
            order = orders[int(random.random() * len(orders))]
            order = np.roll(order, -int(random.random() * len(order)))
            kept = [node for node in best.nodes if node not in returned]
            filled = self._fill(kept, order[~mask_of(list(returned), self._scene.size)[order]])
            # The shortest list that gains anything is the likeliest to work.
            gaining = (filled[:end] for end in range(len(kept) + 1, len(filled) + 1))
            chosen = next((each for each in gaining if self._value(each) > self._value(best.nodes)), None)
            idle += 1
            if chosen and self._is_promising(chosen, best) and (outcome := self._trial.confirmed(chosen)).works:
                best, idle = outcome, 0
        return best
