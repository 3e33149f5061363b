"""Koordinator's classes of pod, and what each class takes from a node."""

from collections import Counter
from collections.abc import Iterable, Iterator

from slackwater.kube.pods import Pod, Resources
from slackwater.kube.quantity import milli
from slackwater.kube.requests import effective_requests
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.mid.metrics import RESOURCES

_PROD, _MID, _BATCH, _FREE = "koord-prod", "koord-mid", "koord-batch", "koord-free"
_BY_THOUSAND = {9: _PROD, 7: _MID, 5: _BATCH, 3: _FREE}
_BY_QOS = {"BE": _BATCH, "LSE": _PROD, "LSR": _PROD, "LS": _PROD, "SYSTEM": _PROD}


def high_priority(pods: Iterable[Pod]) -> Iterator[Pod]:
    return (pod for pod in pods if pod.status.phase in ("Running", "Pending") and priority_class(pod) == _PROD)


def mid_holders(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if _asks_for_mid(pod)]


def mid_pods(pods: Iterable[Pod]) -> list[Pod]:
    """Those that koordlet may evict when Mid goes: by what they ask for, or by their class."""
    return [pod for pod in pods if _asks_for_mid(pod) or priority_class(pod) == _MID]


def requested(pods: Iterable[Pod]) -> Counter[str]:
    total: Counter[str] = Counter()
    for pod in pods:
        total.update(effective_requests(pod.spec))
    return total


def priority_class(pod: Pod) -> str:
    labels = pod.metadata.labels
    # A label that names no class still silences spec.priority.
    named = labels.get("koordinator.sh/priority-class", _BY_THOUSAND.get((pod.spec.priority or 0) // 1000))
    if named in (_PROD, _MID, _BATCH, _FREE):
        return named
    return _BY_QOS.get(labels.get("koordinator.sh/qosClass", "")) or (_BATCH if _best_effort(pod) else _PROD)


def _best_effort(pod: Pod) -> bool:
    if pod.status.qos_class:
        return pod.status.qos_class == "BestEffort"
    parts = [
        pod.spec.resources or Resources(),
        *(each.resources for each in pod.spec.containers + pod.spec.init_containers),
    ]
    asked = (quantities for part in parts for quantities in (part.requests, part.limits))
    return not any(milli(quantities.get(resource, 0)) > 0 for quantities in asked for resource in RESOURCES)


def _asks_for_mid(pod: Pod) -> bool:
    for container in pod.spec.containers + pod.spec.init_containers:
        requests, limits = container.resources.requests, container.resources.limits
        if MID_CPU in requests or MID_MEMORY in requests or MID_CPU in limits or MID_MEMORY in limits:
            return True
    return False
