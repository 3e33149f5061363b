"""What all workloads of one plan share. Many have one policy or one resource, so those answers are kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec

from slackwater.declaration.policies import Policy
from slackwater.federation.filters import objections_to
from slackwater.federation.members import Member
from slackwater.federation.results import Objection
from slackwater.federation.room import Rooms
from slackwater.federation.weights import weigh, whole_units

Objections = Mapping[str, tuple[Objection, ...]]


class Weighed(NamedTuple):
    weights: dict[str, int]
    figures: dict[str, tuple[int, int]]
    """Available and allocatable, in whole units."""


@dataclass(frozen=True, kw_only=True)
class Fleet:
    stack: str
    members: Mapping[str, Member]
    rooms: Rooms
    katalyst: bool
    host_unreachable: bool
    rebalance: bool
    _objections: dict[tuple[bytes, bool], Objections] = field(default_factory=dict)
    _weighed: dict[tuple[object, ...], Weighed] = field(default_factory=dict)

    @cached_property
    def unreachable(self) -> frozenset[str]:
        return frozenset(name for name, member in self.members.items() if member.summary is None)

    def objections(self, policy: Policy, *, needs_katalyst: bool) -> Objections:
        """For every member, the filters that it fails."""
        key = msgspec.json.encode(policy), needs_katalyst
        if key not in self._objections:
            self._objections[key] = {
                name: tuple(objections_to(member, policy, needs_katalyst=needs_katalyst))
                for name, member in self.members.items()
            }
        return self._objections[key]

    def weighed(self, members: Sequence[str], resource: str, *, taken: Mapping[str, int]) -> Weighed:
        """`taken` is added to what each member has available."""
        key = (resource, *members, *taken.items())
        if key not in self._weighed:
            figures = {member: self._figures(member, resource, taken.get(member, 0)) for member in members}
            self._weighed[key] = Weighed(weigh(figures), figures)
        return self._weighed[key]

    def _figures(self, member: str, resource: str, taken: int) -> tuple[int, int]:
        summary = self.members[member].summary
        if summary is None or resource not in summary.allocatable:
            return 0, 0
        available, allocatable = summary.available[resource] + taken, summary.allocatable[resource]
        return whole_units(resource, available), whole_units(resource, allocatable)
