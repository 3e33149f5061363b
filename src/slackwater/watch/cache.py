"""Spares a retreat the list of every pod, which in a large cluster takes longer than all the rest.

Hears at once of an online pod that the scheduler has refused.
"""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from slackwater.kube.api.client import Client
from slackwater.kube.api.informer import Informer, WatchEvent
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS, Pod
from slackwater.tide.model.pods import ONLINE_PODS, UNBOUND_PODS, may_be_demand

_SECONDS_BETWEEN_LISTS = 600
_SECONDS_AFTER_A_FAULT = 30
_SECONDS_TO_CATCH_UP = 1.0
_PAUSE_SECONDS = 0.1


class PodCache:
    """Only ever a short cut: while it is missing or behind, the pods are listed."""

    def __init__(self, context: str, stopped: threading.Event) -> None:
        self._context, self._stopped = context, stopped
        self._informer: Informer[Pod] | None = None
        threading.Thread(target=self._keep_up, daemon=True).start()

    def read(self, client: Client, kind: Kind[Any]) -> Sequence[Any]:
        """Stands in for `Client.list`."""
        informer = self._informer
        return (
            informer.objects() if kind is PODS and informer and has_caught_up(informer, client) else client.list(kind)
        )

    def _keep_up(self) -> None:
        while not self._stopped.is_set():
            try:
                self._informer = Informer(Client(self._context), PODS)
                renewal = time.monotonic() + _SECONDS_BETWEEN_LISTS
                while time.monotonic() < renewal and not self._stopped.wait(_PAUSE_SECONDS):
                    self._informer.follow(seconds=_WATCH_SECONDS)
            except Exception:  # the sentry's own reads report what is wrong with the cluster
                self._informer = None
                self._stopped.wait(_SECONDS_AFTER_A_FAULT)


def has_caught_up(informer: Informer[Pod], client: Client) -> bool:
    """A watch can die in silence. Its events come in order, so one that knows who waits now knows what came before."""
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

    deadline = time.monotonic() + _SECONDS_TO_CATCH_UP
    while not agrees():
        if time.monotonic() > deadline:
            return False
        time.sleep(_PAUSE_SECONDS)
    return True


_SECONDS_TO_RECONNECT = 2
# A connection that has died in silence is noticed only when the watch should have ended.
_WATCH_SECONDS = 60


def listen_for_demand(context: str, heard: Callable[[], None], stopped: threading.Event) -> None:
    """Calls `heard` once for each pod, and for those that are still waiting whenever the watch is renewed."""
    query = {"fieldSelector": UNBOUND_PODS, "labelSelector": ONLINE_PODS}
    while not stopped.is_set():
        waiting: set[str] = set()
        try:
            for line in Client(context).watch(PODS.path(), query=query, seconds=_WATCH_SECONDS):
                event = msgspec.json.decode(line, type=WatchEvent)
                if event.type not in ("ADDED", "MODIFIED"):
                    continue
                pod = msgspec.json.decode(event.object, type=Pod)
                if may_be_demand(pod) and pod.metadata.uid not in waiting:
                    waiting.add(pod.metadata.uid)
                    heard()
        except Exception:  # the sentry's own reads report what is wrong with the cluster
            stopped.wait(_SECONDS_TO_RECONNECT)
