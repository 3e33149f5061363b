"""The inputs to placement: `MemberSet` for the whole plan, and `ObjectContext` for one object."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec

from slackwater.changes import Refusal
from slackwater.declaration.overrides import OverrideRule
from slackwater.declaration.propagation import Policy
from slackwater.declaration.workloads import DeclaredObject
from slackwater.federation.capacity.estimator import Estimators
from slackwater.federation.capacity.template import Replica
from slackwater.federation.members.member import Member
from slackwater.federation.members.outages import Outages
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.plan import Objection
from slackwater.federation.model.rendering import Rendering, Renderings
from slackwater.federation.placement.filters import objections_to
from slackwater.federation.placement.predecessors import Former, Predecessors
from slackwater.federation.placement.weights import weigh, whole_units
from slackwater.kube.hooks import Event
from slackwater.kube.object_kinds import CLAIM, is_custom
from slackwater.kube.pod_groups import requested


class Eligibility(NamedTuple):
    passing: list[str]
    filtered: dict[str, str]
    """The filter that removes each other member."""
    objections: dict[str, tuple[Objection, ...]]
    """A passing member that has one keeps what it has, but gets no more."""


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
    predecessors: Predecessors
    together: dict[int, frozenset[str]] = field(default_factory=dict)
    """By application, the members of one that is kept together, once its first object has been placed."""
    _eligibility: dict[tuple[bytes, bool], Eligibility] = field(default_factory=dict)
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

    def eligibility(self, policy: Policy, *, needs_katalyst: bool = False) -> Eligibility:
        """Filter the members for an object that none of them has yet."""
        key = msgspec.json.encode(policy), needs_katalyst
        if key not in self._eligibility:
            objections = {
                name: failed
                for name, member in self.members.items()
                if (failed := tuple(objections_to(member, policy, needs_katalyst=needs_katalyst)))
            }
            filtered = {name: failed[0].filter for name, failed in objections.items()}
            passing = [name for name in self.members if name not in filtered]
            self._eligibility[key] = Eligibility(passing, filtered, objections)
        return self._eligibility[key]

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
                name: summary.available[resource] + requested(summary.unplaceable, ("",)).get(resource, 0)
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


@dataclass(frozen=True, kw_only=True)
class ObjectContext:
    declared: DeclaredObject
    renderings: Renderings
    replicas: Mapping[Rendering, Replica]
    """Empty for a kind that runs no pod."""
    member_set: MemberSet
    found: Mapping[str, MemberObject]
    """By member, whoever owns them."""
    recorded: Collection[str]
    """The members that are known to have been given it."""
    owed: Mapping[str, Event]
    """For a hook, the members in which it is due and has not succeeded."""
    is_owed_unseen: bool
    unserved: Collection[str]
    is_follower: bool

    @cached_property
    def present(self) -> set[str]:
        adopt = self.declared.adopt
        having = (member for member, copy in self.found.items() if copy.is_managed or (adopt and not copy.mark))
        present = {*self.recorded, *having}
        # A member that has left the fleet is remembered only so that its Job does not run again.
        return (present & self.member_set.members.keys()) or present

    @property
    def holders(self) -> set[str]:
        """Like `present`, with the members that are down and have a share of its replicas."""
        return self.present

    @property
    def stays_put(self) -> bool:
        """A Job is never moved. A hook goes with its release, between its runs."""
        return self.declared.row.runs_once and (self.declared.hook is None or bool(self.owed))

    @cached_property
    def pods(self) -> int:
        """How many pods a whole copy starts at once."""
        pods = self.declared.row.pods
        count = pods if isinstance(pods, int) else self.declared.manifest.get("spec", {}).get(pods, 1)
        return count if isinstance(count, int) else 1

    @cached_property
    def holds_data(self) -> bool:
        """Nobody can tell what a custom resource's operator keeps, unless a workload names it as a follower."""
        declared = self.declared
        if not self.replicas:
            return declared.kind == CLAIM or (is_custom(declared.manifest["apiVersion"]) and not self.is_follower)
        mounts = any(replica.pod.spec.claim_names for replica in self.replicas.values())
        return mounts or bool(declared.manifest["spec"].get("volumeClaimTemplates"))

    @cached_property
    def predecessors(self) -> list[Former]:
        return self.member_set.predecessors.of(self.declared, self.found)

    @cached_property
    def data_members(self) -> set[str]:
        """For a workload that is nowhere yet, the members in which its claims already are."""
        if not (self.replicas and self.holds_data) or self.holders:
            return set()
        declared = self.declared
        claims = [name for replica in self.replicas.values() for name in replica.pod.spec.claim_names]
        templates = declared.manifest["spec"].get("volumeClaimTemplates", ())
        claims += (f"{template.get('metadata', {}).get('name')}-{declared.name}-0" for template in templates)
        return self.member_set.predecessors.data_members(declared.namespace, claims)

    def refusal(self, member: str) -> Refusal | None:
        if (copy := self.found.get(member)) is None or copy.is_managed:
            return None
        return copy.claims.refusal(member=member, workload=self.declared.short_key, adopt=self.declared.adopt)
