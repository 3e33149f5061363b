"""Everything that bears on one workload's split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from slackwater.changes import digest
from slackwater.declaration.workloads import Workload
from slackwater.federation.crowds import Crowd, requested
from slackwater.federation.fleet import Fleet, Weighed
from slackwater.federation.goals import Split
from slackwater.federation.history import Sightings
from slackwater.federation.holdings import Holding
from slackwater.federation.replica import Replica
from slackwater.federation.room import Room
from slackwater.federation.weights import resource_to_split_by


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
        return {member: count for member, count in self._counts.items() if member in self.fleet.members}

    @cached_property
    def total(self) -> int:
        """The declared count. Without one, it is what runs now, or Kubernetes' default for a new workload."""
        if self.workload.replicas is not None:
            return self.workload.replicas
        if self._counts:
            return sum(self._counts.values()) if self.workload.policy.divide else max(self._counts.values())
        return 0 if self.sightings.holdings or self.last.serial else 1

    @cached_property
    def scaled(self) -> dict[str, int]:
        """Where git gives no count, the members' live ones. A move that is under way, or was cut short, goes first."""
        if self.workload.replicas is not None:
            return {}
        return {
            member: each.live.spec.replicas
            for member, each in self.ours.items()
            if each.mark and not each.autoscaled and each.mark.split.serial == self.last.serial
            if each.mark.replicas == self.last.shares.get(member)
        }

    @cached_property
    def _counts(self) -> dict[str, int]:
        adoptable = {
            member: holding.standing
            for member, holding in self.sightings.holdings.items()
            if member not in self.ours and holding.standing and not self.refusal(member)
        }
        return adoptable | self.last.shares | self.scaled

    def is_redeclared(self, split: Split) -> bool:
        """Whether git's count, policy or requests differ from those of that split."""
        return split.basis != self.basis or self.workload.replicas not in (None, split.total)

    @cached_property
    def fresh(self) -> bool:
        """Whether replicas may move for the weights' sake."""
        return self.fleet.rebalance or (self.is_redeclared(self.last) and not self.workload.policy.avoid_disruption)

    def refusal(self, member: str) -> str | None:
        holding = self.sightings.holdings.get(member)
        return holding.refusal(self.fleet.stack, self.last, adopt=self.workload.adopt) if holding else None

    def weighed(self, members: Sequence[str]) -> Weighed:
        """By the members' figures, in which what the workload's own pods take counts as available."""
        return self.fleet.weighed(members, self.resource, taken=self._taken)

    @cached_property
    def _taken(self) -> dict[str, int]:
        summaries = ((member, self.fleet.members[member].summary) for member in self.own_pods)
        return {
            member: requested(self.own_pods[member], summary.places).get(self.resource, 0)
            for member, summary in summaries
            if summary
        }

    def room(self, member: str, enough: int) -> int:
        """The replicas that the member's nodes can hold, those on them included. It may stop counting at `enough`."""
        if member in self.fleet.unreachable:
            return self.current.get(member, 0)
        return self._room.count(member, enough)

    @cached_property
    def _room(self) -> Room:
        return self.fleet.rooms.of(self.replica, self.own_pods)
