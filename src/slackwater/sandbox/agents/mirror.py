"""A live copy of the objects of one kind."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Generic

import msgspec

from slackwater.kube.client import Client, ClusterError
from slackwater.kube.objects import Kind, ObjectT

RETRY_SECONDS = 0.25


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str


class _List(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw]


class Mirror(Generic[ObjectT]):
    def __init__(self, client: Client, kind: Kind[ObjectT], *, wakes: Iterable[threading.Event]) -> None:
        self._client = client
        self._kind = kind
        self._wakes = tuple(wakes)
        self._objects: dict[str, ObjectT] = {}

    def objects(self) -> list[ObjectT]:
        return list(self._objects.copy().values())

    def follow(self) -> None:
        """List, then watch, for ever. Listing again after any break is what survives an API server's restart."""
        while True:
            with suppress(ClusterError):
                self._watch(since=self._list())
            time.sleep(RETRY_SECONDS)

    def _list(self) -> str:
        listed = msgspec.json.decode(self._client.request("GET", self._kind.path(), retry=False), type=_List)
        self._objects = {obj.key: obj for obj in map(self._decode, listed.items)}
        self._wake()
        return listed.metadata.resource_version

    def _watch(self, *, since: str) -> None:
        for line in self._client.watch(self._kind.path(), query={"resourceVersion": since}):
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                return
            obj = self._decode(event.object)
            if event.type == "DELETED":
                self._objects.pop(obj.key, None)
            else:
                self._objects[obj.key] = obj
            self._wake()

    def _decode(self, raw: msgspec.Raw) -> ObjectT:
        return msgspec.json.decode(raw, type=self._kind.view)

    def _wake(self) -> None:
        for event in self._wakes:
            event.set()
