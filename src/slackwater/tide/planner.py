"""Plans a cluster's pools: membership, then reserves, then reclaims, then loans.

Plans only what brings nodes back to online work.

No other write may follow, since a retreat is made even while full runs fail. So it counts on none: a node that is yet
to join or leave a pool is taken as it is.
"""

from collections.abc import Collection
from dataclasses import replace as replace_fields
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
from slackwater.tide.model.ownership import pool_refusal, refusal
from slackwater.tide.model.plan import Action, PoolPlan, Step
from slackwater.tide.model.roles import Role
from slackwater.tide.pool_plan import pool_plan, refused_plan
from slackwater.tide.reclaim.choose import reclaim
from slackwater.tide.reserves import settle_reserves, settle_reserves_for_online_work
from slackwater.tide.state.context import Scene, take_census
from slackwater.tide.state.pools import Draft, draft_pool
from slackwater.tide.state.projection import is_astray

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


def plan_tide_retreat(cluster: Cluster, state: ClusterState, *, stack: str, now: datetime) -> dict[str, PoolPlan]:
    """A plan for each declared pool: its reclaims and, if pods wait for that room, its repairs and unfencings."""
    if not cluster.pools:
        return {}
    census = take_census(state)
    plans: dict[str, PoolPlan] = {}
    nodes: dict[Draft, list[Node]] = {}
    errors: dict[str, str] = {}
    for pool in compare_with_marks(cluster.pools, state, stack=stack)[0]:
        if has_lost_its_nodes(pool, state, stack=stack):
            errors[pool.name], pool = _lost(pool), by_its_marks(pool)
        draft = draft_pool(pool, state.nodes, stack=stack, now=now)
        if refused := refusal(pool.name, state, census, now=now):
            plans[pool.name] = refused_plan(draft, refused, stack=stack, removed=False)
        else:
            nodes[_with_settled_members(draft)] = draft.nodes
    scene = Scene(state, census, list(nodes), now=now)
    in_the_way = _in_the_way(scene, [node for each in nodes.values() for node in each], stack=stack)
    if scene.members:
        for draft in scene.drafts:
            _settle_reserves(scene, draft)
        reclaim(scene)
    for draft in scene.drafts:
        plan = _cut(pool_plan(scene, draft, stack=stack, removed=False), nodes[draft], in_the_way)
        plans[draft.pool.name] = replace(plan, is_retreat=True, error=errors.get(draft.pool.name))
    return dict(sorted(plans.items()))


def _lost(pool: Pool) -> str:
    selector = ",".join(f"{key}={value}" for key, value in pool.node_selector.items())
    return (
        f"its nodeSelector ({selector}) matches no node, though it has nodes, so they keep their roles and only "
        "reclaims go on; mend the selector, or take the pool out of git to release them"
    )


def _with_settled_members(draft: Draft) -> Draft:
    members = [member for member in draft.members if member.was]
    selected = draft.selected - (len(draft.members) - len(members))
    return replace_fields(draft, members=members, leavers=[], selected=selected)


def _settle_reserves(scene: Scene, draft: Draft) -> None:
    """Only as far as that brings nodes back. One that is online already keeps its role."""
    settle_reserves_for_online_work(scene, draft)
    for member in draft.members:
        if member.was and member.was.serves_online:
            member.becomes(member.was, "")


def _in_the_way(scene: Scene, nodes: Collection[Node], *, stack: str) -> dict[str, Action]:
    """The reclaims count on the online nodes being fit for use, so these are made so if pods wait for their room."""
    fenced = {node.name: Action.UNFENCE for node in nodes if is_fenced(node)}
    astray = {member.node.name: Action.WRITE for member in scene.members.values() if is_astray(scene, member)}
    pools = [draft.pool for draft in scene.drafts]
    is_needed = (fenced or astray) and room_needed(scene.state, pools, fenced, stack=stack, now=scene.now)
    return (fenced | astray) if is_needed else {}


def _cut(plan: PoolPlan, nodes: Collection[Node], in_the_way: dict[str, Action]) -> PoolPlan:
    goal = plan.goal
    steps = {
        step.node: replace(step, reattach=False, makes_room=())
        for step in goal.pending
        if step.action is Action.RECLAIM or in_the_way.get(step.node) is step.action is Action.WRITE
    }
    written = set(steps)
    roles: dict[str, Role] = {}
    for node in nodes:
        role = goal.roles[node.name] if node.name in written else current_role(node, goal.pool)
        roles |= {node.name: role} if role else {}
        if node.name in in_the_way:
            steps.setdefault(node.name, Step(node=node.name, role=role, action=Action.UNFENCE))
    return replace(
        plan,
        nodes=roles,
        moves=tuple(move for move in plan.moves if move.node in written and not any(move.evicts.values())),
        held=(),
        changes=tuple(change for change in plan.changes if change.name in written),
        goal=replace(goal, roles=roles, pending=tuple(steps.values())),
    )
