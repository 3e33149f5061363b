"""The entry point: finds the node or workload that the user named."""

from collections.abc import Iterator

from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.yaml.validation import suggestion
from slackwater.errors import SlackwaterError
from slackwater.kube.nodes import NODES
from slackwater.kube.object_kinds import short_key
from slackwater.kube.owners import Owners
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.kube.workloads import workload_of
from slackwater.plan.model import Plan
from slackwater.report.explain.federation import explain_workload
from slackwater.report.explain.mid import explain_mid
from slackwater.report.explain.objects import explain_object
from slackwater.report.explain.tide import explain_node, explain_pods
from slackwater.text import grouped, indented, printable


def explain(subject: str, plan: Plan, *, declaration: Declaration, snapshot: Snapshot) -> str:
    subject = short_key(subject)
    keys = [key for key in plan.whole_objects if subject in (key, key.partition(" ")[2])]
    objects = [line for key in keys for line in (key, *indented(explain_object(plan.objects[key])))]
    try:
        lines = [*(_workload if "/" in subject else _node)(subject, plan, declaration, snapshot), *objects]
    except SlackwaterError:
        if not (lines := objects):
            raise
    return "\n".join(map(printable, lines))


def _workload(key: str, plan: Plan, declaration: Declaration, snapshot: Snapshot) -> Iterator[str]:
    """Explain a declared workload, or any workload with a pod in the stack's clusters. `key` may name a pod."""
    namespace = key.partition("/")[0]
    clusters = [each.name for each in declaration.clusters if each.name in snapshot.reachable]
    owners = {cluster: Owners(snapshot.reachable[cluster]) for cluster in clusters}
    pods = [
        (cluster, owners[cluster].name_of(pod), pod)
        for cluster in clusters
        for pod in snapshot.reachable[cluster].pods
        if pod.metadata.namespace == namespace
    ]
    found = grouped(
        ((cluster, workload), pod)
        for cluster, workload, pod in pods
        if key in (workload.key, workload_of(pod).key, pod.key)
    )
    if not found and key not in plan.workloads:
        known = {*plan.workloads, *plan.whole_objects, *(workload.key for _, workload, _ in pods)}
        raise SlackwaterError(f"no workload {key!r} is declared, or has a pod; {suggestion(key, known)}")
    if key in plan.workloads:
        yield f"Workload {key}"
        yield from indented(explain_workload(plan.workloads[key]))
    for (cluster, workload), own_pods in found.items():
        if (pools := plan.clusters[cluster].pools) or key not in plan.workloads:
            yield f"{workload} in the cluster {cluster}"
            yield from indented(explain_pods(own_pods, pools, snapshot.reachable[cluster], now=plan.now))


def _node(name: str, plan: Plan, declaration: Declaration, snapshot: Snapshot) -> Iterator[str]:
    """Explain every node of this name, since names are unique only within a cluster."""
    states = snapshot.reachable
    homes = [each for each in declaration.clusters if each.name in states and name in states[each.name].by_key(NODES)]
    if not homes:
        unread = ", ".join(sorted(snapshot.unreachable))
        hint = f", but {unread} could not be read" if unread else "; a workload is NAMESPACE/NAME"
        raise SlackwaterError(f"no cluster has a node {name!r}{hint}")
    for cluster in homes:
        yield f"Node {name} in the cluster {cluster.name}"
        yield from indented(_node_in(cluster, states[cluster.name], name, plan))


def _node_in(cluster: Cluster, state: ClusterState, node: str, plan: Plan) -> Iterator[str]:
    planned = plan.clusters[cluster.name]
    pools = {
        name: pool
        for name, pool in planned.pools.items()
        if node in pool.nodes or any(move.node == node for move in pool.moves)
    }
    for name, pool in pools.items():
        yield f"Pool {name}"
        yield from indented(explain_node(pool, node))
    if not pools:
        yield "In no pool of this stack"
    if planned.mid:
        yield "Mid"
        moves = (move for pool in plan.written.clusters[cluster.name].pools.values() for move in pool.moves)
        moved = {move.node: move.to_role is not None and not move.to_role.serves_online for move in moves}
        yield from indented(explain_mid(cluster, state, node, stack=plan.stack, now=plan.now, moved=moved))
    else:
        yield "No Mid values: the cluster declares no colocation settings"
