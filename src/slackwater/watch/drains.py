"""Follows the drains that a full run has left under way, from the events of a cluster's cache."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from slackwater.kube.api.cache import ClusterCache
from slackwater.kube.api.clock import Clock
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import Kind
from slackwater.kube.owners import Owners
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.kube.workloads import REPLICA_SETS, Replicated, workload_of
from slackwater.tide.model.marks import FENCE, Fence
from slackwater.watch.work_queue import Task


class OpenDrains:
    """Calls `on_progress` when a pod that a drain waits for becomes ready. No other pod brings a full run forward."""

    def __init__(self, stack: str, clock: Clock, on_progress: Task) -> None:
        self._stack = stack
        self._clock = clock
        self._on_progress = on_progress
        self._replica_sets: Mapping[str, Replicated] = {}
        self._fences: dict[str, Fence] = {}
        self._surged: dict[str, str] = {}
        """Each surged pod's workload. One that makes room for a waiting pod has no fence."""
        self._progress_at = -math.inf

    def start_from(self, cache: ClusterCache) -> None:
        """Call this under the cache's lock, and listen before releasing it."""
        self._replica_sets = cache.informer(REPLICA_SETS).objects
        self._fences = {}
        self._surged = {}
        for name, node in cache.informer(NODES).objects.items():
            self._hear_node(name, node)
        for key, pod in cache.informer(PODS).objects.items():
            self._hear_pod(key, pod, pod)

    def hear(self, kind: Kind[Any], key: str, old: Any, new: Any) -> None:
        if kind is NODES:
            self._hear_node(key, new)
        elif kind is PODS:
            self._hear_pod(key, old, new)

    def can_go_on(self, *, since: float) -> bool:
        """Whether a drain is under way, and a pod that it waits for has become ready since then."""
        return self._progress_at > since and bool(self._awaited())

    def seconds_overdue(self, now: datetime) -> dict[str, float]:
        """By pool, for how long a fence has outlived the time at which it was to be given up."""
        overdue: dict[str, float] = {}
        for fence in self._fences.copy().values():
            if fence.until and fence.until < now:
                overdue[fence.pool] = max(overdue.get(fence.pool, 0), (now - fence.until).total_seconds())
        return overdue

    def _hear_node(self, name: str, node: Node | None) -> None:
        fence = Fence.read(node) if node and FENCE in node.metadata.annotations else None
        if fence and fence.stack == self._stack:
            self._fences[name] = fence
        else:
            self._fences.pop(name, None)

    def _hear_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        if new and is_surged(new):
            self._surged[key] = self._workload_of(new)
        else:
            self._surged.pop(key, None)
        if not (new and (self._fences or self._surged)):
            return
        has_become_ready = new.ready and not (old and old.ready)
        if has_become_ready and self._workload_of(new) in self._awaited():
            self._progress_at = self._clock.monotonic()
            self._on_progress()

    def _workload_of(self, pod: Pod) -> str:
        replica_set = self._replica_sets.get(workload_of(pod).key)
        return str(Owners(ClusterState({REPLICA_SETS: [replica_set] if replica_set else []})).name_of(pod))

    def _awaited(self) -> set[str]:
        moved = {workload for fence in self._fences.copy().values() for workload in fence.moved}
        return moved.union(self._surged.copy().values())
