"""The entry point of a full plan, which runs every stage."""

from datetime import datetime
from typing import Any

from msgspec.structs import replace

from slackwater.declaration.model import Cluster
from slackwater.kube.kinds import BUDGETS, CLAIMS, CSI_NODES, LEASES, STORAGE_CLASSES, VOLUMES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES, Kind
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.kube.workloads import DAEMON_SETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from slackwater.tide.model.marks import compare_with_marks, has_lost_its_nodes
from slackwater.tide.model.ownership import pool_refusal
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.pool_plan import pool_plan, refused_plan
from slackwater.tide.reclaim_only import plan_reclaims
from slackwater.tide.stages import Scope, run_stages
from slackwater.tide.state.context import PlanningContext, index_pods
from slackwater.tide.state.pools import PoolReader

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
    cluster: Cluster, state: ClusterState, *, stack: str, now: datetime, budgeted: bool = True, explained: bool = True
) -> dict[str, PoolPlan]:
    """Plan each declared pool, and each that this stack applied and no longer declares.

    No node may match two pools' selectors. Unless `budgeted`, the plan ignores `maxDrainsPerRun`. Unless
    `explained`, it makes the same moves, but does not work out why the other nodes stay.
    """
    current, removed = compare_with_marks(cluster.pools, state, stack=stack)
    lost = tuple(each for each in current if has_lost_its_nodes(each, state, stack=stack))
    plans = plan_reclaims(replace(cluster, pools=lost), state, stack=stack, now=now)
    ordered = sorted((each for each in (*current, *removed) if each not in lost), key=lambda each: each.name)
    if not ordered:
        return plans
    pod_index = index_pods(state)
    reader, pools = PoolReader(state.nodes, stack=stack, now=now), []
    for declared in ordered:
        pool = reader.read(declared, removed=declared in removed)
        if refused := pool_refusal(declared.name, state, stack=stack, now=now):
            plans[declared.name] = refused_plan(pool, refused, stack=stack, removed=declared in removed)
        else:
            pools.append(pool)
    taken = {each.name for pool in pools for each in pool.pool_nodes} if removed else set()
    for pool in pools:
        pool.leavers = [node for node in pool.leavers if node.name not in taken]
    context = PlanningContext(state, pod_index, pools, now=now)
    run_stages(context, Scope(budgeted=budgeted, explained=explained))
    for pool in pools:
        plans[pool.name] = pool_plan(context, pool, stack=stack, removed=pool.declared in removed, explained=explained)
    return dict(sorted(plans.items()))
