"""The watcher's clusters: a cache for each, and the proof that a context still leads to the stack's own cluster."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from slackwater.declaration.model import Declaration
from slackwater.engine.identity import recorded_ids, require_own_cluster
from slackwater.engine.runner import Engine
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client
from slackwater.kube.api.clock import Clock
from slackwater.kube.api.discovery import Discovery
from slackwater.kube.api.informer import Listener
from slackwater.kube.objects import Kind, LiveObject
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.kube.workloads import LiveWorkload
from slackwater.observe.live import LiveCluster
from slackwater.observe.snapshot import read_live
from slackwater.plan.reclaim_only import is_reclaim_due
from slackwater.watch.dependencies import Dependencies
from slackwater.watch.election import lease_contexts

_SECONDS_FOR_THE_STATE = 10


class Clusters:
    """Safe to share between threads."""

    def __init__(self, deps: Dependencies, listener: Listener) -> None:
        """The listener hears every cluster."""
        self.histories = deps.history()
        self.usage = deps.usage()
        self._deps = deps
        self._listener = listener
        self._live: dict[str, LiveCluster] = {}
        self._discoveries: dict[str, Discovery] = {}
        self._listed: dict[str, set[Kind[Any]]] = {}
        """By context, the propagated kinds that the last snapshot had."""
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def get(self, context: str) -> LiveCluster:
        with self._locks[context]:
            if context not in self._live:
                cache = self._deps.cache(self._deps.new_client(context))
                cache.listeners.append(self._listener)
                self._live[context] = LiveCluster(cache)
            return self._live[context]

    def read(self, declaration: Declaration, *, proven: bool) -> Snapshot:
        """Return a snapshot of the caches. If `proven`, it is as fresh as lists would give."""
        listed: defaultdict[str, set[Kind[Any]]] = defaultdict(set)

        def read_cache(client: Client, kinds: Collection[Kind[Any]]) -> ClusterState:
            listed[client.context].update(kind for kind in kinds if kind.view in (LiveObject, LiveWorkload))
            cache = self.get(client.context).cache
            return cache.read(kinds) if proven else cache.glance(kinds)

        if proven:
            self._discoveries.clear()
        snapshot = read_live(
            declaration,
            clients=self._current_client,
            reader=read_cache,
            discoveries=self._discovery,
            history=self.histories,
            usage=self.usage,
            is_reclaim_due=is_reclaim_due,
        )
        for context, kinds in listed.items():
            self.get(context).cache.release(self._listed.get(context, set()) - kinds)
            self._listed[context] = kinds
        return snapshot

    def can_open(self, declaration: Declaration) -> bool:
        """Whether the kubeconfig has any of its contexts that hold a Lease. Without one, no other commit is learnt."""
        for context in lease_contexts(declaration):
            with suppress(SlackwaterError):
                self._deps.new_client(context)
                return True
        return False

    def keep_only(self, contexts: Collection[str]) -> None:
        for context in self._live.keys() - contexts:
            self._drop(context)

    def _current_client(self, context: str) -> Client:
        """Read the kubeconfig again, and start a new cache if the context now has another server."""
        client = self._deps.new_client(context)
        if self.get(context).client.server != client.server:
            self._drop(context)
        return client

    def _discovery(self, client: Client) -> Discovery:
        discovery = self._discoveries.setdefault(client.context, Discovery(self.get(client.context).client))
        discovery.forget_lacking()
        return discovery

    def _drop(self, context: str) -> None:
        self._discoveries.pop(context, None)
        self._listed.pop(context, None)
        if live := self._live.pop(context, None):
            live.cache.stop()


class Identities:
    """The clusters' IDs in Pulumi's state. They are read ahead of time, so that no reclaim waits for the backend."""

    def __init__(self, stack: str, engine: Callable[[Callable[[], bool]], Engine], clock: Clock) -> None:
        self._stack, self._engine, self._clock = stack, engine, clock
        self._recorded: dict[str, set[str]] | None = None
        self._was_tried, self._reading = False, threading.Lock()

    def refresh(self, *, unless_known: Collection[str] | None = None) -> None:
        """Read the state, unless it had all of these clusters. If that fails, what was known still holds."""
        with self._reading:
            if unless_known is None or self._recorded is None or not self._recorded.keys() >= set(unless_known):
                deadline = self._clock.monotonic() + _SECONDS_FOR_THE_STATE
                recorded = recorded_ids(self._engine(lambda: self._clock.monotonic() > deadline), self._stack)
                self._recorded, self._was_tried = self._recorded if recorded is None else recorded, True

    def require(self, name: str, state: ClusterState) -> None:
        """Raise unless the cluster is the stack's own."""
        if not self._was_tried:
            self.refresh(unless_known=())
        try:
            require_own_cluster(name, state, self._recorded, stack=self._stack)
        except SlackwaterError:
            self.refresh()  # an apply may have accepted a rebuilt cluster since
            require_own_cluster(name, state, self._recorded, stack=self._stack)
