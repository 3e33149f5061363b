"""The Mid resources, Koordinator's priority classes, and which pods live on Mid."""

from slackwater.kube.pods import Pod, Resources, effective_requests
from slackwater.kube.quantity import milli

MID_CPU = "kubernetes.io/mid-cpu"
MID_MEMORY = "kubernetes.io/mid-memory"
CLASS_LABEL = "koordinator.sh/priority-class"
PROD_PRIORITY = 9000

PROD_CLASS = "koord-prod"
MID_CLASS = "koord-mid"
_BATCH_CLASS = "koord-batch"
_FREE_CLASS = "koord-free"
_LOWER_CLASSES = (MID_CLASS, _BATCH_CLASS, _FREE_CLASS)
_BY_THOUSAND = {9: PROD_CLASS, 7: MID_CLASS, 5: _BATCH_CLASS, 3: _FREE_CLASS}
_BY_QOS = {"BE": _BATCH_CLASS, "LSE": PROD_CLASS, "LSR": PROD_CLASS, "LS": PROD_CLASS, "SYSTEM": PROD_CLASS}
_MID_OF = {"cpu": MID_CPU, "memory": MID_MEMORY}


def asks_for_mid(pod: Pod) -> bool:
    for container in pod.spec.containers + pod.spec.init_containers:
        requests = container.resources.requests
        limits = container.resources.limits
        if MID_CPU in requests or MID_MEMORY in requests or MID_CPU in limits or MID_MEMORY in limits:
            return True
    return False


def is_mid_pod(pod: Pod) -> bool:
    """Whether the pod lives on Mid. A production pod that takes a little, as for a sidecar, does not."""
    if not asks_for_mid(pod):
        return False
    if (pod.spec.priority or 0) < 0 or priority_class(pod) != PROD_CLASS:
        return True
    asked = effective_requests(pod.spec)
    return any(asked.get(mid, -1) >= asked.get(ordinary, 0) for ordinary, mid in _MID_OF.items())


def is_marked_production(pod: Pod) -> bool:
    """Whether its label or its priority says so. A pod that merely has limits is Prod to Koordinator, but not here."""
    label = pod.metadata.labels.get(CLASS_LABEL)
    return label == PROD_CLASS or (label not in _LOWER_CLASSES and (pod.spec.priority or 0) >= PROD_PRIORITY)


def priority_class(pod: Pod) -> str:
    labels = pod.metadata.labels
    # Even an invalid label takes precedence over spec.priority.
    named = labels.get(CLASS_LABEL, _BY_THOUSAND.get((pod.spec.priority or 0) // 1000))
    if named in (PROD_CLASS, *_LOWER_CLASSES):
        return named
    if by_qos := _BY_QOS.get(labels.get("koordinator.sh/qosClass", "")):
        return by_qos
    return _BATCH_CLASS if _is_best_effort(pod) else PROD_CLASS


def _is_best_effort(pod: Pod) -> bool:
    if pod.status.qos_class:
        return pod.status.qos_class == "BestEffort"
    containers = pod.spec.containers + pod.spec.init_containers
    parts = [pod.spec.resources or Resources(), *(container.resources for container in containers)]
    asked = (quantities for part in parts for quantities in (part.requests, part.limits))
    return not any(milli(quantities.get(resource, 0)) > 0 for quantities in asked for resource in _MID_OF)
