"""Predict the nodes' labels, taints and pods after a plan, whether it is finished or still being made."""

from collections.abc import Collection, Iterable
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from slackwater.declaration.pools import Pool, is_offline
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Mask
from slackwater.scheduling.node_filters import LabelsAndTaints, NodeTable
from slackwater.tide.model.marks import FENCE
from slackwater.tide.model.node_patch import NodePatch, labels_and_taints_patch, patch_for, release_patch, unfence_patch
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.model.pods import needs_online_label
from slackwater.tide.model.roles import Role, role_labels
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode, PoolState


def is_taint_withheld(pool_node: PoolNode) -> bool:
    """Whether an online node's taint is skipped because it would delete a pod that is not offline."""
    if not (pool_node.pods.without_toleration and pool_node.is_online):
        return False
    return pool_node.pool.keys.evict_offline_taint not in pool_node.node.spec.taints and _wants_taint(pool_node)


def is_tainted(pool_node: PoolNode) -> bool:
    return _wants_taint(pool_node) and not is_taint_withheld(pool_node)


def is_mislabelled(pool_node: PoolNode) -> bool:
    """Whether an online node has the wrong labels or taints, being new or edited. A fence does not count."""
    if pool_node.needs_no_patch or not pool_node.is_online:
        return False
    patch = _role_patch(pool_node)
    return bool(patch.labels or patch.add_taints or any(taint.key != FENCE for taint in patch.remove_taints))


def keeps_online_label(context: PlanningContext, pool: PoolState) -> bool:
    """Whether the nodes that leave stay labelled online, as no other node of the pool would be."""
    if not pool.leavers or pool.having(Role.ONLINE, Role.RESERVE_ONLINE):
        return False
    return needs_online_label(context.state, pool.keys)


def planned_allocation(context: PlanningContext, *, reclaiming: Collection[PoolNode] = ()) -> Allocation:
    """The allocation after the decisions so far, and after reclaiming the nodes in `reclaiming` too."""
    overrides: dict[int, LabelsAndTaints] = {}
    for pool in context.pools:
        keep = keeps_online_label(context, pool)
        for node in pool.leavers:
            patch = release_patch(node, keys=pool.keys, keep_online_label=keep)
            overrides[context.pod_index.node_index[node.name]] = _after(node, patch)
    changing = [
        each for each in context.pool_nodes.values() if each in reclaiming or each.cleared or not each.needs_no_patch
    ]
    # A reclaim simulates every lent node. Those that are in order share one patch.
    patches: dict[object, NodePatch] = {}
    for each in changing:
        role = Role.ONLINE if each in reclaiming and not each.is_online else each.role
        is_plain = each.was_in_order and each.was_offline and not each.pods.without_toleration
        if (way := (each.pool_ref, each.was, role) if is_plain else each) not in patches:
            planned = replace(each, role=role)
            patches[way] = unfence_patch(each.node) if planned.needs_taint else _role_patch(planned)
        overrides[each.index] = _after(each.node, patches[way])
    nodes = NodeTable(context.state.nodes, overrides) if overrides else context.live.nodes
    untainted = context.mask(each for each in changing if each.needs_taint and each not in reclaiming)
    allocation = context.live.copy(nodes=nodes, fenced=untainted)
    ending = context.mask(each for each in changing if each in reclaiming or each.ends_offline_work)
    allocation.add(context.outgoing, -1, ending)
    if context.returning:
        back = {each.index for each in changing if each.is_reclaimed or each in reclaiming}
        allocation.shift(((shape, [node for node in on if node in back]) for shape, on in context.returning), +1)
    return allocation


def serving(context: PlanningContext, nodes: NodeTable) -> Mask:
    """The nodes that online pods can use: healthy, and with no foreign taint that repels all of them."""
    ours = {taint for pool in context.pools if (taint := pool.keys.evict_offline_taint)}
    usable = np.logical_not(nodes.tainted(ignoring=ours))
    for shape in context.online_shapes:
        usable |= nodes.filter_result(shape).tolerated
    usable &= nodes.in_service
    # A taint on a whole pool is for its own services, which may all be scaled to 0.
    for members in context.members.values():
        if not usable[members].any():
            usable[members] = nodes.in_service[members]
    return usable


def project(state: ClusterState, plans: Iterable[PoolPlan], *, now: datetime) -> ClusterState:
    """Return the cluster as it will be once the plans are applied, and each evicted pod is where they put it."""
    live, nodes, places = state.by_key(NODES), {}, dict[str, str | None]()
    for plan in plans:
        for step in plan.goal.pending:
            patch = patch_for(live[step.node], replace(step, keeps_room=False), plan.goal, now=now)
            nodes[step.node] = patch.applied_to(live[step.node])
        for move in plan.moves:
            places |= move.evicts
    return state.changed(nodes, places)


def with_loans_reclaimed(state: ClusterState, pools: Iterable[Pool]) -> ClusterState:
    """Return the cluster as it would be if every lent node of the pools were reclaimed."""
    nodes, ended = dict[str, Node](), dict[str, str | None]()
    for pool in pools:
        lent = role_labels(Role.OFFLINE, pool=pool.name, keys=pool.keys)
        reclaimed = {
            node.name: labels_and_taints_patch(node, Role.ONLINE, tainted=True, pool=pool, mark=None).applied_to(node)
            for node in state.nodes
            if has_labels(node.metadata.labels, lent)
        }
        nodes |= reclaimed
        offline = (group for group in state.pod_groups if is_offline(group.example, pool.keys))
        ended |= {pod.key: None for group in offline for pod in group.pods if pod.spec.node_name in reclaimed}
    return state.changed(nodes, ended)


def _wants_taint(pool_node: PoolNode) -> bool:
    """An offline node always does. An online node gets its taint when reclaimed, and then keeps it."""
    if not pool_node.is_online:
        return True
    taint, mark = pool_node.pool.keys.evict_offline_taint, pool_node.mark
    if taint is None or (pool_node.role is not pool_node.was and pool_node.role.is_reserve):
        return False
    return pool_node.is_reclaimed or (bool(mark.taints) if mark else taint in pool_node.node.spec.taints)


def _role_patch(pool_node: PoolNode) -> NodePatch:
    pool, tainted = pool_node.pool.declared, is_tainted(pool_node)
    return labels_and_taints_patch(pool_node.node, pool_node.role, tainted=tainted, pool=pool, mark=pool_node.mark)


def _after(node: Node, patch: NodePatch) -> LabelsAndTaints:
    return patch.labels_after(node), patch.taints_after(node)
