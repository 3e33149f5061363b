"""Pods that a pool's taints would end or keep out."""

from collections.abc import Iterator, Sequence

from slackwater.declaration.pools import TIDE, Pool
from slackwater.declaration.workloads import Workload
from slackwater.doctor.findings import Check, Finding
from slackwater.federation.replica import Replica
from slackwater.kube.nodes import Node
from slackwater.kube.pods import Pod
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import WorkloadName, workload_of
from slackwater.tide.tolerations import mismatches


def check_tolerations(pool: Pool, state: ClusterState, declared: Sequence[Workload]) -> Iterator[Finding]:
    """Judges the pods on the pool's nodes, those that wait for a node, and the workloads that may be sent here."""
    nodes = [node for node in state.nodes if has_labels(node.metadata.labels, pool.node_selector)]
    pods = [(workload_of(pod), pod) for node in nodes for pod in state.pods_on(node.name)]
    coming = [(workload_of(pod), pod) for pod in state.pods_on("")]
    coming += [(WorkloadName("Deployment", each.namespace, each.name), Replica(each).pod) for each in declared]
    pods += [(workload, pod) for workload, pod in coming if _may_land(pod, nodes, pool)]
    for each in mismatches(pool, pods):
        yield (Check.TOLERATIONS.fault if each.harmful else Check.TOLERATIONS.advice)(each.problem, each.remedy)


def _may_land(pod: Pod, nodes: Sequence[Node], pool: Pool) -> bool:
    """By its node selector, less the labels that come with a role."""
    roles = (pool.keys.online_label.key, pool.keys.offline_label.key, pool.keys.tide_label.key)
    selector = {key: value for key, value in pod.spec.node_selector.items() if not key.startswith((TIDE, *roles))}
    return any(has_labels(node.metadata.labels, selector) for node in nodes)
