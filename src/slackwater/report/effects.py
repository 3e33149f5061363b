"""Turns a plan into a flat list of effects, which reports count, list and compare."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum

from slackwater.changes import Cause, Change, Target, digest
from slackwater.federation.model.plan import ObjectPlan, is_from_git
from slackwater.federation.objects.diff import replica_steps
from slackwater.kube.object_kinds import kind_named
from slackwater.kube.quantity import Amounts, whole
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.mid.plan import MidPlan
from slackwater.plan.model import Plan
from slackwater.report.messages import describe_change, describe_shared_change, move_lines, removal_condition
from slackwater.report.preview import PreviewStep
from slackwater.text import counted, listed
from slackwater.tide.model.plan import PoolPlan, is_loan, is_reclaim


class Tally(Enum):
    """What a headline counts, in order. Each value is a noun and a verb."""

    DELETED = ("workload", "deleted")
    LET_GO = ("workload", "released")
    OBJECT_DELETED = ("object", "deleted")
    OBJECT_RELEASED = ("object", "released")
    POOL_RELEASED = ("pool", "released")
    RELEASED = ("node", "released")
    MID_REMOVED = ("cluster", "cleared of Mid")
    LENT = ("node", "lent")
    RECLAIMED = ("node", "reclaimed")
    EVICTED = ("pod", "evicted")
    ENDED = ("offline pod", "ended")
    MOVED = ("replica", "moved")
    ADDED = ("replica", "added")
    REMOVED = ("replica", "removed")
    ROLLED_OUT = ("workload", "rolled out")
    HOOK_RUN = ("hook", "run")
    OBJECT_APPLIED = ("object", "applied")
    REPAIRED = ("hand edit", "repaired")

    @property
    def label(self) -> str:
        return "{}s {}".format(*self.value)


ALWAYS_SHOWN = (Tally.LENT, Tally.RECLAIMED, Tally.EVICTED, Tally.MOVED)
Counts = dict[Tally | str, int]
"""By `Tally`, or by Mid resource."""


@dataclass(frozen=True)
class Effect:
    """One thing that a plan does. Effects are equal if `section` and `what` are, whatever their reasons."""

    section: str
    what: Hashable
    lines: tuple[str, ...] = field(compare=False)
    tally: Counts = field(compare=False, default_factory=dict)
    drawn: bool = field(compare=False, default=True)
    """True if the HTML report draws it: a role, a Mid value or a split."""
    removal: str = field(compare=False, default="")
    """A line that says what it deletes or releases, if anything."""


def effects_of(plan: Plan) -> list[Effect]:
    effects: list[Effect] = []
    for name, cluster in plan.clusters.items():
        for pool_name, pool in cluster.pools.items():
            section, pool_object = f"Pool {name}/{pool_name}", cluster.pool_objects.get(pool_name)
            effects += _pool_effects(section, pool)
            effects += _field_effects(section, pool_object.changes if pool_object else ())
        effects += _mid_effects(f"Mid in {name}", cluster.mid) if cluster.mid else ()
        effects += _field_effects("Members", cluster.member.changes)
    for key, workload in plan.workloads.items():
        effects += _workload_effects(key, workload)
    for key, planned in plan.whole_objects.items():
        effects += _object_effects(key, planned)
    effects += _field_effects("Members", plan.inventory.changes, prefix="the record in ")
    return effects


def deletion_effects(plan: Plan, steps: Iterable[PreviewStep]) -> Iterator[Effect]:
    """Yield the deletions in Pulumi's preview that the plan cannot see, because their cluster has left git too."""
    for _, kind, name in (step for step in steps if step.operation == "delete"):
        cluster, _, pool = name.partition("/")
        planned = plan.clusters.get(cluster)
        if kind == "NodeRoles" and not (planned and pool in planned.pools):
            removal = f"Pool {name} has left git, and releases its nodes"
            yield Effect(f"Pool {name}", kind, (), {Tally.POOL_RELEASED: 1}, removal=removal)
        elif kind == "MidResources" and not (planned and planned.mid):
            removal = f"Mid in {name} has left git, and is withdrawn"
            yield Effect(f"Mid in {name}", kind, (), {Tally.MID_REMOVED: 1}, removal=removal)


def tally_of(effects: Iterable[Effect]) -> Counter[Tally | str]:
    total: Counter[Tally | str] = Counter()
    for effect in effects:
        total.update(effect.tally)
    return total


