"""The operator's controls. They need one cluster, and neither git nor Pulumi."""

from datetime import UTC, datetime

from slackwater.kube.client import Client
from slackwater.kube.leases import LEASES, OUR_NAMESPACE, lease_time
from slackwater.kube.live import read_state
from slackwater.kube.nodes import NODES
from slackwater.tide import Action, Role, RolesGoal, Step
from slackwater.tide.edits import unfence_edit
from slackwater.tide.marked_pools import marked_pools
from slackwater.tide.marks import is_fenced, read_mark
from slackwater.tide.pause import PAUSE_LEASE, REASON
from slackwater.writers.node_edits import edit_nodes
from slackwater.writers.reporter import Reporter
from slackwater.writers.roles import apply_roles

_PAUSE = LEASES.path(PAUSE_LEASE, namespace=OUR_NAMESPACE)


def pause(client: Client, *, by: str, reason: str) -> None:
    """Also ends the drains under way: a node is switched only while it has its fence."""
    lease = {
        "apiVersion": LEASES.api_version,
        "kind": LEASES.name,
        "metadata": {"name": PAUSE_LEASE, "annotations": {REASON: reason}},
        "spec": {"holderIdentity": by, "renewTime": lease_time(datetime.now(UTC))},
    }
    client.apply(_PAUSE, lease)
    edit_nodes(client, [node.name for node in client.list(NODES) if is_fenced(node)], unfence_edit)


def resume(client: Client) -> bool:
    """Whether it was paused."""
    return client.delete(_PAUSE)


def reclaim_all(client: Client, reporter: Reporter) -> list[str]:
    """Bring back every lent node, whichever stack lent it, and return their names. Pause first."""
    state = read_state(client, [NODES])
    marks = {node.name: mark for node in state.nodes if (mark := read_mark(node))}
    reclaimed: list[str] = []
    for stack in sorted({mark.stack for mark in marks.values()}):
        for pool in marked_pools(state, stack=stack):
            ours = (node for node, mark in marks.items() if (mark.stack, mark.pool) == (stack, pool.name))
            lent = [node for node in ours if marks[node].role is Role.OFFLINE]
            steps = tuple(Step(node=node, role=Role.OFFLINE, action=Action.RECLAIM, tainted=True) for node in lent)
            goal = RolesGoal(stack=stack, pool=pool, roles=dict.fromkeys(lent, Role.ONLINE), pending=steps)
            reclaimed += [
                node for node, role in apply_roles(client, goal, reporter).roles.items() if role.serves_online
            ]
    return sorted(reclaimed)
