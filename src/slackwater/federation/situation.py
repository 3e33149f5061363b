"""Everything that bears on one workload's split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from slackwater.changes import digest
from slackwater.declaration.workloads import Workload
from slackwater.federation.crowds import Crowd, requested
from slackwater.federation.goals import Split
from slackwater.federation.history import Sightings
from slackwater.federation.holdings import Holding
from slackwater.federation.members import Member
from slackwater.federation.replica import Replica
from slackwater.federation.room import Room, Rooms
from slackwater.federation.weights import resource_to_split_by, whole_units


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """What all workloads of one plan share."""

    stack: str
    members: Mapping[str, Member]
    rooms: Rooms
    katalyst: bool
    host_unreachable: bool
    rebalance: bool

    @cached_property
    def unreachable(self) -> frozenset[str]:
        return frozenset(name for name, member in self.members.items() if member.summary is None)


@dataclass(frozen=True, kw_only=True)
class Situation:
    fleet: Fleet
    replica: Replica
    sightings: Sightings
    own_pods: Mapping[str, Sequence[Crowd]]

    @cached_property
    def workload(self) -> Workload:
        return self.replica.workload

    @cached_property
    def resource(self) -> str:
        return resource_to_split_by(self.replica.requests, katalyst=self.fleet.katalyst)

    @cached_property
    def weights_are_given(self) -> bool:
        return any(preferences.weight is not None for preferences in self.workload.policy.placement.values())

    @cached_property
    def basis(self) -> str:
        return digest([self.workload.policy, self.replica.requests])

    @cached_property
    def last(self) -> Split:
        return self.sightings.last_split(self.fleet.stack, self.fleet.members)

    @cached_property
    def ours(self) -> dict[str, Holding]:
        return self.sightings.ours(self.fleet.stack, self.last)

    @cached_property
    def current(self) -> dict[str, int]:
        """The split last applied, and what runs already where we are to adopt it."""
        adoptable = {
            member: holding.standing
            for member, holding in self.sightings.holdings.items()
            if member not in self.ours and holding.standing and not self.refusal(member)
        }
        return {
            member: count for member, count in (adoptable | self.last.shares).items() if member in self.fleet.members
        }

    @cached_property
    def fresh(self) -> bool:
        """Whether replicas may move for the weights' sake."""
        redeclared = (self.last.total, self.last.basis) != (self.workload.replicas, self.basis)
        return self.fleet.rebalance or (redeclared and not self.workload.policy.avoid_disruption)

    def refusal(self, member: str) -> str | None:
        holding = self.sightings.holdings.get(member)
        return holding.refusal(self.fleet.stack, self.last, adopt=self.workload.adopt) if holding else None

    def figures(self, member: str) -> tuple[int, int]:
        """Available and allocatable in whole units. What the workload's own pods take counts as available."""
        summary, resource = self.fleet.members[member].summary, self.resource
        if summary is None or resource not in summary.allocatable:
            return 0, 0
        available = summary.available[resource]
        if own := self.own_pods.get(member):
            available += requested(own, summary.places).get(resource, 0)
        return whole_units(resource, available), whole_units(resource, summary.allocatable[resource])

    def room(self, member: str, enough: int) -> int:
        """The replicas that the member's nodes can hold, those on them included. It may stop counting at `enough`."""
        if member in self.fleet.unreachable:
            return self.current.get(member, 0)
        return self._room.count(member, enough)

    @cached_property
    def _room(self) -> Room:
        return self.fleet.rooms.of(self.replica, self.own_pods)
