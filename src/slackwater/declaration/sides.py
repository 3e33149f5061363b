"""Which pods are offline work. Only they opt in: every other pod is online."""

from slackwater.declaration.pools import TIDE, Label, PoolKeys
from slackwater.kube.pods import Pod
from slackwater.kube.selectors import NodeSelectorTerm

POD_TYPE_LABEL = f"{TIDE}pod-type"


def is_offline(pod: Pod, keys: PoolKeys) -> bool:
    """By its label, by selecting lent nodes, or by tolerating their taint by its key.

    The toleration alone does not count on a DaemonSet's pod, or on one that also names or selects the online side.
    """
    if (pod_type := pod.metadata.labels.get(POD_TYPE_LABEL)) in ("online", "offline"):
        return pod_type == "offline"
    if requires(pod, keys.offline_label):
        return True
    named = {toleration.key for toleration in pod.spec.tolerations}
    if keys.evict_online_taint.key not in named or keys.online_taint_key in named:
        return False
    return not (is_daemon(pod) or requires(pod, keys.online_label))


def is_daemon(pod: Pod) -> bool:
    controller = pod.metadata.controller
    return controller is not None and controller.kind == "DaemonSet"


def requires(pod: Pod, label: Label) -> bool:
    """Whether the pod can run only on nodes that have the label."""

    def demands(term: NodeSelectorTerm) -> bool:
        wanted = label.key, "In", (label.value,)
        return any((each.key, each.operator, each.values) == wanted for each in term.match_expressions)

    terms = pod.spec.required_nodes.node_selector_terms if pod.spec.required_nodes else ()
    return pod.spec.node_selector.get(label.key) == label.value or (bool(terms) and all(map(demands, terms)))
