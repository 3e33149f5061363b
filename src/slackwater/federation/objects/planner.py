"""Plans each object: the members that are to have it, and the writes that follow."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from slackwater.changes import Cause, Change, Refusal, Target
from slackwater.declaration.workloads import DeclaredObject, defined_kind
from slackwater.federation.members.inventory import ObservedObjects
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.marks import OBJECT_MARK, ObjectMark, object_mark
from slackwater.federation.model.plan import PRESENT, ObjectGoal, ObjectPlan, SharedChange
from slackwater.federation.model.rendering import Rendering, Renderings
from slackwater.federation.objects.placement import API_RESOURCES, Companions, ObjectContext, Placement, place
from slackwater.federation.placement.context import MemberSet
from slackwater.federation.placement.followers import Followers, Following
from slackwater.federation.rollout.managed_fields import hand_edits, takeover_warnings
from slackwater.text import listed

_NO_LEADERS = Following(follows_demand=False)
_NO_POLICY = Placement((), {}, "it has no policy")


class ObjectPlanner:
    """Plan the objects that run pods first, then the Deployments, and then the rest, which follow those."""

    def __init__(
        self, followers: Followers, declared: Iterable[DeclaredObject], observed: ObservedObjects, member_set: MemberSet
    ) -> None:
        self.followers, self.companions = followers, Companions()
        self.draining: dict[str, set[str]] = defaultdict(set)
        """By namespace, the members in which a Deployment must go on serving for now, whatever its policy says."""
        self._observed, self._member_set = observed, member_set
        self._defined = {found[0] for each in declared if (found := defined_kind(each.manifest))}
        self._claimed: set[str] = set()

    def plan(self, key: str, declared: DeclaredObject) -> ObjectPlan:
        member_set, kind, observed = self._member_set, declared.kind, self._observed
        found, recorded = observed.find(kind, declared.namespace, declared.name), observed.applied_in(key)
        coverage = observed.coverage(kind, declared.namespace)
        self._claimed.update(each.mark.key for each in found.values() if each.mark)
        present = recorded.union(
            name for name, each in found.items() if each.is_managed or (declared.adopt and not each.mark)
        )
        # A member that has left the fleet is remembered only so that its Job does not run again.
        present = (present & member_set.members.keys()) or present
        renderings = Renderings(declared, member_set.labels, stack=member_set.stack)
        unserved = () if kind in self._defined else coverage.unserved
        context = ObjectContext(declared, renderings, member_set, present, unserved)
        placement = place(context, declared.policy, self.companions) if declared.policy else _NO_POLICY
        following = self.followers.following.get(key, _NO_LEADERS)
        wanted = self._wanted(context, placement, following)

        errors = [
            f"it cannot be read in {member}: {coverage.faults[member]}"
            for member in sorted(wanted & coverage.faults.keys())
        ]
        refusals = self._refusals(key, declared, found, wanted)
        check = self.followers.check(renderings, wanted & member_set.members.keys(), running=present)
        errors += [*check.errors, *_unplaced(declared, placement)]
        # Nothing is written in these. Those that have it go on having it.
        blocked = {*coverage.faults, *check.lacking, *(each.member for each in refusals)}
        wanted = (wanted - blocked) | (blocked & present)
        if check.errors or (declared.policy and not placement.members):
            wanted |= present
        warnings = [*check.warnings, *_absences(declared, placement, following)]
        members = tuple(sorted(wanted))
        goal = ObjectGoal(
            api_version=declared.manifest["apiVersion"],
            kind=declared.manifest["kind"],
            namespace=declared.namespace,
            name=declared.name,
            manifest=renderings.plain.manifest,
            digest=renderings.plain.digest,
            variants=renderings.variants(members),
            adopt=declared.adopt,
            members=members,
            is_exclusive=bool(declared.policy and declared.policy.max_clusters is not None),
            is_follower=bool(following.leaders),
        )
        cause = Cause.DEMAND if present and self._follows_demand(context, following) else Cause.DECLARATION
        writable = [each for each in members if each not in blocked and each in member_set.reachable]
        changes = self._changes(key, context, found, recorded, writable, cause, warnings)
        for member in sorted(found.keys() - wanted - blocked):
            if found[member].is_managed:
                changes[_removal(kind, found[member], member_set.stack, cause)].append(member)
        self._lead(key, context, goal, changes, follows_demand=cause is Cause.DEMAND)
        return ObjectPlan(
            goal=goal,
            shared_changes=_shared(changes),
            warnings=tuple(warnings),
            refusals=refusals,
            errors=tuple(errors),
            filtered={member: name for member, name in placement.filtered.items() if member not in wanted},
            method=placement.method,
            leaders=tuple(following.leaders),
        )

    def removals(self) -> Iterator[tuple[str, ObjectPlan]]:
        """Plan the removal of this stack's objects that git no longer declares. Call it after the rest are planned."""
        for found_as, found in self._observed.by_key.items():
            changes: dict[Change, list[str]] = defaultdict(list)
            kind, key = found_as.partition(" ")[0], ""
            for member, each in found.items():
                if each.mark and each.mark.key not in self._claimed and each.is_managed:
                    changes[_removal(kind, each, self._member_set.stack, Cause.DECLARATION)].append(member)
                    key = each.mark.key
            if changes:
                yield key, ObjectPlan(goal=None, shared_changes=_shared(changes), method="it has left git")

    def _refusals(
        self, key: str, declared: DeclaredObject, found: Mapping[str, MemberObject], wanted: Collection[str]
    ) -> tuple[Refusal, ...]:
        contested = sorted(member for member, each in found.items() if not each.is_managed and member in wanted)
        refusals = (found[each].claims.refusal(member=each, workload=key, adopt=declared.adopt) for each in contested)
        return tuple(filter(None, refusals))

    def _follows_demand(self, context: ObjectContext, following: Following) -> bool:
        if policy := context.declared.policy:
            return (
                policy.max_clusters is not None
                and not context.replicas
                and bool(self.companions.of(context.declared, policy))
            )
        return following.follows_demand

    def _wanted(self, context: ObjectContext, placement: Placement, following: Following) -> set[str]:
        wanted = {*placement.members, *following.members}
        if not context.replicas and (draining := self.draining.get(context.declared.namespace)):
            wanted |= draining.intersection(context.present)
        return wanted if context.runs_once else wanted & self._member_set.members.keys()

    def _changes(
        self,
        key: str,
        context: ObjectContext,
        found: Mapping[str, MemberObject],
        recorded: Collection[str],
        members: Collection[str],
        cause: Cause,
        warnings: list[str],
    ) -> dict[Change, list[str]]:
        changes: dict[Change, list[str]] = defaultdict(list)
        kind = context.declared.kind
        if new := [each for each in members if each not in found and each not in recorded]:
            changes[_change(kind, Target.OBJECT, None, PRESENT, cause)] = new
        # A Job that has gone has finished, or was stopped on purpose.
        if not context.runs_once and (lost := [each for each in members if each not in found and each in recorded]):
            changes[_change(kind, Target.OBJECT, None, PRESENT, Cause.EDIT)] = lost
        for rendering, having in context.renderings.by_rendering(each for each in members if each in found).items():
            if not having:
                continue
            wanted = object_mark(key, rendering.manifest, rendering.digest, stack=rendering.stack)
            intact: tuple[object, ...] = ()
            for member in having:
                mark, metadata = found[member].mark, found[member].live.metadata
                # Members mostly hold an object alike, and comparing it with the manifest is slow.
                if (held := (mark, [each.fields_v1 for each in metadata.managed_fields])) == intact:
                    continue
                if mark and mark.template != wanted.template:
                    warnings.append(f"it was started in {member} with another pod template; to run that, rename it")
                    continue
                is_scaled = self._member_set.members[member].is_autoscaled(kind, found[member].live)
                updates = list(_updates(found[member], rendering, wanted, is_autoscaled=is_scaled))
                for change in updates:
                    changes[change].append(member)
                if updates and not wanted.keep:
                    warnings += takeover_warnings(member, metadata, rendering.manifest)
                intact = () if updates or is_scaled else held
        return changes

    def _lead(
        self,
        key: str,
        context: ObjectContext,
        goal: ObjectGoal,
        changes: Mapping[Change, list[str]],
        *,
        follows_demand: bool,
    ) -> None:
        declared = context.declared
        self.followers.lead(key, context.renderings, goal.members, follows_demand=follows_demand or not changes)
        if not context.replicas:
            return
        if declared.policy:
            self.companions.add(declared, declared.policy, goal.members)
        created = [member for change, members in changes.items() if change.new == PRESENT for member in members]
        for rendering, members in context.renderings.by_rendering(created).items():
            counts = dict.fromkeys(members if context.pods else (), context.pods)
            self._member_set.reserve(context.replicas[rendering.rules], unbound=counts, uncreated=counts)


