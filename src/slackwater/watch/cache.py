"""Pod watches: a cache that spares a reclaim the slow list of all pods, and a listener for unschedulable pods."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from slackwater.kube.api.client import Client
from slackwater.kube.api.clock import REAL_CLOCK, Clock
from slackwater.kube.api.informer import Informer, watch_events
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS, Pod
from slackwater.tide.model.pods import ONLINE_PODS, UNBOUND_PODS, may_be_demand
from slackwater.watch.dependencies import REAL, Dependencies

_SECONDS_TO_RECONNECT = 2
# A connection that has died in silence is noticed only when the watch should have ended.
_WATCH_SECONDS = 60
_SECONDS_BETWEEN_LISTS = 600
_SECONDS_AFTER_A_FAULT = 30
_SECONDS_TO_CATCH_UP = 1.0
_PAUSE_SECONDS = 0.1


class PodCache:
    """An informer for pods. While it is missing or behind, `read` falls back to a list."""

    def __init__(self, context: str, stopped: threading.Event, deps: Dependencies = REAL) -> None:
        self._context, self._stopped, self._deps = context, stopped, deps
        self._informer: Informer[Pod] | None = None
        deps.start_thread(self._follow)

    def read(self, client: Client, kind: Kind[Any]) -> Sequence[Any]:
        """Stands in for `Client.list`."""
        if kind is PODS and (informer := self._informer) and has_caught_up(informer, client, self._deps.clock):
            return informer.objects()
        return client.list(kind)

    def _follow(self) -> None:
        clock = self._deps.clock
        while not self._stopped.is_set():
            try:
                self._informer = Informer(self._deps.new_client(self._context), PODS)
                relist_at = clock.monotonic() + _SECONDS_BETWEEN_LISTS
                while clock.monotonic() < relist_at and not clock.wait(self._stopped, _PAUSE_SECONDS):
                    self._informer.follow(seconds=_WATCH_SECONDS)
            except Exception:  # the reclaimer's own reads report what is wrong with the cluster
                self._informer = None
                clock.wait(self._stopped, _SECONDS_AFTER_A_FAULT)


def has_caught_up(informer: Informer[Pod], client: Client, clock: Clock = REAL_CLOCK) -> bool:
    """Detect a silently dead watch. Events come in order, so an informer that knows the waiting pods is current."""
    earlier = [pod for pod in informer.objects() if not pod.spec.node_name and may_be_demand(pod)]
    listed = client.list(PODS, field_selector=UNBOUND_PODS, label_selector=ONLINE_PODS)
    waiting = {pod.metadata.uid: pod for pod in listed if may_be_demand(pod)}
    served = [pod for pod in earlier if pod.metadata.uid not in waiting]

    def copy_of(pod: Pod) -> Pod | None:
        copy = informer.get(pod.key)
        return copy if copy and copy.metadata.uid == pod.metadata.uid else None

    def agrees() -> bool:
        # A pod may have been bound since the list.
        heard = all(copy and (may_be_demand(copy) or copy.spec.node_name) for copy in map(copy_of, waiting.values()))
        return heard and not any(copy and may_be_demand(copy) for copy in map(copy_of, served))

    deadline = clock.monotonic() + _SECONDS_TO_CATCH_UP
    while not agrees():
        if clock.monotonic() > deadline:
            return False
        clock.wait(threading.Event(), _PAUSE_SECONDS)
    return True


def listen_for_demand(context: str, heard: Callable[[], None], stopped: threading.Event, deps: Dependencies) -> None:
    """Call `heard` once for each unschedulable online pod, and again whenever the watch restarts."""
    query = {"fieldSelector": UNBOUND_PODS, "labelSelector": ONLINE_PODS}
    while not stopped.is_set():
        waiting: set[str] = set()
        try:
            for event in watch_events(deps.new_client(context), PODS, query, seconds=_WATCH_SECONDS):
                if event.type not in ("ADDED", "MODIFIED"):
                    continue
                pod = msgspec.json.decode(event.object, type=Pod)
                if may_be_demand(pod) and pod.metadata.uid not in waiting:
                    waiting.add(pod.metadata.uid)
                    heard()
        except Exception:  # the reclaimer's own reads report what is wrong with the cluster
            deps.clock.wait(stopped, _SECONDS_TO_RECONNECT)
