"""Everything that bears on one workload's split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from slackwater.changes import digest
from slackwater.declaration.workloads import Workload
from slackwater.federation.goals import Split
from slackwater.federation.history import Sightings
from slackwater.federation.holdings import Holding
from slackwater.federation.members import Member
from slackwater.federation.room import Rooms
from slackwater.federation.summary import total_requests
from slackwater.federation.weights import resource_to_split_by, whole_units
from slackwater.kube.objects import Metadata
from slackwater.kube.pods import Pod, PodSpec
from slackwater.kube.quantity import Amounts
from slackwater.kube.requests import effective_requests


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
    workload: Workload
    sightings: Sightings
    own_pods: Mapping[str, Sequence[Pod]]

    @cached_property
    def pod(self) -> Pod:
        """One replica, as the template would make it."""
        template = self.workload.manifest["spec"]["template"]
        labels = template.get("metadata", {}).get("labels", {})
        metadata = Metadata(name=self.workload.name, namespace=self.workload.namespace, labels=labels)
        return Pod(metadata=metadata, spec=msgspec.convert(template["spec"], PodSpec))

    @cached_property
    def requests(self) -> Amounts:
        return effective_requests(self.pod.spec)

    @cached_property
    def resource(self) -> str:
        return resource_to_split_by(self.requests, katalyst=self.fleet.katalyst)

    @cached_property
    def basis(self) -> str:
        return digest([self.workload.policy, self.requests])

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
        if pods := self.own_pods.get(member):
            available += total_requests(filter(summary.counts, pods)).get(resource, 0)
        return whole_units(resource, available), whole_units(resource, summary.allocatable[resource])

    def room(self, member: str, enough: int) -> int:
        """The replicas that the member's nodes can hold, those on them included. It may stop counting at `enough`."""
        if member in self.fleet.unreachable:
            return self.current.get(member, 0)
        return self.fleet.rooms.count(member, self.pod, own=self.own_pods.get(member, ()), enough=enough)