def _unplaced(declared: DeclaredObject, placement: Placement) -> Iterator[str]:
    if declared.policy and not placement.members:
        reasons = "; ".join(f"{member}: {name}" for member, name in sorted(placement.filtered.items()))
        yield f"no member can have it, so it stays where it is ({_unserved(declared, placement) or reasons})"


def _absences(declared: DeclaredObject, placement: Placement, following: Following) -> Iterator[str]:
    if placement.members and (lack := _unserved(declared, placement)):
        yield f"{lack}, so it is left out there"
    elif not (declared.policy or following.leaders):
        yield "it has no policy and no workload refers to it, so it goes to no member"


def _unserved(declared: DeclaredObject, placement: Placement) -> str | None:
    members = sorted(member for member, name in placement.filtered.items() if name == API_RESOURCES)
    version, kind = declared.manifest["apiVersion"], declared.manifest["kind"]
    return f"{version} {kind} is not served in {listed(members)}" if members else None


def _updates(found: MemberObject, rendering: Rendering, wanted: ObjectMark, *, is_autoscaled: bool) -> Iterator[Change]:
    kind, mark = rendering.declared.kind, found.mark
    if mark is None and found.claims.is_ours and kind != "Namespace":
        yield replace(_change(kind, Target.ANNOTATION, None, wanted.stack, Cause.EDIT), key=OBJECT_MARK)
    elif mark is None:
        yield _change(kind, Target.OWNER, None, wanted.stack, Cause.DECLARATION)
    elif (mark.digest, mark.key) != (wanted.digest, wanted.key):
        # The digests are not shown, since a Secret's could help to guess its values.
        yield replace(_change(kind, Target.FIELD, "(as applied)", "(as declared)", Cause.DECLARATION), key="manifest")
    else:
        edits = hand_edits(found.live.metadata, rendering.manifest, member="")
        yield from (each for each in edits if not (is_autoscaled and each.key == "spec.replicas"))


def _removal(kind: str, found: MemberObject, stack: str, cause: Cause) -> Change:
    if found.is_deletable:
        return _change(kind, Target.OBJECT, PRESENT, None, cause)
    return _change(kind, Target.OWNER, stack, None, cause)


def _change(kind: str, target: Target, old: str | None, new: str | None, cause: Cause) -> Change:
    return Change(kind=kind, name="", target=target, old=old, new=new, cause=cause)


def _shared(changes: Mapping[Change, list[str]]) -> tuple[SharedChange, ...]:
    return tuple(SharedChange(change=change, members=tuple(members)) for change, members in changes.items())
