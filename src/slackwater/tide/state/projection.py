"""The cluster as it will be once the writes that need no drain are made."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime

import numpy as np

from slackwater.declaration.pools import Pool, is_offline
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.scheduling.allocation import Allocation, Batch
from slackwater.scheduling.arrays import Mask
from slackwater.scheduling.node_filters import LabelsAndTaints, NodeTable
from slackwater.tide.model.marks import FENCE
from slackwater.tide.model.node_patch import NodePatch, labels_and_taints_patch, patch_for, release_patch, unfence_patch
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.model.pods import needs_online_label
from slackwater.tide.model.roles import Role, role_labels
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode, PoolState


def calls_for_taint(context: PlanningContext, pool_node: PoolNode) -> bool:
    if not pool_node.role.serves_online:
        return True
    taint = context.pool_of[pool_node.index].declared.keys.evict_offline_taint
    if taint is None or (pool_node.role is not pool_node.was and pool_node.role.is_reserve):
        return False
    return pool_node.is_reclaimed or (
        bool(pool_node.mark.taints) if pool_node.mark else taint in pool_node.node.spec.taints
    )


def is_taint_withheld(context: PlanningContext, pool_node: PoolNode) -> bool:
    """An online node goes without its taint sooner than lose a pod to it."""
    taint = context.pool_of[pool_node.index].declared.keys.evict_offline_taint
    would_add = (
        pool_node.role.serves_online and taint not in pool_node.node.spec.taints and calls_for_taint(context, pool_node)
    )
    return would_add and bool(context.node_pods[pool_node.index].unshielded)


def is_tainted(context: PlanningContext, pool_node: PoolNode) -> bool:
    return calls_for_taint(context, pool_node) and not is_taint_withheld(context, pool_node)


def is_mislabelled(context: PlanningContext, pool_node: PoolNode) -> bool:
    """Meant for online work, but not labelled and tainted for it: it is new, or was edited. A fence does not count."""
    if not pool_node.role.serves_online:
        return False
    pool, tainted = context.pool_of[pool_node.index].declared, is_tainted(context, pool_node)
    patch = labels_and_taints_patch(pool_node.node, pool_node.role, tainted=tainted, pool=pool, mark=pool_node.mark)
    return bool(patch.labels or patch.add_taints or any(taint.key != FENCE for taint in patch.remove_taints))


def keeps_online_label(context: PlanningContext, pool: PoolState) -> bool:
    """Whether the nodes that leave stay labelled online, as no other node of the pool would be."""
    stays_online = pool.having(Role.ONLINE, Role.RESERVE_ONLINE)
    return bool(pool.leavers) and not stays_online and needs_online_label(context.state, pool.declared.keys)


def planned_allocation(context: PlanningContext, *, reclaiming: Collection[PoolNode] = ()) -> Allocation:
    """The layout under the drafts' roles, with `reclaiming` online too, and rid of all that a reclaim would end."""
    overrides: dict[int, LabelsAndTaints] = {}
    ending: list[Batch] = []
    for pool in context.pools:
        keep = keeps_online_label(context, pool)
        for node in pool.leavers:
            patch = release_patch(node, keys=pool.declared.keys, keep_online_label=keep)
            overrides[context.pod_index.node_index[node.name]] = _after(node, patch)
    for index, pool_node in context.pool_nodes.items():
        if pool_node in reclaiming or pool_node.ends_offline_work:
            ending += outgoing(context, index)
        if pool_node in reclaiming and not pool_node.role.serves_online:
            pool_node = replace(pool_node, role=Role.ONLINE)
        tainted = is_tainted(context, pool_node)
        if context.needs_taint(pool_node):
            patch = unfence_patch(pool_node.node)
        else:
            patch = labels_and_taints_patch(
                pool_node.node,
                pool_node.role,
                tainted=tainted,
                pool=context.pool_of[index].declared,
                mark=pool_node.mark,
            )
        overrides[index] = _after(pool_node.node, patch)
    untainted = (each for each in context.pool_nodes.values() if context.needs_taint(each) and each not in reclaiming)
    allocation = context.live.copy(nodes=NodeTable(context.state.nodes, overrides), fenced=context.mask(untainted))
    allocation.shift(ending, -1)
    back = {
        index for index, pool_node in context.pool_nodes.items() if pool_node.is_reclaimed or pool_node in reclaiming
    }
    allocation.shift(((shape, [node for node in nodes if node in back]) for shape, nodes in context.returning), +1)
    return allocation


def outgoing(context: PlanningContext, node: int) -> list[Batch]:
    """The pods that are gone soon after the node is reclaimed."""
    node_pods = context.node_pods[node]
    return [(shape, [node]) for shape, _ in (*node_pods.offline, *node_pods.stopping)]


def serving(context: PlanningContext, nodes: NodeTable) -> Mask:
    """The nodes whose room is of use to online work: healthy, and with no foreign taint that repels all of it."""
    ours = {taint for pool in context.pools if (taint := pool.declared.keys.evict_offline_taint)}
    usable = np.logical_not(nodes.tainted(ignoring=ours))
    for shape in context.online_shapes:
        usable |= nodes.filter_result(shape).tolerated
    return usable & nodes.in_service


def _after(node: Node, patch: NodePatch) -> LabelsAndTaints:
    return patch.labels_after(node), patch.taints_after(node)


def project(state: ClusterState, plans: Iterable[PoolPlan], *, now: datetime) -> ClusterState:
    """Return the cluster as it will be once the plans are applied, and each evicted pod is where they put it."""
    live, nodes, places = state.by_key(NODES), {}, dict[str, str | None]()
    for plan in plans:
        for step in plan.goal.pending:
            nodes[step.node] = patch_for(live[step.node], step, plan.goal, now=now).applied_to(live[step.node])
        for move in plan.moves:
            places |= move.evicts
    return state.changed(nodes, places)


def with_loans_reclaimed(state: ClusterState, pools: Iterable[Pool]) -> ClusterState:
    """Return the cluster as it would be if every lent node of the pools were reclaimed."""
    nodes, ended = {}, dict[str, str | None]()
    for pool in pools:
        lent = role_labels(Role.OFFLINE, pool=pool.name, keys=pool.keys)
        names = set()
        for node in (node for node in state.nodes if has_labels(node.metadata.labels, lent)):
            patch = labels_and_taints_patch(node, Role.ONLINE, tainted=True, pool=pool, mark=None)
            nodes[node.name] = patch.applied_to(node)
            names.add(node.name)
        offline = (group for group in state.pod_groups if is_offline(group.example, pool.keys))
        ended |= {pod.key: None for group in offline for pod in group.pods if pod.spec.node_name in names}
    return state.changed(nodes, ended)
