"""Plans a cluster's pools: membership, then reserves, then reclaims, then loans."""

from datetime import datetime
from typing import Any

from msgspec.structs import replace

from slackwater.declaration.model import Cluster
from slackwater.kube.budgets import BUDGETS
from slackwater.kube.leases import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES, Kind
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.kube.volumes import CLAIMS, CSI_NODES, STORAGE_CLASSES, VOLUMES
from slackwater.kube.workloads import DAEMON_SETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from slackwater.tide.daemons import take_census
from slackwater.tide.drafts import draft_pool
from slackwater.tide.lending import lend
from slackwater.tide.marked_pools import compare_with_marks, has_lost_its_nodes
from slackwater.tide.ownership import pool_refusal
from slackwater.tide.pool_plans import pool_plan, refused_plan
from slackwater.tide.reclaim import reclaim
from slackwater.tide.reserves import settle_reserves
from slackwater.tide.results import PoolPlan
from slackwater.tide.retreat import plan_tide_retreat
from slackwater.tide.scene import Scene

FOR_PRECISION: tuple[Kind[Any], ...] = (DAEMON_SETS, STORAGE_CLASSES, CSI_NODES)
"""A reclaim is better with these, and is made without them if they cannot be read."""
FOR_LOANS: tuple[Kind[Any], ...] = (BUDGETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)
KINDS: tuple[Kind[Any], ...] = (
    NODES,
    PODS,
    VOLUMES,
    CLAIMS,
    NAMESPACES,
    TIDE_POOLS,
    LEASES,
    *FOR_PRECISION,
    *FOR_LOANS,
)


def plan_tide(
    cluster: Cluster, state: ClusterState, *, stack: str, now: datetime, budgeted: bool = True
) -> dict[str, PoolPlan]:
    """A plan for each declared pool, and for each that this stack applied and no longer declares.

    No node may match two pools' selectors. A plan that is not `budgeted` shows the whole goal, as if one run could
    drain any number of nodes.
    """
    declared, removed = compare_with_marks(cluster.pools, state, stack=stack)
    lost = tuple(pool for pool in declared if has_lost_its_nodes(pool, state, stack=stack))
    plans = plan_tide_retreat(replace(cluster, pools=lost), state, stack=stack, now=now)
    pools = sorted((pool for pool in (*declared, *removed) if pool not in lost), key=lambda pool: pool.name)
    if not pools:
        return plans
    census = take_census(state)
    drafts = []
    for pool in pools:
        draft = draft_pool(pool, state.nodes, stack=stack, now=now, removed=pool in removed)
        if refused := pool_refusal(pool.name, state, census, stack=stack, now=now):
            plans[pool.name] = refused_plan(draft, refused, stack=stack, removed=pool in removed)
        else:
            drafts.append(draft)
    taken = {member.node.name for draft in drafts for member in draft.members} if removed else set()
    for draft in drafts:
        draft.leavers = [node for node in draft.leavers if node.name not in taken]
    scene = Scene(state, census, drafts, now=now)
    if scene.members:
        for draft in drafts:
            settle_reserves(scene, draft)
        reclaim(scene)
        lend(scene, budgeted=budgeted)
    for draft in drafts:
        plans[draft.pool.name] = pool_plan(scene, draft, stack=stack, removed=draft.pool in removed)
    return dict(sorted(plans.items()))
