"""Whether a plan made earlier is still the plan that was reviewed. No I/O.

Only what bears on its moves counts, so pods may come and go, metrics may move and nodes may be added.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime

from slackwater.declaration.model import Declaration
from slackwater.kube.nodes import NODES
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.mid import MidPlan
from slackwater.planning import Plan, plan
from slackwater.tide import Action, PoolPlan, recheck
from slackwater.tide.marks import current_role


def changed_parts(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Takes two sets of a declaration's digests."""
    return [
        f"{part} has " + ("been added" if part not in then else "been removed" if part not in now else "changed in git")
        for part in sorted({*then, *now})
        if then.get(part) != now.get(part)
    ]


def stale_moves(earlier: Plan, declaration: Declaration, snapshot: Snapshot, now: datetime) -> Iterator[str]:
    fresh = plan(declaration, snapshot, now)
    written = {cluster for cluster, _ in earlier.changes()}
    for name, cluster in earlier.clusters.items():
        state = snapshot.clusters[name]
        if not isinstance(state, ClusterState):
            if name in written and not cluster.unreachable:
                yield f"the cluster {name} is unreachable: {state.cause}"
            continue
        for pool_name, pool in cluster.pools.items():
            reasons = _stale_pool(pool, fresh.clusters[name].pools.get(pool_name), state, now)
            yield from (f"pool {name}/{pool_name}: {reason}" for reason in reasons)
        yield from (f"Mid in {name}: {reason}" for reason in _stale_mid(cluster.mid, fresh.clusters[name].mid))
    for key, workload in earlier.workloads.items():
        current = fresh.workloads.get(key)
        if current and current.reasoning.current != workload.reasoning.current:
            yield f"workload {key}: its split has changed since the plan"
        elif current and not workload.errors:
            yield from (f"workload {key}: {error}" for error in current.errors)


def _stale_pool(pool: PoolPlan, fresh: PoolPlan | None, state: ClusterState, now: datetime) -> Iterator[str]:
    if fresh and fresh.refusal and not pool.refusal:
        yield fresh.refusal
    nodes, steps = state.by_key(NODES), pool.goal.pending
    then = {**pool.nodes, **{step.node: step.role for step in steps}}
    changed = [
        f"{name} is now {role or 'outside the pool'}, and was {was or 'outside the pool'}"
        for name, was in then.items()
        if name in nodes and (role := current_role(nodes[name], pool.goal.pool)) != was
    ]
    changed += [f"{move.node} has gone" for move in pool.moves if move.node not in nodes]
    yield from changed
    drained = [step.node for step in steps if step.action is Action.DRAIN]
    if drained and not changed:
        held = recheck(state, pool.goal, drained, now=now).held
        yield from (f"{name} can no longer be lent: {reason}" for name, reason in held.items())


def _stale_mid(mid: MidPlan | None, fresh: MidPlan | None) -> Iterator[str]:
    if mid is None or fresh is None:
        return
    for write in mid.goal.pending:
        if mid.nodes.get(write.node) and write.node in fresh.nodes and not fresh.nodes[write.node]:
            yield f"{write.node} should now advertise none"
