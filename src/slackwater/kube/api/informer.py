"""Watch events, and an informer: a local copy of one kind of object that a watch keeps current."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic

import msgspec

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.interning import interner
from slackwater.kube.objects import Kind, ObjectT


class WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


def watch_events(client: Client, kind: Kind[Any], query: Mapping[str, str], *, seconds: int) -> Iterator[WatchEvent]:
    """Yield the events of one watch. An ERROR event, such as 410 Gone, raises `ClusterError`."""
    for line in client.watch(kind.path(), query=query, seconds=seconds):
        event = msgspec.json.decode(line, type=WatchEvent)
        if event.type == "ERROR":
            raise ClusterError(client.context, f"the watch of {kind.plural} has lost its place")
        yield event


class Informer(Generic[ObjectT]):
    """Starts with a list. One thread may call `follow` while others read."""

    def __init__(self, client: Client, kind: Kind[ObjectT]) -> None:
        self._client, self._kind, self._intern = client, kind, interner(kind)
        items, self._version = client.versioned_list(kind)
        self._objects = {item.key: item for item in items}

    def objects(self) -> list[ObjectT]:
        return list(self._objects.copy().values())

    def get(self, key: str) -> ObjectT | None:
        return self._objects.get(key)

    def follow(self, *, seconds: int, changed: Callable[[], None] = lambda: None) -> None:
        """Watch from the last resourceVersion seen. After a `ClusterError`, create a new informer."""
        query = {
            "resourceVersion": self._version,
            "fieldSelector": self._kind.field_selector,
            "allowWatchBookmarks": "true",
        }
        for event in watch_events(self._client, self._kind, query, seconds=seconds):
            if event.type == "BOOKMARK":
                self._version = msgspec.json.decode(event.object)["metadata"]["resourceVersion"]
                continue
            item = msgspec.json.decode(event.object, type=self._kind.view)
            if event.type == "DELETED":
                self._objects.pop(item.key, None)
            else:
                self._objects[item.key] = self._intern(item)
            self._version = item.metadata.resource_version
            changed()
