"""The sets of loans that a search has come across, best first."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush

from slackwater.scheduling.arrays import Codes, mask_of
from slackwater.tide.limits import Limits
from slackwater.tide.shrinking import shrink
from slackwater.tide.trial import Outcome, Trial


class Finds:
    """Every set starts with the nodes of `base`."""

    def __init__(self, trial: Trial, limits: Limits, base: Outcome, candidates: Codes) -> None:
        self.trial, self.limits, self.base, self.candidates = trial, limits, base, candidates
        self.nodes = limits.allowing(base.nodes, candidates)
        """The candidates that no limit rules out, the most willing first."""
        self.best = base
        self._queue: list[tuple[float, float, int, Sequence[int]]] = []
        self._seen: set[frozenset[int]] = set()

    def value(self, nodes: Sequence[int]) -> tuple[float, float]:
        scene, chosen = self.trial.scene, list(nodes)
        return round(float(scene.capacity[chosen].sum()), 9), -float(scene.evictions[chosen].sum())

    def others(self, chosen: Sequence[int], among: Codes) -> Codes:
        others: Codes = among[~mask_of(chosen, self.trial.scene.size)[among]]
        return others

    def filled(self, chosen: Sequence[int], order: Codes) -> list[int]:
        return [*chosen, *self.limits.fill(chosen, self.others(chosen, order))]

    def descend(self, order: Codes, start: Outcome | None = None) -> Codes:
        """Take all that the limits allow, and give nodes back until it works. Returns those that were not tried."""
        start = start or self.base
        added = self.limits.fill(start.nodes, order)
        self.add(shrink(self.trial, start, added)[0])
        return self.others(added, order)

    def add(self, outcome: Outcome) -> None:
        if outcome.works:
            self.best = max(self.best, outcome, key=lambda each: self.value(each.nodes))
            self.suggest([outcome.nodes])

    def suggest(self, sets: Iterable[Sequence[int]]) -> None:
        """Note sets that may or may not work."""
        for nodes in sets:
            if (key := frozenset(nodes)) not in self._seen and self.limits.left(nodes).min() >= 0:
                self._seen.add(key)
                capacity, spared = self.value(nodes)
                heappush(self._queue, (-capacity, -spared, len(self._seen), nodes))

    def working(self) -> Iterator[Outcome]:
        """Takes in what is suggested meanwhile, and ends when the effort is spent."""
        while self._queue and self.trial.effort:
            nodes = heappop(self._queue)[-1]
            if (outcome := self.best if nodes == self.best.nodes else self.trial.attempt(nodes)).works:
                self.add(outcome)
                yield outcome
