"""Gives a pool's nodes their roles: reclaims first, then the other plain writes, then the drain."""

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from slackwater.errors import SlackwaterError
from slackwater.kube.client import Client, ClusterError
from slackwater.kube.nodes import Node
from slackwater.kube.pods import Pod
from slackwater.tide.drafts import belongs_elsewhere
from slackwater.tide.edits import NodeEdit, edit_for
from slackwater.tide.marks import current_role
from slackwater.tide.pod_types import offline_work, victims
from slackwater.tide.results import Action, RolesGoal, Step
from slackwater.tide.roles import Role
from slackwater.tide.surge import is_detached
from slackwater.wording import counted, listed
from slackwater.writers.drain import Drain
from slackwater.writers.events import move_event, record_events
from slackwater.writers.eviction import delete_pod, mark_disrupted, reattach
from slackwater.writers.making_room import make_room
from slackwater.writers.node_edits import edit_nodes
from slackwater.writers.nodes import concurrently, read_pods_on
from slackwater.writers.release import run_by_katalyst
from slackwater.writers.reporter import Reporter

Roles = dict[str, Role | None]


def apply_roles(client: Client, goal: RolesGoal, reporter: Reporter, *, neighbours: Collection[str] = ()) -> RolesGoal:
    """Return the goal as it was achieved. `neighbours` are the contexts whose demand also ends a drain."""
    if not goal.pending:
        return goal
    if run_by_katalyst(client, goal.pool.name):
        raise SlackwaterError(f"cluster {client.context}: Katalyst's controller now runs the pool {goal.pool.name}")
    roles: Roles = dict(goal.roles)
    if reclaims := [step for step in goal.pending if step.action is Action.RECLAIM]:
        reporter.progress(f"reclaiming {listed([step.node for step in reclaims])}")
        roles |= _write(
            client, goal, reclaims, reporter, then=partial(_end_offline_work, client, goal, reclaims, reporter)
        )
    if writes := [step for step in goal.pending if step.action not in (Action.RECLAIM, Action.DRAIN)]:
        reporter.progress(f"writing the roles of {counted(len(writes), 'node')}")
        roles |= _write(client, goal, writes, reporter)
    left_over = read_pods_on(client, [step.node for step in goal.pending if step.reattach]).pods
    concurrently(partial(reattach, client), filter(is_detached, left_over))
    make_room(client, goal, reporter)
    if loans := [step for step in goal.pending if step.action is Action.DRAIN]:
        roles |= Drain(client, goal, loans, reporter, neighbours=neighbours).run()
    achieved = {node: role for node, role in roles.items() if role}
    return replace(goal, pool=replace(goal.pool, formerly=()), roles=achieved, pending=())


def _end_offline_work(client: Client, goal: RolesGoal, steps: Sequence[Step], reporter: Reporter, roles: Roles) -> None:
    online = {step.node: step for step in steps if (role := roles[step.node]) and role.serves_online}
    state, grace = read_pods_on(client, online), goal.pool.rails.at(datetime.now(UTC)).reclaim_grace
    unmarked: dict[str, str] = {}

    def end(pod: Pod) -> None:
        try:
            if not pod.metadata.deletion_timestamp:
                mark_disrupted(client, pod)
        except ClusterError as error:  # online pods wait, so the pod goes all the same
            unmarked[pod.key] = error.cause
        delete_pod(client, pod, longest_grace=grace if online[pod.spec.node_name].urgent else None)

    concurrently(end, [pod for node in online for pod in offline_work(state, node, keys=goal.pool.keys)])
    if unmarked:
        pods = sorted(unmarked)
        reporter.warn(f"{listed(pods)} went without the condition DisruptionTarget: {unmarked[pods[0]]}")


def _write(
    client: Client,
    goal: RolesGoal,
    steps: Sequence[Step],
    reporter: Reporter,
    *,
    then: Callable[[Roles], None] | None = None,
) -> Roles:
    """`then` goes before the Events, which nothing waits for."""
    by_node, now = {step.node: step for step in steps}, datetime.now(UTC)
    can_delete = any(taint.effect == "NoExecute" for taint in goal.pool.keys.taints)
    tenants = read_pods_on(client, [step.node for step in steps if step.tainted and can_delete])

    def edit(node: Node) -> NodeEdit | None:
        step, role = by_node[node.name], goal.roles.get(node.name)
        is_taken = role is not None and belongs_elsewhere(node, goal.pool, stack=goal.stack)
        if step.action is not Action.UNFENCE and (is_taken or current_role(node, goal.pool) not in (step.role, role)):
            reporter.warn(f"{node.name} is left as it is: another run has moved it since the plan")
            return None
        wanted = edit_for(node, step, goal, now=now)
        if not (lost := victims(tenants, node.name, wanted.add_taints, keys=goal.pool.keys)):
            return wanted
        reporter.warn(f"{node.name} goes without its taint, which would delete {listed([pod.key for pod in lost])}")
        return edit_for(node, replace(step, tainted=False), goal, now=now) if role and role.serves_online else None

    edited = edit_nodes(client, list(by_node), edit)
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
        record_events(
            client,
            (move_event(node, step, goal) for node, step in written if step.reason and not step.makes_room),
            reporter,
        )
    return roles
