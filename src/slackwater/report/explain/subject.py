"""Why one node or workload is as the plan has it."""

from collections.abc import Iterator

from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.yaml.validation import suggestion
from slackwater.errors import SlackwaterError
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.kube.workloads import WorkloadName, workload_of
from slackwater.plan.model import Plan
from slackwater.report.explain.federation import explain_workload
from slackwater.report.explain.mid import explain_mid
from slackwater.report.explain.tide import explain_node, explain_pods
from slackwater.text import printable


def explain(subject: str, plan: Plan, *, declaration: Declaration, snapshot: Snapshot) -> str:
    lines = (_workload if "/" in subject else _node)(subject, plan, declaration, snapshot)
    return "\n".join(map(printable, lines))


def _workload(key: str, plan: Plan, declaration: Declaration, snapshot: Snapshot) -> Iterator[str]:
    """A workload that the stack declares, or any that has a pod in one of its clusters. A pod's own name will do."""
    states = [(each, state) for each in declaration.clusters if (state := snapshot.reachable.get(each.name))]
    found: dict[tuple[str, WorkloadName], list[Pod]] = {}
    namespace, known = key.partition("/")[0], set(plan.workloads)
    for cluster, state in states:
        for pod in (pod for pod in state.pods if pod.metadata.namespace == namespace):
            known.add((workload := workload_of(pod)).key)
            if key in (workload.key, pod.key):
                found.setdefault((cluster.name, workload), []).append(pod)
    if not found and key not in plan.workloads:
        raise SlackwaterError(f"no workload {key!r} is declared, or has a pod; {suggestion(key, known)}")
    if key in plan.workloads:
        yield f"Workload {key}"
        yield from (f"  {line}" for line in explain_workload(plan.workloads[key]))
    for cluster, state in states:
        for (name, workload), pods in found.items():
            if name == cluster.name and (plan.clusters[name].pools or key not in plan.workloads):
                yield f"{workload} in the cluster {name}"
                yield from (f"  {line}" for line in explain_pods(pods, plan.clusters[name].pools, state, now=plan.now))


def _node(name: str, plan: Plan, declaration: Declaration, snapshot: Snapshot) -> Iterator[str]:
    """Node names are unique only within a cluster, so every node of that name is explained."""
    states = snapshot.reachable
    homes = [each for each in declaration.clusters if each.name in states and name in states[each.name].by_key(NODES)]
    if not homes:
        unread = sorted(snapshot.unreachable)
        raise SlackwaterError(
            f"no cluster has a node {name!r}"
            + (f", but {', '.join(unread)} could not be read" if unread else "; a workload is NAMESPACE/NAME")
        )
    for cluster in homes:
        yield f"Node {name} in the cluster {cluster.name}"
        yield from (f"  {line}" for line in _node_in(cluster, states[cluster.name], name, plan))


def _node_in(cluster: Cluster, state: ClusterState, node: str, plan: Plan) -> Iterator[str]:
    planned = plan.clusters[cluster.name]
    pools = {
        name: pool
        for name, pool in planned.pools.items()
        if node in pool.nodes or any(move.node == node for move in pool.moves)
    }
    for name, pool in pools.items():
        yield f"Pool {name}"
        yield from (f"  {line}" for line in explain_node(pool, node))
    if not pools:
        yield "In no pool of this stack"
    if planned.mid:
        yield "Mid"
        yield from (f"  {line}" for line in explain_mid(cluster, state, node, stack=plan.stack, now=plan.now))
    else:
        yield "No Mid values: the cluster declares no colocation settings"
