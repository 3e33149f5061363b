"""An informer: a local copy of one kind of object, which a list starts and a watch keeps current.

A watch can die in silence, so an open connection proves nothing. A watch that the server ends on time does: it has
delivered every event up to its start. The informer therefore watches for seconds at a time, and keeps in `current_at`
the moment up to which its copy is proven complete.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Generic

import msgspec
from msgspec.structs import force_setattr

from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.clock import REAL_CLOCK, Clock
from slackwater.kube.interning import interner
from slackwater.kube.objects import Kind, ManagedMetadata, ObjectT

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_PAUSE_WHILE_DOWN = 1.0
# So many broken watches in a row mean that something swallows them. Lists then keep the copy current.
_BREAKS_BEFORE_A_LIST = 2
# A watch that ends this much earlier than asked was cut. One that ends this much later was read too slowly.
_EARLINESS, _LATENESS = 0.1, 1.0
_MAY_NOT_WATCH = (HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED)

Listener = Callable[[Kind[Any], str, Any, Any], None]
"""Takes the kind, the object's key, and the object before and after. `None` stands for absent."""


class WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Informer(Generic[ObjectT]):
    """One thread calls `run`, and any may read. `progress` is notified whenever anything here changes."""

    def __init__(
        self,
        client: Client,
        kind: Kind[ObjectT],
        listener: Listener,
        *,
        seconds: int,
        progress: threading.Condition | None = None,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self.objects: dict[str, ObjectT] = {}
        self.seconds = seconds
        """How long each watch lasts."""
        self.current_at = -math.inf
        self.error: SlackwaterError | None = None
        self.failed_at = -math.inf
        """When the list began that ended in `error`. Success clears both."""
        self._client, self._kind, self._listener, self._clock = client, kind, listener, clock
        self._progress = progress or threading.Condition()
        self._version: str | None = None
        self._intern, self._interned = interner(kind), 0
        self._breaks = self._failures = 0
        self._restart, self._must_list, self._stopped = threading.Event(), False, False
        self._break_off: Callable[[], None] = lambda: None

    @property
    def has_listed(self) -> bool:
        return self.current_at > -math.inf

    def restart(self, *, with_list: bool = False) -> None:
        """End the current watch or pause, so that the next one starts now."""
        self._must_list |= with_list
        self._restart.set()
        with suppress(OSError, RuntimeError, ValueError):  # it has just ended by itself
            self._break_off()

    def stop(self) -> None:
        self._stopped = True
        self.restart()

    def run(self) -> None:
        while True:
            self._restart.clear()
            if self._stopped:
                return
            self._clock.wait(self._restart, self.step())

    def step(self) -> float:
        """List or watch once, and return the seconds to pause."""
        began, must_list = self._clock.monotonic(), self._must_list or self._version is None
        self._must_list = False
        pause = self._list(began) if must_list else self._watch(began)
        with self._progress:
            self._progress.notify_all()
        return pause

    def _list(self, began: float) -> float:
        self._version = None
        try:
            items, self._version = self._client.versioned_list(self._kind, self._kept)
        except SlackwaterError as error:
            self.error, self.failed_at, self._failures = error, began, min(self._failures + 1, 16)
            # Asking a server that is down costs it nothing, and reclaims must go on as soon as it is back.
            is_down = isinstance(error, ClusterError) and not error.status
            return min(_FIRST_PAUSE * 2.0**self._failures, _PAUSE_WHILE_DOWN if is_down else _LONGEST_PAUSE)
        listed = {item.key: item for item in items}
        for key in self.objects.keys() - listed.keys():
            self._store(key, None)
        for key, item in listed.items():
            self._store(key, item)
        self.current_at, self.error, self.failed_at, self._failures, self._breaks = began, None, -math.inf, 0, 0
        return 0

    def _watch(self, began: float) -> float:
        seconds = self.seconds
        try:
            self._follow(seconds)
        except ClusterError as error:
            return self._refused(error.status, began, seconds)
        except Exception:  # a connection that breaks within an event, or within a TLS record, can raise anything
            return self._broken()
        lasted = self._clock.monotonic() - began
        if lasted < seconds - _EARLINESS or self._restart.is_set():
            return self._broken()
        if lasted <= seconds + _LATENESS:
            self.current_at = began
        self._breaks = 0
        return 0

    def _refused(self, status: int | None, began: float, seconds: int) -> float:
        if status == HTTPStatus.NOT_FOUND and self._version == "":  # its CRD is still not installed
            self.current_at = began
            return seconds
        if status not in (HTTPStatus.GONE, HTTPStatus.NOT_FOUND, *_MAY_NOT_WATCH):
            return self._broken()
        self._version = None  # the next step lists
        return seconds if status in _MAY_NOT_WATCH else _FIRST_PAUSE

    def _broken(self) -> float:
        if not self._restart.is_set():  # a watch that we broke off is no fault
            self._breaks += 1
        if self._breaks < _BREAKS_BEFORE_A_LIST:
            return 0
        self._version = None
        return _FIRST_PAUSE

    def _follow(self, seconds: int) -> None:
        kind = self._kind
        query = {"fieldSelector": kind.field_selector, "labelSelector": kind.label_selector}
        query |= {"resourceVersion": self._version or "", "allowWatchBookmarks": "true"}
        path, accept = kind.path(), kind.media_type()
        for line in self._client.watch(path, query=query, seconds=seconds, accept=accept, opened=self._opened):
            event = msgspec.json.decode(line, type=WatchEvent)
            if event.type == "ERROR":
                raise ClusterError(self._client.context, f"the watch of {kind.plural} has expired", HTTPStatus.GONE)
            if event.type == "BOOKMARK":
                self._version = msgspec.json.decode(event.object)["metadata"]["resourceVersion"]
                continue
            item = msgspec.json.decode(event.object, type=kind.view)
            self._store(item.key, None if event.type == "DELETED" else self._kept(item))
            self._version = item.metadata.resource_version

    def _opened(self, break_off: Callable[[], None]) -> None:
        self._break_off = break_off
        if self._restart.is_set():
            self.restart()

    def _kept(self, item: ObjectT) -> ObjectT:
        """Return the object to hold: the known one if nothing has changed, or else one that takes little memory."""
        known, metadata = self.objects.get(item.key), item.metadata
        if known and (known.metadata.uid, known.metadata.resource_version) == (metadata.uid, metadata.resource_version):
            return known
        # The interner holds a pod of every workload that it has seen, so it starts again now and then.
        self._interned += 1
        if self.has_listed and self._interned > 100 + 2 * len(self.objects):
            self._intern, self._interned = interner(self._kind), 0
        # Undecoded fields would keep the whole page or event alive.
        for entry in metadata.managed_fields if isinstance(metadata, ManagedMetadata) else ():
            force_setattr(entry, "fields_v1", entry.fields_v1.copy())
        return self._intern(item)

    def _store(self, key: str, item: ObjectT | None) -> None:
        if (old := self.objects.get(key)) is item:
            return
        with self._progress:
            if item is None:
                del self.objects[key]
            else:
                self.objects[key] = item
            self._listener(self._kind, key, old, item)
            self._progress.notify_all()
