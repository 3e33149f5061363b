"""The plan for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from slackwater.changes import Cause, Change, Target
from slackwater.federation.model.plan import WorkloadPlan
from slackwater.kube.quantity import amounts
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.mid.plan import MidPlan
from slackwater.plan.model import ClusterPlan
from slackwater.report.effects import advertised_words, beside_moves, mid_steps, mid_words, split_words, summed_up
from slackwater.report.messages import describe_change, plan_warnings
from slackwater.report.outlook import outlook_lines, outlooks_of
from slackwater.report.review import CAUSED, Review
from slackwater.text import counted, listed, printable
from slackwater.tide.model.plan import Move, PoolPlan
from slackwater.tide.model.roles import Role

_SHORT = 25
"""A pool's moves and holds are shown whole if they take no more lines than this."""
_FEW = 8


def render_text(review: Review, *, detail: bool = False) -> str:
    plan = review.plan
    lines = [f"Stack {plan.stack}: {review.headline}", *_indented(review.removals())]
    lines += [f"  {cause}: {summed_up(effects)}" for cause, effects in review.by_cause.items()]
    for name, outlook in outlooks_of(plan).items():
        lines += ["", *outlook_lines(name, outlook, whole=detail)]
    for name, cluster in plan.clusters.items():
        lines += ["", *_cluster(name, cluster, detail=detail)]
    lines += [""] if plan.workloads else []
    for key, workload in plan.workloads.items():
        lines += _workload(key, workload)
    if caused := review.findings().get(CAUSED):
        lines += ["", CAUSED, *_indented(caused)]
    notes = [f"Pulumi deletes {each}" for each in (review.preview.deletions if review.preview else ())]
    notes += [f"Warning: {each}" for each in plan_warnings(plan)] + [f"Policy {each}" for each in review.violations()]
    return "\n".join(map(printable, [*lines, "", *notes] if notes else lines))


def role_counts(pool: PoolPlan) -> str:
    counts = Counter(pool.nodes.values())
    return ", ".join(f"{counts[role]} {role}" for role in Role if counts[role]) or "no nodes"


def _cluster(name: str, cluster: ClusterPlan, *, detail: bool) -> Iterator[str]:
    if resources := cluster.member.resources:
        free, total = (amounts(each).get("cpu", 0) / 1000 for each in (resources.available, resources.allocatable))
        yield f"Cluster {name}: {counted(resources.schedulable_nodes, 'node')}, {free:,g} of {total:,g} CPU free"
    else:
        yield f"Cluster {name}: {'unreachable' if cluster.unreachable else 'unhealthy'}"
    for pool_name, pool in cluster.pools.items():
        yield from _indented(_pool(pool_name, pool, detail=detail))
        if pool_name in cluster.pool_objects:
            yield from _indented(_indented(_object_changes(cluster.pool_objects[pool_name].changes)))
    if cluster.mid:
        yield from _indented(_mid(cluster.mid))
    yield from _indented(_object_changes(cluster.member.changes))


def _pool(name: str, pool: PoolPlan, *, detail: bool) -> Iterator[str]:
    yield f"Pool {name}: " + ("refused" if pool.refusal else "removed" if pool.removed else role_counts(pool))
    whole = list(_pool_detail(pool))
    yield from _indented(whole if detail or len(whole) <= _SHORT else _pool_summary(pool))


def _pool_detail(pool: PoolPlan) -> Iterator[str]:
    for move in pool.moves:
        yield f"{move.node}: {_direction(move)}: {move.reason}"
        for pod, place in move.evicts.items():
            yield f"  evicts {pod}" + (f", which fits on {place}" if place else "")
    changes, marking = beside_moves(pool)
    yield from (*(f"{each.name}: {describe_change(each)}" for each in changes), *marking)
    held = _grouped((each.reason, each.node) for each in pool.held)
    yield from (f"{', '.join(nodes)}: held: {reason}" for reason, nodes in held.items())


def _pool_summary(pool: PoolPlan) -> Iterator[str]:
    """A line for each kind of move, change and hold. The outlook has told of the holds by workloads."""
    moves = {move.node: move for move in pool.moves}
    for direction, nodes in _grouped((_direction(move), move.node) for move in pool.moves).items():
        reasons, evicted = {moves[node].reason for node in nodes}, sum(len(moves[node].evicts) for node in nodes)
        reason = moves[nodes[0]].reason if len(reasons) == 1 else f"{nodes[0]}, for one: {moves[nodes[0]].reason}"
        yield (
            f"{listed(nodes)}: {direction}"
            + (f", evicting {counted(evicted, 'pod')}" if evicted else "")
            + f": {reason}"
        )
    changes, marking = beside_moves(pool)
    by_workloads = {node for each in (pool.outlook.blockers if pool.outlook else ()) for node in each.nodes}
    holds = ((f"held: {each.reason}", each.node) for each in pool.held if each.node not in by_workloads)
    for groups in (_grouped((describe_change(each), each.name) for each in changes), _grouped(holds)):
        yield from (f"{listed(nodes)}: {what}" for what, nodes in islice(groups.items(), _FEW))
        if rest := sorted({node for nodes in islice(groups.values(), _FEW, None) for node in nodes}):
            yield f"and more on {listed(rest)}"
    yield from marking
    yield "`slackwater plan --detail` gives every move, eviction and hold, and `slackwater explain NODE` one node's"


def _direction(move: Move) -> str:
    return f"{move.from_role or 'joins'} -> {move.to_role or 'leaves'}"


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, node in pairs:
        groups.setdefault(key, []).append(node)
    return groups


def _mid(plan: MidPlan) -> Iterator[str]:
    offers = [values for values in plan.amounts().values() if values]
    total = mid_words(*(sum(values[key] for values in offers) for key in (MID_CPU, MID_MEMORY)))
    yield f"Mid: {total} on {counted(len(offers), 'node')}"
    steps = mid_steps(plan).items()
    alike = _grouped(
        (f"{advertised_words(before)} -> {advertised_words(after)}", node) for node, (before, after) in steps
    )
    yield from (f"  {', '.join(nodes)}: {step}" for step, nodes in alike.items())
    yield from (f"  {change.name}: {describe_change(change)}" for change in plan.changes if change.cause is Cause.EDIT)


def _workload(key: str, workload: WorkloadPlan) -> Iterator[str]:
    yield f"Workload {key}: {split_words(workload)} ({'removed' if workload.removed else f'by {workload.split_by}'})"
    yield from (f"  {member}: left out by {name}" for member, name in workload.filtered.items())
    yield from (f"  {change.name}: {describe_change(change)}" for change in workload.changes)


def _object_changes(changes: Iterable[Change]) -> Iterator[str]:
    """Status follows demand on every run, so it gets one line unless somebody edited it."""
    status: dict[str, list[str]] = {}
    for change in changes:
        if change.target is Target.STATUS and change.cause is not Cause.EDIT:
            status.setdefault(change.kind, []).append(change.key.partition(".")[0])
        else:
            yield f"{change.kind} {describe_change(change)}"
    yield from (f"{kind} status: updates {listed(sorted(set(parts)))}" for kind, parts in status.items())


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
