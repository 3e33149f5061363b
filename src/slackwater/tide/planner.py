"""The entry points: `plan_tide` runs every stage, and `plan_reclaims` makes a reclaim-only plan."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from slackwater.declaration.model import Cluster
from slackwater.declaration.pools import Pool
from slackwater.kube.kinds import BUDGETS, CLAIMS, CSI_NODES, LEASES, STORAGE_CLASSES, VOLUMES
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import NAMESPACES, Kind
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.kube.workloads import DAEMON_SETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from slackwater.tide.drain_check import room_needed
from slackwater.tide.lend.choose import lend
from slackwater.tide.model.marks import by_its_marks, compare_with_marks, current_role, has_lost_its_nodes, is_fenced
from slackwater.tide.model.ownership import katalyst_refusal, pool_refusal
from slackwater.tide.model.plan import Action, PoolPlan, Step
from slackwater.tide.model.roles import Role
from slackwater.tide.pool_plan import pool_plan, refused_plan
from slackwater.tide.reclaim.choose import reclaim
from slackwater.tide.reserves import settle_reserves, settle_reserves_for_online_work
from slackwater.tide.state.context import PlanningContext, index_pods
from slackwater.tide.state.pools import PoolState, read_pool_state
from slackwater.tide.state.projection import is_mislabelled

OPTIONAL_KINDS: tuple[Kind[Any], ...] = (DAEMON_SETS, STORAGE_CLASSES, CSI_NODES)
"""A reclaim is better with these, and is made without them if they cannot be read."""
LOAN_KINDS: tuple[Kind[Any], ...] = (BUDGETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)
TIDE_KINDS: tuple[Kind[Any], ...] = (
    NODES,
    PODS,
    VOLUMES,
    CLAIMS,
    NAMESPACES,
    TIDE_POOLS,
    LEASES,
    *OPTIONAL_KINDS,
    *LOAN_KINDS,
)


def plan_tide(
    cluster: Cluster, state: ClusterState, *, stack: str, now: datetime, budgeted: bool = True
) -> dict[str, PoolPlan]:
    """Plan each declared pool, and each that this stack applied and no longer declares.

    No node may match two pools' selectors. Unless `budgeted`, the plan ignores `maxDrainsPerRun`.
    """
    current, removed = compare_with_marks(cluster.pools, state, stack=stack)
    lost = tuple(each for each in current if has_lost_its_nodes(each, state, stack=stack))
    plans = plan_reclaims(replace(cluster, pools=lost), state, stack=stack, now=now)
    ordered = sorted((each for each in (*current, *removed) if each not in lost), key=lambda each: each.name)
    if not ordered:
        return plans
    pod_index = index_pods(state)
    pools = []
    for declared in ordered:
        pool = read_pool_state(declared, state.nodes, stack=stack, now=now, removed=declared in removed)
        if refused := pool_refusal(declared.name, state, pod_index, stack=stack, now=now):
            plans[declared.name] = refused_plan(pool, refused, stack=stack, removed=declared in removed)
        else:
            pools.append(pool)
    taken = {each.name for pool in pools for each in pool.pool_nodes} if removed else set()
    for pool in pools:
        pool.leavers = [node for node in pool.leavers if node.name not in taken]
    context = PlanningContext(state, pod_index, pools, now=now)
    if context.pool_nodes:
        for pool in pools:
            settle_reserves(context, pool)
        reclaim(context)
        lend(context, budgeted=budgeted)
    for pool in pools:
        plans[pool.name] = pool_plan(context, pool, stack=stack, removed=pool.declared in removed)
    return dict(sorted(plans.items()))


def plan_reclaims(cluster: Cluster, state: ClusterState, *, stack: str, now: datetime) -> dict[str, PoolPlan]:
    """Plan only reclaims, and the repairs and unfencings that waiting pods need.

    This plan is applied even while full runs fail, so it relies on no other write: no node joins or leaves a pool.
    """
    if not cluster.pools:
        return {}
    pod_index = index_pods(state)
    plans: dict[str, PoolPlan] = {}
    nodes: dict[PoolState, list[Node]] = {}
    errors: dict[str, str] = {}
    for declared in compare_with_marks(cluster.pools, state, stack=stack)[0]:
        if has_lost_its_nodes(declared, state, stack=stack):
            errors[declared.name], declared = _selector_error(declared), by_its_marks(declared)
        pool = read_pool_state(declared, state.nodes, stack=stack, now=now)
        if refused := katalyst_refusal(declared.name, state, pod_index, now=now):
            plans[declared.name] = refused_plan(pool, refused, stack=stack, removed=False)
        else:
            nodes[pool] = pool.nodes
            _drop_joiners_and_leavers(pool)
    context = PlanningContext(state, pod_index, list(nodes), now=now)
    repairs = _urgent_repairs(context, [node for each in nodes.values() for node in each], stack=stack)
    if context.pool_nodes:
        for pool in context.pools:
            _reclaim_for_reserves(context, pool)
        reclaim(context)
    for pool in context.pools:
        plan = _keep_only_reclaims(pool_plan(context, pool, stack=stack, removed=False), nodes[pool], repairs)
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
    settle_reserves_for_online_work(context, pool)
    for pool_node in pool.pool_nodes:
        if pool_node.was and not pool_node.was_offline:
            pool_node.becomes(pool_node.was, "")


def _urgent_repairs(context: PlanningContext, nodes: Collection[Node], *, stack: str) -> dict[str, Action]:
    """The fenced or mislabelled nodes to fix, if pods wait for them. Reclaims assume that online nodes are usable."""
    fenced = {node.name: Action.UNFENCE for node in nodes if is_fenced(node)}
    mislabelled = {each.name: Action.WRITE for each in context.pool_nodes.values() if is_mislabelled(each)}
    pools = [pool.declared for pool in context.pools]
    is_needed = (fenced or mislabelled) and room_needed(context.state, pools, fenced, stack=stack, now=context.now)
    return (fenced | mislabelled) if is_needed else {}


def _keep_only_reclaims(plan: PoolPlan, nodes: Collection[Node], repairs: dict[str, Action]) -> PoolPlan:
    """Strip a full plan of everything but its reclaims and the `repairs`."""
    goal = plan.goal
    steps = {
        step.node: replace(step, reattach=False, makes_room=())
        for step in goal.pending
        if step.action is Action.RECLAIM or (step.action is Action.WRITE and repairs.get(step.node) is Action.WRITE)
    }
    written = set(steps)
    roles: dict[str, Role] = {}
    for node in nodes:
        role = goal.roles[node.name] if node.name in written else current_role(node, goal.pool)
        if role:
            roles[node.name] = role
        if node.name in repairs:
            steps.setdefault(node.name, Step(node=node.name, role=role, action=Action.UNFENCE))
    return replace(
        plan,
        nodes=roles,
        moves=tuple(move for move in plan.moves if move.node in written and not any(move.evicts.values())),
        held=(),
        changes=tuple(change for change in plan.changes if change.name in written),
        goal=replace(goal, roles=roles, pending=tuple(steps.values())),
    )
