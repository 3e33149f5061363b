"""The plan as text, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from slackwater.changes import Cause, Change, Target
from slackwater.federation.model.plan import ObjectPlan
from slackwater.mid.plan import MidPlan
from slackwater.plan.capacity import Capacity
from slackwater.plan.model import ClusterPlan, Plan
from slackwater.report.effects import beside_moves, describe_mid_step, mid_steps, mid_words, split_words, summed_up
from slackwater.report.messages import (
    change_lines,
    describe_change,
    describe_removal,
    move_direction,
    move_lines,
    plan_warnings,
    shared_change_lines,
)
from slackwater.report.outlook import outlook_lines, outlooks_of
from slackwater.report.review import CAUSED, REMOVED, Review
from slackwater.text import counted, grouped, indented, listed, printable
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.model.roles import Role

_MAX_DETAIL_LINES = 25
"""A pool that needs more lines than this is summarised."""
_GROUPS_SHOWN = 8


def render_text(review: Review, *, detail: bool = False) -> str:
    plan = review.plan
    lines = [f"Stack {plan.stack}: {review.headline}", *indented(review.removals())]
    lines += [f"  {cause}: {summed_up(effects)}" for cause, effects in review.by_cause.items()]
    for name, outlook in outlooks_of(plan).items():
        lines += ["", *outlook_lines(name, outlook, whole=detail)]
    for name, cluster in plan.clusters.items():
        lines += ["", *_cluster(name, cluster, detail=detail)]
    lines += [""] if plan.workloads else []
    for key, workload in plan.workloads.items():
        lines += _workload(key, workload)
    if objects := list(_objects(plan, detail=detail)):
        lines += ["", *objects]
    if detail and (
        removals := [(key, removal) for key, planned in plan.objects.items() for removal in planned.removals]
    ):
        lines += ["", REMOVED, *(f"  {key}: {describe_removal(removal)}" for key, removal in removals)]
    if caused := review.findings().get(CAUSED):
        lines += ["", CAUSED, *indented(caused)]
    notes = [f"Pulumi deletes {each}" for each in (review.preview.deletions if review.preview else ())]
    notes += [f"Warning: {each}" for each in plan_warnings(plan)] + [f"Policy {each}" for each in review.violations()]
    return "\n".join(map(printable, [*lines, "", *notes] if notes else lines))


def _cluster(name: str, cluster: ClusterPlan, *, detail: bool) -> Iterator[str]:
    if not cluster.member.resources:
        yield f"Cluster {name}: {'unreachable' if cluster.unreachable else 'unhealthy'}"
    else:
        # A plan that an earlier release saved has no capacity.
        yield f"Cluster {name}" + (f": {_capacity(cluster.capacity)}" if cluster.capacity else "")
    for pool_name, pool in cluster.pools.items():
        yield from indented(_pool(pool_name, pool, detail=detail))
        if pool_name in cluster.pool_objects:
            yield from indented(indented(_object_changes(cluster.pool_objects[pool_name].changes)))
    if cluster.mid:
        yield from indented(_mid(cluster.mid))
    yield from indented(_object_changes(cluster.member.changes))


def _capacity(capacity: Capacity) -> str:
    gpus = f", {capacity.free_gpus:,} of {counted(capacity.gpus, 'GPU')} free" if capacity.gpus else ""
    cpus = f"{capacity.free_cpu / 1000:,g} of {capacity.cpu / 1000:,g} CPU free"
    return f"{counted(capacity.nodes, 'node')}, {cpus}{gpus}"


def _pool(name: str, pool: PoolPlan, *, detail: bool) -> Iterator[str]:
    counts = Counter(pool.nodes.values())
    roles = ", ".join(f"{counts[role]} {role}" for role in Role if counts[role]) or "no nodes"
    yield f"Pool {name}: " + ("refused" if pool.refusal else "removed" if pool.removed else roles)
    whole = list(_pool_detail(pool))
    yield from indented(whole if detail or len(whole) <= _MAX_DETAIL_LINES else _pool_summary(pool))


def _pool_detail(pool: PoolPlan) -> Iterator[str]:
    for move in pool.moves:
        yield from move_lines(move)
    changes, marking = beside_moves(pool)
    yield from (*change_lines(changes), *marking)
    held = grouped((each.reason, each.node) for each in pool.held)
    yield from (f"{', '.join(nodes)}: held: {reason}" for reason, nodes in held.items())


def _pool_summary(pool: PoolPlan) -> Iterator[str]:
    """Yield a line for each kind of move, change and hold. Holds by workloads are in the outlook instead."""
    for direction, moves in grouped((move_direction(move), move) for move in pool.moves).items():
        first, evicted = moves[0], sum(len(move.evicts) for move in moves)
        evicting = f", evicting {counted(evicted, 'pod')}" if evicted else ""
        example = "" if all(move.reason == first.reason for move in moves) else f"{first.node}, for one: "
        yield f"{listed([move.node for move in moves])}: {direction}{evicting}: {example}{first.reason}"
    changes, marking = beside_moves(pool)
    by_workloads = {node for each in (pool.outlook.blockers if pool.outlook else ()) for node in each.nodes}
    holds = ((f"held: {each.reason}", each.node) for each in pool.held if each.node not in by_workloads)
    for groups in (grouped((describe_change(each), each.name) for each in changes), grouped(holds)):
        yield from (f"{listed(nodes)}: {what}" for what, nodes in islice(groups.items(), _GROUPS_SHOWN))
        if rest := sorted({node for nodes in islice(groups.values(), _GROUPS_SHOWN, None) for node in nodes}):
            yield f"and more on {listed(rest)}"
    yield from marking
    yield "`slackwater plan --detail` gives every move, eviction and hold, and `slackwater explain NODE` one node's"


def _mid(plan: MidPlan) -> Iterator[str]:
    offers = [values for values in plan.amounts().values() if values]
    yield f"Mid: {mid_words(*offers)} on {counted(len(offers), 'node')}"
    alike = grouped((describe_mid_step(*step), node) for node, step in mid_steps(plan).items())
    yield from (f"  {', '.join(nodes)}: {step}" for step, nodes in alike.items())
    yield from indented(change_lines(change for change in plan.changes if change.cause is Cause.EDIT))


def _workload(key: str, workload: ObjectPlan) -> Iterator[str]:
    yield f"Workload {key}: {split_words(workload)} ({'removed' if workload.removed else f'by {workload.split_by}'})"
    yield from (f"  {member}: left out by {name}" for member, name in workload.filtered.items())
    yield from indented(change_lines(workload.changes))


def _objects(plan: Plan, *, detail: bool) -> Iterator[str]:
    changing = [key for key, each in plan.whole_objects.items() if each.shared_changes]
    if plan.whole_objects:
        yield f"Other objects: {len(plan.whole_objects):,}, of which {len(changing):,} change"
    lines = ((line, key) for key in changing for line in shared_change_lines(plan.whole_objects[key]))
    for line, keys in grouped(lines).items():
        yield from (
            [f"  {listed(keys)}: {line}"]
            if len(changing) > _MAX_DETAIL_LINES and not detail
            else (f"  {key}: {line}" for key in keys)
        )
    yield from (f"The record in {line}" for line in change_lines(plan.inventory.changes))


def _object_changes(changes: Sequence[Change]) -> Iterator[str]:
    """Yield a line for each change. Status changes on every run, so it gets one line unless someone edited it."""
    routine = [each for each in changes if each.target is Target.STATUS and each.cause is not Cause.EDIT]
    yield from (f"{each.kind} {describe_change(each)}" for each in changes if each not in routine)
    status = grouped((each.kind, each.key.partition(".")[0]) for each in routine)
    yield from (f"{kind} status: updates {listed(sorted(set(parts)))}" for kind, parts in status.items())
