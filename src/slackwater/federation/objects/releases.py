"""Decides which of Helm's hooks are due. The objects of one file are a release, and each member installs it anew."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.changes import Cause, Target
from slackwater.declaration.workloads import DeclaredObject
from slackwater.federation.model.marks import release_digest
from slackwater.federation.model.plan import PRESENT, ObjectPlan, Removal, is_from_git
from slackwater.federation.objects.diff import Changes, change_to
from slackwater.federation.placement.context import MemberSet, ObjectContext
from slackwater.federation.placement.predecessors import declared_images, live_images, versioned
from slackwater.kube.hooks import Event
from slackwater.kube.object_kinds import object_key
from slackwater.text import listed

_INSTANCE = "app.kubernetes.io/instance"
"""Charts label their objects with the release's name."""


class _Placed(NamedTuple):
    context: ObjectContext
    members: frozenset[str]
    """Those that are to have it, whether or not it can be written there."""
    blocked: frozenset[str]


class Releases:
    """Add each object as it is placed. Only the releases that have a hook to run are kept."""

    def __init__(self, declared: Iterable[DeclaredObject], member_set: MemberSet) -> None:
        self._member_set = member_set
        self._with_hooks = {each.application for each in declared if each.is_run_as_hook}
        self._placed: dict[int, list[_Placed]] = defaultdict(list)

    def add(self, context: ObjectContext, members: Collection[str], blocked: Collection[str]) -> None:
        if (application := context.declared.application) in self._with_hooks:
            self._placed[application].append(_Placed(context, frozenset(members), frozenset(blocked)))

    def with_hooks(self, plans: Mapping[str, ObjectPlan]) -> dict[str, ObjectPlan]:
        releases = (_Release(placed, plans, self._member_set) for placed in self._placed.values())
        return {**plans, **{key: planned for release in releases for key, planned in release.plan()}}


