"""Keeps a mirror of one kind, and wakes the agents that depend on it."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Generic

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.informer import Informer
from slackwater.kube.objects import Kind, ObjectT

RETRY_SECONDS = 0.25
_WATCH_SECONDS = 300


class Follower(Generic[ObjectT]):
    def __init__(self, client: Client, kind: Kind[ObjectT], *, wakes: Iterable[threading.Event]) -> None:
        self._client, self._kind, self._wakes = client, kind, tuple(wakes)
        self._mirror: Informer[ObjectT] | None = None

    def objects(self) -> list[ObjectT]:
        return self._mirror.objects() if self._mirror else []

    def follow(self) -> None:
        """For ever. Listing again after any break is what survives an API server's restart."""
        while True:
            with suppress(ClusterError):
                self._mirror = Informer(self._client, self._kind)
                self._wake()
                self._mirror.follow(seconds=_WATCH_SECONDS, changed=self._wake)
            time.sleep(RETRY_SECONDS)

    def _wake(self) -> None:
        for event in self._wakes:
            event.set()
