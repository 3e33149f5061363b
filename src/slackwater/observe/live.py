"""A cluster as it is now: its informer cache, and the reclaim index that the cache feeds.

Under `watch`, one of these for each cluster serves the reclaimer, the drains and the full runs.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from slackwater.declaration.pools import Pool
from slackwater.errors import SlackwaterError
from slackwater.kube.api.cache import ClusterCache
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.informer import Listener
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.tide.model.marks import FENCE_TAINT, room_fence
from slackwater.tide.model.pods import may_be_demand
from slackwater.tide.planner import LOAN_KINDS, OPTIONAL_KINDS, TIDE_KINDS
from slackwater.tide.state.index import ClusterIndex

RECLAIM_KINDS = tuple(kind for kind in TIDE_KINDS if kind not in (*LOAN_KINDS, *OPTIONAL_KINDS))
"""Only what a reclaim needs, so that a fault in any other kind cannot keep a node lent."""
_SECONDS_FOR_FIRST_LISTS = 30
_SECONDS_FOR_OPTIONAL_KINDS = 3
_SECONDS_FOR_ANOTHER_PLAN = 60

_ResultT = TypeVar("_ResultT")


class LiveCluster:
    def __init__(self, cache: ClusterCache) -> None:
        self.cache = cache
        self.client = cache.client
        self._index: ClusterIndex | None = None
        self._updates: dict[str, tuple[Pod | None, Pod | None]] = {}
        """For each pod that has changed since the last plan: what the index holds, and what it should."""
        self._planning = threading.Lock()

    def plan(self, planner: Callable[[ClusterState, ClusterIndex], _ResultT]) -> _ResultT:
        """Call a planner on the cache as it is, which needs no request. Raise if nodes or pods cannot be read.

        The state has every kind of `TIDE_KINDS` that has been listed, and of the pods only those that the index picks.
        """
        if not self._planning.acquire(timeout=_SECONDS_FOR_ANOTHER_PLAN):
            raise SlackwaterError(f"cluster {self.client.context}: an earlier plan has not ended")
        try:
            index = self._index = self._index or self._start_index()
            return planner(self._catch_up(index), index)
        finally:
            self._planning.release()

    def known_nodes(self, names: Iterable[str], pool: Pool) -> list[Node]:
        """Return those of the nodes that `patch_nodes` need not read, since all their taints are ours."""
        nodes, ours = map(self.cache.informer(NODES).objects.get, names), {FENCE_TAINT, *pool.keys.taints}
        return [node for node in nodes if node and set(node.spec.taints) <= {*ours, room_fence(node.name)}]

    def pods_on(self, nodes: Collection[str]) -> ClusterState:
        return ClusterState({PODS: [pod for pod in self.cache.objects([PODS])[PODS] if pod.spec.node_name in nodes]})

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        with self.cache.lock:
            self.cache.listeners.append(listener)
        try:
            yield
        finally:
            with self.cache.lock:
                self.cache.listeners.remove(listener)

    def _catch_up(self, index: ClusterIndex) -> ClusterState:
        informers = {kind: self.cache.informer(kind) for kind in TIDE_KINDS}
        for kind in RECLAIM_KINDS:
            error = informers[kind].error
            if error and (kind in (NODES, PODS) or not informers[kind].has_listed):
                raise error
        with self.cache.lock:
            listed = [kind for kind, informer in informers.items() if informer.has_listed and kind is not PODS]
            objects = self.cache.objects(listed)
            updates = self._updates
            self._updates = {}
        for key, (old, new) in updates.items():
            index.update(key, old, new)
        return index.state(objects)

    def _start_index(self) -> ClusterIndex:
        cache = self.cache
        informers = {kind: cache.informer(kind) for kind in TIDE_KINDS}

        def have_answered(kinds: Sequence[Kind[Any]]) -> bool:
            return all(informers[kind].has_listed or informers[kind].error for kind in kinds)

        if not cache.wait_until(lambda: have_answered(RECLAIM_KINDS), _SECONDS_FOR_FIRST_LISTS):
            raise ClusterError(self.client.context, "its first lists have not ended")
        cache.wait_until(lambda: have_answered(OPTIONAL_KINDS), _SECONDS_FOR_OPTIONAL_KINDS)
        with cache.lock:
            self._updates = {key: (None, pod) for key, pod in informers[PODS].objects.items()}
            cache.listeners.insert(0, self._hear)
        return ClusterIndex()

    def _hear(self, kind: Kind[Any], key: str, old: Any, new: Any) -> None:
        """Keep one entry for each pod, so that the backlog stays small even if no plan ever comes to read it."""
        if kind is not PODS:
            return
        indexed, _ = self._updates.pop(key, (old, None))
        if indexed or new:
            self._updates[key] = (indexed, new)


@cache
def live_cluster(client: Client) -> LiveCluster:
    """Return the cluster's one cache in this process."""
    return LiveCluster(ClusterCache(client))


def is_new_demand(kind: Kind[Any], old: Any, new: Any) -> bool:
    return kind is PODS and new is not None and may_be_demand(new) and not (old and may_be_demand(old))