def summed_up(effects: list[Effect]) -> str:
    total = tally_of(effects)
    phrases = [f"{counted(total[each], each.value[0])} {each.value[1]}" for each in Tally if total[each]]
    if total[MID_CPU] or total[MID_MEMORY]:
        phrases.append(f"Mid {mid_words(total, sign='+')}")
    return ", ".join(phrases) or ("no node or replica moves" if effects else "no changes")


def mid_steps(plan: MidPlan) -> dict[str, tuple[Amounts, Amounts]]:
    """Return the Mid resources before and after the plan, for each node where they change."""
    after, before = plan.amounts(), dict[str, Amounts]()
    for change in plan.changes:
        if change.target in (Target.MID, Target.MID_ALLOCATABLE):
            values = before.setdefault(change.name, dict(after[change.name]))
            values.pop(change.key, None)
            values |= {} if change.old is None else {change.key: whole(change.old)}
    return {node: (values, after[node]) for node, values in before.items()}


def mid_words(*offers: Amounts | Counts, sign: str = "") -> str:
    """Describe the sum of the Mid resources in `offers`."""
    millicores, memory = (sum(each.get(key, 0) for each in offers) for key in (MID_CPU, MID_MEMORY))
    return f"{millicores / 1000:{sign},.1f} CPU, {memory / 2**30:{sign},.1f} GiB"


def advertised_words(values: Amounts) -> str:
    return mid_words(values) if values else "none"


def describe_mid_step(before: Amounts, after: Amounts) -> str:
    return f"{advertised_words(before)} -> {advertised_words(after)}"


def split_words(workload: ObjectPlan) -> str:
    """Describe a split, such as `east 2 -> 4, west 3`."""
    before, after = workload.reasoning.current, workload.replicas
    after = after | {member: before.get(member, 0) for member in _released(workload)}
    steps = {member: (before.get(member, 0), after.get(member, 0)) for member in sorted({*before, *after})}
    words = (f"{member} {new if old == new else f'{old} -> {new}'}" for member, (old, new) in steps.items())
    return ", ".join(words) or "no replicas"


def beside_moves(pool: PoolPlan) -> tuple[list[Change], list[str]]:
    """Return the changes that no move explains, and a line that counts the mark-only ones (a first apply has many)."""
    moved = {move.node for move in pool.moves}
    changes = [each for each in pool.changes if each.name not in moved or _is_edit(each)]
    marks = sum(each.target is Target.MARK for each in changes)
    marking = [f"only Slackwater's annotation changes on {counted(marks, 'node')}"] if marks else []
    return [each for each in changes if each.target is not Target.MARK], marking


def _pool_effects(section: str, pool: PoolPlan) -> Iterator[Effect]:
    if leavers := [move.node for move in pool.moves if move.to_role is None]:
        cause = "has left git, and releases" if pool.removed else "no longer selects, and so releases,"
        released: Counts = {Tally.POOL_RELEASED: pool.removed, Tally.RELEASED: len(leavers)}
        yield Effect(section, tuple(leavers), (), released, removal=f"{section} {cause} {listed(leavers)}")
    for move in pool.moves:
        tally: Counts = {Tally.LENT: is_loan(move), Tally.RECLAIMED: is_reclaim(move)}
        tally |= Counter(
            Tally.EVICTED if place or pod in move.replaced else Tally.ENDED for pod, place in move.evicts.items()
        )
        yield Effect(section, (move.node, move.to_role), tuple(move_lines(move)), tally)
    changes, marking = beside_moves(pool)
    yield from _field_effects(section, changes)
    yield from (Effect(section, Target.MARK, (line,), drawn=False) for line in marking)


def _mid_effects(section: str, plan: MidPlan) -> Iterator[Effect]:
    steps = mid_steps(plan)
    if plan.removed and steps:
        removal = f"{section} has left git, and is withdrawn from {counted(len(steps), 'node')}"
        yield Effect(section, Tally.MID_REMOVED, (), {Tally.MID_REMOVED: 1}, removal=removal)
    for node, (before, after) in steps.items():
        line = f"{node}: {describe_mid_step(before, after)}"
        gained: Counts = {key: after.get(key, 0) - before.get(key, 0) for key in (MID_CPU, MID_MEMORY)}
        yield Effect(section, (node, *after.values()), (line,), gained)
    yield from _field_effects(section, (each for each in plan.changes if each.name not in steps or _is_edit(each)))


