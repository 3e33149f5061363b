"""Plans each object, whatever its kind: the members that are to have it, and the writes that follow."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from slackwater.changes import Cause, Refusal, Target
from slackwater.declaration.workloads import scale_target
from slackwater.federation.members.inventory import ObservedObjects
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.plan import PRESENT, Copy, ObjectGoal, ObjectPlan, Reasoning, Split, is_from_git
from slackwater.federation.objects.diff import Changes, Diff, change_to
from slackwater.federation.objects.releases import Releases
from slackwater.federation.objects.removals import Leaving, Removals
from slackwater.federation.objects.successors import Successors, counts_handed_on, newer_than, unready_copies
from slackwater.federation.placement.context import MemberSet, ObjectContext
from slackwater.federation.placement.filters import API_RESOURCES
from slackwater.federation.placement.followers import Followers, Following
from slackwater.federation.placement.whole import Placement, RunningPods, place
from slackwater.federation.replicas.context import SplitContext
from slackwater.federation.replicas.planner import Shares, divide_replicas
from slackwater.kube.fields import is_within
from slackwater.kube.object_kinds import kind_named
from slackwater.text import grouped, listed

_NO_LEADERS = Following(follows_demand=False)


@dataclass
class _Faults:
    errors: list[str] = field(default_factory=list)
    refusals: tuple[Refusal, ...] = ()
    warnings: list[str] = field(default_factory=list)
    blocked: set[str] = field(default_factory=set)
    """Nothing is written in these members."""
    lacking: Collection[str] = ()
    """Those of them that lack something which its pods refer to."""
    stays: bool = False
    """It leaves no member."""


class ObjectPlanner:
    """Plan the objects that run pods first, and then the rest, which follow those."""

    def __init__(
        self,
        followers: Followers,
        removals: Removals,
        releases: Releases,
        observed: ObservedObjects,
        member_set: MemberSet,
        *,
        is_unattended: bool,
    ) -> None:
        self._followers = followers
        self._removals = removals
        self._releases = releases
        self._observed = observed
        self._member_set = member_set
        self._is_unattended = is_unattended
        self._pods = RunningPods()
        self._successors = Successors()
        self._minimums: dict[tuple[str, str, str], dict[str, int]] = {}
        """By the kind, namespace and name of a workload, what its autoscaler must not go below in each member."""

    def plan(self, context: ObjectContext) -> ObjectPlan:
        declared = context.declared
        following = self._followers.following.get(declared.key, _NO_LEADERS)

        # 1. Choose the members.
        shares = self._divide(context) if isinstance(context, SplitContext) else None
        placement = shares.placement if shares else place(context, self._pods)
        wanted = {*placement.members, *following.members}
        if not declared.row.runs_once:
            wanted &= self._member_set.members.keys()

        # 2. Leave out those that cannot be written.
        faults = self._faults(context, placement, shares, wanted)
        if declared.is_together and placement.members and not context.stays_put:
            together = shares.split.shares if shares else placement.members
            self._member_set.together.setdefault(declared.application, frozenset(together))
        self._releases.add(context, wanted, faults.blocked)
        wanted = (wanted - faults.blocked) | (faults.blocked & context.present)

        # 3. Compare the rest with what is live.
        self._raise_minimums(context)
        cause = shares.cause if shares else self._cause(context, following)
        diff = Diff(
            context, shares, cause, had=context.last.shares if isinstance(context, SplitContext) else context.recorded
        )
        writable = self._member_set.reachable.intersection(shares.counts if shares else wanted) - faults.blocked
        unlisted = self._observed.coverage(declared.kind, declared.namespace).unlisted
        diff.compare(sorted(writable - unlisted))
        diff.write_unseen(sorted(writable & unlisted))
        faults.errors += diff.errors
        if diff.errors or (shares and (faults.errors or faults.refusals)):
            planned = self._left_alone(context, placement, shares, faults)
            is_changed = any(map(is_from_git, diff.changes)) or _is_outdated_in(context, faults.lacking)
            return replace(planned, is_refused=is_changed)
        written = tuple(sorted({member for members in diff.changes.values() for member in members}))

        after = self._switched_later(context, diff.changes)

        # 4. Remove the other copies, or keep them for now.
        leaving = self._leave(context, shares, diff.changes, cause, wanted=wanted, written=written, faults=faults)
        goal = self._goal(context, {*wanted, *leaving.staying}, shares.split if shares else None)
        if isinstance(context, SplitContext):
            self._add_lost_replicas(context, diff.changes)
        elif declared.row.counts and (counts := counts_handed_on(context, wanted)):
            goal = replace(
                goal, first_counts={member: counts[member] for member in counts.keys() - context.found.keys()}
            )
            self._minimums[goal.kind, goal.namespace, goal.name] = counts
        planned = ObjectPlan(
            goal=goal,
            shared_changes=diff.changes.shared(),
            written=written,
            removals=tuple(leaving.removals),
            held=tuple(leaving.held),
            warnings=(
                *(shares.warnings if shares else self._placement_warnings(context, placement, following, diff.changes)),
                *faults.warnings,
                *diff.warnings,
                *leaving.warnings,
                *_stalled_warnings(diff.stalled),
                *_switch_warnings(after),
            ),
            refusals=faults.refusals,
            errors=tuple(faults.errors),
            stalled=tuple(diff.stalled),
            filtered={member: name for member, name in placement.filtered.items() if member not in wanted},
            method=placement.method,
            leaders=tuple(following.leaders),
            after=after,
            application=declared.application,
        )
        if shares and isinstance(context, SplitContext):
            planned = _with_shares(planned, context, shares, shares.replicas)
        self._note(context, planned)
        return planned

    def plan_removal(self, key: str, copies: Mapping[str, MemberObject]) -> ObjectPlan:
        """Plan an object that git no longer declares. `copies` are those that can be seen."""
        kind, _, namespaced = key.partition(" ")
        namespace, _, name = namespaced.rpartition("/")
        split = self._observed.last_split(key) if kind_named(kind).is_divided else None
        leaving = self._removals.plan(key, copies, Changes(), cause=Cause.DECLARATION, successors=self._successors.of)
        shares = split.shares if split else {}
        unreachable = {member: count for member, count in shares.items() if member in self._member_set.unreachable}
        replicas = unreachable | {member: copies[member].wanted for member in leaving.staying}
        # A member in which the kind cannot be listed may still have it, and the state must go on saying so.
        unread = self._observed.coverage(kind, namespace).faults.keys() & self._observed.applied_in(key)
        if split and unreachable != shares and not leaving.staying:
            split = Split(serial=split.serial + 1, shares=unreachable)
        goal = ObjectGoal(
            api_version=self._observed.versions.get(kind, ""),
            kind=kind.partition(".")[0],
            namespace=namespace,
            name=name,
            members=tuple(sorted({*replicas, *unread})),
            split=split,
            is_watched=self._observed.was_watched(key),
            # What is held once stays held, even if a later commit makes the loss look smaller.
            is_held=bool(leaving.held) or self._observed.was_held(key),
        )
        waits = (f"it has left git, but stays in {member} until that can be reached" for member in unreachable)
        current = unreachable | {member: copy.wanted for member, copy in sorted(copies.items())}
        return ObjectPlan(
            goal=goal,
            shared_changes=leaving.changes.shared(),
            removals=tuple(leaving.removals),
            held=tuple(leaving.held),
            removed=True,
            warnings=(*waits, *leaving.warnings),
            method="it has left git",
            replicas=replicas if split else {},
            reasoning=Reasoning(current=current if split else {}),
        )

    def _divide(self, context: SplitContext) -> Shares:
        check = partial(self._followers.check, context.renderings, running=context.found)
        return divide_replicas(context, is_usable=lambda member: not check([member]).errors)

    def _faults(self, context: ObjectContext, placement: Placement, shares: Shares | None, wanted: set[str]) -> _Faults:
        declared = context.declared
        coverage = self._observed.coverage(declared.kind, declared.namespace)
        unread = {member: fault for member, fault in coverage.faults.items() if member not in coverage.unlisted}
        # A split is made as if the chosen members could all have it, even those whose share is 0.
        contested = context.found.keys() & (wanted | shares.weights.keys() if shares else wanted)
        refusals = tuple(filter(None, map(context.refusal, sorted(contested))))
        members = sorted(wanted & self._member_set.members.keys())
        check = self._followers.check(context.renderings, members, running=context.present)
        errors = [f"it cannot be read in {member}: {unread[member]}" for member in sorted(wanted & unread.keys())]
        if shares:
            errors += shares.errors or (f"{error}, so it keeps what it has" for error in check.errors)
        else:
            errors += [*check.errors, *_unplaced(context, placement)]
        return _Faults(
            errors=errors,
            refusals=refusals,
            warnings=check.warnings,
            blocked={*unread, *check.lacking, *(refusal.member for refusal in refusals)},
            lacking=check.lacking,
            stays=bool(check.errors or (declared.policy and not placement.members and not shares)),
        )

    def _left_alone(
        self, context: ObjectContext, placement: Placement, shares: Shares | None, faults: _Faults
    ) -> ObjectPlan:
        last = context.last if isinstance(context, SplitContext) else None
        ours = [member for member, copy in context.found.items() if copy.is_in(last, member)]
        members = {*ours, *last.shares} & self._member_set.members.keys() if last else context.present
        planned = ObjectPlan(
            goal=self._goal(context, members, last),
            refusals=faults.refusals,
            errors=tuple(faults.errors),
            filtered=dict(placement.filtered),
            method=placement.method,
            application=context.declared.application,
        )
        if shares and isinstance(context, SplitContext):
            planned = _with_shares(planned, context, shares, context.running)
        if context.replicas:
            self._removals.keep_serving(context.declared.namespace, ours)
        self._note(context, planned)
        return planned

    def _goal(self, context: ObjectContext, members: Collection[str], split: Split | None) -> ObjectGoal:
        declared = context.declared
        ordered = tuple(sorted(members))
        return ObjectGoal(
            api_version=declared.manifest["apiVersion"],
            kind=declared.manifest["kind"],
            namespace=declared.namespace,
            name=declared.name,
            manifest=context.renderings.plain.manifest,
            variants=context.renderings.variants(ordered),
            adopt=declared.adopt,
            members=ordered,
            split=split,
            ignored=declared.ignored,
            is_exclusive=bool(declared.policy and declared.policy.max_clusters is not None),
            is_follower=context.is_follower,
            is_watched=self._is_unattended or self._observed.was_watched(declared.key),
        )

    def _cause(self, context: ObjectContext, following: Following) -> Cause:
        """A whole copy comes and goes because of git, unless it follows pods that do not."""
        if policy := context.declared.policy:
            is_led = policy.max_clusters is not None and not context.replicas
            follows = is_led and bool(self._pods.near(context.declared))
        else:
            follows = following.follows_demand
        # Its only copies may be in a member that is down.
        is_known = context.present or self._member_set.unreachable
        return Cause.DEMAND if follows and is_known else Cause.DECLARATION

    def _leave(
        self,
        context: ObjectContext,
        shares: Shares | None,
        changes: Changes,
        cause: Cause,
        *,
        wanted: set[str],
        written: Collection[str],
        faults: _Faults,
    ) -> Leaving:
        declared, members = context.declared, self._member_set.members
        if shares:
            copies = {member: copy for member, copy in shares.copies.items() if member not in wanted}
        else:
            ours = ((member, copy) for member, copy in context.found.items() if copy.is_managed)
            copies = {
                member: copy
                for member, copy in ours
                if member not in wanted or (members[member].has_departed and declared.row.runs_once)
            }
            copies = {member: copy for member, copy in copies.items() if member not in faults.blocked}
        if not copies:
            return Leaving(changes)

        staying: dict[str, str] = {}
        covering = copies.keys() & shares.counts.keys() if shares else set()
        if faults.stays:
            staying = dict.fromkeys(copies, "")
        elif not shares and declared.policy and self._member_set.reachable.isdisjoint(wanted):
            staying = dict.fromkeys(copies, "since no member that is to have it can be given it")
        elif (
            isinstance(context, SplitContext)
            and shares
            and shares.split == context.last
            and not shares.split.stops_first
        ):
            # Only the run that starts a move waits for it.
            staying = dict.fromkeys(covering, "")
        if context.replicas:
            self._removals.keep_serving(declared.namespace, staying)
        unready = list(unready_copies(context, wanted, written)) if declared.row.counts and not shares else []
        leaving = self._removals.plan(
            declared.key,
            {member: copy for member, copy in copies.items() if member not in staying},
            changes,
            cause=cause,
            split=shares.split if shares else None,
            successors=lambda copy: unready if declared.row.pods == "replicas" else newer_than(copy, unready),
            covering=covering,
        )
        leaving.staying |= staying
        return leaving

    def _switched_later(self, context: ObjectContext, changes: Changes) -> dict[str, tuple[Copy, ...]]:
        """A workload that goes on serving until its successor is ready needs its traffic and permissions meanwhile."""
        declared = context.declared
        if not (declared.row.routes and self._removals.undeclared):
            return {}
        rerouted = {
            member
            for change in filter(is_from_git, changes)
            if change.key == "manifest" or any(is_within(change.key, path) for path in declared.row.routes)
            for member in changes[change]
        }
        awaited = {member: self._removals.awaited_in(member, declared) for member in sorted(rerouted)}
        return {member: successors for member, successors in awaited.items() if successors}

    def _add_lost_replicas(self, context: SplitContext, changes: Changes) -> None:
        """Show those of a member that has left fleet.yaml and cannot be read. Nothing is written there."""
        for member, count in context.last.shares.items():
            if member not in self._member_set.members:
                changes[change_to(context.declared.kind, Target.REPLICAS, count, None, Cause.DECLARATION)].append(
                    member
                )

    def _raise_minimums(self, context: ObjectContext) -> None:
        """No load has moved yet, so an autoscaler would at once undo the boost that a source is waiting for."""
        declared = context.declared
        is_autoscaler = self._minimums and declared.kind == "HorizontalPodAutoscaler"
        target = scale_target(declared.manifest) if is_autoscaler else None
        if target and (minimums := self._minimums.get((target.kind, declared.namespace, target.name))):
            context.renderings.raise_minimums(minimums)

    def _note(self, context: ObjectContext, planned: ObjectPlan) -> None:
        """Tell the objects that are planned later where this one runs, and what room it takes."""
        declared, goal = context.declared, planned.goal
        from_git = any(shared.change.cause is Cause.DECLARATION for shared in planned.shared_changes)
        self._followers.lead(declared.key, context.renderings, goal.members, follows_demand=not from_git)
        if not context.replicas or declared.is_run_as_hook:
            return
        if declared.row.counts and self._removals.undeclared:
            self._successors.add(context, planned)
        if not (split := goal.split):
            # Under maxClusters, what goes with the pods must not prefer a member that they are leaving.
            leaving = planned.filtered.keys() if goal.is_exclusive else ()
            self._pods.add(declared, [member for member in goal.members if member not in leaving] or goal.members)
            self._reserve_whole_copies(context, planned)
            return
        self._pods.add(declared, split.base, split.shares.keys() - split.base.keys())
        if isinstance(context, SplitContext):
            context.reserve(planned.replicas)
        if split.boosts and isinstance(context, SplitContext):
            is_moving = any(copy.is_managed and member not in split.shares for member, copy in context.found.items())
            if is_moving or context.replaced:
                self._minimums[goal.kind, goal.namespace, goal.name] = split.boosts

    def _reserve_whole_copies(self, context: ObjectContext, planned: ObjectPlan) -> None:
        creations = (shared for shared in planned.shared_changes if shared.change.new == PRESENT)
        created = [member for shared in creations for member in shared.members]
        for rendering, members in context.renderings.by_rendering(created).items():
            counts = dict.fromkeys(members if context.pods else (), context.pods)
            self._member_set.reserve(context.replicas[rendering], unbound=counts, uncreated=counts)

    def _placement_warnings(
        self, context: ObjectContext, placement: Placement, following: Following, changes: Changes
    ) -> Iterator[str]:
        declared = context.declared
        if placement.members and (lack := _unserved(context, placement)):
            yield f"{lack}, so it is left out there"
        elif not (declared.policy or following.leaders):
            yield "it has no policy and no workload refers to it, so it goes to no member"
        created = sorted(member for change in changes if change.new == PRESENT for member in changes[change])
        if declared.row.runs_once and created and context.present:
            yield (
                f"it has been started in {listed(sorted(context.present))}, and now runs in {listed(created)} too; "
                "to run it once in the whole fleet, give it a policy with maxClusters: 1"
            )
        is_new = declared.policy and declared.policy.divide and any(change.new == PRESENT for change in changes)
        if is_new and declared.row.acts_alone and len(placement.members) > 1:
            yield (
                f"it is not divided: {listed(sorted(placement.members))} each get a whole copy, which acts alone; "
                "give its file `together: true` or it a policy with maxClusters: 1, "
                "or say that this is meant with schedulingMode: Duplicate"
            )
        if is_new and declared.kind == "Service" and (served := self._pods.served_by(declared)):
            running = {member for workload in served for member in (*workload.members, *workload.standing_in)}
            if empty := sorted(set(placement.members) - running):
                yield (
                    f"it has no pod in {listed(empty)}; give its workload minReplicas or schedulingMode: Duplicate, "
                    "name the Service among its followers, or give their file `together: true`"
                )


def _is_outdated_in(context: ObjectContext, members: Collection[str]) -> bool:
    marks = ((member, context.found[member].mark) for member in members if member in context.found)
    return any(mark and mark.digest != context.renderings.of(member).digest for member, mark in marks)


def _with_shares(planned: ObjectPlan, context: SplitContext, shares: Shares, replicas: dict[str, int]) -> ObjectPlan:
    split_by = "weight" if context.weights_are_given else context.resource
    return replace(
        planned,
        has_new_split=planned.goal.split != context.last,
        split_by=split_by,
        weights=shares.weights,
        replicas=replicas,
        reasoning=shares.reasoning,
    )


def _stalled_warnings(members: list[str]) -> Iterator[str]:
    if members:
        yield f"its rollout has passed its progress deadline in {listed(members)}"


def _switch_warnings(after: Mapping[str, tuple[Copy, ...]]) -> Iterator[str]:
    for key, members in grouped((successors[0][0], member) for member, successors in after.items()).items():
        yield f"it is changed in {listed(members)} only once the {key} is ready"


def _unplaced(context: ObjectContext, placement: Placement) -> Iterator[str]:
    if context.declared.policy and not placement.members:
        reasons = "; ".join(f"{member}: {name}" for member, name in sorted(placement.filtered.items()))
        yield f"no member can have it, so it stays where it is ({_unserved(context, placement) or reasons})"


def _unserved(context: ObjectContext, placement: Placement) -> str | None:
    members = sorted(member for member, name in placement.filtered.items() if name == API_RESOURCES)
    manifest = context.declared.manifest
    return f"{manifest['apiVersion']} {manifest['kind']} is not served in {listed(members)}" if members else None
