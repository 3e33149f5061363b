"""The reclaim-only plan: the reclaims, Mid withdrawals and repairs that online pods cannot wait for."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from slackwater.declaration.model import Declaration
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.mid.marks import Published
from slackwater.mid.plan import MidPlan
from slackwater.plan import planner
from slackwater.plan.model import Plan
from slackwater.text import grouped, listed
from slackwater.tide.model.marks import NodeRoleMark
from slackwater.tide.model.plan import Action, PoolPlan
from slackwater.tide.model.pool_object import PoolMark


def narrowed(declaration: Declaration, clusters: Collection[str]) -> Declaration:
    """Return only what a reclaim-only plan for these clusters depends on."""
    kept = tuple(replace(each, resource_plugins=()) for each in declaration.clusters if each.name in clusters)
    return replace(declaration, clusters=kept, host_context=None, objects=())


def plan_reclaim_only(declaration: Declaration, snapshot: Snapshot, now: datetime) -> Plan:
    """Make a reclaim-only plan. It has no violations, since no policy rule may block it."""
    plan = planner.plan(declaration, Snapshot(clusters=snapshot.clusters), now, reclaim_only=True)
    return replace(plan.without_workloads(), violations=(), is_reclaim_only=True)


def reclaim_only_if_due(declaration: Declaration, snapshot: Snapshot, now: datetime) -> tuple[Declaration, Plan] | None:
    """Return the reclaim-only plan with its narrowed declaration, or `None` if it would do nothing."""
    declaration = narrowed(declaration, snapshot.clusters)
    plan = plan_reclaim_only(declaration, snapshot, now)
    return (declaration, plan) if any(reclaim_lines(plan)) else None


def is_reclaim_due(declaration: Declaration, snapshot: Snapshot, now: datetime) -> bool:
    """Mid is left out, so that this can be asked before the usage has been read."""
    for cluster in declaration.clusters:
        if state := snapshot.reachable.get(cluster.name):
            pools = planner.due_reclaims(declaration, cluster, state, now)
            if any(due_lines(cluster.name, pools.values(), None)):
                return True
    return False


def reclaim_lines(reclaim_only: Plan) -> Iterator[str]:
    for name, cluster in reclaim_only.clusters.items():
        yield from due_lines(name, cluster.pools.values(), cluster.mid)


def due_lines(cluster: str, pools: Iterable[PoolPlan], mid: MidPlan | None) -> Iterator[str]:
    """Yield what a reclaim-only plan does in one cluster, and why."""
    for pool in pools:
        reclaimed = {step.node for step in pool.goal.pending if step.action is Action.RECLAIM}
        yield from (f"{cluster}: reclaim {move.node}: {move.reason}" for move in pool.moves if move.node in reclaimed)
        writes = [step for step in pool.goal.pending if step.action is Action.WRITE]
        yield from (f"{cluster}: let {listed(step.admits)} onto {step.node}" for step in writes if step.admits)
        if mislabelled := [step.node for step in writes if not step.admits]:
            yield f"{cluster}: restore the labels and taints of {listed(mislabelled)}: online pods need room"
        unfenced = grouped((step.reason, step.node) for step in pool.goal.pending if step.action is Action.UNFENCE)
        yield from (f"{cluster}: unfence {listed(nodes)}: {reason}" for reason, nodes in unfenced.items())
    if mid and mid.goal.pending:
        yield f"{cluster}: withdraw Mid from {listed([write.node for write in mid.goal.pending])}"


def marked_stacks(state: ClusterState) -> set[str]:
    marks = chain(
        (PoolMark.read(pool) for pool in state.all(TIDE_POOLS)),
        map(NodeRoleMark.read, state.nodes),
        (Published.on(node).mark for node in state.nodes),
    )
    return {mark.stack for mark in marks if mark}
