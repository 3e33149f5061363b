"""The small planner: only reclaims, and the repairs and unfencings that waiting pods need.

It applies the same rules as a full plan. Its result is written even while full runs fail, so it relies on no other
write: no node joins or leaves a pool, and no online pod is evicted.
"""

from collections.abc import Collection
from datetime import datetime

from msgspec.structs import replace

from slackwater.declaration.model import Cluster
from slackwater.declaration.pools import Pool
from slackwater.kube.nodes import Node
from slackwater.kube.state import ClusterState
from slackwater.tide.drain_check import room_needed_in
from slackwater.tide.model.marks import by_its_marks, compare_with_marks, current_role, has_lost_its_nodes, is_fenced
from slackwater.tide.model.ownership import katalyst_refusal
from slackwater.tide.model.plan import Action, PoolPlan, Step
from slackwater.tide.model.roles import Role
from slackwater.tide.pool_plan import pool_plan, refused_plan
from slackwater.tide.reclaim.choose import reclaim
from slackwater.tide.reserves import settle_reserves_for_online_work
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.index import ClusterIndex, planning_context
from slackwater.tide.state.pools import PoolReader, PoolState
from slackwater.tide.state.projection import is_mislabelled


def plan_reclaims(
    cluster: Cluster, state: ClusterState, *, stack: str, now: datetime, index: ClusterIndex | None = None
) -> dict[str, PoolPlan]:
    """Plan each declared pool. With an `index`, take `state` from its method of that name."""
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
    context = planning_context(state, list(nodes), index, now=now)
    repairs = _urgent_repairs(context, [node for each in nodes.values() for node in each])
    if context.pool_nodes:
        for pool in context.pools:
            _reclaim_for_reserves(context, pool)
        reclaim(context, may_evict_online_pods=False)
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


def _reclaim_for_reserves(context: PlanningContext, pool: PoolState) -> None:
    """Settle the reserves, but undo the changes to nodes that are online already."""
    online, offline = (len(pool.having(role)) for role in (Role.RESERVE_ONLINE, Role.RESERVE_OFFLINE))
    if online < pool.online_reserve or offline > pool.offline_reserve:
        settle_reserves_for_online_work(context, pool)
        for pool_node in pool.pool_nodes:
            if pool_node.was and not pool_node.was_offline:
                pool_node.becomes(pool_node.was, "")


def _urgent_repairs(context: PlanningContext, nodes: Collection[Node]) -> dict[str, Action]:
    """The fenced or mislabelled nodes to fix, if pods wait for them. Reclaims assume that online nodes are usable."""
    if not context.pending.demand:
        return {}
    fenced = {node.name: Action.UNFENCE for node in nodes if is_fenced(node)}
    mislabelled = {each.name: Action.WRITE for each in context.pool_nodes.values() if is_mislabelled(each)}
    return (fenced | mislabelled) if (fenced or mislabelled) and room_needed_in(context, fenced) else {}


def _pool_plan(
    context: PlanningContext, pool: PoolState, nodes: Collection[Node], repairs: dict[str, Action], *, stack: str
) -> PoolPlan:
    """Make the plan of only the nodes that are written. Every other node keeps the role that it has."""
    roles = {each.name: each.was for each in pool.pool_nodes if each.was}
    if len(roles) < len(nodes):
        roles = {node.name: role for node in nodes if (role := current_role(node, pool.declared))}
    written = [each for each in pool.pool_nodes if each.ends_offline_work or repairs.get(each.name) is Action.WRITE]
    plan = pool_plan(context, pool, stack=stack, removed=False, only=written, explained=False)
    steps = {step.node: replace(step, reattach=False) for step in plan.goal.pending}
    for node in (node.name for node in nodes if node.name in repairs) if repairs else ():
        steps.setdefault(node, Step(node=node, role=roles.get(node), action=Action.UNFENCE))
    roles |= plan.nodes
    return replace(plan, nodes=roles, goal=replace(plan.goal, roles=roles, pending=tuple(steps.values())))
