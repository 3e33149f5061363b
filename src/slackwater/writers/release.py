"""Lets go of a pool's nodes, on destroy or when the pool has left git. No pod is evicted."""

import dataclasses
from functools import partial

from slackwater.kube.client import Client
from slackwater.kube.live import read_state
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.pods import PODS
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.tide.edits import NodeEdit, release_edit, unfence_edit
from slackwater.tide.katalyst import FINALIZER
from slackwater.tide.marks import MARK, read_fence, read_mark
from slackwater.tide.pod_types import needs_online_label
from slackwater.tide.results import RolesGoal
from slackwater.tide.roles import POOL_LABEL
from slackwater.tide.surge import is_detached
from slackwater.writers.events import NodeEvent, record_events
from slackwater.writers.eviction import reattach
from slackwater.writers.node_edits import edit_nodes
from slackwater.writers.nodes import concurrently
from slackwater.writers.reporter import Reporter


def release_pool(client: Client, goal: RolesGoal, reporter: Reporter) -> None:
    """Finds the nodes from their live marks and labels, since the state may be behind after a killed run."""
    state = read_state(client, (NODES, PODS))
    keep_online_label = needs_online_label(state, goal.pool.keys)
    handed_back = run_by_katalyst(client, goal.pool.name)

    def edit(node: Node) -> NodeEdit | None:
        if not _is_member(node, goal):
            fence = read_fence(node)
            return unfence_edit(node) if fence and (fence.stack, fence.pool) == (goal.stack, goal.pool.name) else None
        if handed_back:
            unfence = unfence_edit(node)
            mark = {MARK: None} if MARK in node.metadata.annotations else {}
            return dataclasses.replace(unfence, annotations=unfence.annotations | mark)
        return release_edit(node, keys=goal.pool.keys, keep_online_label=keep_online_label)

    released = edit_nodes(client, [node.name for node in state.nodes if edit(node)], edit).written
    concurrently(
        partial(reattach, client), filter(is_detached, (pod for node in released for pod in state.pods_on(node)))
    )
    message = f"The stack {goal.stack} no longer has the pool {goal.pool.name}"
    record_events(client, (NodeEvent(node, "Released", message) for node in released.values()), reporter)


def run_by_katalyst(client: Client, pool: str) -> bool:
    live = client.get(TIDE_POOLS, pool)
    return live is not None and FINALIZER in live.metadata.finalizers


def _is_member(node: Node, goal: RolesGoal) -> bool:
    if mark := read_mark(node):
        return (mark.stack, mark.pool) == (goal.stack, goal.pool.name)
    return node.metadata.labels.get(POOL_LABEL) == goal.pool.name
