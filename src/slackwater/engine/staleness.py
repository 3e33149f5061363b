"""Checks that a saved plan still does what was reviewed.

Only what affects its moves counts, so pods may come and go, metrics may move and nodes may be added.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from slackwater.changes import Cause, Target
from slackwater.declaration.model import Declaration
from slackwater.engine.victims import ended_in_vain
from slackwater.federation.model.plan import COUNT_TOLERANCE, PRESENT, ObjectPlan, is_from_git
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.object_kinds import short_key
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.mid.plan import MidPlan
from slackwater.plan.model import Plan
from slackwater.plan.planner import plan
from slackwater.report.messages import describe_refusal, object_errors
from slackwater.text import listed
from slackwater.tide.drain_check import recheck
from slackwater.tide.model.marks import Fence, current_role
from slackwater.tide.model.plan import Action, PoolPlan
from slackwater.tide.model.roles import label_keys, role_labels
from slackwater.tide.state.projection import project


def stale_moves(earlier: Plan, declaration: Declaration, snapshot: Snapshot, now: datetime) -> Iterator[str]:
    fresh, applied = plan(declaration, snapshot, now), earlier.written
    written = {cluster for cluster, _ in earlier.changes()}
    for name, cluster in applied.clusters.items():
        if not (state := snapshot.reachable.get(name)):
            if name in written and not cluster.unreachable:
                yield f"the cluster {name} is unreachable: {snapshot.unreachable[name].cause}"
            continue
        if state.unhealthy and any(pool.goal.drains for pool in cluster.pools.values()):
            yield f"the cluster {name} is unhealthy: {state.unhealthy}"
        for pool_name, reason in _stale_pools(cluster.pools, fresh.clusters[name].pools, state, now):
            yield f"pool {name}/{pool_name}: {reason}"
        yield from (f"Mid in {name}: {reason}" for reason in _stale_mid(cluster.mid, fresh.clusters[name].mid))
    for key, planned in applied.objects.items():
        if current := fresh.objects.get(key):
            subject = f"workload {short_key(key)}" if planned.goal.split else key
            yield from (f"{subject}: {reason}" for reason in stale_object(planned, current))


def stale_object(planned: ObjectPlan, fresh: ObjectPlan) -> Iterator[str]:
    if planned.goal.split and _split_changed(planned, fresh):
        yield "its split has changed since the plan"
        return
    then, now = _handed_on(planned), _handed_on(fresh)
    if planned.shared_changes and _is_handing_on(fresh) and now > then * (1 + COUNT_TOLERANCE):
        yield f"it would take over {now} live replicas, and the plan gives it {then}"
    # No digest tells of a secret value that has changed in git, so only this does.
    shown = {shared.change.key for shared in planned.shared_changes}
    unshown = [shared.change.key for shared in fresh.shared_changes if is_from_git(shared.change)]
    if shown.isdisjoint(("manifest", "")) and (unshown := [field for field in unshown if field not in shown]):
        yield f"{listed(unshown, most=3)} has changed since the plan"
    if fresh.due.keys() - planned.due.keys() and not planned.removed:
        yield f"it is now due in {listed(sorted(fresh.due.keys() - planned.due.keys()))}"
    if not planned.is_left_alone and (planned.goal.split or planned.shared_changes):
        yield from (error for error in object_errors(fresh) if error not in object_errors(planned))
    # Free room moves all the time, so the member that was chosen for a new object need not be the best one now.
    is_placed = not (planned.goal.split or any(shared.change.new == PRESENT for shared in fresh.shared_changes))
    if (
        planned.shared_changes
        and planned.goal.is_exclusive
        and is_placed
        and fresh.goal.members != planned.goal.members
    ):
        yield f"it has been placed in {listed(fresh.goal.members)} since the plan"


def _is_handing_on(planned: ObjectPlan) -> bool:
    return bool(planned.goal.first_counts or (planned.goal.split and planned.goal.split.boosts))


def _handed_on(planned: ObjectPlan) -> int:
    """The replicas that it starts with, where it takes the place of copies that are scaled by something else."""
    if split := planned.goal.split:
        return sum(map(split.count_for, split.shares))
    return sum(planned.goal.first_counts.values())


def _split_changed(workload: ObjectPlan, fresh: ObjectPlan) -> bool:
    """True if a member's replica count has changed, other than by an autoscaler, or a failover has ended."""
    planned, due = (each.goal.split and each.goal.split.stand_ins for each in (workload, fresh))
    if planned and set(planned.failed).difference(due.failed if due else ()):
        return True
    then, now = workload.reasoning.current, fresh.reasoning.current
    return any(then.get(member) != now.get(member) for member in {*then, *now} - set(fresh.reasoning.autoscaled))


