"""Tells when a cluster's controllers, scheduler and agents have nothing left to do."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from slackwater.kube.api.client import Client
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS, Pod
from slackwater.sandbox.agents.kubelet import delay, next_change
from slackwater.sandbox.agents.metrics import is_written, reports

# Nothing shows that the scheduler is about to retry a pod. Its back-off is a second at most, checked once a second.
_RETRY_SECONDS = 2.5


class Settling:
    """A pod that the scheduler or a quota refuses, or that is annotated never to start or stop, counts as settled."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._unbound: set[str] = set()
        self._unbound_since = time.monotonic()

    def is_done(self) -> bool:
        deployments, replica_sets = self._items("deployments"), self._items("replicasets")
        jobs, pods = self._items("jobs", api="apis/batch"), self._client.list(PODS)
        return (
            self._scheduler_has_had_its_turn(pods)
            and all(map(_is_observed, deployments))
            and all(map(_has_started, jobs))
            and all(map(_is_in_force, self._items("resourcequotas", api="api")))
            and _have_their_pods(replica_sets, pods)
            and all(map(_is_at_rest, pods))
            and is_written(self._client, reports(self._client.list(NODES), pods))
        )

    def _items(self, plural: str, *, api: str = "apis/apps") -> list[dict[str, Any]]:
        return list((self._client.get_json(f"/{api}/v1/{plural}") or {})["items"])

    def _scheduler_has_had_its_turn(self, pods: Sequence[Pod]) -> bool:
        unbound = {pod.metadata.uid for pod in pods if not pod.spec.node_name}
        if unbound != self._unbound:
            self._unbound, self._unbound_since = unbound, time.monotonic()
        return not unbound or time.monotonic() - self._unbound_since > _RETRY_SECONDS


def _is_observed(deployment: dict[str, Any]) -> bool:
    status = deployment["status"]
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    has_its_pods = status.get("replicas", 0) >= deployment["spec"]["replicas"]
    return bool(is_current and (has_its_pods or _is_held_by_a_quota(deployment)))


def _have_their_pods(replica_sets: Sequence[dict[str, Any]], pods: Sequence[Pod]) -> bool:
    active = [pod for pod in pods if not pod.finished and not pod.metadata.deletion_timestamp]
    owned = Counter(owner.uid for pod in active if (owner := pod.metadata.controller))
    missing = ((each, each["spec"]["replicas"] - owned[each["metadata"]["uid"]]) for each in replica_sets)
    return all(count == 0 or (count > 0 and _is_held_by_a_quota(each)) for each, count in missing)


def _is_held_by_a_quota(workload: dict[str, Any]) -> bool:
    conditions = workload["status"].get("conditions", ())
    return any(each["type"] == "ReplicaFailure" and "quota" in each.get("message", "") for each in conditions)


def _is_in_force(quota: dict[str, Any]) -> bool:
    """Admission goes by a quota's status, which its controller writes."""
    return bool(quota["status"].get("hard") == quota["spec"].get("hard"))


def _has_started(job: dict[str, Any]) -> bool:
    """A Job gets a status after its first pods. Do not wait for replacements, since its controller backs off."""
    return bool(job["status"] or job["spec"].get("suspend"))


def _is_at_rest(pod: Pod) -> bool:
    if pod.finished:  # it takes no room, however long its Job keeps a finalizer on it
        return True
    if change := next_change(pod):
        return delay(pod, change) == math.inf
    return bool(pod.spec.node_name) or any(condition.type == "PodScheduled" for condition in pod.status.conditions)
