"""One cluster's informers. Readers that must not act on old data have the cache prove that it is current."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.clock import REAL_CLOCK, Clock
from slackwater.kube.api.informer import Informer, Listener
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind, Object, ObjectT
from slackwater.kube.state import ClusterState

_WATCH_SECONDS = 60
_URGENT_WATCH_SECONDS = 5
_CLOSE_WATCH_SECONDS = 1


class ClusterCache:
    """Safe to share between threads. An informer starts when its kind is first asked for."""

    def __init__(self, client: Client, clock: Clock = REAL_CLOCK) -> None:
        self.client, self._clock = client, clock
        self.lock = threading.Condition()
        """No object changes while this is held. Listeners are called under it, so they must be quick."""
        self.listeners: list[Listener] = []
        self._informers: dict[Kind[Any], Informer[Any]] = {}
        self._urgent: set[Kind[Any]] = set()
        self._close: Counter[Kind[Any]] = Counter()
        self._stopped = False

    def informer(self, kind: Kind[ObjectT]) -> Informer[ObjectT]:
        with self.lock:
            if kind not in self._informers:
                self._informers[kind] = Informer(
                    self.client, kind, self._tell, seconds=self._seconds(kind), progress=self.lock, clock=self._clock
                )
                if not self._stopped:
                    self._start(self._informers[kind])
            return self._informers[kind]

    def objects(self, kinds: Iterable[Kind[Any]]) -> dict[Kind[Any], list[Any]]:
        with self.lock:
            return {kind: list(self.informer(kind).objects.values()) for kind in kinds}

    def watch_urgently(self, kinds: Collection[Kind[Any]]) -> None:
        """Notice within seconds, from now on, if a watch of these kinds has died."""
        with self.lock:
            self._urgent.update(kinds)
            self._retime(kinds)

    @contextmanager
    def watching_closely(self, kinds: Collection[Kind[Any]]) -> Iterator[None]:
        """Meanwhile, these kinds are proven current every second."""
        with self.lock:
            self._close.update(kinds)
            self._retime(kinds)
        try:
            yield
        finally:
            with self.lock:
                self._close.subtract(kinds)
                self._retime(kinds)

    def confirm(self, kinds: Collection[Kind[Any]], *, since: float) -> None:
        """Wait until the kinds are proven to hold every change made before `since`. Raise if one cannot be read."""
        with self.watching_closely(kinds):
            informers = [self.informer(kind) for kind in kinds]
            for informer in (each for each in informers if each.error and each.failed_at < since):
                informer.restart()
            self.wait_until(
                lambda: (
                    any(each.failed_at >= since for each in informers)
                    or all(each.current_at >= since for each in informers)
                )
            )
        for informer in informers:
            if informer.current_at < since:
                raise informer.error or ClusterError(self.client.context, "it is no longer watched")

    def read(self, kinds: Collection[Kind[Any]]) -> ClusterState:
        """Return a state that is no older than a list would be.

        Watches also end on time where an API server has lost its etcd, or etcd was restored from a backup. A direct
        read of something that changes often shows that.
        """
        began = self._clock.monotonic()
        probes = [(kind, probe, self._version_of(kind, probe)) for kind, probe in self._probes(kinds)]
        self.confirm(kinds, since=began)
        if any(live != probe.metadata.resource_version and self._holds(kind, probe) for kind, probe, live in probes):
            began = self._clock.monotonic()
            self.restart(with_list=True)
            self.confirm(kinds, since=began)
        return ClusterState(self.objects(kinds))

    def wait_until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        with self.lock:
            self.lock.wait_for(lambda: self._stopped or condition(), seconds)
            return condition()

    def restart(self, *, with_list: bool = False) -> None:
        with self.lock:
            for informer in self._informers.values():
                informer.restart(with_list=with_list)

    def stop(self) -> None:
        with self.lock:
            self._stopped = True
            for informer in self._informers.values():
                informer.stop()
            self.lock.notify_all()

    def _start(self, informer: Informer[Any]) -> None:
        threading.Thread(target=informer.run, daemon=True).start()

    def _tell(self, kind: Kind[Any], key: str, old: object, new: object) -> None:
        for listener in self.listeners:
            listener(kind, key, old, new)

    def _seconds(self, kind: Kind[Any]) -> int:
        if self._close[kind]:
            return _CLOSE_WATCH_SECONDS
        return _URGENT_WATCH_SECONDS if kind in self._urgent else _WATCH_SECONDS

    def _retime(self, kinds: Iterable[Kind[Any]]) -> None:
        for kind in kinds:
            informer = self.informer(kind)
            before, informer.seconds = informer.seconds, self._seconds(kind)
            if informer.seconds < before:
                informer.restart()

    def _probes(self, kinds: Collection[Kind[Any]]) -> Iterator[tuple[Kind[Any], Object]]:
        if LEASES in kinds and (renewed := [each for each in self.objects([LEASES])[LEASES] if each.spec.renew_time]):
            yield LEASES, max(renewed, key=lambda lease: lease.spec.renew_time.timestamp())
        if NODES in kinds:
            yield from ((NODES, node) for node in self.objects([NODES])[NODES][:1])

    def _version_of(self, kind: Kind[Any], cached: Object) -> str | None:
        live = self.client.get(kind, cached.name, namespace=cached.metadata.namespace)
        return live.metadata.resource_version if live else None

    def _holds(self, kind: Kind[Any], item: Object) -> bool:
        return self.informer(kind).objects.get(item.key) is item
