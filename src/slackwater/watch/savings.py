"""Counts what lending has saved and cost in one cluster, from the events of its informer cache.

Every replica keeps the sums current, and only the leader adds to the metrics, so a sum over replicas counts each second
and each eviction once. An event takes constant time, and a tick looks only at lent nodes whose pods have changed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import prometheus_client

from slackwater.declaration.pools import PoolKeys, is_offline
from slackwater.kube.api.clock import Clock
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS, Pod, effective_requests
from slackwater.kube.quantity import from_milli, milli
from slackwater.kube.surges import SURGE
from slackwater.observe.live import LiveCluster
from slackwater.tide.model.marks import NodeRoleMark, is_fenced, recorded_owner
from slackwater.tide.model.pods import belongs_to_node, may_be_demand
from slackwater.tide.model.roles import Role
from slackwater.watch.work_queue import WorkQueue
from slackwater.writers.eviction import RECLAIMED

_BY_POOL = ["cluster", "pool"]
LENT = prometheus_client.Counter("slackwater_lent_node_seconds", "Node-seconds lent to offline work.", _BY_POOL)
REQUESTED = prometheus_client.Counter(
    "slackwater_lent_requested_node_seconds", "The part of the node-seconds lent that offline pods requested.", _BY_POOL
)
EVICTIONS = prometheus_client.Counter(
    "slackwater_evictions", "Pods that loans and reclaims have ended.", [*_BY_POOL, "side"]
)
WAITED = prometheus_client.Counter(
    "slackwater_waited_pod_seconds", "Seconds for which online pods were unschedulable.", ["cluster"]
)

_TICK_SECONDS = 5.0
_TIME_TO_MAKE_ROOM = timedelta(minutes=1)


@dataclass(frozen=True)
class _PoolNode:
    node: Node
    pool: str
    keys: PoolKeys
    is_lent: bool = False
    made_room_at: datetime | None = None


class Savings:
    """The cache's lock guards all of its state."""

    def __init__(
        self,
        cluster: str,
        live: LiveCluster,
        *,
        stack: str,
        queue: WorkQueue,
        clock: Clock,
        is_leader: Callable[[], bool],
    ) -> None:
        self._cluster, self._cache, self._stack = cluster, live.cache, stack
        self._queue, self._clock, self._is_leader = queue, clock, is_leader
        self._nodes: dict[str, _PoolNode] = {}
        self._keys: dict[str, PoolKeys] = {}
        self._pods: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._lent, self._waiting = Counter[str](), set[str]()
        self._shares: dict[str, tuple[str, float]] = {}
        """For each lent node, its pool and how much of it is requested. An entry is dropped when it is out of date."""
        self._since = clock.monotonic()
        self._stopped, self._listening = False, ExitStack()
        WAITED.labels(cluster)
        with self._cache.lock:
            for name, node in self._cache.informer(NODES).objects.items():
                self._note_node(name, node)
            for key, pod in self._cache.informer(PODS).objects.items():
                self._note_pod(key, None, pod)
            self._listening.enter_context(live.listening(self._hear))
        self._last_tick = self._since
        queue.add(self._tick, after=_TICK_SECONDS)

    def close(self) -> None:
        self._listening.close()
        with self._cache.lock:
            self._stopped = True
            for metric in (LENT, REQUESTED, EVICTIONS, WAITED):
                metric.remove_by_labels({"cluster": self._cluster})

    def _tick(self) -> None:
        with self._cache.lock:
            if self._stopped:
                return
            self._queue.add(self._tick, after=_TICK_SECONDS)
            self._add_time()
            seconds, self._last_tick = self._since - self._last_tick, self._since
            lent = [name for name, each in self._nodes.items() if each.is_lent]
        requested: defaultdict[str, float] = defaultdict(float)
        for name in lent:
            with self._cache.lock:  # for one node at a time, so that no reclaim waits for the whole pass
                if name not in self._shares and (each := self._nodes.get(name)):
                    self._shares[name] = each.pool, self._requested_share(each)
                if found := self._shares.get(name):
                    requested[found[0]] += found[1]
        with self._cache.lock:
            for pool, nodes in requested.items() if self._is_counting() else ():
                REQUESTED.labels(self._cluster, pool).inc(nodes * seconds)

    def _is_counting(self) -> bool:
        """While a cluster cannot be read, its cache says nothing of what is lent."""
        is_broken = self._stopped or self._cache.informer(NODES).error or self._cache.informer(PODS).error
        return self._is_leader() and not is_broken

    def _add_time(self) -> None:
        """Count the time since the last call. Call it before the number of lent nodes or waiting pods changes."""
        now = self._clock.monotonic()
        seconds, self._since = now - self._since, now
        if self._is_counting():
            WAITED.labels(self._cluster).inc(len(self._waiting) * seconds)
            for pool, nodes in self._lent.items():
                LENT.labels(self._cluster, pool).inc(nodes * seconds)

    def _hear(self, kind: Kind[Any], key: str, old: Any, new: Any) -> None:
        if kind is NODES:
            self._add_time()
            self._note_node(key, new)
        elif kind is PODS:
            self._note_pod(key, old, new)
            if old and not old.metadata.deletion_timestamp:
                if new is None or new.metadata.uid != old.metadata.uid:
                    self._note_end(old)
                elif new.metadata.deletion_timestamp:
                    self._note_end(new)

    def _note_node(self, name: str, node: Node | None) -> None:
        self._shares.pop(name, None)
        if old := self._nodes.pop(name, None):
            self._lent[old.pool] -= old.is_lent
        if node and (new := self._pool_node(node)):
            if new.pool not in self._keys:
                self._start_at_zero(new.pool)
            self._nodes[name], self._keys[new.pool] = new, new.keys
            self._lent[new.pool] += new.is_lent

    def _pool_node(self, node: Node) -> _PoolNode | None:
        mark = NodeRoleMark.read(node)
        if not (owner := recorded_owner(node, mark)) or owner[0] != self._stack:
            return None
        if mark:
            return _PoolNode(node, mark.pool, mark.keys, mark.role is Role.OFFLINE, mark.made_room_at)
        # During its first drain, a node has a fence and no mark yet.
        return _PoolNode(node, owner[1], self._keys.get(owner[1], PoolKeys()))

    def _start_at_zero(self, pool: str) -> None:
        """`increase()` misses what a counter holds when it is first scraped."""
        LENT.labels(self._cluster, pool)
        REQUESTED.labels(self._cluster, pool)
        for side in ("online", "offline"):
            EVICTIONS.labels(self._cluster, pool, side)

    def _note_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        if old and (name := old.spec.node_name):
            self._shares.pop(name, None)
            del self._pods[name][key]
            if not self._pods[name]:
                del self._pods[name]
        if new and (name := new.spec.node_name):
            self._shares.pop(name, None)
            self._pods[name][key] = new
        waits = bool(new and may_be_demand(new) and not any(is_offline(new, keys) for keys in self._keys.values()))
        if waits != (key in self._waiting):
            self._add_time()
            self._waiting ^= {key}

    def _note_end(self, pod: Pod) -> None:
        """Count a pod that has begun to terminate, if its DisruptionTarget condition points to a loan or a reclaim."""
        if not (host := self._nodes.get(pod.spec.node_name)):
            return
        conditions = pod.status.conditions
        reasons = {each.reason for each in conditions if (each.type, each.status) == ("DisruptionTarget", "True")}
        made_room_at = host.made_room_at
        makes_room = made_room_at is not None and self._clock.now() - made_room_at < _TIME_TO_MAKE_ROOM
        makes_room |= SURGE in pod.metadata.annotations  # its replacement may have taken minutes to start
        is_ours = (
            RECLAIMED in reasons
            or ("EvictionByEvictionAPI" in reasons and (is_fenced(host.node) or makes_room))
            # Kubernetes also deletes the pods of a node that has failed.
            or ("DeletionByTaintManager" in reasons and host.node.ready)
        )
        if is_ours and self._is_leader() and not belongs_to_node(pod):
            side = "offline" if is_offline(pod, host.keys) else "online"
            EVICTIONS.labels(self._cluster, host.pool, side).inc()

    def _requested_share(self, host: _PoolNode) -> float:
        """Return the largest share of any one resource that the node's offline pods request."""
        requests = Counter[str]()
        for pod in self._pods.get(host.node.name, {}).values():
            if is_offline(pod, host.keys) and not (pod.finished or belongs_to_node(pod)):
                requests.update(effective_requests(pod.spec))
        sizes = {name: from_milli(name, milli(host.node.status.allocatable.get(name, 0))) for name in requests}
        return min(1.0, max((requests[name] / size for name, size in sizes.items() if size > 0), default=0.0))