def _workload_effects(key: str, workload: ObjectPlan) -> Iterator[Effect]:
    steps = replica_steps(workload.changes)
    gains = [(new or 0) - old for old, new in steps.values()]
    grown, shrunk = sum(gain for gain in gains if gain > 0), -sum(gain for gain in gains if gain < 0)
    yield from _removal_effects(key, workload)
    if workload.rolls_out:
        yield Effect("Workloads", (key, digest(workload.goal.manifest)), (), {_update_tally(workload): 1}, drawn=False)
    if grown or shrunk:
        moved = min(grown, shrunk)
        tally: Counts = {Tally.MOVED: moved, Tally.ADDED: grown - moved, Tally.REMOVED: shrunk - moved}
        line = f"{key}: {split_words(workload)} ({'left git' if workload.removed else f'by {workload.split_by}'})"
        yield Effect("Workloads", (key, *sorted(workload.replicas.items())), (line,), tally)
    yield from _field_effects("Workloads", workload.changes, prefix=f"{key} in ")


def _removal_effects(key: str, workload: ObjectPlan) -> Iterator[Effect]:
    if not workload.removed:
        for removal in workload.removals:
            action = "scaled to 0 and released" if removal.is_release else "deleted"
            said = f"Workload {key} leaves {removal.member}, and is {action} there{removal_condition(removal)}"
            yield Effect("Workloads", (key, removal.member), (), removal=said)
        return
    if deleted := [removal for removal in workload.removals if not removal.is_release]:
        counts = workload.reasoning.current
        where = ", ".join(f"{counted(counts[removal.member], 'replica')} in {removal.member}" for removal in deleted)
        said = f"Workload {key} has left git, and is deleted: {where}{removal_condition(deleted[0])}"
        yield Effect("Workloads", (key, Tally.DELETED), (), {Tally.DELETED: 1}, removal=said)
    if released := _released(workload):
        said = f"Workload {key} has left git, and is released: it goes on running in {listed(released)}"
        yield Effect("Workloads", (key, Tally.LET_GO), (), {Tally.LET_GO: 1}, removal=said)


def _update_tally(planned: ObjectPlan) -> Tally:
    """A change that is not shown field by field may be to the pods too."""
    if planned.due:
        return Tally.HOOK_RUN
    fields = (shared.change.key for shared in planned.shared_changes if is_from_git(shared.change))
    is_of_pods = any(field.startswith(("spec.template.", "manifest")) for field in fields)
    return Tally.ROLLED_OUT if is_of_pods and kind_named(planned.goal.kind_name).counts else Tally.OBJECT_APPLIED


def _object_effects(key: str, planned: ObjectPlan) -> Iterator[Effect]:
    counted_in: set[Tally] = set()
    manifest = digest(planned.goal.manifest) if planned.shared_changes else ""
    for each in planned.shared_changes:
        change, line = each.change, f"{key}: {describe_shared_change(each)}"
        removal = {Target.OBJECT: Tally.OBJECT_DELETED, Target.OWNER: Tally.OBJECT_RELEASED}.get(change.target)
        tally = (removal if change.new is None else None) or (
            Tally.REPAIRED if _is_edit(change) else _update_tally(planned)
        )
        why = "has left git" if planned.removed else "is no longer needed in some members"
        said = ""
        if change.new is None and removal:
            condition = max(map(removal_condition, planned.removals), default="")
            said = f"{key} {why}: {describe_shared_change(each)}{condition}"
        what = (key, change.target, change.key, change.new, each.members, manifest)
        yield Effect("Objects", what, (line,), {tally: tally not in counted_in}, drawn=False, removal=said)
        counted_in.add(tally)


def _released(workload: ObjectPlan) -> list[str]:
    return [each.name for each in workload.changes if workload.removed and each.target is Target.OWNER]


def _field_effects(section: str, changes: Iterable[Change], *, prefix: str = "") -> Iterator[Effect]:
    for change in changes:
        subject = change.name if prefix or change.kind == "Node" else f"{change.kind} {change.name}"
        line = f"{prefix}{subject}: {describe_change(change)}"
        what = (prefix, change.kind, change.name, change.target, change.key, change.old, change.new, _is_edit(change))
        yield Effect(section, what, (line,), {Tally.REPAIRED: _is_edit(change)}, drawn=False)


def _is_edit(change: Change) -> bool:
    return change.cause is Cause.EDIT
