"""A limit on searching, counted in work and not in time, so that the same input always gives the same plan."""

from collections.abc import Sequence
from typing import Self

from slackwater.scheduling.pod_index import ShapeGroup
from slackwater.scheduling.simulate import Placement

_FOR_SEARCH = 11_000_000
_MANY_PODS = 2500
"""More pods than this are small ones. They pack well at the first guess, and take long to read, so they get less."""


class WorkBudget:
    """A unit is about a microsecond."""

    def __init__(self, units: int) -> None:
        self._units = self._left = units

    @classmethod
    def for_search(cls, pods: int, *, share: float = 1) -> Self:
        return cls(int(_FOR_SEARCH * share * _MANY_PODS / max(pods, _MANY_PODS)))

    def __bool__(self) -> bool:
        return self._left > 0

    @property
    def left(self) -> float:
        """As a share of the whole."""
        return self._left / self._units

    def spend(self, groups: Sequence[ShapeGroup], *, nodes: int, by_profile: bool = False) -> bool:
        """Charge for one simulation. Return whether any budget was left before it."""
        had = bool(self)
        self._left -= _cost(groups, nodes=nodes, by_profile=by_profile)
        return had

    def affords(self, placement: Placement, *, times: int = 1) -> bool:
        return self._left >= times * _cost(placement.groups, nodes=placement.allocation.nodes.size)

    def charge(self, units: int) -> None:
        self._left -= units


def _cost(groups: Sequence[ShapeGroup], *, nodes: int, by_profile: bool = False) -> int:
    per_group, per_pod = (60, 12) if by_profile else (40, 3)
    return (len(groups) + 3) * (per_group + nodes // 30) + per_pod * sum(len(group.pods) for group in groups)
