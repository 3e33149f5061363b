"""Decodes the events of one watch."""

from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any

import msgspec

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.objects import Kind


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str


class _Versioned(msgspec.Struct):
    metadata: _Version


class WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw

    @property
    def version(self) -> str:
        return msgspec.json.decode(self.object, type=_Versioned).metadata.resource_version


def watch_events(
    client: Client, kind: Kind[Any], *, after: str, seconds: int, opened: Callable[[Callable[[], None]], None]
) -> Iterator[WatchEvent]:
    """Yield the events after a resourceVersion, bookmarks included. Every fault is a `ClusterError`."""
    query = {
        "fieldSelector": kind.field_selector,
        "labelSelector": kind.label_selector,
        "resourceVersion": after,
        "allowWatchBookmarks": "true",
    }
    try:
        for line in client.watch(kind.path(), query=query, seconds=seconds, accept=kind.media_type(), opened=opened):
            event = msgspec.json.decode(line, type=WatchEvent)
            if event.type == "ERROR":
                raise _error_in(event, client.context, kind)
            yield event
    except ClusterError:
        raise
    except Exception as error:  # a connection that breaks within an event or a TLS record can raise anything
        raise ClusterError(client.context, f"the watch of {kind.plural} broke: {error}") from error


def _error_in(event: WatchEvent, context: str, kind: Kind[Any]) -> ClusterError:
    status = msgspec.json.decode(event.object)
    details = status.get("details") or {}
    # The server has this version neither now nor soon, as after a restore of its etcd.
    is_ahead = any(cause.get("reason") == "ResourceVersionTooLarge" for cause in details.get("causes") or ())
    return ClusterError(
        context,
        f"the watch of {kind.plural} failed: {status.get('message') or 'no reason given'}",
        HTTPStatus.GONE if is_ahead else status.get("code") or HTTPStatus.GONE,
        retry_after=details.get("retryAfterSeconds") or 0,
    )
