"""Applies a pool's node roles (reclaims first, then plain writes, then the drain), and releases a pool's nodes."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.read import concurrently, read_pods_on, read_state
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.surges import is_surged
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.observe.live import LiveCluster, live_cluster
from slackwater.text import counted, listed
from slackwater.tide.model.marks import MARK, Fence, NodeRoleMark, current_role, has_room_fence
from slackwater.tide.model.node_patch import NodePatch, patch_for, release_patch, unfence_patch
from slackwater.tide.model.ownership import FINALIZER
from slackwater.tide.model.plan import Action, RolesGoal, Step
from slackwater.tide.model.pods import deleted_by_taints, needs_online_label, offline_work
from slackwater.tide.model.roles import POOL_LABEL, Role
from slackwater.tide.state.pools import belongs_elsewhere
from slackwater.writers.admissions import admit, await_admitted, open_to_all
from slackwater.writers.drain import Drain
from slackwater.writers.eviction import delete_pod, mark_disrupted
from slackwater.writers.node_patches import patch_nodes
from slackwater.writers.progress import NodeEvent, Recorder, Reporter, move_event, record_events
from slackwater.writers.room import make_room
from slackwater.writers.surges import put_back

Roles = dict[str, Role | None]


def apply_roles(
    client: Client,
    goal: RolesGoal,
    reporter: Reporter,
    *,
    neighbours: Collection[str] = (),
    live: LiveCluster | None = None,
    record: Recorder | None = None,
) -> RolesGoal:
    """Return the goal as it was achieved. `neighbours` are the contexts whose demand also ends a drain.

    With the watcher's `live` cluster, a reclaim reads nothing before it writes. `record` takes the Events of reclaims
    and plain writes, for a caller that posts them later.
    """
    if not goal.pending:
        return goal
    if _run_by_katalyst(client, goal.pool.name, live):
        raise SlackwaterError(f"cluster {client.context}: Katalyst's controller now runs the pool {goal.pool.name}")
    roles: Roles = dict(goal.roles)
    write = partial(_write, client, goal, reporter, record or partial(record_events, client, reporter=reporter))
    if reclaims := [step for step in goal.pending if step.action is Action.RECLAIM]:
        reporter.progress(f"reclaiming {listed([step.node for step in reclaims])}")
        end_offline_work = partial(_end_offline_work, client, goal, reclaims, reporter, live)
        known = live.known_nodes((step.node for step in reclaims), goal.pool) if live else ()
        roles |= write(reclaims, known=known, then=end_offline_work)
    if writes := [step for step in goal.pending if step.action not in (Action.RECLAIM, Action.DRAIN)]:
        reporter.progress(f"writing the roles of {counted(len(writes), 'node')}")
        fenced = (step.node for step in writes if step.action is Action.UNFENCE)
        roles |= write(writes, known=live.known_nodes(fenced, goal.pool) if live else ())
    admitted = admit(client, goal.pending, reporter)
    if not live and (freed := [step for step in admitted if not step.makes_room]):
        # Without a watcher, nothing else would take these fences off until the next run.
        try:
            await_admitted(client, freed, reporter, seconds=max(step.frees_in for step in freed))
        finally:
            open_to_all(client, [step.node for step in freed])
    left_over = {step.node for step in goal.pending if step.reattach}
    pods = read_pods_on(client, left_over).pods
    put_back(client, [pod for pod in pods if pod.spec.node_name in left_over and is_surged(pod)])
    cluster = live or live_cluster(client)
    make_room(cluster.cache, goal, reporter, admitted=admitted, is_watched=live is not None)
    if loans := [step for step in goal.pending if step.action is Action.DRAIN]:
        roles |= Drain(cluster, goal, loans, reporter, neighbours=neighbours, is_watched=live is not None).run()
    achieved = {node: role for node, role in roles.items() if role}
    return replace(goal, pool=replace(goal.pool, formerly=()), roles=achieved, pending=())


def release_pool(client: Client, goal: RolesGoal, reporter: Reporter) -> None:
    """Stop managing a pool's nodes, on destroy or when the pool has left git. No pod is evicted.

    The nodes are found by their live marks and labels, since Pulumi's state may be behind after a killed run.
    """
    state = read_state(client, (NODES, PODS))
    keep_online_label = needs_online_label(state, goal.pool.keys)
    handed_back = _run_by_katalyst(client, goal.pool.name)

    def edit(node: Node) -> NodePatch | None:
        if not _is_in_pool(node, goal):
            return None
        if handed_back:
            unfence = unfence_patch(node)
            mark = {MARK: None} if MARK in node.metadata.annotations else {}
            return dataclasses.replace(unfence, annotations=unfence.annotations | mark)
        return release_patch(node, keys=goal.pool.keys, keep_online_label=keep_online_label)

    released = patch_nodes(client, [node.name for node in state.nodes if edit(node)], edit).written
    if staying := put_back(client, [pod for node in released for pod in state.pods_on(node) if is_surged(pod)]):
        reporter.warn(f"a rollout still needs {listed(staying)} outside the ReplicaSet; delete each once that is done")
    message = f"The stack {goal.stack} no longer has the pool {goal.pool.name}"
    record_events(client, (NodeEvent(node, "Released", message) for node in released.values()), reporter)


def _end_offline_work(
    client: Client, goal: RolesGoal, steps: Sequence[Step], reporter: Reporter, live: LiveCluster | None, roles: Roles
) -> None:
    """End the pods that the plan named. The next reclaim ends one that has landed since, if it must."""
    online = {step.node: step for step in steps if (role := roles[step.node]) and role.serves_online}
    state = live.pods_on(online) if live else read_pods_on(client, online)
    grace = goal.pool.rails.at(datetime.now(UTC)).reclaim_grace
    unmarked: dict[str, str] = {}

    def end(pod: Pod) -> None:
        try:
            if not pod.metadata.deletion_timestamp:
                mark_disrupted(client, pod)
        except ClusterError as error:  # online pods wait, so the pod goes all the same
            unmarked[pod.key] = error.cause
        delete_pod(client, pod, longest_grace=grace if online[pod.spec.node_name].urgent else None)

    offline = (pod for node in online for pod in offline_work(state, node, keys=goal.pool.keys))
    concurrently(end, [pod for pod in offline if pod.key in online[pod.spec.node_name].victims])
    if unmarked:
        pods = sorted(unmarked)
        reporter.warn(f"{listed(pods)} went without the condition DisruptionTarget: {unmarked[pods[0]]}")


def _write(
    client: Client,
    goal: RolesGoal,
    reporter: Reporter,
    record: Recorder,
    steps: Sequence[Step],
    *,
    known: Sequence[Node] = (),
    then: Callable[[Roles], None] | None = None,
) -> Roles:
    """Patch the nodes and return their roles. `then` runs before the Events are recorded, which is less urgent."""
    by_node, now = {step.node: step for step in steps}, datetime.now(UTC)
    can_delete = any(taint.effect == "NoExecute" for taint in goal.pool.keys.taints)
    node_pods = read_pods_on(client, [step.node for step in steps if step.tainted and can_delete])

    def edit(node: Node) -> NodePatch | None:
        step, role = by_node[node.name], goal.roles.get(node.name)
        is_taken = role is not None and belongs_elsewhere(node, goal.pool, stack=goal.stack)
        if step.action is not Action.UNFENCE and (is_taken or current_role(node, goal.pool) not in (step.role, role)):
            reporter.warn(f"{node.name} is left as it is: another run has moved it since the plan")
            return None
        wanted = patch_for(node, step, goal, now=now)
        if step.next_loan and goal.drains:
            wanted = wanted.keeping_fence()
        if not (lost := deleted_by_taints(node_pods, node.name, wanted.add_taints, keys=goal.pool.keys)):
            return wanted
        reporter.warn(f"{node.name} goes without its taint, which would delete {listed([pod.key for pod in lost])}")
        return patch_for(node, replace(step, tainted=False), goal, now=now) if role and role.serves_online else None

    edited = patch_nodes(client, list(by_node), edit, known=known)
    roles: Roles = {
        **{name: goal.roles.get(name) for name in edited.written},
        **{name: current_role(node, goal.pool) for name, node in edited.declined.items()},
        **dict.fromkeys(edited.gone),
    }
    try:
        if then:
            then(roles)
    finally:
        written = ((node, by_node[name]) for name, node in edited.written.items())
        record([move_event(node, step, goal) for node, step in written if _is_a_move(node, step)])
    return roles


def _is_a_move(node: Node, step: Step) -> bool:
    """Making room has an Event of its own, and the fence that keeps room is part of its reclaim."""
    ends_room_fence = step.action is Action.UNFENCE and has_room_fence(node)
    return bool(step.reason) and not (step.makes_room or ends_room_fence)


def _run_by_katalyst(client: Client, pool: str, live: LiveCluster | None = None) -> bool:
    found = live.cache.informer(TIDE_POOLS).objects.get(pool) if live else client.get(TIDE_POOLS, pool)
    return found is not None and FINALIZER in found.metadata.finalizers


def _is_in_pool(node: Node, goal: RolesGoal) -> bool:
    """A fence counts first: after a pool's rename, a node that is being drained keeps its old mark until its switch."""
    if record := Fence.read(node) or NodeRoleMark.read(node):
        return (record.stack, record.pool) == (goal.stack, goal.pool.name)
    return node.metadata.labels.get(POOL_LABEL) == goal.pool.name
