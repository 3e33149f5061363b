"""A whole cluster: the store, its server, and the controllers that each change wakes."""

from random import Random

from tests.simulation.cluster.controllers import CONTROLLERS
from tests.simulation.cluster.kubelet import Kubelet
from tests.simulation.cluster.objects import namespace_of
from tests.simulation.cluster.scheduler import Scheduler
from tests.simulation.cluster.server import Server
from tests.simulation.cluster.store import Change, Store
from tests.simulation.runtime.kernel import KERNEL

_SECONDS_TO_REACT = 0.05
_UNWATCHED = ("leases", "events", "tidenodepools", "customresourcedefinitions", "nodemetrics")


class Cluster:
    def __init__(self, random: Random, *, server: type[Server] = Server, controllers: tuple = CONTROLLERS) -> None:
        self.store = Store(random)
        self.server = server(self.store)
        self._controllers = controllers
        self.kubelet = Kubelet(self.store)
        self._scheduler = Scheduler(self.store, random)
        self._changed: dict[str, None] = {}
        self._must_schedule = False
        self.store.listeners.append(self._hear)

    def _hear(self, change: Change) -> None:
        if change.plural in _UNWATCHED:
            return
        if change.plural in ("pods", "nodes") and not self._must_schedule:
            self._must_schedule = True
            KERNEL.call_later(_SECONDS_TO_REACT, self._schedule)
        if change.plural == "nodes":
            for daemon_set in self.store.all("daemonsets"):
                self._wake(namespace_of(daemon_set))
        elif namespace := namespace_of(change.new or change.old):
            self._wake(namespace)

    def _wake(self, namespace: str) -> None:
        if namespace not in self._changed:
            self._changed[namespace] = None
            KERNEL.call_later(_SECONDS_TO_REACT, self._reconcile, namespace)

    def _reconcile(self, namespace: str) -> None:
        del self._changed[namespace]
        for plural, reconcile in self._controllers:
            for item in self.store.all(plural, namespace):
                if (newest := self.store.newest(item)) and (seconds := reconcile(self.store, newest)):
                    KERNEL.call_later(seconds, self._wake, namespace)

    def _schedule(self) -> None:
        self._must_schedule = False
        self._scheduler.run()
