"""Checks pools for empty or overlapping selectors, and for pods that their taints or other pods would displace."""

from collections.abc import Iterator, Sequence

from slackwater.declaration.model import Cluster
from slackwater.declaration.pools import TIDE, Pool, is_daemon, is_offline
from slackwater.declaration.workloads import DeclaredObject
from slackwater.declaration.yaml.validation import suggestion
from slackwater.doctor.findings import Check, Finding
from slackwater.federation.capacity.template import Replica
from slackwater.kube.owners import Owners
from slackwater.kube.pods import Pod
from slackwater.kube.selectors import LabelIndex
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import WorkloadName
from slackwater.plan.planner import shared_nodes
from slackwater.text import listed
from slackwater.tide.tolerations import mismatches

_HIGHEST_USER_PRIORITY = 1_000_000_000


def check_selectors(cluster: Cluster, state: ClusterState) -> Iterator[Finding]:
    for pool in cluster.pools:
        if not state.nodes_with(pool.node_selector):
            yield Check.POOLS.fault(
                f"the pool {pool.name} selects no node", _selector_remedy(pool.node_selector, state)
            )
    if shared := shared_nodes(cluster, state):
        pools = sorted({name for names in shared.values() for name in names})
        yield Check.POOLS.fault(
            f"the pools {' and '.join(pools)} select the same nodes, so nothing can be planned: {listed(list(shared))}",
            "narrow a nodeSelector, or relabel those nodes",
        )


def _selector_remedy(selector: dict[str, str], state: ClusterState) -> str:
    for key, value in selector.items():
        values = {node.metadata.labels[key] for node in state.nodes if key in node.metadata.labels}
        if not values:
            return f"no node has the label {key}; fix the nodeSelector, or label the nodes"
        if value not in values:
            return f"no node has {key}={value}; {suggestion(value, values)}"
    return "no node has all the labels of its nodeSelector; fix that, or label the nodes"


def check_tolerations(pool: Pool, state: ClusterState, declared: Sequence[DeclaredObject]) -> Iterator[Finding]:
    """Check the pods on the pool's nodes, pending pods, and the workloads that may be placed here."""
    nodes = state.nodes_with(pool.node_selector)
    labels = LabelIndex(nodes)
    pods = [pod for node in nodes for pod in state.pods_on(node.name)]
    pods += (pod for pod in state.pods_on("") if _may_run_in(pod, labels, pool))
    templates = (
        (WorkloadName(each.manifest["kind"], each.namespace, each.name), Replica(each.key, each.manifest).pod)
        for each in declared
    )
    for each in mismatches(pool, pods, [(name, pod) for name, pod in templates if _may_run_in(pod, labels, pool)]):
        yield (Check.TOLERATIONS.fault if each.harmful else Check.TOLERATIONS.advice)(each.problem, each.remedy)


def check_priorities(pool: Pool, state: ClusterState) -> Iterator[Finding]:
    """The scheduler preempts before it reports a pod unschedulable, so no reclaim can come first."""
    nodes = {node.name for node in state.nodes_with(pool.node_selector)}
    examples = (group.example for group in state.pod_groups if group.on(nodes))
    online = [pod for pod in examples if not (pod.finished or is_daemon(pod) or is_offline(pod, pool.keys))]
    lowest = min((pod.spec.priority or 0 for pod in online), default=0)
    # The cluster's own add-ons do not grow with demand.
    higher = (pod for pod in online if lowest < (pod.spec.priority or 0) <= _HIGHEST_USER_PRIORITY)
    owners = Owners(state)
    if names := sorted({str(owners.name_of(pod)) for pod in higher if pod.spec.preemption_policy != "Never"}):
        yield Check.POOLS.advice(
            f"while the pool {pool.name} lends nodes, {listed(names)} would preempt other services to outgrow headroom",
            "give their PriorityClasses `preemptionPolicy: Never`, so that their pods wait for a reclaim",
        )


def _may_run_in(pod: Pod, nodes: LabelIndex, pool: Pool) -> bool:
    """Match the pod's node selector, ignoring the labels that depend on a node's role."""
    roles = (pool.keys.online_label.key, pool.keys.offline_label.key, pool.keys.tide_label.key)
    selector = {key: value for key, value in pod.spec.node_selector.items() if not key.startswith((TIDE, *roles))}
    return bool(nodes.having(selector))
