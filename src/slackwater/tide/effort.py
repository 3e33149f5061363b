"""A limit on searching, counted in work and not in time, so that the same input always gives the same plan."""

from collections.abc import Sequence

from slackwater.tide.replay import Group


class Effort:
    """A unit is about a microsecond of replaying."""

    def __init__(self, units: int) -> None:
        self._left = units

    def __bool__(self) -> bool:
        return self._left > 0

    def spend(self, groups: Sequence[Group], *, nodes: int) -> bool:
        """Charge for one replay, and say whether there was anything left to pay with."""
        had = bool(self)
        self._left -= (len(groups) + 3) * (50 + nodes // 25) + 3 * sum(len(group.pods) for group in groups)
        return had

    def charge(self, units: int) -> None:
        self._left -= units
