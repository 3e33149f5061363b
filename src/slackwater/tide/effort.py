"""A limit on searching, counted in work and not in time, so that the same input always gives the same plan."""

from collections.abc import Sequence
from typing import Self

from slackwater.tide.replay import Group

_FOR_SEARCH = 4_000_000
_SMALL_POOL = 200
"""In a larger pool the first guess is closer to the best, and a replay is dearer, so it gets less."""


class Effort:
    """A unit is about a microsecond."""

    def __init__(self, units: int) -> None:
        self._units = self._left = units

    @classmethod
    def for_search(cls, candidates: int, *, share: float = 1) -> Self:
        return cls(int(_FOR_SEARCH * share * _SMALL_POOL / max(candidates, _SMALL_POOL)))

    def __bool__(self) -> bool:
        return self._left > 0

    @property
    def left(self) -> float:
        """As a share of the whole."""
        return self._left / self._units

    def spend(self, groups: Sequence[Group], *, nodes: int) -> bool:
        """Charge for one replay, and say whether there was anything left to pay with."""
        had = bool(self)
        self._left -= cost_of_replay(groups, nodes=nodes)
        return had

    def charge(self, units: int) -> None:
        self._left -= units


def cost_of_replay(groups: Sequence[Group], *, nodes: int) -> int:
    return (len(groups) + 3) * (40 + nodes // 30) + 3 * sum(len(group.pods) for group in groups)
