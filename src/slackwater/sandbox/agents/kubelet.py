"""Simulates one kubelet for all nodes: it makes bound pods Ready, and removes deleted ones."""

import math
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.pods import PODS, Pod
from slackwater.sandbox.description import START_AFTER, STOP_AFTER

_POD_HAS_CHANGED = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting_since: dict[tuple[str, str], float] = {}

    def step(self, pods: Sequence[Pod]) -> float:
        """Start and stop the pods that are due, and return the seconds until the next one is."""
        now = time.monotonic()
        waiting = {(pod.metadata.uid, change): pod for pod in pods if (change := next_change(pod))}
        self._waiting_since = {key: self._waiting_since.get(key, now) for key in waiting}
        soonest = math.inf
        for (uid, change), pod in waiting.items():
            left = self._waiting_since[uid, change] + delay(pod, change) - now
            if (deadline := pod.metadata.deletion_timestamp) and left < math.inf:
                left = min(left, (deadline - datetime.now(UTC)).total_seconds())
            if left > 0:
                soonest = min(soonest, left)
                continue
            try:
                if change == STOP_AFTER:
                    self._stop(pod)
                else:
                    self._set_status(pod, _running(pod))
            except ClusterError as error:
                if not error.status:
                    raise
                if error.status not in _POD_HAS_CHANGED:  # one refused pod must not hold up the others
                    print(error, file=sys.stderr)
                    soonest = min(soonest, 1.0)
        return soonest

    def _set_status(self, pod: Pod, status: dict[str, Any]) -> None:
        self._client.request(
            "PATCH",
            PODS.path(pod.name, namespace=pod.metadata.namespace, subresource="status"),
            query={"fieldManager": "kubelet"},
            body={"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status},
            content_type="application/strategic-merge-patch+json",
        )

    def _stop(self, pod: Pod) -> None:
        if pod.metadata.finalizers and not pod.finished:  # a Job can keep its finalizer on until the pod has ended
            self._set_status(pod, {"phase": "Failed"})
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
        self._client.request("DELETE", PODS.path(pod.name, namespace=pod.metadata.namespace), body=options)


def next_change(pod: Pod) -> str | None:
    """Whether the pod is yet to start or to stop, as the annotation that delays that change."""
    if not pod.spec.node_name:
        return None
    if pod.metadata.deletion_timestamp:
        return STOP_AFTER
    return START_AFTER if pod.status.phase == "Pending" else None


def delay(pod: Pod, annotation: str) -> float:
    try:
        return float(pod.metadata.annotations.get(annotation, 0))
    except ValueError:  # "never"
        return math.inf


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _running(pod: Pod) -> dict[str, Any]:
    now = timestamp()
    started = {"image": "simulated", "imageID": "", "ready": True, "state": {"running": {"startedAt": now}}}
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [
            {"type": condition, "status": "True", "lastTransitionTime": now}
            for condition in ("PodScheduled", "Initialized", "ContainersReady", "Ready")
        ],
        "containerStatuses": [{"name": container.name, **started} for container in pod.spec.containers],
    }
