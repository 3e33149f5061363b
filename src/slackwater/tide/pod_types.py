"""What a pod is to a pool: online, offline, or part of its node."""

from collections.abc import Iterable

from slackwater.declaration.pools import Label, PoolKeys
from slackwater.kube.pods import MIRROR, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import Taint, outlasts, tolerated
from slackwater.tide.roles import POD_TYPE_LABEL

# A label selector and a field selector, which narrow a request to the pods that may be demand.
ONLINE_PODS = f"{POD_TYPE_LABEL}=online"
UNBOUND_PODS = "spec.nodeName="


def is_online(pod: Pod) -> bool:
    return pod.metadata.labels.get(POD_TYPE_LABEL) == "online"


def is_offline(pod: Pod, keys: PoolKeys) -> bool:
    """Labelled offline, or made for lent nodes alone: it selects them, or tolerates their taint and not the other."""
    if pod_type := pod.metadata.labels.get(POD_TYPE_LABEL):
        return pod_type == "offline"
    tolerations = pod.spec.tolerations
    return pod.spec.node_selector.get(keys.offline_label.key) == keys.offline_label.value or (
        tolerated(keys.evict_online_taint, tolerations) and not tolerated(keys.evict_offline_taint, tolerations)
    )


def is_demand(pod: Pod) -> bool:
    """An online pod that the scheduler has refused."""
    refused = ("PodScheduled", "False", "Unschedulable")
    return (
        is_online(pod)
        and not (pod.spec.node_name or pod.metadata.deletion_timestamp)
        and any((condition.type, condition.status, condition.reason) == refused for condition in pod.status.conditions)
    )


def is_daemon(pod: Pod) -> bool:
    controller = pod.metadata.controller
    return controller is not None and controller.kind == "DaemonSet"


def is_static(pod: Pod) -> bool:
    controller = pod.metadata.controller
    return MIRROR in pod.metadata.annotations or (controller is not None and controller.kind == "Node")


def belongs_to_node(pod: Pod) -> bool:
    """It comes and goes with its node, and never needs a place elsewhere."""
    return is_daemon(pod) or is_static(pod)


def deleted_by(taint: Taint, pod: Pod) -> bool:
    """A static pod runs on: only its mirror in the API is deleted."""
    return taint.effect == "NoExecute" and not outlasts(taint, pod.spec.tolerations) and not is_static(pod)


def offline_work(state: ClusterState, node: str, *, keys: PoolKeys) -> list[Pod]:
    """The offline pods that a reclaim of the node ends. One that tolerates the reclaimed node's taint stays."""
    return [
        pod
        for pod in state.pods_on(node)
        if is_offline(pod, keys)
        and not (pod.metadata.deletion_timestamp or is_static(pod))
        and not outlasts(keys.evict_offline_taint, pod.spec.tolerations)
    ]


def victims(state: ClusterState, node: str, taints: Iterable[Taint], *, keys: PoolKeys) -> list[Pod]:
    """The pods, other than offline ones, that adding these taints would delete. Ask before any write that adds one."""
    return [
        pod
        for taint in taints
        for pod in state.pods_on(node)
        if deleted_by(taint, pod) and not (pod.metadata.deletion_timestamp or is_offline(pod, keys))
    ]


def selects(pod: Pod, label: Label) -> bool:
    """Whether the pod can only run, or by one of its terms asks to run, where the label's key is set."""
    required = pod.spec.required_nodes
    return label.key in pod.spec.node_selector or any(
        requirement.key == label.key and requirement.operator in ("In", "Exists")
        for term in (required.node_selector_terms if required else ())
        for requirement in term.match_expressions
    )


def needs_online_label(state: ClusterState, keys: PoolKeys) -> bool:
    """Whether a pool that goes must leave its nodes labelled online, because some pod selects the node type."""
    return any(selects(pod, keys.online_label) or selects(pod, keys.offline_label) for pod in state.pods)
