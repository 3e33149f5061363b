"""Each node's Mid pods and production pods, and what they request."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from slackwater.kube.mid import MID_CLASS, PROD_CLASS, is_mid_pod, priority_class
from slackwater.kube.mid import asks_for_mid as asks_for_mid
from slackwater.kube.pods import Pod
from slackwater.kube.quantity import Amounts
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import controller_of
from slackwater.kube.usage import history_key
from slackwater.mid.node_metrics import RESOURCES


class MidPods:
    def __init__(self, state: ClusterState) -> None:
        self._state = state

    def high_priority_requests(self, node: str, resource: str) -> int:
        return self._high_priority_requests[resource].get(node, 0)

    def holding_mid(self, node: str) -> Sequence[Pod]:
        return self._holders.get(node, ())

    def production_and_mid(self, node: str) -> tuple[list[Pod], list[Pod]]:
        """Without koordlet, a pod that asks for no Mid counts as production, whatever its class."""
        mid = {pod.key: pod for pod in self.holding_mid(node) if is_mid_pod(pod)}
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
        return [pod for pod in self._state.pods_on(node) if asks_for_mid(pod) or priority_class(pod) == MID_CLASS]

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
            if group.example.status.phase in ("Running", "Pending") and priority_class(group.example) == PROD_CLASS:
                for resource, by_node in totals.items():
                    amount = group.requests.get(resource, 0)
                    for node in group.nodes:
                        by_node[node] = by_node.get(node, 0) + amount
        return totals


def _revision(pod: Pod) -> tuple[str, ...]:
    """A Deployment has a ReplicaSet for each revision. A StatefulSet and a DaemonSet label their pods."""
    owner = controller_of(pod)
    return history_key(pod), owner.name if owner else "", pod.metadata.labels.get("controller-revision-hash", "")
