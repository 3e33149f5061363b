"""Compares a workload's Deployments with its goal, and lists each change with its cause."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from slackwater.changes import Cause, Change, Target, digest
from slackwater.federation.members.deployments import MemberDeployment
from slackwater.federation.members.member import Member
from slackwater.federation.model.marks import NOTE_NAMESPACE, WORKLOAD_MARK, WorkloadMark
from slackwater.federation.model.plan import Split, Step, WorkloadGoal
from slackwater.federation.placement.context import MemberSet
from slackwater.federation.rollout.managed_fields import hand_edits
from slackwater.federation.rollout.migration import counts_now
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.workloads import DEPLOYMENTS


def plan_steps(
    goal: WorkloadGoal,
    member_set: MemberSet,
    *,
    deployments: Mapping[str, MemberDeployment],
    notes: Mapping[str, Split],
    last: Split,
    cause: Cause,
) -> tuple[WorkloadGoal, tuple[Change, ...]]:
    """Return the goal with its `pending` steps, and the changes. `cause` is why the split changed."""
    counts = counts_now(goal.split, deployments)
    changes: list[Change] = []
    for name in sorted({*counts, *deployments} - member_set.unreachable):
        if deployed := deployments.get(name):
            changes += _updates(goal, deployed, counts.get(name), cause)
        else:
            changes += _creation(goal, member_set.members[name], Cause.EDIT if name in last.shares else cause)
    written = {change.name for change in changes}
    note_changes = list(_note_changes(goal, member_set, notes, cause))
    noted = {change.name for change in note_changes}
    # The writer needs every source's context, since how far one may shrink depends on the others.
    pending = {
        name: Step(context=member_set.members[name].cluster.context, deployment=name in written, note=name in noted)
        for name in sorted(written | noted | (deployments.keys() - goal.split.shares.keys() if written else set()))
    }
    dropped = [name for name in last.shares if name not in member_set.members]
    changes += [_change(name, Target.REPLICAS, last.shares[name], None, Cause.DECLARATION) for name in dropped]
    # Notes are reported only if no Deployment changes.
    return replace(goal, pending=pending), tuple(changes or note_changes)


def witness_of(split: Split, workload: str, members: Mapping[str, Member]) -> str | None:
    """Pick a second member to record a one-member split, which would otherwise be lost if that member is down."""
    others = [name for name in members if name not in split.shares] if len(split.shares) == 1 else []
    return others[int(digest(workload), 16) % len(others)] if others else None


def next_mark(goal: WorkloadGoal, member: str, deployed: MemberDeployment | None, count: int) -> WorkloadMark:
    stays = member in goal.split.shares
    return WorkloadMark(
        stack=goal.stack,
        member=member,
        # A member that is leaving keeps its manifest: a rollout would disrupt the replicas that it still serves.
        digest=deployed.mark.digest if deployed and deployed.mark and not stays else goal.manifest_for(member)[1],
        replicas=goal.split.shares.get(member, 0) if deployed and deployed.autoscaled else count,
        adopted=deployed.was_adopted(goal.stack, goal.split) if deployed else False,
        split=goal.split,
    )


def replica_steps(changes: Iterable[Change]) -> dict[str, tuple[int, int | None]]:
    """Return each member's old and new replica count, except for reverted edits. `None` is a deletion."""
    return {
        each.name: (
            int(each.old or 0),
            int(each.new or 0) if each.new or each.target == Target.MIGRATED_REPLICAS else None,
        )
        for each in changes
        if each.target in (Target.REPLICAS, Target.MIGRATED_REPLICAS) and each.cause is not Cause.EDIT
    }


def _creation(goal: WorkloadGoal, member: Member, cause: Cause) -> Iterator[Change]:
    if member.namespaces and goal.namespace not in member.namespaces:
        yield _change(member.name, Target.FIELD, None, goal.namespace, cause, key="namespace", kind=NAMESPACES.name)
    yield _change(member.name, Target.REPLICAS, None, goal.split.shares[member.name], cause)


def _updates(goal: WorkloadGoal, deployed: MemberDeployment, count: int | None, cause: Cause) -> list[Change]:
    member, mark = deployed.member, deployed.mark
    live, share = deployed.live.spec.replicas, goal.split.shares.get(member)
    if count is None:
        if deployed.is_released(goal.stack, goal.split, has_left_git=not goal.deployment):
            return [_change(member, Target.OWNER, goal.stack, None, cause)]
        return [_change(member, Target.REPLICAS, live, None, cause)]
    wanted = next_mark(goal, member, deployed, count)
    changes = []
    if mark is None:
        lost = member in goal.split.shares and not wanted.adopted
        target, key = (Target.ANNOTATION, WORKLOAD_MARK) if lost else (Target.OWNER, "")
        changes.append(_change(member, target, None, goal.stack, Cause.EDIT if lost else Cause.DECLARATION, key=key))
    elif mark.digest != wanted.digest:
        changes.append(_change(member, Target.FIELD, mark.digest, wanted.digest, Cause.DECLARATION, key="manifest"))
    elif share is not None:
        changes += hand_edits(
            deployed.live.metadata, goal.manifest_for(member)[0], member=member, spec=deployed.live.spec
        )
    if live != count and live != deployed.desired_replicas:
        editor = deployed.live.metadata.editor_of("spec", "replicas")
        changes.append(replace(_change(member, Target.REPLICAS, live, count, Cause.EDIT), manager=editor))
    elif not deployed.autoscaled and count != (share or 0) and (mark is None or mark.split != goal.split):
        changes.append(_change(member, Target.MIGRATED_REPLICAS, live, share, cause))
    elif live != count:
        changes.append(_change(member, Target.REPLICAS, live, count, cause))
    if not changes and mark and mark != wanted:
        changes.append(_change(member, Target.SPLIT, _format_split(mark.split), _format_split(goal.split), cause))
    return changes


def _note_changes(
    goal: WorkloadGoal, member_set: MemberSet, notes: Mapping[str, Split], cause: Cause
) -> Iterator[Change]:
    # A snapshot that lists no namespaces cannot show that a note is missing.
    can_tell = goal.witness and NOTE_NAMESPACE in member_set.members[goal.witness].namespaces
    wanted = {goal.witness: goal.split} if goal.witness and can_tell else {}
    for name in sorted({*notes, *wanted}):
        if (old := notes.get(name)) != (new := wanted.get(name)):
            yield _change(name, Target.SPLIT, _format_split(old), _format_split(new), cause, kind=NAMESPACES.name)


def _format_split(split: Split | None) -> str | None:
    if split is None:
        return None
    return f"#{split.serial} " + ", ".join(f"{member} {count}" for member, count in split.shares.items())


def _change(
    member: str, target: Target, old: object, new: object, cause: Cause, *, key: str = "", kind: str = DEPLOYMENTS.name
) -> Change:
    old, new = None if old is None else str(old), None if new is None else str(new)
    return Change(kind=kind, name=member, target=target, key=key, old=old, new=new, cause=cause)
