"""A small Kubernetes client that decodes responses straight into typed views."""

import builtins
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import cache
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from slackwater.kube.api.transport import CONNECTIONS, ClusterError, Transport
from slackwater.kube.interning import interner
from slackwater.kube.objects import FIELD_MANAGER, NAMESPACES, Kind, ObjectT, cluster_id

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

__all__ = ["CONNECTIONS", "Client", "ClusterError"]

_PAGE_SIZE = 1000
_LIST_ATTEMPTS = 3
_SECONDS_TO_OPEN_A_WATCH = 12
_WATCH_GRACE = 3
_SECONDS_TO_READ_A_WATCH = 60

_T = TypeVar("_T")
_client_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


class _PageMetadata(msgspec.Struct):
    next_page: str = msgspec.field(name="continue", default="")
    version: str = msgspec.field(name="resourceVersion", default="")


class _Page(msgspec.Struct, Generic[ObjectT]):
    """Both fields are required, so that an answer of another shape is not taken for an empty list."""

    metadata: _PageMetadata
    items: list[ObjectT] | None


class Client:
    """One cluster, by its kubeconfig context. Safe to share between threads."""

    def __init__(self, context: str, *, kubeconfig: str | None = None) -> None:
        self.context = context
        self._transport = Transport(context, kubeconfig)

    @property
    def server(self) -> str:
        return self._transport.connection.server

    @property
    def credential_expiry(self) -> datetime | None:
        """`None` for credentials that renew, never expire, or do not say."""
        return self._transport.connection.expiry()

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        timeout: float | None = None,
        retry: bool = True,
    ) -> bytes:
        """Send one request, or raise `ClusterError`. Throttling, server errors and resets are retried."""
        encoded = None if body is None else msgspec.json.encode(body)
        return self._transport.send(
            method,
            path,
            query=query,
            body=encoded,
            content_type=content_type,
            accept=accept,
            timeout=timeout,
            retry=retry,
        ).data

    def list(
        self, kind: Kind[ObjectT], *, namespace: str = "", field_selector: str = "", label_selector: str = ""
    ) -> list[ObjectT]:
        """List all pages. A missing CRD gives an empty list; any other failure raises."""
        query = {
            "fieldSelector": field_selector or kind.field_selector,
            "labelSelector": label_selector or kind.label_selector,
        }
        return self._list(kind, kind.path(namespace=namespace), query, interner(kind))[0]

    def versioned_list(
        self, kind: Kind[ObjectT], keep: Callable[[ObjectT], ObjectT]
    ) -> "tuple[builtins.list[ObjectT], str]":
        """List all objects, with the resourceVersion from which to watch. `keep` sees each as soon as it is decoded."""
        query = {"fieldSelector": kind.field_selector, "labelSelector": kind.label_selector}
        return self._list(kind, kind.path(), query, keep)

    def get(self, kind: Kind[ObjectT], name: str, *, namespace: str = "") -> ObjectT | None:
        found = self._unless_404("GET", path := kind.path(name, namespace=namespace), accept=kind.media_type())
        return None if found is None else self._decode(found, kind.view, path)

    def get_json(self, path: str) -> dict[str, Any] | None:
        """The whole object, for writers that must keep the fields that a view drops."""
        found = self._unless_404("GET", path)
        return None if found is None else self._decode(found, dict[str, Any], path)

    def create(self, path: str, body: object) -> bytes:
        return self.request("POST", path, query={"fieldManager": FIELD_MANAGER}, body=body)

    def merge_patch(self, path: str, patch: object, *, manager: str = FIELD_MANAGER) -> bool:
        """Return whether the object exists. Unlike an apply, this never recreates a deleted one."""
        return self._merge_patch(path, patch, manager) is not None

    def patched(self, kind: Kind[ObjectT], name: str, patch: object, *, subresource: str = "") -> ObjectT | None:
        """Like `merge_patch`, but return the patched object."""
        answer = self._merge_patch(path := kind.path(name, subresource=subresource), patch, FIELD_MANAGER)
        return None if answer is None else self._decode(answer, kind.view, path)

    def dry_run_patch(self, path: str, patch: object) -> None:
        """A dry run of `merge_patch`, which passes through admission and stores nothing."""
        self._merge_patch(path, patch, FIELD_MANAGER, dryRun="All")

    def strategic_patch(self, path: str, patch: object) -> bool:
        """Like `merge_patch`, but a list such as a pod's conditions is merged by its keys, and not replaced."""
        options = {"query": {"fieldManager": FIELD_MANAGER}, "content_type": "application/strategic-merge-patch+json"}
        return self._unless_404("PATCH", path, body=patch, **options) is not None

    def apply(self, path: str, body: object, *, manager: str = FIELD_MANAGER, dry_run: bool = False) -> bytes:
        """Server-side apply, forced, which creates the object if it is missing."""
        query = {"fieldManager": manager, "force": "true", "dryRun": "All" if dry_run else ""}
        return self.request("PATCH", path, query=query, body=body, content_type="application/apply-patch+yaml")

    def delete(self, path: str, *, uid: str | None = None, grace: int | None = None) -> bool:
        """Delete an object, and say whether it was there."""
        # Without a propagation policy, a Job's pods would go on running.
        options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        return self._unless_404("DELETE", path, body=options) is not None

    def watch(
        self,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        seconds: int = 300,
        accept: str = "application/json",
        opened: Callable[[Callable[[], None]], None] = lambda _: None,
    ) -> Iterator[bytes]:
        """Yield JSON events until the server ends the watch. By default, existing objects come first.

        `opened` is given a function with which another thread can break the watch off.
        """
        from urllib3.exceptions import HTTPError

        query = {**(query or {}), "watch": "true", "timeoutSeconds": str(seconds)}
        response = self._transport.send(
            "GET", path, query=query, accept=accept, timeout=_SECONDS_TO_OPEN_A_WATCH, retry=False, stream=True
        )
        # The server counts from when it answers, however long the request took to get there.
        ends_at = time.monotonic() + seconds
        try:
            opened(response.shutdown)
            _allow_silence(response, seconds + _WATCH_GRACE)
            for line in response:
                yield line
                seconds_left = ends_at - time.monotonic()
                if seconds_left < -_SECONDS_TO_READ_A_WATCH:
                    raise ClusterError(self.context, f"the watch of {path} did not end")
                _allow_silence(response, max(seconds_left, 0) + _WATCH_GRACE)
        except HTTPError as error:
            raise ClusterError(self.context, f"the watch of {path} broke: {error}") from error
        finally:
            response.close()

    def _merge_patch(self, path: str, patch: object, manager: str, **query: str) -> bytes | None:
        options = {"query": {"fieldManager": manager, **query}, "content_type": "application/merge-patch+json"}
        return self._unless_404("PATCH", path, body=patch, **options)

    def _list(
        self, kind: Kind[ObjectT], path: str, query: dict[str, str], keep: Callable[[ObjectT], ObjectT]
    ) -> "tuple[builtins.list[ObjectT], str]":
        # An expired page token means starting again: pages of two versions are not one list.
        return _retrying(lambda: self._pages(kind, path, query, keep), on=HTTPStatus.GONE, attempts=_LIST_ATTEMPTS)

    def _pages(
        self, kind: Kind[ObjectT], path: str, query: dict[str, str], keep: Callable[[ObjectT], ObjectT]
    ) -> "tuple[builtins.list[ObjectT], str]":
        items: list[ObjectT] = []
        token = ""
        while True:
            try:
                paged = query | {"limit": str(_PAGE_SIZE), "continue": token}
                body = self.request("GET", path, query=paged, accept=kind.media_type(of_list=True))
            except ClusterError as error:
                if error.status == HTTPStatus.NOT_FOUND and kind.custom and not token:
                    return [], ""
                raise
            page = self._decode(body, _page_of(kind.view), path)
            items += map(keep, page.items or ())
            if not (token := page.metadata.next_page):
                return items, page.metadata.version

    def _decode(self, body: bytes, view: type[_T], path: str) -> _T:
        try:
            return msgspec.json.decode(body, type=view)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ClusterError(self.context, f"cannot read the answer from {path}: {error}") from error

    def _unless_404(self, method: str, path: str, **options: Any) -> bytes | None:
        try:
            return self.request(method, path, **options)
        except ClusterError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise


