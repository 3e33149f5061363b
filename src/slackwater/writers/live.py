"""A cluster as it is now: its informer cache, and the reclaim index that the cache feeds.

Under `watch`, one of these for each cluster serves the reclaimer, the drains and the full runs.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from slackwater.declaration.pools import Pool
from slackwater.kube.api.cache import ClusterCache
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.informer import Listener
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.tide.model.marks import FENCE_TAINT
from slackwater.tide.model.pods import may_be_demand
from slackwater.tide.planner import LOAN_KINDS, OPTIONAL_KINDS, TIDE_KINDS
from slackwater.tide.state.index import ClusterIndex

RECLAIM_KINDS = tuple(kind for kind in TIDE_KINDS if kind not in (*LOAN_KINDS, *OPTIONAL_KINDS))
"""Only what a reclaim needs, so that a fault in any other kind cannot keep a node lent."""
_SECONDS_FOR_OPTIONAL_KINDS = 3

_ResultT = TypeVar("_ResultT")


class LiveCluster:
    def __init__(self, cache: ClusterCache) -> None:
        self.cache, self.client = cache, cache.client
        self._index: ClusterIndex | None = None
        self._updates: deque[tuple[str, Pod | None, Pod | None]] = deque()
        self._planning = threading.Lock()

    def plan(self, planner: Callable[[ClusterState, ClusterIndex], _ResultT]) -> _ResultT:
        """Call a planner on the cache as it is, which needs no request. Raise if nodes or pods cannot be read."""
        cache = self.cache
        with self._planning:
            index = self._index = self._index or self._start_index()
            informers = {kind: cache.informer(kind) for kind in (*RECLAIM_KINDS, *OPTIONAL_KINDS)}
            for kind in RECLAIM_KINDS:
                if (error := informers[kind].error) and (kind in (NODES, PODS) or not informers[kind].has_listed):
                    raise error
            with cache.lock:
                objects = cache.objects(
                    kind for kind, each in informers.items() if each.has_listed and kind is not PODS
                )
                updates = len(self._updates)
            for _ in range(updates):
                index.update(*self._updates.popleft())
            return planner(index.state(objects), index)

    def known_nodes(self, names: Iterable[str], pool: Pool) -> list[Node]:
        """Return those of the nodes that `patch_nodes` need not read, since all their taints are ours."""
        nodes, ours = map(self.cache.informer(NODES).objects.get, names), {FENCE_TAINT, *pool.keys.taints}
        return [node for node in nodes if node and ours.issuperset(node.spec.taints)]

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

    def _start_index(self) -> ClusterIndex:
        cache = self.cache
        cache.watch_urgently(RECLAIM_KINDS)

        def have_answered(kinds: Sequence[Kind[Any]]) -> bool:
            return all(each.has_listed or each.error for each in list(map(cache.informer, kinds)))

        have_answered(OPTIONAL_KINDS)  # starts their informers
        if not cache.wait_until(lambda: have_answered(RECLAIM_KINDS)):
            raise ClusterError(self.client.context, "it is no longer watched")
        cache.wait_until(lambda: have_answered(OPTIONAL_KINDS), _SECONDS_FOR_OPTIONAL_KINDS)
        with cache.lock:
            self._updates.extend((key, None, pod) for key, pod in cache.informer(PODS).objects.items())
            cache.listeners.insert(0, self._note)
        return ClusterIndex()

    def _note(self, kind: Kind[Any], key: str, old: Any, new: Any) -> None:
        if kind is PODS:
            self._updates.append((key, old, new))


@cache
def live_cluster(client: Client) -> LiveCluster:
    """Return the cluster's one cache in this process."""
    return LiveCluster(ClusterCache(client))


def is_new_demand(kind: Kind[Any], old: Any, new: Any) -> bool:
    return kind is PODS and new is not None and may_be_demand(new) and not (old and may_be_demand(old))
