"""The part of a plan that must never wait: reclaims, Mid withdrawals, and what else is in the way of demand. No I/O."""

from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from slackwater.declaration.model import Cluster, Declaration
from slackwater.kube.nodes import NODES
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.mid.marks import Published
from slackwater.plan import planner
from slackwater.plan.model import Plan
from slackwater.text import listed
from slackwater.tide.model.marks import NodeRoleMark
from slackwater.tide.model.plan import Action, PoolPlan
from slackwater.tide.model.pool_object import PoolMark


def narrowed(declaration: Declaration, clusters: Collection[str]) -> Declaration:
    """All that a retreat in these clusters depends on."""
    kept = tuple(replace(each, resource_plugins=()) for each in declaration.clusters if each.name in clusters)
    return replace(declaration, clusters=kept, host_context=None, workloads=())


def plan_reclaim_only(declaration: Declaration, snapshot: Snapshot, now: datetime) -> Plan:
    """A plan with nothing else pending. No rule of policy objects to what is left."""
    readable = (each for each in declaration.clusters if each.name in snapshot.reachable)
    states = snapshot.unreachable | {each.name: _unambiguous(each, snapshot.reachable[each.name]) for each in readable}
    plan = planner.plan(declaration, Snapshot(clusters=states), now, reclaim_only=True)
    return replace(plan, workloads={}, violations=(), is_reclaim_only=True)


def reclaim_only_if_due(declaration: Declaration, snapshot: Snapshot, now: datetime) -> tuple[Declaration, Plan] | None:
    """What goes ahead when the whole plan may not, with the declaration that it needs. `None` if nothing is due."""
    declaration = narrowed(declaration, snapshot.clusters)
    plan = plan_reclaim_only(declaration, snapshot, now)
    return (declaration, plan) if any(reclaim_lines(plan)) else None


def reclaim_lines(reclaim_only: Plan) -> Iterator[str]:
    """What a retreat does, and why. Empty where none is due."""
    for name, cluster in reclaim_only.clusters.items():
        for pool in cluster.pools.values():
            reclaimed = _nodes(pool, Action.RECLAIM)
            yield from (f"{name}: reclaim {move.node}: {move.reason}" for move in pool.moves if move.node in reclaimed)
            if mislabelled := _nodes(pool, Action.WRITE):
                yield f"{name}: restore the labels and taints of {listed(mislabelled)}: online pods need room"
            if fenced := _nodes(pool, Action.UNFENCE):
                yield f"{name}: unfence {listed(fenced)}: online pods need room"
        if cluster.mid and cluster.mid.goal.pending:
            yield f"{name}: withdraw Mid from {listed([write.node for write in cluster.mid.goal.pending])}"


def was_applied_to(state: ClusterState, *, stack: str) -> bool:
    """Without Pulumi's state, nothing but its marks tells a stack's clusters."""
    return stack in marked_stacks(state)


def marked_stacks(state: ClusterState) -> set[str]:
    """The stacks whose marks are on a pool or a node."""
    marks = chain(
        (PoolMark.read(pool) for pool in state.all(TIDE_POOLS)),
        map(NodeRoleMark.read, state.nodes),
        (Published.on(node).mark for node in state.nodes),
    )
    return {mark.stack for mark in marks if mark}


def _nodes(pool: PoolPlan, action: Action) -> list[str]:
    return [step.node for step in pool.goal.pending if step.action is action]


def _unambiguous(cluster: Cluster, state: ClusterState) -> ClusterState:
    """A node that two pools select is an error for a whole plan, but must not keep the others from coming back."""
    if shared := planner.shared_nodes(cluster, state):
        return ClusterState({**state.objects, NODES: [node for node in state.nodes if node.name not in shared]})
    return state
