"""A watch: the changes since a resourceVersion, with a bookmark each minute and shortly before its end."""

import bisect
from collections.abc import Callable

from tests.simulation.cluster.objects import Json
from tests.simulation.cluster.store import Change, Store
from tests.simulation.runtime.kernel import KERNEL

_SECONDS_BETWEEN_BOOKMARKS = 60
_LAST_BOOKMARK_SECONDS = 2


class Watch:
    def __init__(self, store: Store, plural: str, matches: Callable[[Json], bool], query: dict[str, str]) -> None:
        self.plural = plural
        self.is_open = True
        self._store = store
        self._matches = matches
        self._query = query
        self._send: Callable[[Json | None], None] | None = None

    def start(self, send: Callable[[Json | None], None]) -> None:
        """`send` takes each event, and `None` at the end."""
        self._send = send
        if since := int(self._query.get("resourceVersion") or 0):
            changes = self._store.changes[self.plural]
            for change in changes[bisect.bisect_right(changes, since, key=lambda change: change.version) :]:
                self.hear(change)
        else:
            for item in filter(self._matches, self._store.all(self.plural)):
                send({"type": "ADDED", "object": item})
        seconds = int(self._query.get("timeoutSeconds", 1800))
        KERNEL.call_later(seconds, self.end)
        if self._query.get("allowWatchBookmarks") == "true" and seconds > _LAST_BOOKMARK_SECONDS:
            last = seconds - _LAST_BOOKMARK_SECONDS
            for after in (*range(_SECONDS_BETWEEN_BOOKMARKS, last, _SECONDS_BETWEEN_BOOKMARKS), last):
                KERNEL.call_later(after, self._bookmark)

    def hear(self, change: Change) -> None:
        if self._send is None:
            return
        was_selected = change.old is not None and self._matches(change.old)
        if change.new is not None and self._matches(change.new):
            self._send({"type": "MODIFIED" if was_selected else "ADDED", "object": change.new})
        elif was_selected:
            metadata = change.old["metadata"] | {"resourceVersion": str(change.version)}
            self._send({"type": "DELETED", "object": change.old | {"metadata": metadata}})

    def expire(self) -> None:
        if self.is_open and self._send:
            status = {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}
            self._send({"type": "ERROR", "object": status | {"message": "too old resource version"}})
            self.end()

    def end(self) -> None:
        if self.is_open:
            self.is_open = False
            self._send(None)

    def _bookmark(self) -> None:
        if self.is_open:
            self._send({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(self._store.version)}}})
