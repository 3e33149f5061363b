"""Koordinator's priority classes, and what each node's pods request by class."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from slackwater.kube.pods import Pod, Resources, effective_requests
from slackwater.kube.quantity import Amounts, milli
from slackwater.kube.state import ClusterState
from slackwater.kube.usage import history_key
from slackwater.mid.marks import KEYS, MID_CPU, MID_MEMORY
from slackwater.mid.node_metrics import RESOURCES

_PROD, _MID, _BATCH, _FREE = "koord-prod", "koord-mid", "koord-batch", "koord-free"
CLASS_LABEL = "koordinator.sh/priority-class"
PROD_PRIORITY = 9000
_BY_THOUSAND = {9: _PROD, 7: _MID, 5: _BATCH, 3: _FREE}
_BY_QOS = {"BE": _BATCH, "LSE": _PROD, "LSR": _PROD, "LS": _PROD, "SYSTEM": _PROD}


class MidPods:
    def __init__(self, state: ClusterState) -> None:
        self._state = state

    def high_priority_requests(self, node: str, resource: str) -> int:
        return self._high_priority_requests[resource].get(node, 0)

    def holding_mid(self, node: str) -> Sequence[Pod]:
        return self._holders.get(node, ())

    def production_and_mid(self, node: str) -> tuple[list[Pod], list[Pod]]:
        """Without koordlet, a pod that asks for no Mid counts as production, whatever its class."""
        mid = {pod.key: pod for pod in self.holding_mid(node) if not is_mostly_ordinary(pod)}
        return [pod for pod in self._state.pods_on(node) if pod.key not in mid], list(mid.values())

    def revision_start(self, pod: Pod) -> datetime | None:
        """When the oldest pod of the same revision started, so that scaling up makes no revision look new."""
        return self._revision_starts.get(_revision(pod))

    @cached_property
    def _revision_starts(self) -> dict[tuple[str, ...], datetime]:
        starts: dict[tuple[str, ...], datetime] = {}
        for pod in self._state.pods:
            if started := pod.status.start_time:
                revision = _revision(pod)
                starts[revision] = min(started, starts.get(revision, started))
        return starts

    def requests(self, pod: Pod) -> Amounts:
        return self._requests[id(pod)]

    @cached_property
    def _requests(self) -> dict[int, Amounts]:
        groups = ((group.pods, group.requests) for group in self._state.pod_groups)
        return {id(pod): requests for pods, requests in groups for pod in pods}

    def at_risk(self, node: str) -> list[Pod]:
        """Return the pods that koordlet may evict when Mid is withdrawn."""
        return [pod for pod in self._state.pods_on(node) if asks_for_mid(pod) or priority_class(pod) == _MID]

    @cached_property
    def _holders(self) -> dict[str, list[Pod]]:
        holders: dict[str, list[Pod]] = {}
        for group in self._state.pod_groups:
            for pod in group.pods if asks_for_mid(group.example) else ():
                holders.setdefault(pod.spec.node_name, []).append(pod)
        return holders

    @cached_property
    def _high_priority_requests(self) -> dict[str, dict[str, int]]:
        totals: dict[str, dict[str, int]] = {resource: {} for resource in RESOURCES}
        for group in self._state.pod_groups:
            if group.example.status.phase in ("Running", "Pending") and priority_class(group.example) == _PROD:
                for resource, by_node in totals.items():
                    amount = group.requests.get(resource, 0)
                    for node in group.nodes:
                        by_node[node] = by_node.get(node, 0) + amount
        return totals


def priority_class(pod: Pod) -> str:
    labels = pod.metadata.labels
    # Even an invalid label takes precedence over spec.priority.
    named = labels.get(CLASS_LABEL, _BY_THOUSAND.get((pod.spec.priority or 0) // 1000))
    if named in (_PROD, _MID, _BATCH, _FREE):
        return named
    return _BY_QOS.get(labels.get("koordinator.sh/qosClass", "")) or (_BATCH if _best_effort(pod) else _PROD)


def is_marked_production(pod: Pod) -> bool:
    """Whether its label or its priority says so. A pod that merely has limits is Prod to Koordinator, but not here."""
    label = pod.metadata.labels.get(CLASS_LABEL)
    return label == _PROD or (label not in (_MID, _BATCH, _FREE) and (pod.spec.priority or 0) >= PROD_PRIORITY)


def is_mostly_ordinary(pod: Pod) -> bool:
    """Whether it is a production pod that takes a little Mid, as for a sidecar. A low class or priority says not."""
    if (pod.spec.priority or 0) < 0 or priority_class(pod) != _PROD:
        return False
    asked = effective_requests(pod.spec)
    return all(asked.get(key, -1) < asked.get(name, 0) for key, name in zip(KEYS, RESOURCES, strict=True))


def _revision(pod: Pod) -> tuple[str, ...]:
    """A Deployment has a ReplicaSet for each revision. A StatefulSet and a DaemonSet label their pods."""
    owner = pod.metadata.controller
    return history_key(pod), owner.name if owner else "", pod.metadata.labels.get("controller-revision-hash", "")


def _best_effort(pod: Pod) -> bool:
    if pod.status.qos_class:
        return pod.status.qos_class == "BestEffort"
    containers = pod.spec.containers + pod.spec.init_containers
    parts = [pod.spec.resources or Resources(), *(each.resources for each in containers)]
    asked = (quantities for part in parts for quantities in (part.requests, part.limits))
    return not any(milli(quantities.get(resource, 0)) > 0 for quantities in asked for resource in RESOURCES)


def asks_for_mid(pod: Pod) -> bool:
    for container in pod.spec.containers + pod.spec.init_containers:
        requests, limits = container.resources.requests, container.resources.limits
        if MID_CPU in requests or MID_MEMORY in requests or MID_CPU in limits or MID_MEMORY in limits:
            return True
    return False
