"""Simulates one kubelet for all nodes: it starts bound pods, probes them, lets them exit, and stops deleted ones."""

import math
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from datetime import UTC, datetime
from http import HTTPStatus
from ipaddress import IPv4Network
from itertools import count
from typing import Any

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.pods import PODS, Pod
from slackwater.sandbox.agents.exits import exit_code, is_restarted, run_time
from slackwater.sandbox.description import RUN_FOR, START_AFTER, STOP_AFTER, UNREADY

_POD_HAS_CHANGED = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
_POD_NETWORK = IPv4Network("10.128.0.0/9")
"""Nothing listens at these addresses. A pod needs one to be an endpoint of a Service."""
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_FAILS_PROBE = f"the pod has the annotation {UNREADY}"


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting_since: dict[tuple[str, str], float] = {}
        self._restarts: Counter[str] = Counter()
        self._addresses = (str(_POD_NETWORK[number]) for number in count(1))

    def step(self, pods: Sequence[Pod], hook_jobs: Set[str]) -> float:
        """Make the changes that are due, and return the seconds until the next one is."""
        now = time.monotonic()
        waiting = {(pod.metadata.uid, change): pod for pod in pods for change in _awaited_changes(pod)}
        self._waiting_since = {key: self._waiting_since.get(key, now) for key in waiting}
        soonest = math.inf
        for (uid, change), pod in waiting.items():
            wait = run_time(pod, hook_jobs) if change == RUN_FOR else delay(pod, change)
            left = self._waiting_since[uid, change] + wait - now
            if change == STOP_AFTER and (deadline := pod.metadata.deletion_timestamp) and left < math.inf:
                left = min(left, (deadline - datetime.now(UTC)).total_seconds())
            if left > 0:
                soonest = min(soonest, left)
                continue
            try:
                self._make(change, pod)
            except ClusterError as error:
                if not error.status:
                    raise
                if error.status not in _POD_HAS_CHANGED:  # one refused pod must not hold up the others
                    print(error, file=sys.stderr)
                    soonest = min(soonest, 1.0)
        return soonest

    def _make(self, change: str, pod: Pod) -> None:
        if change == STOP_AFTER:
            self._stop(pod)
        elif change == START_AFTER:
            self._set_status(pod, _started(pod, next(self._addresses)))
        elif change == UNREADY:
            self._set_status(pod, _probed(pod, restarts=self._restarts[pod.metadata.uid]))
        elif is_restarted(pod):
            self._restart(pod)
        else:
            self._exit(pod)

    def _restart(self, pod: Pod) -> None:
        """The Job controller counts these restarts against `backoffLimit`."""
        uid = pod.metadata.uid
        running = _probed(pod, restarts=self._restarts[uid] + 1)
        self._set_status(pod, {"containerStatuses": running["containerStatuses"]})
        self._restarts[uid] += 1
        del self._waiting_since[uid, RUN_FOR]

    def _exit(self, pod: Pod) -> None:
        self._set_status(pod, _exited(pod, restarts=self._restarts[pod.metadata.uid]))
        if pod.metadata.deletion_timestamp:
            self._remove(pod)

    def _set_status(self, pod: Pod, status: dict[str, Any]) -> None:
        self._client.request(
            "PATCH",
            PODS.path(pod.name, namespace=pod.metadata.namespace, subresource="status"),
            query={"fieldManager": "kubelet"},
            body={"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status},
            content_type="application/strategic-merge-patch+json",
        )

    def _stop(self, pod: Pod) -> None:
        """A deleted pod stays Ready while it stops. As on a real node, it ends before its object is removed."""
        if not pod.finished:
            self._set_status(pod, {"phase": "Failed", "conditions": _readiness(reason="PodFailed")})
        self._remove(pod)

    def _remove(self, pod: Pod) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
        self._client.request("DELETE", PODS.path(pod.name, namespace=pod.metadata.namespace), body=options)


def _awaited_changes(pod: Pod) -> Iterator[str]:
    # A running pod always awaits its exit, so that an annotation that is added later counts from its start too.
    if pod.status.phase == "Running":
        yield RUN_FOR
    if change := next_change(pod):
        yield change


def next_change(pod: Pod) -> str | None:
    """Whether the pod is yet to start, to stop or to change its readiness, as the annotation that steers that."""
    if not pod.spec.node_name:
        return None
    if pod.metadata.deletion_timestamp:
        return STOP_AFTER
    if pod.status.phase == "Pending":
        return START_AFTER
    # A pod that something else has made unready, such as the loss of its node, stays so.
    has_failed_probe = any(condition.message == _FAILS_PROBE for condition in pod.status.conditions)
    return UNREADY if not pod.finished and has_failed_probe != _fails_probe(pod) else None


def delay(pod: Pod, annotation: str) -> float:
    if annotation == UNREADY:
        return 0
    try:
        return float(pod.metadata.annotations.get(annotation, 0))
    except ValueError:  # "never"
        return math.inf


def timestamp() -> str:
    return datetime.now(UTC).strftime(_TIME_FORMAT)


def _fails_probe(pod: Pod) -> bool:
    return pod.metadata.annotations.get(UNREADY) == "true"


def _started(pod: Pod, address: str) -> dict[str, Any]:
    now = timestamp()
    status = _probed(pod, restarts=0)
    for condition in ("PodScheduled", "Initialized"):
        status["conditions"].append({"type": condition, "status": "True", "lastTransitionTime": now})
    return status | {"phase": "Running", "startTime": now, "podIP": address, "podIPs": [{"ip": address}]}


def _probed(pod: Pod, *, restarts: int) -> dict[str, Any]:
    is_ready = not _fails_probe(pod)
    running = {"running": {"startedAt": _start_time(pod)}}
    return {
        "conditions": _readiness() if is_ready else _readiness(reason="ContainersNotReady", message=_FAILS_PROBE),
        "containerStatuses": _container_statuses(pod, running, is_ready=is_ready, restarts=restarts),
    }


def _exited(pod: Pod, *, restarts: int) -> dict[str, Any]:
    code = exit_code(pod)
    times = {"startedAt": _start_time(pod), "finishedAt": timestamp()}
    terminated = {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", **times}}
    return {
        "phase": "Failed" if code else "Succeeded",
        "conditions": _readiness(reason="PodFailed" if code else "PodCompleted"),
        "containerStatuses": _container_statuses(pod, terminated, is_ready=False, restarts=restarts),
    }


def _container_statuses(pod: Pod, state: dict[str, Any], *, is_ready: bool, restarts: int) -> list[dict[str, Any]]:
    status = {"image": "simulated", "imageID": "", "ready": is_ready, "restartCount": restarts, "state": state}
    return [{"name": container.name, **status} for container in pod.spec.containers]


def _start_time(pod: Pod) -> str:
    return pod.status.start_time.strftime(_TIME_FORMAT) if pod.status.start_time else timestamp()


def _readiness(*, reason: str | None = None, message: str | None = None) -> list[dict[str, Any]]:
    """The conditions of a pod that is ready, unless there is a `reason`. In a patch, `None` removes the old value."""
    state = {"status": str(not reason), "reason": reason, "message": message, "lastTransitionTime": timestamp()}
    return [{"type": condition, **state} for condition in ("ContainersReady", "Ready")]