def _allow_silence(response: "BaseHTTPResponse", seconds: float) -> None:
    if socket := getattr(response.connection, "sock", None):
        socket.settimeout(seconds)


@cache
def _page_of(view: Any) -> type[_Page[Any]]:
    return _Page[view]


def read_cluster_id(client: Client) -> str:
    """Identify a cluster by the UID of kube-system, which cannot be deleted and survives an etcd restore."""
    # The planner's RBAC role may allow list but not get.
    found = client.list(NAMESPACES, field_selector="metadata.name=kube-system")
    if not found:
        raise ClusterError(client.context, "it has no namespace kube-system")
    return cluster_id(found[0])


ClientFactory = Callable[[str], Client]
"""Returns a client for a kubeconfig context."""


def client_for(context: str) -> Client:
    """Return the context's shared client. Creating one may run a credential plugin, so it is done once."""
    with _client_locks[context]:
        return _client(context, os.environ.get("KUBECONFIG"))


@cache
def _client(context: str, kubeconfig: str | None) -> Client:
    return Client(context, kubeconfig=kubeconfig)


def retrying_conflicts(read_and_write: Callable[[], _T], *, attempts: int = 10) -> _T:
    return _retrying(read_and_write, on=HTTPStatus.CONFLICT, attempts=attempts)


def _retrying(action: Callable[[], _T], *, on: HTTPStatus, attempts: int) -> _T:
    for _ in range(attempts - 1):
        try:
            return action()
        except ClusterError as error:
            if error.status != on:
                raise
    return action()
