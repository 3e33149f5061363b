"""One kubelet for all nodes. It reads the same annotations as the sandbox's."""

import math

from tests.simulation.cluster.objects import (
    GPU,
    Json,
    annotations_of,
    is_active,
    is_ready,
    is_terminating,
    moment,
    namespace_of,
    node_of,
    timestamp,
)
from tests.simulation.cluster.store import Change, Store
from tests.simulation.runtime.kernel import KERNEL

START_AFTER = "sandbox.slackwater.dev/start-after"
STOP_AFTER = "sandbox.slackwater.dev/stop-after"
FINISH_AFTER = "example.com/finish-after"
DEVICE_PLUGIN = "device-plugin"
"""The namespace of the DaemonSet without whose pod a node has no GPU."""
PLUGIN_GPUS = "example.com/gpus"
"""On a node: how many GPUs the device plugin finds."""

_SECONDS_TO_REACT = 0.1


class Kubelet:
    def __init__(self, store: Store) -> None:
        self.broken: set[str] = set()
        """The namespaces whose new pods do not become ready, as when their registry is down."""
        self._store = store
        self._stuck: list[Json] = []
        store.listeners.append(self._hear)

    def set_ready(self, pod: Json, *, ready: bool) -> None:
        if (pod := self._store.newest(pod)) and is_active(pod) and is_ready(pod) != ready:
            condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": timestamp()}
            self._store.patch(pod, {"status": {"phase": "Running", "conditions": [condition]}})

    def mend(self, namespace: str) -> None:
        self.broken.discard(namespace)
        stuck = self._stuck
        self._stuck = []
        for pod in stuck:
            self._start(pod)

    def _hear(self, change: Change) -> None:
        if change.plural != "pods":
            return
        old, pod = change.old, change.new
        if namespace_of(old or pod) == DEVICE_PLUGIN:
            KERNEL.call_later(_SECONDS_TO_REACT, self._report_gpus, node_of(pod or old))
        if pod is None or not node_of(pod):
            return
        if not (old and node_of(old)):
            KERNEL.call_later(_SECONDS_TO_REACT, self._admit, pod)
        if is_terminating(pod) and pod["metadata"]["deletionTimestamp"] != old["metadata"].get("deletionTimestamp"):
            seconds = min(_delay(pod, STOP_AFTER), moment(pod["metadata"]["deletionTimestamp"]) - KERNEL.now)
            KERNEL.call_later(max(seconds, _SECONDS_TO_REACT), lambda: self._store.delete(pod, grace=0))

    def _admit(self, pod: Json) -> None:
        if not self._store.newest(pod):
            return
        unready = {"type": "Ready", "status": "False", "lastTransitionTime": timestamp()}
        self._store.patch(pod, {"status": {"startTime": timestamp(), "conditions": [unready]}})
        # The pods that a history begins with have long been running.
        KERNEL.call_later(_delay(pod, START_AFTER) if KERNEL.now >= 0 else 0, self._start, pod)

    def _start(self, pod: Json) -> None:
        if namespace_of(pod) in self.broken:
            self._stuck.append(pod)
            return
        self.set_ready(pod, ready=True)
        if FINISH_AFTER in annotations_of(pod):
            KERNEL.call_later(_delay(pod, FINISH_AFTER), self._finish, pod)

    def _finish(self, pod: Json) -> None:
        self.set_ready(pod, ready=False)
        if self._store.newest(pod):
            self._store.patch(pod, {"status": {"phase": "Succeeded"}})

    def _report_gpus(self, name: str) -> None:
        if not (node := self._store.get("nodes", name)):
            return
        has_plugin = any(node_of(pod) == name and is_ready(pod) for pod in self._store.all("pods", DEVICE_PLUGIN))
        found = annotations_of(node)[PLUGIN_GPUS]
        if has_plugin:
            self._store.patch(node, {"status": {"capacity": {GPU: found}, "allocatable": {GPU: found}}})
        elif GPU in node["status"]["capacity"]:
            self._store.patch(node, {"status": {"capacity": {GPU: "0"}, "allocatable": {GPU: "0"}}})


def _delay(pod: Json, annotation: str) -> float:
    written = annotations_of(pod).get(annotation, "0")
    return math.inf if written == "never" else float(written)