class _Release:
    def __init__(self, objects: list[_Placed], plans: Mapping[str, ObjectPlan], member_set: MemberSet) -> None:
        self._plans = plans
        self._member_set = member_set
        self._goals = [plans[each.context.declared.key].goal for each in objects]
        self._hooks = [each for each in objects if each.context.declared.is_run_as_hook]
        self._others = [each for each in objects if not each.context.declared.is_run_as_hook]
        self._needed = {
            object_key(reference.kind, hook.context.declared.namespace, reference.name)
            for hook in self._hooks
            for rendering in hook.context.renderings.all
            for reference in rendering.references
        }
        # What is written for the hooks, or outlasts a release, does not tell whether the release is installed.
        self._body = [
            each
            for each in self._others
            if not ((declared := each.context.declared).hook or declared.row.is_kept or declared.key in self._needed)
        ]
        self._homes = self._find_homes()
        # Nor does a Job, which stays in a member that the rest has left.
        lasting = [each for each in self._body if not each.context.declared.row.runs_once]
        self._installed = {member for each in lasting or self._body for member in each.context.holders}
        renamed = set(self._renamed_in())
        self._installed |= renamed
        self._upgraded = {*self._upgraded_members(), *renamed}
        self._broken = {member for each in self._others for member in self._unwritable(each)}

    def plan(self) -> Iterator[tuple[str, ObjectPlan]]:
        hooks = {hook.context.declared.key: self._plan_hook(hook) for hook in self._hooks}
        yield from hooks.items()
        if any(planned.due for planned in hooks.values()):
            yield from ((each.context.declared.key, self._after_hooks(each)) for each in self._others)

    def _find_homes(self) -> set[str]:
        """A member that the release is leaving is no home, though its Job, its Service or a follower is still there."""
        homes: set[str] = set()
        for each in self._body:
            if policy := each.context.declared.policy:
                objections = self._member_set.eligibility(policy).objections
                leaving = {member for member, found in objections.items() if any(one.evicts for one in found)}
                homes |= (each.members & self._member_set.members.keys()) - leaving
        return homes or {member for each in self._body for member in each.members}

    def _renamed_in(self) -> Iterator[str]:
        """Yield the members in which the release's workloads have had other names, and it is not new for all that."""
        for each in self._body if self._member_set.predecessors.left_git else ():
            context, declared = each.context, each.context.declared
            instance = declared.manifest["metadata"].get("labels", {}).get(_INSTANCE)
            for former in self._member_set.predecessors.left_git if declared.row.counts else ():
                member, metadata = former.member, former.copy.live.metadata
                if member in context.holders or metadata.namespace != declared.namespace:
                    continue
                is_of_release = instance is not None and metadata.labels.get(_INSTANCE) == instance
                has_run = any(member in hook.context.found for hook in self._hooks)
                has_hooks = has_run and not any(member in hook.context.owed for hook in self._hooks)
                if (
                    is_of_release
                    or former in context.predecessors
                    or (has_hooks and not context.holders and member in each.members)
                ):
                    yield member

    @cached_property
    def _is_moved_and_upgraded(self) -> bool:
        """Whether it leaves all the members or the namespace that it runs in, and gets new code on the way."""
        for each in self._body if self._homes.isdisjoint(self._installed) else ():
            context = each.context
            running = (*context.found.items(), *context.predecessors) if context.declared.row.counts else ()
            for member, copy in running:
                declared = declared_images(context.renderings.of(member).manifest)
                if copy.is_managed and set(map(versioned, live_images(copy))) != set(map(versioned, declared)):
                    return True
        return False

    def _unwritable(self, placed: _Placed) -> frozenset[str]:
        planned = self._plans[placed.context.declared.key]
        if not (planned.errors or planned.refusals):
            return frozenset()
        if not placed.members:
            return frozenset(self._member_set.members)
        return placed.members if planned.is_left_alone or not placed.blocked else placed.blocked

    def _upgraded_members(self) -> Iterator[str]:
        """A change of replicas is no upgrade, and neither is a removal, a move or the repair of an edit."""
        # A first install that was cut short has recorded nothing, and its other objects are new too.
        lasting = (each.context for each in self._body if not each.context.declared.row.runs_once)
        completed = {member for context in lasting for member in context.recorded}
        for hook in self._hooks:
            completed -= {member for member, event in hook.context.owed.items() if event is Event.INSTALL}
        for each in self._others:
            context = each.context
            # A follower may only seem new, as its member is down. If it is new, its leader changes too.
            is_new = not (context.holders or context.is_follower)
            for shared in self._plans[context.declared.key].shared_changes:
                change = shared.change
                # A Job's time to live is written late.
                if change.target is Target.FIELD and context.declared.row.runs_once:
                    continue
                if is_from_git(change) or (change.target is Target.OWNER and change.new):
                    yield from shared.members
                elif change.old is None and change.cause is Cause.DECLARATION and is_new:
                    yield from completed.intersection(shared.members)
        for hook in self._hooks:
            context = hook.context
            if context.declared.hook and context.declared.hook.is_for(Event.UPGRADE):
                for member in self._active(hook):
                    mark = copy.mark if (copy := context.found.get(member)) else None
                    is_new = not context.holders and not completed.isdisjoint(self._scope(hook, member))
                    if is_new or (mark and mark.digest != context.renderings.of(member).digest):
                        yield member

    def _active(self, hook: _Placed) -> frozenset[str]:
        """A hook runs where the rest of its release is, unless its policy takes it only elsewhere."""
        return (hook.members & self._homes) or hook.members or frozenset(self._homes)

    def _scope(self, hook: _Placed, member: str) -> set[str]:
        """A hook acts for its own member, and for those of the release that lack it."""
        return {member, *(self._homes - hook.members)}

    def _event(self, hook: _Placed, member: str) -> Event | None:
        context, scope = hook.context, self._scope(hook, member)
        if owed := context.owed.get(member):
            return owed
        is_first = scope.isdisjoint(self._installed) and scope.isdisjoint(context.recorded)
        # Stand-ins get git's code, whose migration the member that they replace had not finished.
        if context.is_owed_unseen and self._is_new_in(scope) and not self._has_run(hook, member):
            installs = is_first and context.declared.hook and context.declared.hook.is_before(Event.INSTALL)
            return Event.INSTALL if installs else Event.UPGRADE
        if is_first:
            return Event.INSTALL
        is_installed = not (self._body and scope.isdisjoint(self._installed))
        # The install was cut short, and what a migration ran for is not what will now go out.
        repeats = context.declared.hook and context.declared.hook.is_for(Event.UPGRADE)
        if not is_installed and repeats and member in context.found and not self._has_run(hook, member):
            return Event.INSTALL
        if is_installed and not scope.isdisjoint(self._upgraded):
            return None if self._has_run(hook, member) or self._has_run_elsewhere(hook, member) else Event.UPGRADE
        return None

    def _is_new_in(self, members: Collection[str]) -> bool:
        """Whether a workload of the release is to be created in one of them."""
        workloads = (each for each in self._body if each.context.declared.row.counts)
        reachable = self._member_set.reachable.intersection(members)
        return any((reachable & each.members).difference(each.context.found) for each in workloads)

    def _has_run(self, hook: _Placed, member: str) -> bool:
        mark = copy.mark if (copy := hook.context.found.get(member)) else None
        return mark is not None and mark.template == release_digest(self._goals, member, stack=self._member_set.stack)

    def _has_run_elsewhere(self, hook: _Placed, member: str) -> bool:
        """A hook under `maxClusters` runs in another member while its own is down."""
        found = hook.context.found
        others = [other for other in found if other not in hook.members and self._has_run(hook, other)]
        created = found[member].live.metadata.creation_timestamp if member in found else ""
        is_replaceable = member not in found or found[member].is_managed
        return is_replaceable and any(found[other].live.metadata.creation_timestamp >= created for other in others)

    def _plan_hook(self, placed: _Placed) -> ObjectPlan:
        context, member_set = placed.context, self._member_set
        declared, planned = context.declared, self._plans[context.declared.key]
        assert declared.hook
        active = self._active(placed)
        # A member that is down cannot say what it needs, unless others rely on it for the hook.
        asked = active if self._homes - placed.members else active & member_set.reachable
        events = {member: event for member in sorted(asked) if (event := self._event(placed, member))}
        if self._homes.isdisjoint(self._installed):
            # The install may have been cut short there.
            down = member_set.unreachable.intersection(context.recorded) if self._homes - placed.members else ()
            events |= dict.fromkeys(sorted(down), Event.INSTALL)
        due = {member: event for member, event in events.items() if declared.hook.is_for(event)}
        if not (due or declared.hook.is_for(Event.INSTALL)) and self._is_moved_and_upgraded:
            error = "its release both moves and gets new images, so it would run nowhere; apply one before the other"
            # It stays as it is recorded, or a revert would find it new.
            goal = replace(planned.goal, members=tuple(sorted(context.holders or planned.goal.members)))
            due = dict.fromkeys(sorted(active), Event.UPGRADE)
            return replace(planned, goal=goal, due=due, errors=(*planned.errors, error))
        able = (due.keys() & placed.members & member_set.reachable) - placed.blocked
        # A migration must not run for code that cannot follow it.
        runnable = sorted(member for member in able if self._broken.isdisjoint(self._scope(placed, member)))

        changes, stale = Changes(), []
        for member in runnable:
            if (copy := context.found.get(member)) and not self._has_run(placed, member):
                cluster_id = member_set.members[member].cluster_id
                stale.append(Removal(member=member, cluster_id=cluster_id, uid=copy.live.metadata.uid, is_rerun=True))
            is_moved = due[member] is Event.INSTALL and context.holders and member not in context.owed
            old = PRESENT if stale and stale[-1].member == member else None
            cause = Cause.DEMAND if is_moved else Cause.DECLARATION
            moment = declared.hook.moment(due[member])
            changes[change_to(declared.kind, Target.HOOK, old, "run", cause, key=moment)].append(member)

        # Left there, an older run would later be taken for a sign that the hook has changed.
        for member in sorted((active & context.found.keys()) - due.keys()):
            if not self._has_run(placed, member) and self._has_run_elsewhere(placed, member):
                uid, cluster_id = context.found[member].live.metadata.uid, member_set.members[member].cluster_id
                stale.append(Removal(member=member, cluster_id=cluster_id, uid=uid))
                changes[change_to(declared.kind, Target.OBJECT, PRESENT, None, Cause.DEMAND)].append(member)

        members = [member for member in planned.goal.members if member in active or member in context.holders]
        # A hook that has never run has only its record, and without that would seem new.
        members = sorted({*members, *(context.holders & self._installed)} or context.holders)
        errors = planned.errors
        if (stuck := sorted(due.keys() - runnable)) and not (errors or planned.refusals):
            obstacle = "another object of its release has an error" if able.issuperset(stuck) else "it cannot run there"
            errors = (f"it is due in {listed(stuck)}, but {obstacle}, so its release waits",)
        is_skipped = not (context.holders or events or declared.hook.is_for(Event.UPGRADE))
        skipped = ["it is an install hook of a release that is installed, so it does not run"] if is_skipped else []
        return replace(
            planned,
            goal=replace(planned.goal, members=tuple(members)),
            shared_changes=(*planned.shared_changes, *changes.shared()),
            written=tuple(runnable),
            removals=(*planned.removals, *stale),
            due=due,
            errors=errors,
            warnings=(*planned.warnings, *skipped),
        )

    def _after_hooks(self, placed: _Placed) -> ObjectPlan:
        """What git changes waits for the hooks, but for what they need. A mere change of replicas does not."""
        context = placed.context
        declared, planned = context.declared, self._plans[context.declared.key]
        if declared.row.is_kept or (declared.hook and any(map(declared.hook.is_before, Event))):
            return planned
        waiting = {
            member
            for shared in planned.shared_changes
            for member in shared.members
            if is_from_git(shared.change) or shared.change.target is Target.OWNER or member not in context.found
            if member in context.found or declared.key not in self._needed
        }
        return replace(planned, after_hooks=tuple(member for member in planned.written if member in waiting))
