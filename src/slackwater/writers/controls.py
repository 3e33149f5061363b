"""Writes that need neither git nor Pulumi: pause, resume, `reclaim --all` and the direct reclaim."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from slackwater.declaration.pools import Pool
from slackwater.kube.api.client import Client
from slackwater.kube.api.read import concurrently, read_pods_on, read_state
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE, lease_time
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.mid.plan import MidPlan
from slackwater.observe.live import LiveCluster
from slackwater.tide.model.leases import PAUSE_LEASE, PAUSE_REASON
from slackwater.tide.model.marks import NodeRoleMark, is_fenced, marked_pools
from slackwater.tide.model.node_patch import unfence_patch
from slackwater.tide.model.plan import Action, PoolPlan, RolesGoal, Step
from slackwater.tide.model.pods import offline_work
from slackwater.tide.model.roles import Role
from slackwater.writers.mid import apply_mid
from slackwater.writers.node_patches import patch_nodes
from slackwater.writers.progress import Recorder, Reporter
from slackwater.writers.roles import apply_roles
from slackwater.writers.surges import put_back

_PAUSE = LEASES.path(PAUSE_LEASE, namespace=OUR_NAMESPACE)


def pause(client: Client, *, by: str, reason: str) -> None:
    """Create the pause Lease and remove all fences, which ends every drain. Call `end_surges` afterwards."""
    lease = {
        "apiVersion": LEASES.api_version,
        "kind": LEASES.name,
        "metadata": {"name": PAUSE_LEASE, "annotations": {PAUSE_REASON: reason}},
        "spec": {"holderIdentity": by, "renewTime": lease_time(datetime.now(UTC))},
    }
    client.apply(_PAUSE, lease)
    patch_nodes(client, [node.name for node in client.list(NODES) if is_fenced(node)], unfence_patch)


def end_surges(client: Client) -> None:
    """Put every surged pod back. It lists all pods and may fail, so it comes after anything urgent."""
    put_back(client, filter(is_surged, client.list(PODS)))


def resume(client: Client) -> bool:
    """Delete the pause Lease, and return whether it existed."""
    return client.delete(_PAUSE)


def reclaim_all(client: Client, reporter: Reporter, *, stack: str) -> list[str]:
    """Bring back every offline node of the stack, and return their names. Pause first.

    That includes the offline reserve, and no node keeps a pool's taint, so every online pod can run as it did before.
    """
    state = read_state(client, [NODES])
    marks = {node.name: mark for node in state.nodes if (mark := NodeRoleMark.read(node))}
    reclaimed: list[str] = []
    for pool in marked_pools(state, stack=stack):
        ours = {node: mark for node, mark in marks.items() if (mark.stack, mark.pool) == (stack, pool.name)}
        offline = {node: mark.role for node, mark in ours.items() if not mark.role.serves_online}
        tainted = {node: mark.role for node, mark in ours.items() if mark.role.serves_online and mark.taints}
        pods = read_pods_on(client, offline)
        steps = [_reclaim(node, role, pods, pool) for node, role in offline.items()]
        steps += [Step(node=node, role=role, action=Action.WRITE) for node, role in tainted.items()]
        goal = RolesGoal(stack=stack, pool=pool, roles=tainted | dict.fromkeys(offline, Role.ONLINE))
        achieved = apply_roles(client, replace(goal, pending=tuple(steps)), reporter)
        online = [node for node in offline if node in achieved.roles and achieved.roles[node].serves_online]
        reclaimed += online
        # Offline pods could land until the nodes were written.
        named = {pod for step in steps for pod in step.victims}
        latest = read_pods_on(client, online)
        again = (_reclaim(node, Role.ONLINE, latest, pool) for node in online)
        apply_roles(client, replace(goal, pending=tuple(step for step in again if set(step.victims) - named)), reporter)
    return sorted(reclaimed)


def _reclaim(node: str, role: Role, state: ClusterState, pool: Pool) -> Step:
    victims = tuple(pod.key for pod in offline_work(state, node, keys=pool.keys))
    reason = "`slackwater reclaim --all` was run"
    return Step(node=node, role=role, action=Action.RECLAIM, urgent=True, victims=victims, reason=reason)


def write_reclaim_only(
    client: Client,
    pools: Iterable[PoolPlan],
    mid: MidPlan | None,
    reporter: Reporter,
    live: LiveCluster | None = None,
    record: Recorder | None = None,
) -> None:
    """Apply a reclaim-only plan with the provider's own writers, so that the next update finds no drift.

    One pool's failure is raised only after the other pools and Mid have been written.
    """
    try:
        concurrently(
            lambda goal: apply_roles(client, goal, reporter, live=live, record=record),
            [pool.goal for pool in pools if pool.goal.pending],
        )
    finally:
        if mid:
            apply_mid(client, mid.goal, progress=reporter.progress)
