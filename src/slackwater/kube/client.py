"""A small Kubernetes client that decodes straight into views."""

from collections.abc import Iterator, Mapping
from functools import cache
from http import HTTPStatus
from typing import Any, Generic
from urllib.parse import urlencode

import msgspec
import urllib3

from slackwater.errors import SlackwaterError
from slackwater.kube.kubeconfig import connect
from slackwater.kube.objects import FIELD_MANAGER, Kind, ObjectT

CONNECTIONS = 16
"""Requests that one client can have under way; callers size their thread pools by it."""

_PAGE_SIZE = 1000
_LIST_ATTEMPTS = 3
_TIMEOUT = urllib3.Timeout(connect=5, read=60)
# Every write of ours is idempotent or carries a precondition, so any method may be repeated.
_RETRY = urllib3.Retry(
    total=5,
    connect=2,
    read=2,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=None,
    backoff_factor=0.2,
    raise_on_status=False,
)


class ClusterError(SlackwaterError):
    """A request failed. `status` is the HTTP status, or 0 when no answer came."""

    def __init__(self, context: str, cause: str, status: int = 0) -> None:
        super().__init__(f"cluster {context}: {cause}")
        self.cause = cause
        self.status = status


class _PageMetadata(msgspec.Struct):
    next_page: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct, Generic[ObjectT]):
    metadata: _PageMetadata
    items: list[ObjectT] | None = None


class Client:
    """One cluster, by its kubeconfig context. Safe to share between threads."""

    def __init__(self, context: str, *, kubeconfig: str | None = None) -> None:
        self.context = context
        self._configuration, self._http = connect(context, kubeconfig=kubeconfig, connections=CONNECTIONS)

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
        timeout: float | None = None,
        retry: bool = True,
    ) -> bytes:
        """Send one request, or raise `ClusterError`. Throttling, server errors and resets are retried."""
        return self._send(
            method,
            path,
            query,
            headers={"Content-Type": content_type},
            body=None if body is None else msgspec.json.encode(body),
            timeout=urllib3.Timeout(total=timeout) if timeout else _TIMEOUT,
            retries=_RETRY if retry else False,
        ).data

    def list(
        self, kind: Kind[ObjectT], *, namespace: str = "", field_selector: str = "", label_selector: str = ""
    ) -> list[ObjectT]:
        """Every matching object. A list that fails raises; only a missing CRD reads as empty."""
        query = {"fieldSelector": field_selector or kind.field_selector, "labelSelector": label_selector}
        attempts_left = _LIST_ATTEMPTS
        while True:
            try:
                return [item for page in self._pages(kind, namespace, query) for item in page]
            except ClusterError as error:
                if error.status == HTTPStatus.NOT_FOUND and kind.custom:
                    return []
                attempts_left -= 1
                # An expired page token means starting again: pages of two versions are not one list.
                if error.status != HTTPStatus.GONE or not attempts_left:
                    raise

    def get(self, kind: Kind[ObjectT], name: str, *, namespace: str = "") -> ObjectT | None:
        found = self._unless_gone("GET", kind.path(name, namespace=namespace))
        return None if found is None else msgspec.json.decode(found, type=kind.view)

    def get_json(self, path: str) -> dict[str, Any] | None:
        """The whole object, for writers that must keep the fields that a view drops."""
        found = self._unless_gone("GET", path)
        return None if found is None else msgspec.json.decode(found, type=dict[str, Any])

    def create(self, path: str, body: object) -> bytes:
        return self.request("POST", path, query={"fieldManager": FIELD_MANAGER}, body=body)

    def merge_patch(self, path: str, patch: object, *, manager: str = FIELD_MANAGER) -> bool:
        """Patch an object, and say whether it was there. Unlike an apply, this never brings one back."""
        options = {"query": {"fieldManager": manager}, "content_type": "application/merge-patch+json"}
        return self._unless_gone("PATCH", path, body=patch, **options) is not None

    def apply(self, path: str, body: object, *, manager: str = FIELD_MANAGER) -> bytes:
        """Server-side apply, forced, which creates the object if it is missing."""
        query = {"fieldManager": manager, "force": "true"}
        return self.request("PATCH", path, query=query, body=body, content_type="application/apply-patch+yaml")

    def delete(self, path: str, *, uid: str | None = None) -> bool:
        """Delete an object, and say whether it was there."""
        return self._unless_gone("DELETE", path, body={"preconditions": {"uid": uid}}) is not None

    def watch(self, path: str, *, query: Mapping[str, str] | None = None, seconds: int = 300) -> Iterator[bytes]:
        """One JSON event at a time, until the server ends the watch. By default it starts with what exists."""
        query = {**(query or {}), "watch": "true", "timeoutSeconds": str(seconds)}
        timeout = urllib3.Timeout(connect=5, read=seconds + 10)
        response = self._send("GET", path, query, headers={}, timeout=timeout, retries=False, preload_content=False)
        try:
            yield from response
        except urllib3.exceptions.HTTPError as error:
            raise ClusterError(self.context, f"the watch of {path} broke: {error}") from error
        finally:
            response.close()

    def _pages(self, kind: Kind[ObjectT], namespace: str, query: dict[str, str]) -> Iterator[Any]:
        query = query | {"limit": str(_PAGE_SIZE)}
        while True:
            body = self.request("GET", kind.path(namespace=namespace), query=query)
            try:
                page = _page_decoder(kind.view).decode(body)
            except msgspec.DecodeError as error:
                raise ClusterError(self.context, f"cannot read its {kind.plural}: {error}") from error
            yield page.items or ()
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    def _unless_gone(self, method: str, path: str, **options: Any) -> bytes | None:
        try:
            return self.request(method, path, **options)
        except ClusterError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def _send(
        self, method: str, path: str, query: Mapping[str, str] | None, *, headers: dict[str, str], **options: Any
    ) -> urllib3.BaseHTTPResponse:
        # Asking each time lets the library renew a token that has expired.
        credentials = {auth["key"]: auth["value"] for auth in self._configuration.auth_settings().values()}
        headers = headers | credentials | {"Accept": "application/json", "User-Agent": FIELD_MANAGER}
        parameters = urlencode({name: value for name, value in (query or {}).items() if value})
        url = f"{self._configuration.host}{path}?{parameters}"
        try:
            response: urllib3.BaseHTTPResponse = self._http.request(method, url, headers=headers, **options)
        except urllib3.exceptions.HTTPError as error:
            raise ClusterError(self.context, f"no answer to {method} {path}: {_root_cause(error)}") from error
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            cause = f"{method} {path} answered {response.status}: {_message(response)}"
            raise ClusterError(self.context, cause, response.status)
        return response


@cache
def _page_decoder(view: Any) -> msgspec.json.Decoder[_Page[Any]]:
    return msgspec.json.Decoder(_Page[view])


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.__cause__) if error.__cause__ else error


def _message(response: urllib3.BaseHTTPResponse) -> str:
    try:
        return str(msgspec.json.decode(response.data, type=dict[str, Any])["message"])
    except (msgspec.DecodeError, KeyError):
        return response.reason or "no reason given"
