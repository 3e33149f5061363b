"""The small planner: only reclaims, the repairs that waiting pods need, and the end of drains that cannot go on.

It runs the same stages as a full plan. Its result is written even while full runs fail, so it relies on no other
write: no node joins or leaves a pool, and no online pod is evicted.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.declaration.model import Cluster
from slackwater.declaration.pools import Pool
from slackwater.kube.nodes import Node
from slackwater.kube.state import ClusterState
from slackwater.tide.drain_check import has_demand, room_needed, room_needed_in
from slackwater.tide.drains import drains_to_end, late_surges
from slackwater.tide.model.marks import by_its_marks, compare_with_marks, current_role, has_lost_its_nodes, is_draining
from slackwater.tide.model.ownership import katalyst_refusal
from slackwater.tide.model.plan import Action, PoolPlan, Step
from slackwater.tide.pool_plan import pool_plan, refused_plan
from slackwater.tide.stages import Scope, run_stages
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.index import ClusterIndex, planning_context
from slackwater.tide.state.pools import PoolReader, PoolState
from slackwater.tide.state.projection import is_mislabelled

_ROOM_NEEDED = "online pods need room"
_ROOM_NOT_KEPT = "its room is no longer kept for waiting pods"


class _Repair(NamedTuple):
    action: Action
    reason: str


def plan_reclaims(
    cluster: Cluster,
    state: ClusterState,
    *,
    stack: str,
    now: datetime,
    index: ClusterIndex | None = None,
    is_observed: bool = False,
) -> dict[str, PoolPlan]:
    """Plan each declared pool. With an `index`, take `state` from its method of that name.

    Where tide `is_observed`, no run would carry a drain on, so each is ended.
    """
    if not cluster.pools:
        return {}
    plans: dict[str, PoolPlan] = {}
    nodes: dict[PoolState, list[Node]] = {}
    errors: dict[str, str] = {}
    reader = PoolReader(state.nodes, stack=stack, now=now)
    for declared in compare_with_marks(cluster.pools, state, stack=stack)[0]:
        if has_lost_its_nodes(declared, state, stack=stack):
            errors[declared.name], declared = _selector_error(declared), by_its_marks(declared)
        pool = reader.read(declared)
        if refused := katalyst_refusal(declared.name, state, now=now):
            plans[declared.name] = refused_plan(pool, refused, stack=stack, removed=False)
        else:
            nodes[pool] = pool.nodes
            _drop_joiners_and_leavers(pool)
    repairs = _drains_of_joiners(nodes, state, index, stack=stack, now=now)
    context = planning_context(state, list(nodes), index, now=now)
    repairs |= _repairs(context, nodes.values())
    if is_observed:
        draining = (node.name for node in chain.from_iterable(nodes.values()) if is_draining(node))
        repairs |= dict.fromkeys(draining, _Repair(Action.UNFENCE, "observeOnly names tide"))
    has_forecast = index is not None and index.restore_forecast(context)
    run_stages(context, Scope(reclaim_only=True, has_forecast=has_forecast))
    if index and not has_forecast:
        index.keep_forecast(context)
    repairs |= {node: _Repair(Action.UNFENCE, _ROOM_NOT_KEPT) for node in _room_fences_to_end(context)}
    for pool in context.pools:
        plan = _pool_plan(context, pool, nodes[pool], repairs, stack=stack)
        plans[pool.name] = replace(plan, is_reclaim_only=True, error=errors.get(pool.name))
    return dict(sorted(plans.items()))


def _selector_error(pool: Pool) -> str:
    selector = ",".join(f"{key}={value}" for key, value in pool.node_selector.items())
    return (
        f"its nodeSelector ({selector}) matches no node, though it has nodes, so they keep their roles and only "
        "reclaims go on; fix the selector, or take the pool out of git to release them"
    )


def _drop_joiners_and_leavers(pool: PoolState) -> None:
    staying = [each for each in pool.pool_nodes if each.was]
    pool.selected -= len(pool.pool_nodes) - len(staying)
    pool.pool_nodes, pool.leavers = staying, []


def _drains_of_joiners(
    nodes: Mapping[PoolState, Collection[Node]],
    state: ClusterState,
    index: ClusterIndex | None,
    *,
    stack: str,
    now: datetime,
) -> dict[str, _Repair]:
    """A node that is drained as it joins has no role yet. The plan's context leaves it out, so it needs another."""
    repairs: dict[str, _Repair] = {}
    declared = [pool.declared for pool in nodes]
    for pool, of_pool in nodes.items() if has_demand(state) else ():
        if len(pool.pool_nodes) == len(of_pool):
            continue
        fenced = [node.name for node in of_pool if is_draining(node)]
        if fenced and room_needed(state, declared, fenced, stack=stack, now=now, index=index):
            repairs |= dict.fromkeys(fenced, _Repair(Action.UNFENCE, _ROOM_NEEDED))
    return repairs


def _repairs(context: PlanningContext, nodes: Iterable[Collection[Node]]) -> dict[str, _Repair]:
    """By node, the drains to end and the labels to restore. Reclaims assume that online nodes are usable."""
    repairs = {node: _Repair(Action.UNFENCE, cause) for node, cause in drains_to_end(context)}
    if not context.pending.demand:
        return repairs
    fenced_by_pool = [[node.name for node in of_pool if is_draining(node)] for of_pool in nodes]
    every_fenced = {node for fenced in fenced_by_pool for node in fenced}
    # A drain in a pool that the waiting pods cannot use goes on.
    for fenced in filter(None, fenced_by_pool):
        if room_needed_in(context, fenced, closed=every_fenced):
            repairs |= dict.fromkeys(fenced, _Repair(Action.UNFENCE, _ROOM_NEEDED))
    mislabelled = [pool_node.name for pool_node in context.pool_nodes.values() if is_mislabelled(pool_node)]
    if mislabelled and room_needed_in(context, (), closed=every_fenced):
        repairs |= dict.fromkeys(mislabelled, _Repair(Action.WRITE, _ROOM_NEEDED))
    return repairs


def _room_fences_to_end(context: PlanningContext) -> list[str]:
    fenced = (pool_node for pool_node in context.pool_nodes.values() if pool_node.has_room_fence)
    return [pool_node.name for pool_node in fenced if not pool_node.keeps_room]


def _pool_plan(
    context: PlanningContext, pool: PoolState, nodes: Collection[Node], repairs: dict[str, _Repair], *, stack: str
) -> PoolPlan:
    """Make the plan of only the nodes that are written. Every other node keeps the role that it has."""
    roles = {pool_node.name: pool_node.was for pool_node in pool.pool_nodes if pool_node.was}
    if len(roles) < len(nodes):
        roles = {node.name: role for node in nodes if (role := current_role(node, pool.declared))}
    relabelled = {node for node, repair in repairs.items() if repair.action is Action.WRITE}
    written = [node for node in pool.pool_nodes if node.ends_offline_work or node.admits or node.name in relabelled]
    plan = pool_plan(context, pool, stack=stack, removed=False, only=written, explained=False)
    steps = {step.node: step for step in plan.goal.pending}
    for node in nodes if repairs else ():
        if node.name in repairs and node.name not in steps:
            steps[node.name] = Step(
                node=node.name,
                role=roles.get(node.name),
                action=Action.UNFENCE,
                blamed=late_surges(context, node.name),
                reattach=node.name in context.surged,
                reason=repairs[node.name].reason,
            )
    roles |= plan.nodes
    return replace(plan, nodes=roles, goal=replace(plan.goal, roles=roles, pending=tuple(steps.values())))