def _stale_pools(
    pools: Mapping[str, PoolPlan], fresh: Mapping[str, PoolPlan], state: ClusterState, now: datetime
) -> Iterator[tuple[str, str]]:
    """Yield each cause with its pool's name."""
    unchanged: dict[str, PoolPlan] = {}
    for name, pool in pools.items():
        if changes := list(_changed_nodes(pool, fresh.get(name), state)):
            yield from ((name, change) for change in changes)
        elif not pool.refusal:
            unchanged[name] = pool
    for name, pool in unchanged.items():
        yield from ((name, hold) for hold in _new_holds(pool, unchanged.values(), state, now))
    yield from ended_in_vain(unchanged, fresh, state, now=now)


def _changed_nodes(pool: PoolPlan, fresh: PoolPlan | None, state: ClusterState) -> Iterator[str]:
    if fresh and fresh.refusal and not pool.refusal:
        yield describe_refusal(fresh.refusal)
    if pool.refusal:
        return
    nodes, steps = state.by_key(NODES), pool.goal.pending
    then = {**pool.nodes, **{step.node: step.role for step in steps}}
    changed = [
        f"{name} is now {role or 'outside the pool'}, and was {was or 'outside the pool'}"
        for name, was in then.items()
        if name in nodes and (role := current_role(nodes[name], pool.goal.pool)) != was
    ]
    changed += [f"{move.node} has gone" for move in pool.moves if move.node not in nodes]
    if fresh and not (changed or fresh.refusal):
        changed += _unreviewed_edits(pool, fresh, nodes)
        left = (move.node for move in pool.moves if move.to_role and move.node not in fresh.nodes)
        changed += [f"{name} is no longer selected by the pool" for name in left]
    yield from changed


def _new_holds(pool: PoolPlan, pools: Iterable[PoolPlan], state: ClusterState, now: datetime) -> Iterator[str]:
    nodes = state.by_key(NODES)
    drained = [step.node for step in pool.goal.pending if step.action is Action.DRAIN]
    if not drained:
        return
    is_started = any(fence.moved for name in drained if name in nodes and (fence := Fence.read(nodes[name])))
    held = recheck(state, pool.goal, drained, now=now, started=is_started).held
    if not held:
        return
    # A loan may rely on the plan's reclaims and role changes, which are written first.
    written = project(state, [_before_drains(other, nodes) for other in pools], now=now)
    still_held = recheck(written, pool.goal, drained, now=now, started=is_started).held
    yield from (f"{name} can no longer be lent: {reason}" for name, reason in held.items() if name in still_held)


def _before_drains(pool: PoolPlan, nodes: Mapping[str, Node]) -> PoolPlan:
    steps = tuple(step for step in pool.goal.pending if step.action is not Action.DRAIN and step.node in nodes)
    reclaimed = {step.node for step in steps if step.action is Action.RECLAIM}
    moves = tuple(move for move in pool.moves if move.node in reclaimed)
    return replace(pool, moves=moves, goal=replace(pool.goal, pending=steps))


def _unreviewed_edits(pool: PoolPlan, fresh: PoolPlan, nodes: Mapping[str, Node]) -> Iterator[str]:
    """Yield manual edits to role labels and taints since the plan, which the nodes' marks do not show."""
    seen, declared = {(change.name, change.target, change.key): change.old for change in pool.changes}, pool.goal.pool
    for name in sorted(pool.nodes.keys() & nodes.keys()):
        wanted = role_labels(pool.nodes[name], pool=declared.name, keys=declared.keys)
        live = nodes[name].metadata.labels
        for key in sorted(label_keys(declared.keys)):
            # A label that the plan does not change already had the wanted value.
            if live.get(key) != seen.get((name, Target.LABEL, key), wanted.get(key)):
                yield f"{name} has been edited: its label {key} is now {live.get(key, 'gone')}"
    for change in fresh.changes:
        is_new = seen.get((change.name, change.target, change.key), "") != change.old
        if change.cause is Cause.EDIT and change.target is Target.TAINT and is_new:
            yield f"{change.name} has been edited: its taint {change.key} is now {change.old or 'gone'}"


def _stale_mid(mid: MidPlan | None, fresh: MidPlan | None) -> Iterator[str]:
    if mid is None or fresh is None:
        return
    for write in mid.goal.pending:
        if mid.nodes.get(write.node) and write.node in fresh.nodes and not fresh.nodes[write.node]:
            yield f"{write.node} should now advertise none"
