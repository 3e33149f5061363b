"""One cluster's informers. Readers that must not act on old data have the cache prove that it is current."""

import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.clock import REAL_CLOCK, Clock
from slackwater.kube.api.informer import Informer, Listener
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind, Object, ObjectT
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState

# Each watch is a request, and one that has died in silence is noticed when it fails to end. Pods tell of demand.
_WATCH_SECONDS: dict[Kind[Any], int] = {PODS: 30, NODES: 120}
# They differ, so that the watches of all kinds do not end together.
_OTHER_WATCH_SECONDS = range(1800, 3600, 120)
_SECONDS_TO_CONFIRM = 30.0
_SECONDS_TO_LIST = 300.0
# Kubernetes' own components renew their Leases every few seconds.
_LONGEST_QUIET_OF_LEASES = 60.0


class ClusterCache:
    """Safe to share between threads. An informer starts when its kind is first asked for."""

    def __init__(self, client: Client, clock: Clock = REAL_CLOCK) -> None:
        self.client = client
        self.lock = threading.Condition()
        """No object changes while this is held. Listeners are called under it, so they must be quick."""
        self.listeners: list[Listener] = []
        self._clock = clock
        self._informers: dict[Kind[Any], Informer[Any]] = {}
        self._stopped = False

    def informer(self, kind: Kind[ObjectT]) -> Informer[ObjectT]:
        with self.lock:
            if kind not in self._informers:
                seconds = (
                    _WATCH_SECONDS.get(kind) or _OTHER_WATCH_SECONDS[len(self._informers) % len(_OTHER_WATCH_SECONDS)]
                )
                self._informers[kind] = Informer(
                    self.client, kind, self._tell, seconds=seconds, progress=self.lock, clock=self._clock
                )
                if not self._stopped:
                    self._start(self._informers[kind])
            return self._informers[kind]

    def objects(self, kinds: Iterable[Kind[Any]]) -> dict[Kind[Any], list[Any]]:
        with self.lock:
            return {kind: list(self.informer(kind).objects.values()) for kind in kinds}

    def request_proof(self, kinds: Iterable[Kind[Any]], *, since: float, seconds: float = _SECONDS_TO_CONFIRM) -> None:
        """Begin what `confirm` waits for. A watch that has died is replaced, and listeners hear what it missed."""
        for kind in kinds:
            self.informer(kind).request_proof(since=since, seconds=seconds)

    def confirm(self, kinds: Collection[Kind[Any]], *, since: float, seconds: float | None = None) -> None:
        """Wait until the kinds are proven to hold every change made before `since`. That costs a request for each.

        Raise if one cannot be read, or after `seconds`. The default is half a minute, or five while a list runs.
        """
        informers = {kind: self.informer(kind) for kind in kinds}

        def unproven() -> list[Kind[Any]]:
            return [kind for kind, informer in informers.items() if informer.current_at < since]

        def failed() -> list[Kind[Any]]:
            return [kind for kind in unproven() if informers[kind].failed_at >= since]

        def await_proof(patience: float) -> bool:
            self.request_proof(kinds, since=since, seconds=patience)
            return self.wait_until(lambda: bool(failed()) or not unproven(), patience)

        is_answered = await_proof(_SECONDS_TO_CONFIRM if seconds is None else seconds)
        if not is_answered and seconds is None and any(informer.is_listing for informer in informers.values()):
            await_proof(_SECONDS_TO_LIST - _SECONDS_TO_CONFIRM)
        for kind in failed() or unproven():
            cause = "it is no longer watched" if self._stopped else f"no watch or list of {kind.plural} ended in time"
            raise informers[kind].error or informers[kind].proof_error or ClusterError(self.client.context, cause)

    def read(self, kinds: Collection[Kind[Any]]) -> ClusterState:
        """Return a state that is no older than a list would be.

        Watches also end on time where an API server has lost its etcd, or etcd was restored from a backup. A direct
        read of something that changes often shows that.
        """
        began = self._clock.monotonic()
        self._replace_dead_watches()
        differing = self._differing_probes(kinds)
        self.confirm(kinds, since=began)
        if any(self._holds(kind, probe) for kind, probe in differing):
            began = self._clock.monotonic()
            self.restart(with_list=True)
            self.confirm(kinds, since=began)
        return ClusterState(self.objects(kinds))

    def glance(self, kinds: Collection[Kind[Any]]) -> ClusterState:
        """Return the state with no request, unless there is a sign that it is behind.

        That is enough to find that there is nothing to do. Write nothing on it that a stale state would make wrong.
        """
        now = self._clock.monotonic()
        is_quiet = LEASES in kinds and self.informer(LEASES).changed_at < now - _LONGEST_QUIET_OF_LEASES
        if is_quiet and self._differing_probes([LEASES]):
            return self.read(kinds)
        informers = {kind: self.informer(kind) for kind in kinds}
        silent_at = self._replace_dead_watches()
        suspect = [kind for kind, informer in informers.items() if informer.error or informer.current_at <= silent_at]
        self.confirm(suspect, since=now)
        return ClusterState(self.objects(kinds))

    def wait_until(self, condition: Callable[[], bool], seconds: float) -> bool:
        with self.lock:
            self.lock.wait_for(lambda: self._stopped or condition(), seconds)
            return condition()

    def restart(self, *, with_list: bool = False) -> None:
        with self.lock:
            for informer in self._informers.values():
                informer.restart(with_list=with_list)

    def release(self, kinds: Iterable[Kind[Any]]) -> None:
        """Stop watching these kinds, and drop their objects. Listeners are not told."""
        with self.lock:
            for kind in self._informers.keys() & kinds:
                self._informers.pop(kind).stop()

    def stop(self) -> None:
        with self.lock:
            self._stopped = True
            for informer in self._informers.values():
                informer.stop()
            self.lock.notify_all()

    def _replace_dead_watches(self) -> float:
        """What has silenced one watch has probably silenced the others. Return when that was last seen."""
        with self.lock:
            silent_at = max((informer.silent_at for informer in self._informers.values()), default=-math.inf)
            # A dead watch passes a proof while nothing changes, and would then miss the next change.
            for informer in self._informers.values():
                if informer.opened_at < silent_at:
                    informer.restart()
        return silent_at

    def _start(self, informer: Informer[Any]) -> None:
        threading.Thread(target=informer.run, daemon=True).start()

    def _tell(self, kind: Kind[Any], key: str, old: object, new: object) -> None:
        for listener in self.listeners:
            listener(kind, key, old, new)

    def _differing_probes(self, kinds: Collection[Kind[Any]]) -> list[tuple[Kind[Any], Object]]:
        """Return those of a few cached objects that a direct read finds changed."""
        probes = list(self._probes(kinds))
        return [
            (kind, probe) for kind, probe in probes if self._version_of(kind, probe) != probe.metadata.resource_version
        ]

    def _probes(self, kinds: Collection[Kind[Any]]) -> Iterator[tuple[Kind[Any], Object]]:
        if LEASES in kinds and (
            renewed := [lease for lease in self.objects([LEASES])[LEASES] if lease.spec.renew_time]
        ):
            yield LEASES, max(renewed, key=lambda lease: lease.spec.renew_time.timestamp())
        if NODES in kinds:
            yield from ((NODES, node) for node in self.objects([NODES])[NODES][:1])

    def _version_of(self, kind: Kind[Any], cached: Object) -> str | None:
        live = self.client.get(kind, cached.name, namespace=cached.metadata.namespace)
        return live.metadata.resource_version if live else None

    def _holds(self, kind: Kind[Any], item: Object) -> bool:
        return self.informer(kind).objects.get(item.key) is item
