"""The watcher's clusters: a cache for each, and the proof that a context still leads to the stack's own cluster."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection

from slackwater.declaration.model import Declaration
from slackwater.engine.identity import recorded_ids, require_own_cluster
from slackwater.engine.runner import Engine
from slackwater.errors import SlackwaterError
from slackwater.history.reader import HistoryReader
from slackwater.kube.api.client import Client
from slackwater.kube.api.clock import Clock
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.snapshot import read_live
from slackwater.watch.dependencies import Dependencies
from slackwater.writers.live import LiveCluster

_SECONDS_FOR_THE_STATE = 10


class Clusters:
    """Safe to share between threads."""

    def __init__(self, deps: Dependencies) -> None:
        self._deps, self._histories, self.usage = deps, HistoryReader(), deps.usage()
        self._live: dict[str, LiveCluster] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def get(self, context: str) -> LiveCluster:
        with self._locks[context]:
            if context not in self._live:
                self._live[context] = LiveCluster(self._deps.cache(self._deps.new_client(context)))
            return self._live[context]

    def read(self, declaration: Declaration) -> Snapshot:
        """Return a snapshot that is as fresh as lists would give."""
        return read_live(
            declaration,
            clients=self._current_client,
            reader=lambda client, kinds: self.get(client.context).cache.read(kinds),
            history=self._histories,
            usage=self.usage,
        )

    def keep_only(self, contexts: Collection[str]) -> None:
        for context in self._live.keys() - contexts:
            self._drop(context)

    def _current_client(self, context: str) -> Client:
        """Read the kubeconfig again, and start a new cache if the context now has another server."""
        client = self._deps.new_client(context)
        if self.get(context).client.server != client.server:
            self._drop(context)
        return client

    def _drop(self, context: str) -> None:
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
