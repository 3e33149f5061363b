"""Pods that a pool's taints would end or keep out."""

from collections.abc import Iterator, Sequence

from slackwater.declaration.pools import TIDE, Pool
from slackwater.declaration.workloads import Workload
from slackwater.doctor.findings import Check, Finding
from slackwater.federation.replica import Replica
from slackwater.kube.nodes import Node
from slackwater.kube.pods import SAFE_TO_EVICT, Pod
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import Taint, outlasts
from slackwater.tide.pod_types import belongs_to_node, is_daemon, is_offline, is_online
from slackwater.tide.roles import POD_TYPE_LABEL
from slackwater.wording import listed


def check_tolerations(pool: Pool, state: ClusterState, declared: Sequence[Workload]) -> Iterator[Finding]:
    """Judges the pods on the pool's nodes, those that wait for a node, and the workloads that may be sent here."""
    nodes = [node for node in state.nodes if has_labels(node.metadata.labels, pool.node_selector)]
    on_the_pool = [(_owner(pod), pod) for node in nodes for pod in state.pods_on(node.name)]
    coming = [(_owner(pod), pod) for pod in state.pods_on("")]
    coming += [(f"Deployment {each.key}", Replica(each).pod) for each in declared]
    coming = [(owner, pod) for owner, pod in coming if _may_land(pod, nodes, pool)]
    lent, reclaimed = pool.keys.evict_online_taint, pool.keys.evict_offline_taint

    daemons = [
        (owner, pod)
        for owner, pod in on_the_pool
        if is_daemon(pod) and pod.metadata.annotations.get(SAFE_TO_EVICT) != "true"
    ]
    if owners := _lacking(daemons, lent, reclaimed):
        yield Check.TOLERATIONS.fault(
            f"no node of the pool {pool.name} is lent while it runs a pod of {owners}", _add(lent, reclaimed)
        )
    movable = [(owner, pod) for owner, pod in (*on_the_pool, *coming) if not belongs_to_node(pod)]
    if owners := _lacking([(owner, pod) for owner, pod in movable if is_online(pod)], reclaimed):
        yield Check.TOLERATIONS.fault(
            f"a node that the pool {pool.name} reclaims will not take the online pods of {owners}", _add(reclaimed)
        )
    if owners := _lacking([(owner, pod) for owner, pod in movable if is_offline(pod, pool.keys)], lent):
        yield Check.TOLERATIONS.fault(
            f"a node that the pool {pool.name} lends will not take the offline pods of {owners}", _add(lent)
        )
    untyped = {
        owner
        for owner, pod in on_the_pool
        if not (belongs_to_node(pod) or is_online(pod) or is_offline(pod, pool.keys))
    }
    if untyped:
        yield Check.TOLERATIONS.advice(
            f"the pool {pool.name} moves the pods of {listed(sorted(untyped))} to lend a node, "
            "but reclaims none when they wait, as they are not labelled online",
            f"label them {POD_TYPE_LABEL}: online, and {_add(reclaimed)}",
        )


def _may_land(pod: Pod, nodes: Sequence[Node], pool: Pool) -> bool:
    """By its node selector, less the labels that come with a role."""
    roles = (pool.keys.online_label.key, pool.keys.offline_label.key, pool.keys.tide_label.key)
    selector = {key: value for key, value in pod.spec.node_selector.items() if not key.startswith((TIDE, *roles))}
    return any(has_labels(node.metadata.labels, selector) for node in nodes)


def _lacking(pods: Sequence[tuple[str, Pod]], *taints: Taint) -> str:
    owners = {owner for owner, pod in pods if not all(outlasts(taint, pod.spec.tolerations) for taint in taints)}
    return listed(sorted(owners))


def _add(*taints: Taint) -> str:
    rows = (f"- {{key: {taint.key}, operator: Exists, effect: {taint.effect}}}" for taint in taints)
    return "\n".join(["put this first in their `tolerations`, with no tolerationSeconds:", *rows])


def _owner(pod: Pod) -> str:
    """What a person would edit."""
    metadata = pod.metadata
    if (controller := metadata.controller) is None:
        return f"Pod {pod.key}"
    deployment = controller.name.removesuffix(f"-{metadata.labels.get('pod-template-hash')}")
    kind, name = (controller.kind, controller.name) if deployment == controller.name else ("Deployment", deployment)
    return f"{kind} {metadata.namespace}/{name}"
