"""A copy of the objects of one kind, which a watch keeps up to date."""

from collections.abc import Callable
from typing import Generic

import msgspec

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.interning import interner
from slackwater.kube.objects import Kind, ObjectT


class WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str


class _Bookmark(msgspec.Struct):
    metadata: _Version


class Informer(Generic[ObjectT]):
    """It starts as a list. One thread may follow while others read."""

    def __init__(self, client: Client, kind: Kind[ObjectT]) -> None:
        self._client, self._kind, self._share = client, kind, interner(kind)
        items, self._version = client.versioned_list(kind)
        self._objects = {item.key: item for item in items}

    def objects(self) -> list[ObjectT]:
        return list(self._objects.copy().values())

    def get(self, key: str) -> ObjectT | None:
        return self._objects.get(key)

    def follow(self, *, seconds: int, changed: Callable[[], None] = lambda: None) -> None:
        """Go on from the last change that was seen. After a `ClusterError` only a new mirror can be trusted."""
        query = {
            "resourceVersion": self._version,
            "fieldSelector": self._kind.field_selector,
            "allowWatchBookmarks": "true",
        }
        for line in self._client.watch(self._kind.path(), query=query, seconds=seconds):
            event = msgspec.json.decode(line, type=WatchEvent)
            if event.type == "ERROR":
                raise ClusterError(self._client.context, f"the watch of {self._kind.plural} has lost its place")
            if event.type == "BOOKMARK":
                self._version = msgspec.json.decode(event.object, type=_Bookmark).metadata.resource_version
                continue
            item = msgspec.json.decode(event.object, type=self._kind.view)
            if event.type == "DELETED":
                self._objects.pop(item.key, None)
            else:
                self._objects[item.key] = self._share(item)
            self._version = item.metadata.resource_version
            changed()
