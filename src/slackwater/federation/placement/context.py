"""The inputs to placement: `MemberSet` for the whole plan, and `PlacementContext` for one workload."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec

from slackwater.changes import Refusal, digest
from slackwater.declaration.propagation import Policy
from slackwater.declaration.workloads import Workload
from slackwater.federation.capacity.estimator import Estimators, ReplicaEstimator
from slackwater.federation.capacity.template import Replica
from slackwater.federation.members.deployments import MemberDeployment, ObservedWorkload
from slackwater.federation.members.member import Member
from slackwater.federation.model.plan import Objection, Split
from slackwater.federation.placement.filters import objections_to
from slackwater.federation.placement.weights import resource_to_split_by, weigh, whole_units
from slackwater.kube.pod_groups import PodGroup, requested

Objections = Mapping[str, tuple[Objection, ...]]


class Weighed(NamedTuple):
    weights: dict[str, int]
    figures: dict[str, tuple[int, int]]  # Available and allocatable, in whole units.


@dataclass(frozen=True, kw_only=True)
class MemberSet:
    """Caches filter results and weights, since many workloads share a policy or a resource."""

    stack: str
    members: Mapping[str, Member]
    estimators: Estimators
    katalyst: bool
    host_unreachable: bool
    rebalance: bool
    _objections: dict[tuple[bytes, bool], Objections] = field(default_factory=dict)
    _weighed: dict[tuple[object, ...], Weighed] = field(default_factory=dict)

    @cached_property
    def unreachable(self) -> frozenset[str]:
        return frozenset(name for name, member in self.members.items() if member.summary is None)

    def contexts(self, *names: str | None) -> dict[str, str]:
        return {name: self.members[name].cluster.context for name in sorted(self.members.keys() & names) if name}

    def objections(self, policy: Policy, *, needs_katalyst: bool) -> Objections:
        """Return the filters that each member fails."""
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


@dataclass(frozen=True)
class PlacementContext:
    member_set: MemberSet
    replica: Replica
    observed: ObservedWorkload
    own_pods: Mapping[str, Sequence[PodGroup]]

    @cached_property
    def workload(self) -> Workload:
        return self.replica.workload

    @cached_property
    def policy(self) -> Policy:
        return self.workload.policy

    @cached_property
    def resource(self) -> str:
        return resource_to_split_by(self.replica.requests, katalyst=self.member_set.katalyst)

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
        """The split last applied, plus the replicas of Deployments that will be adopted."""
        return {member: count for member, count in self._counts.items() if member in self.member_set.members}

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
            if each.mark.replicas == self.last.shares.get(member)
        }

    @cached_property
    def _counts(self) -> dict[str, int]:
        adoptable = {
            member: deployed.desired_replicas
            for member, deployed in self.observed.deployments.items()
            if member not in self.ours and deployed.desired_replicas and not self.refusal(member)
        }
        return adoptable | self.last.shares | self.scaled

    def is_redeclared(self, split: Split) -> bool:
        """Whether git's count, policy or requests differ from those of that split."""
        return split.basis != self.basis or self.workload.replicas not in (None, split.total)

    @cached_property
    def may_rebalance(self) -> bool:
        """True if running replicas may be moved to match the weights."""
        return self.member_set.rebalance or (self.is_redeclared(self.last) and not self.policy.avoid_disruption)

    def refusal(self, member: str) -> Refusal | None:
        deployed = self.observed.deployments.get(member)
        return deployed.refusal(self.member_set.stack, self.last, adopt=self.workload.adopt) if deployed else None

    def weighed(self, members: Sequence[str]) -> Weighed:
        """Weigh the members, counting the requests of the workload's own pods as available."""
        return self.member_set.weighed(members, self.resource, taken=self._taken)

    @cached_property
    def _taken(self) -> dict[str, int]:
        summaries = ((member, self.member_set.members[member].summary) for member in self.own_pods)
        return {
            member: requested(self.own_pods[member], summary.places).get(self.resource, 0)
            for member, summary in summaries
            if summary
        }

    def room(self, member: str, enough: int) -> int:
        """Return how many replicas fit, including those that already run. Counting may stop at `enough`."""
        if member in self.member_set.unreachable:
            return self.current.get(member, 0)
        return self._estimator.count(member, enough)

    @cached_property
    def _estimator(self) -> ReplicaEstimator:
        return self.member_set.estimators.of(self.replica)
