"""The inputs to placement: `MemberSet` for the whole plan, and `PlacementContext` for one workload."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec

from slackwater.changes import Refusal, digest
from slackwater.declaration.overrides import OverrideRule
from slackwater.declaration.propagation import Policy
from slackwater.declaration.workloads import Workload
from slackwater.federation.capacity.estimator import Estimators, ReplicaEstimator
from slackwater.federation.capacity.template import Replica
from slackwater.federation.members.deployments import MemberDeployment, ObservedWorkload
from slackwater.federation.members.member import Member
from slackwater.federation.members.outages import Outages
from slackwater.federation.model.plan import Objection, Split
from slackwater.federation.model.rendering import Rendering, Renderings
from slackwater.federation.placement.filters import objections_to
from slackwater.federation.placement.weights import resource_to_split_by, weigh, whole_units
from slackwater.kube.pod_groups import PodGroup, requested

Objections = Mapping[str, tuple[Objection, ...]]


class Weighed(NamedTuple):
    weights: dict[str, int]
    figures: dict[str, tuple[int, int]]  # Available and allocatable, in whole units.


@dataclass(frozen=True, kw_only=True)
class MemberSet:
    """Caches filter results, since many workloads share a policy, and keeps count of what the plan has handed out."""

    stack: str
    members: Mapping[str, Member]
    estimators: Estimators
    katalyst: bool
    host_unreachable: bool
    rebalance: bool
    outages: Outages
    _objections: dict[tuple[bytes, bool], Objections] = field(default_factory=dict)
    _passing: dict[int, tuple[list[str], dict[str, str]]] = field(default_factory=dict)
    _free: dict[str, dict[str, int]] = field(default_factory=dict)
    _allocatable: dict[str, dict[str, int]] = field(default_factory=dict)

    @cached_property
    def unreachable(self) -> frozenset[str]:
        return frozenset(name for name, member in self.members.items() if member.summary is None)

    @cached_property
    def reachable(self) -> frozenset[str]:
        return frozenset(self.members.keys() - self.unreachable)

    @cached_property
    def labels(self) -> dict[str, Mapping[str, str]]:
        return {name: member.labels for name, member in self.members.items()}

    def unknown_labels(self, rules: Iterable[OverrideRule], members: Iterable[str]) -> list[str]:
        """While the host is down, return the label keys of the rules that fleet.yaml does not give every member."""
        keys = {key for rule in rules for key in rule.label_keys} if self.host_unreachable else set()
        return sorted({key for name in members for key in keys if key not in self.members[name].cluster.labels})

    def contexts(self, *names: str | None) -> dict[str, str]:
        return {name: self.members[name].cluster.context for name in sorted(self.members.keys() & names) if name}

    def objections(self, policy: Policy, *, needs_katalyst: bool = False) -> Objections:
        """Return the filters that each member fails."""
        key = msgspec.json.encode(policy), needs_katalyst
        if key not in self._objections:
            self._objections[key] = {
                name: tuple(objections_to(member, policy, needs_katalyst=needs_katalyst))
                for name, member in self.members.items()
            }
        return self._objections[key]

    def passing(self, policy: Policy, *, needs_katalyst: bool) -> tuple[list[str], dict[str, str]]:
        """Return the members that pass every filter, and the first filter that each other member fails."""
        if (key := id(found := self.objections(policy, needs_katalyst=needs_katalyst))) not in self._passing:
            filtered = {name: objections[0].filter for name, objections in found.items() if objections}
            self._passing[key] = [name for name in found if name not in filtered], filtered
        return self._passing[key]

    def weighed(self, members: Sequence[str], resource: str, *, taken: Mapping[str, int]) -> Weighed:
        """`taken` is added to what each member has available."""
        free, sizes = self._free_of(resource), self._sizes(resource)
        figures = {
            member: (whole_units(resource, free[member] + taken.get(member, 0)), sizes[member])
            if member in free
            else (0, 0)
            for member in members
        }
        return Weighed(weigh(figures), figures)

    def free(self, member: str, resource: str) -> int:
        return self._free_of(resource).get(member, 0)

    def reserve(self, replica: Replica, *, unbound: Mapping[str, int], uncreated: Mapping[str, int]) -> None:
        """Keep later workloads from counting on the room of these replicas. Uncreated ones are unbound too."""
        self.estimators.reserve(replica, unbound=unbound, uncreated=uncreated)
        for resource, amount in replica.requests.items() if uncreated else ():
            free = self._free_of(resource)
            for member in uncreated.keys() & free.keys():
                free[member] -= amount * uncreated[member]

    def _free_of(self, resource: str) -> dict[str, int]:
        """By member, for those that have the resource."""
        if resource not in self._free:
            self._free[resource] = {
                name: summary.available[resource] + requested(summary.hopeless, ("",)).get(resource, 0)
                for name, member in self.members.items()
                if (summary := member.summary) and resource in summary.allocatable
            }
        return self._free[resource]

    def _sizes(self, resource: str) -> dict[str, int]:
        if resource not in self._allocatable:
            summaries = ((name, member.summary) for name, member in self.members.items() if member.summary)
            sizes = {name: whole_units(resource, each.allocatable.get(resource, 0)) for name, each in summaries if each}
            self._allocatable[resource] = sizes
        return self._allocatable[resource]


@dataclass(frozen=True)
class PlacementContext:
    member_set: MemberSet
    workload: Workload
    renderings: Renderings
    replicas: Mapping[Rendering, Replica]
    observed: ObservedWorkload
    own_pods: Mapping[str, Sequence[PodGroup]]

    @cached_property
    def replica(self) -> Replica:
        """Without overrides."""
        return self.replicas[self.renderings.plain]

    @cached_property
    def has_volume(self) -> bool:
        return any(replica.pod.spec.claim_names for replica in self.replicas.values())

    @cached_property
    def policy(self) -> Policy:
        return self.workload.policy

    @cached_property
    def resource(self) -> str:
        requests = {name: amount for each in self.replicas.values() for name, amount in each.requests.items()}
        return resource_to_split_by(requests, katalyst=self.member_set.katalyst)

    @cached_property
    def weights_are_given(self) -> bool:
        return any(preferences.weight is not None for preferences in self.policy.placement.values())

    @cached_property
    def basis(self) -> str:
        return digest([self.policy, self.replica.requests])

    @cached_property
    def last(self) -> Split:
        return self.observed.last_split(self.member_set.stack, self.member_set.members)

    @cached_property
    def ours(self) -> dict[str, MemberDeployment]:
        return self.observed.ours(self.member_set.stack, self.last)

    @cached_property
    def current(self) -> dict[str, int]:
        """The split last applied without its stand-ins, plus the replicas of Deployments that will be adopted."""
        return {member: count for member, count in self._counts.items() if member in self.member_set.members}

    @cached_property
    def running(self) -> dict[str, int]:
        """`current`, with the stand-ins."""
        counts = self.current | (self.last.shares | self.scaled if self.last.stand_ins else {})
        return {member: counts[member] for member in sorted(counts) if member in self.member_set.members}

    @cached_property
    def total(self) -> int:
        """The declared count. Without one, it is what runs now, or Kubernetes' default for a new workload."""
        if self.workload.replicas is not None:
            return self.workload.replicas
        if self._counts:
            return sum(self._counts.values()) if self.policy.divide else max(self._counts.values())
        return 0 if self.observed.deployments or self.last.serial else 1

    @cached_property
    def scaled(self) -> dict[str, int]:
        """The live replica counts, if git declares none. A member with an unfinished move is left out."""
        if self.workload.replicas is not None:
            return {}
        return {
            member: each.live.spec.replicas
            for member, each in self.ours.items()
            if each.mark and not each.autoscaled and each.mark.split.serial == self.last.serial
            if each.mark.replicas == self.last.shares.get(member) == self.last.base.get(member)
        }

    @cached_property
    def _counts(self) -> dict[str, int]:
        adoptable = {
            member: deployed.desired_replicas
            for member, deployed in self.observed.deployments.items()
            if member not in self.ours and deployed.desired_replicas and not self.refusal(member)
        }
        return adoptable | self.last.base | self.scaled

    def is_redeclared(self, split: Split) -> bool:
        """Whether git's count, policy or requests differ from those of that split."""
        return split.basis != self.basis or self.workload.replicas not in (None, split.total)

    @cached_property
    def may_rebalance(self) -> bool:
        """True if running replicas may be moved to match the weights."""
        is_asked = self.member_set.rebalance or (self.is_redeclared(self.last) and not self.policy.avoid_disruption)
        return is_asked and not self.has_volume

    def refusal(self, member: str) -> Refusal | None:
        deployed = self.observed.deployments.get(member)
        return deployed.refusal(self.member_set.stack, self.last, adopt=self.workload.adopt) if deployed else None

    def weighed(self, members: Sequence[str]) -> Weighed:
        """Weigh the members, counting the requests of the workload's own pods as available."""
        return self.member_set.weighed(members, self.resource, taken=self._taken)

    @cached_property
    def _taken(self) -> dict[str, int]:
        taken = {}
        for member, groups in self.own_pods.items():
            if summary := self.member_set.members[member].summary:
                counted = (group for group in groups if not any(group is each for each in summary.hopeless))
                taken[member] = requested(counted, summary.places).get(self.resource, 0)
        return taken

    def room(self, member: str, enough: int) -> int:
        """Return how many replicas fit, including those that already run. Counting may stop at `enough`."""
        if member in self.member_set.unreachable:
            return self.current.get(member, 0)
        return self._estimators[self.renderings.of(member)].count(member, enough)

    def room_afresh(self, member: str) -> int:
        """Return how many replicas fit in the place of those that run."""
        return self._estimators[self.renderings.of(member)].count_afresh(member)

    def reserve(self, shares: Mapping[str, int]) -> None:
        """Reserve room for the replicas that are not on a node yet."""
        for rendering, members in self.renderings.by_rendering(shares.keys() & self.member_set.reachable).items():
            unbound, uncreated = {}, {}
            for member in members:
                groups = [
                    each for each in self.own_pods.get(member, ()) if not each.example.metadata.deletion_timestamp
                ]
                if (count := shares[member] - sum(len(each.pods) for each in groups if each.nodes[0])) > 0:
                    unbound[member] = count
                    if (count := shares[member] - sum(len(each.pods) for each in groups)) > 0:
                        uncreated[member] = count
            self.member_set.reserve(self.replicas[rendering], unbound=unbound, uncreated=uncreated)

    @cached_property
    def _estimators(self) -> dict[Rendering, ReplicaEstimator]:
        return {rendering: self.member_set.estimators.of(replica) for rendering, replica in self.replicas.items()}
