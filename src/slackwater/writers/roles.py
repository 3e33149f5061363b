"""Gives a pool's nodes their roles: reclaims first, then the other plain writes, then the drain."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from slackwater.errors import SlackwaterError
from slackwater.kube.client import Client
from slackwater.kube.nodes import Node
from slackwater.tide.drafts import belongs_elsewhere
from slackwater.tide.edits import NodeEdit, edit_for
from slackwater.tide.marks import current_role
from slackwater.tide.pod_types import offline_work, victims
from slackwater.tide.results import Action, RolesGoal, Step
from slackwater.tide.roles import Role
from slackwater.wording import counted, listed
from slackwater.writers.drain import Drain
from slackwater.writers.eviction import delete_pod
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
        roles |= _reclaim(client, goal, reclaims, reporter)
    if writes := [step for step in goal.pending if step.action not in (Action.RECLAIM, Action.DRAIN)]:
        reporter.progress(f"writing the roles of {counted(len(writes), 'node')}")
        roles |= _write(client, goal, writes, reporter)
    if loans := [step for step in goal.pending if step.action is Action.DRAIN]:
        roles |= Drain(client, goal, loans, reporter, neighbours=neighbours).run()
    return replace(goal, roles={node: role for node, role in roles.items() if role}, pending=())


def _reclaim(client: Client, goal: RolesGoal, steps: Sequence[Step], reporter: Reporter) -> Roles:
    roles = _write(client, goal, steps, reporter)
    online = [node for node, role in roles.items() if role and role.serves_online]
    state = read_pods_on(client, online)
    ending = [pod for node in online for pod in offline_work(state, node, keys=goal.pool.keys)]
    concurrently(lambda pod: delete_pod(client, pod), ending)
    return roles


def _write(client: Client, goal: RolesGoal, steps: Sequence[Step], reporter: Reporter) -> Roles:
    by_node, now = {step.node: step for step in steps}, datetime.now(UTC)
    tenants = read_pods_on(client, [step.node for step in steps if step.tainted])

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
    return {
        **{name: goal.roles.get(name) for name in edited.written},
        **{name: current_role(node, goal.pool) for name, node in edited.declined.items()},
        **dict.fromkeys(edited.gone),
    }
