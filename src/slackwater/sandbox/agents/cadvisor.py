"""Simulates the scrapes of cAdvisor and kube-state-metrics, and makes up a week for each workload that appears."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from slackwater.kube.nodes import Node
from slackwater.kube.pods import Pod
from slackwater.kube.quantity import Amounts
from slackwater.kube.usage import CPU_SERIES, HOUR, HOURS, MEMORY_SERIES, OWNER_SERIES, history_key
from slackwater.sandbox.agents.usage import Usage, usual
from slackwater.sandbox.description import CADVISOR
from slackwater.sandbox.remote_write import STALE, Series, write

TARGETS_FILE = "cadvisor.json"
"""In the sandbox's `run` folder, once its Prometheus servers are up: a `Target` for each context."""
_SCRAPE_SECONDS = 5.0
# A pod's first scrape comes with this much of a past, so that its CPU has a rate at once.
_FIRST_SECONDS = 600


class Target(msgspec.Struct):
    url: str
    labels: dict[str, str]


@dataclass
class _Cgroup:
    labels: dict[str, str]
    owner: dict[str, str] | None
    used: Amounts
    cpu_seconds: float = 0

    def series(self, times: Sequence[float], *, since: float) -> Iterator[Series]:
        counter = self.cpu_seconds + (np.array(times) - since) * self.used["cpu"] / 1000
        self.cpu_seconds = counter[-1]
        yield Series({"__name__": CPU_SERIES, **self.labels}, times, counter)
        yield Series({"__name__": MEMORY_SERIES, **self.labels}, times, self.used["memory"])
        if self.owner:
            yield Series({"__name__": OWNER_SERIES, **self.owner}, times, 1)


class Cadvisor:
    def __init__(self, context: str, run: Path) -> None:
        self._context, self._file = context, run / TARGETS_FILE
        self._cgroups: dict[str, _Cgroup] = {}
        self._workloads: set[tuple[object, ...]] = set()
        self._ended: set[str] = set()
        self._scraped_at = 0.0

    def step(self, nodes: Sequence[Node], usage: Callable[[], Usage]) -> float:
        """Write one scrape, and return the seconds until the next."""
        if not self._file.exists():
            return 0.5
        if not (target := msgspec.json.decode(self._file.read_bytes(), type=dict[str, Target]).get(self._context)):
            return HOUR
        # In Prometheus's milliseconds, so that a counter's rate comes out exact.
        series = list(self._scrape(nodes, usage(), round(time.time(), 3)))
        write(target.url, (each._replace(labels={**each.labels, **target.labels}) for each in series))
        return _SCRAPE_SECONDS

    def _scrape(self, nodes: Sequence[Node], usage: Usage, now: float) -> Iterator[Series]:
        scraped = {node.name: node for node in nodes if node.metadata.annotations.get(CADVISOR) != "false"}
        running = [pod for pod in usage.running if pod.spec.node_name in scraped]
        cgroups = {pod.metadata.uid: _pod_cgroup(pod, pod.metadata.uid, usage.of_pod(pod)) for pod in running}
        totals = usage.by_node()
        for name, node in scraped.items():
            labels = _kubelet_labels(name) | {"id": "/", "instance": node.metadata.uid}
            cgroups[node.metadata.uid] = _Cgroup(labels, None, totals[name])
        # By size too, since `kubectl create deployment` makes pods with no requests until those are set.
        sizes = {(history_key(pod), *usual(pod).values()): pod for pod in running}
        for pod in (pod for key, pod in sizes.items() if key not in self._workloads):
            week = np.arange(now - HOURS * HOUR, now - _FIRST_SECONDS, 300).tolist()
            yield from _pod_cgroup(pod, f"before-{pod.metadata.uid}", usual(pod)).series(week, since=week[0])
        self._workloads.update(sizes)
        for uid, cgroup in cgroups.items():
            if known := self._cgroups.get(uid):
                cgroup.cpu_seconds = known.cpu_seconds
                yield from cgroup.series([now], since=self._scraped_at)
            else:
                # A series takes its samples in order, so one that comes back gets no past.
                times = [now] if uid in self._ended else np.linspace(now - _FIRST_SECONDS, now, 11).tolist()
                yield from cgroup.series(times, since=times[0])
        for uid in self._cgroups.keys() - cgroups.keys():
            self._ended.add(uid)
            yield from (each._replace(values=STALE) for each in self._cgroups[uid].series([now], since=now))
        self._cgroups, self._scraped_at = cgroups, now


def _pod_cgroup(pod: Pod, uid: str, used: Amounts) -> _Cgroup:
    names = {"namespace": pod.metadata.namespace, "pod": pod.name}
    labels = _kubelet_labels(pod.spec.node_name) | names | {"container": "main", "id": f"/kubepods/pod{uid}/main"}
    owner = pod.metadata.controller
    owned = {"owner_kind": owner.kind, "owner_name": owner.name, "owner_is_controller": "true"} if owner else {}
    return _Cgroup(labels, {"job": "kube-state-metrics", "uid": uid, **names, **owned}, used)


def _kubelet_labels(node: str) -> dict[str, str]:
    return {"job": "kubelet", "metrics_path": "/metrics/cadvisor", "node": node}
