"""Plans a stack's objects together, since they share room and follow each other."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from slackwater.declaration.model import Declaration
from slackwater.declaration.workloads import DeclaredObject, defined_kind
from slackwater.federation.capacity.estimator import Estimators, Projection
from slackwater.federation.capacity.quotas import Quotas
from slackwater.federation.capacity.template import Replica, find_own_pods
from slackwater.federation.members.inventory import ObservedObjects
from slackwater.federation.members.member import Member
from slackwater.federation.members.outages import Outages
from slackwater.federation.members.roster import Membership, renamed_keys, with_members
from slackwater.federation.model.plan import COUNT_TOLERANCE, InventoryPlan, ObjectPlan, Roster
from slackwater.federation.model.rendering import Rendering, Renderings
from slackwater.federation.objects.inventories import plan_inventories
from slackwater.federation.objects.planner import ObjectPlanner
from slackwater.federation.objects.releases import Releases
from slackwater.federation.objects.removals import Removals
from slackwater.federation.placement.context import MemberSet, ObjectContext
from slackwater.federation.placement.filters import objections_to
from slackwater.federation.placement.followers import Followers
from slackwater.federation.placement.predecessors import Predecessors
from slackwater.federation.placement.whole import RunningPods, place
from slackwater.federation.replicas.context import SplitContext
from slackwater.federation.replicas.select import choose
from slackwater.kube.object_kinds import kind_named, object_key
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.quotas import QUOTAS, Quota


class Circumstances(NamedTuple):
    now: datetime
    host_unreachable: bool
    rebalance: bool
    is_unattended: bool
    """Nobody reviews the plan, so it holds back the deletions that could lose the most."""


class ApplicationsPlan(NamedTuple):
    objects: dict[str, ObjectPlan]
    inventory: InventoryPlan
    unread_quotas: dict[str, str]
    """By member, why its ResourceQuotas could not be read."""


def plan_applications(
    declaration: Declaration,
    members: Mapping[str, Member],
    membership: Membership,
    circumstances: Circumstances,
    *,
    project: Projection,
) -> ApplicationsPlan:
    """`members` has the departed ones too. One of those that cannot be read is planned as if it had nothing."""
    departed = {name: member for name, member in members.items() if member.has_departed}
    # A member that has never been read may be a departed one under a new name and context, so that keeps its part.
    if all(address.cluster_id for address in membership.members.values()):
        members = {name: member for name, member in members.items() if member.summary or name not in departed}
    planner = _Planner(declaration, members, membership, circumstances, project)
    objects = planner.plan()
    roster = Roster(outages=planner.member_set.outages.since, counts=planner.autoscaled_counts())
    # A name that has never been read may be a departed member's. Were it recorded, a revert would have that emptied.
    known = {
        name: address
        for name, address in membership.members.items()
        if address.cluster_id or members[name].summary or not departed
    }
    inventory = plan_inventories(
        objects,
        with_members(roster, known | membership.departed, last=membership.recorded),
        planner.observed,
        planner.member_set,
        departed={name: member.unreachable.cause if member.unreachable else "" for name, member in departed.items()},
    )
    return ApplicationsPlan(dict(sorted(objects.items())), inventory, planner.observed.coverage(QUOTAS.name, "").faults)


class _Planner:
    def __init__(
        self,
        declaration: Declaration,
        members: Mapping[str, Member],
        membership: Membership,
        circumstances: Circumstances,
        project: Projection,
    ) -> None:
        stack = declaration.stack
        labels = {name: member.labels for name, member in members.items()}
        self._membership = membership
        self._declared = {declared.key: declared for declared in declaration.objects}
        self._defined = {found[0] for declared in declaration.objects if (found := defined_kind(declared.manifest))}
        self._referred = {
            object_key(reference.kind, declared.namespace, reference.name)
            for declared in declaration.objects
            for reference in (declared.references if declared.leads else ())
        }
        self._renderings = {key: Renderings(declared, labels, stack=stack) for key, declared in self._declared.items()}
        self._replicas = {key: _replicas(renderings) for key, renderings in self._renderings.items()}
        self._divided: list[SplitContext] = []

        workloads = declaration.workloads
        replicas = [replica for declared in workloads for replica in self._replicas[declared.key].values()]
        self._own_pods = find_own_pods(
            replicas, {name: member.state for name, member in members.items() if member.summary}
        )
        self.observed = ObservedObjects(members, declaration, membership.renames)
        outages = Outages({}, circumstances.now)
        if declaration.can_fail_over:
            staying = {name: member for name, member in members.items() if not member.has_departed}
            outages = Outages.observe(staying, self.observed.inventories, membership.renames, now=circumstances.now)
        self.member_set = MemberSet(
            stack=stack,
            members=members,
            estimators=Estimators(members, replicas, self._own_pods, project, _quotas(declaration, members, labels)),
            katalyst=declaration.enable_katalyst_support,
            host_unreachable=circumstances.host_unreachable,
            rebalance=circumstances.rebalance,
            outages=outages,
            predecessors=Predecessors(self._declared.keys(), self.observed, members),
        )

        known = self.observed, self.member_set
        is_unattended = circumstances.is_unattended
        followers = Followers(self._declared, *known, generated=declaration.generated, is_unattended=is_unattended)
        self._removals = Removals(self._declared, *known, only=declaration.only, is_unattended=is_unattended)
        self._releases = Releases(declaration.objects, self.member_set)
        self._objects = ObjectPlanner(followers, self._removals, self._releases, *known, is_unattended=is_unattended)

    def plan(self) -> dict[str, ObjectPlan]:
        contexts = list(map(self._context, self._declared.values()))
        self._divided = [context for context in contexts if isinstance(context, SplitContext)]
        # A split in an inventory may be all that shows a workload in a member that is down.
        unseen = self.observed.splits.keys() - self._declared.keys()
        undeclared = {key: self._removals.undeclared.get(key, {}) for key in (*unseen, *self._removals.undeclared)}
        with_pods = {key for key in undeclared if kind_named(key.partition(" ")[0]).template is not None}
        plan_removal = self._objects.plan_removal

        # 1. What runs pods, each against the room that the earlier ones took.
        whole = [context for context in contexts if context.replicas and not isinstance(context, SplitContext)]
        late = [context for context in whole if context.declared.is_run_as_hook or context.declared.is_together]
        early = [context for context in whole if not (context.declared.is_run_as_hook or context.declared.is_together)]
        late.sort(key=lambda context: context.declared.row.runs_once)
        self._anchor_at_data(contexts)
        in_order = (*early, *sorted(self._divided, key=_precedence), *late)
        plans = {context.declared.key: self._objects.plan(context) for context in in_order}
        plans |= {key: plan_removal(key, undeclared[key]) for key in sorted(with_pods)}

        # 2. What follows the pods. A namespace follows all the rest.
        others = (context for context in contexts if not context.replicas)
        in_order = tuple(sorted(others, key=lambda context: context.declared.kind == NAMESPACES.name))
        plans |= {context.declared.key: self._objects.plan(context) for context in in_order}
        plans |= {key: plan_removal(key, undeclared[key]) for key in sorted(undeclared.keys() - with_pods)}

        # 3. The hooks that those changes call for.
        return self._releases.with_hooks(plans)

    def _anchor_at_data(self, contexts: Iterable[ObjectContext]) -> None:
        """Data never moves by itself, so the rest of a file that is kept together goes to it."""
        for context in contexts:
            if (
                context.declared.is_together
                and context.holds_data
                and (holding := context.present or context.data_members)
            ):
                members = (
                    choose(context).weights
                    if isinstance(context, SplitContext)
                    else place(context, RunningPods()).members
                )
                members = members or holding & self.member_set.unreachable
                if holding.intersection(members):
                    self.member_set.together.setdefault(context.declared.application, frozenset(members))

    def autoscaled_counts(self) -> dict[str, dict[str, int]]:
        """What a failover will replace, since a member that is down cannot be asked."""
        counts = {}
        for context in self._divided:
            if context.declared.can_fail_over and (live := context.autoscaled_counts):
                last = context.last_counts
                near = {name for name in last if abs(last[name] - live.get(name, 0)) <= COUNT_TOLERANCE * last[name]}
                counts[context.declared.key] = {
                    name: last[name] if name in near else live[name] for name in sorted(live)
                }
        return counts

    def _context(self, declared: DeclaredObject) -> ObjectContext:
        key, observed = declared.key, self.observed
        unserved = observed.coverage(declared.kind, declared.namespace).unserved
        common: dict[str, Any] = {
            "declared": declared,
            "renderings": self._renderings[key],
            "replicas": self._replicas[key],
            "member_set": self.member_set,
            "found": observed.find(declared.kind, declared.namespace, declared.name),
            "recorded": observed.applied_in(key),
            "owed": observed.owed_in(key),
            "is_owed_unseen": observed.is_owed_unseen(key),
            "unserved": () if declared.kind in self._defined else unserved,
            "is_follower": declared.follows and key in self._referred,
        }
        if not declared.row.is_divided:
            return ObjectContext(**common)
        return SplitContext(
            **common,
            last=observed.last_split(key),
            own_pods=self._own_pods[declared.short_key],
            last_counts=renamed_keys(self._membership.recorded.counts.get(key, {}), self._membership.renames),
        )


def _replicas(renderings: Renderings) -> dict[Rendering, Replica]:
    declared = renderings.plain.declared
    if declared.row.template is None:
        return {}
    placement = declared.policy.placement if declared.policy else ()
    return {rendering: Replica(declared.short_key, rendering.manifest, placement) for rendering in renderings.all}


def _precedence(context: SplitContext) -> tuple[bool, int]:
    """What runs already comes first, and then the largest pods, which are the hardest to place."""
    return not context.last.serial, -context.replica.requests.get(context.resource, 0)


def _quotas(declaration: Declaration, members: Mapping[str, Member], labels: Mapping[str, Mapping[str, str]]) -> Quotas:
    """A declared quota counts before it is applied, and in the place of the live one."""
    quotas = {name: dict(member.state.by_key(QUOTAS)) for name, member in members.items()}
    for declared in declaration.objects:
        if declared.kind != QUOTAS.name or not (policy := declared.policy):
            continue
        renderings = Renderings(declared, labels, stack=declaration.stack)
        for name in (name for name in members if not any(objections_to(members[name], policy, needs_katalyst=False))):
            with suppress(msgspec.ValidationError):  # the API server says what is wrong with it
                quota = msgspec.convert(renderings.of(name).manifest, Quota)
                quotas[name][quota.key] = replace(quotas[name].get(quota.key, quota), spec=quota.spec)
    return Quotas({name: each.values() for name, each in quotas.items()})
