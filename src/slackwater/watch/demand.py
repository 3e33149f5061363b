"""Hears at once of an online pod that the scheduler has refused."""

import threading
from collections.abc import Callable

import msgspec

from slackwater.kube.client import Client
from slackwater.kube.mirror import Event
from slackwater.kube.pods import PODS, Pod
from slackwater.tide.pod_types import ONLINE_PODS, UNBOUND_PODS, may_be_demand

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
                event = msgspec.json.decode(line, type=Event)
                if event.type not in ("ADDED", "MODIFIED"):
                    continue
                pod = msgspec.json.decode(event.object, type=Pod)
                if may_be_demand(pod) and pod.metadata.uid not in waiting:
                    waiting.add(pod.metadata.uid)
                    heard()
        except Exception:  # the sentry's own reads report what is wrong with the cluster
            stopped.wait(_SECONDS_TO_RECONNECT)
