"""Sends HTTP requests to an API server, with retries and credential renewal.

urllib3 is imported where it is used, since it would add a tenth to the start of a command that reads a snapshot.
"""

import re
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import msgspec

from slackwater.errors import SlackwaterError

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

    from slackwater.kube.api.kubeconfig import Connection

CONNECTIONS = 16
"""Requests that one client can have under way; callers size their thread pools by it."""

_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 30
_RETRY_SECONDS = 45
_FIRST_PAUSE_SECONDS = 0.1
_RENEWAL_SECONDS = 5
# By status, where 0 is no answer. Every write of ours is idempotent or has a precondition, so any may be repeated.
_ATTEMPTS = {0: 4, 401: 2, 429: 10, 500: 6, 502: 6, 503: 6, 504: 6}
_OBJECTIONS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
# A 403 from the authoriser has the same status and reason, so only the API server's wording tells the two apart.
_ADMISSION = re.compile("admission webhook|ValidatingAdmissionPolicy|because it is being terminated")
_FAILED_CHECK = re.compile(rb"^\[-\](\S+ failed)", re.MULTILINE)
"""A line of `/healthz`."""


class ClusterError(SlackwaterError):
    """A request failed. `status` is the HTTP status, or 0 when no answer came."""

    def __init__(self, context: str, cause: str, status: int = 0, *, retry_after: float = 0) -> None:
        super().__init__(f"cluster {context}: {cause}")
        self.cause = cause
        self.status = status
        self.retry_after = retry_after

    @property
    def refused(self) -> bool:
        """Whether TLS verification, authentication or authorization failed, so that a retry will not help."""
        from ssl import SSLCertVerificationError

        untrusted = isinstance(_root_cause(self), SSLCertVerificationError)
        return untrusted or self.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)

    @property
    def is_overload(self) -> bool:
        """The server, or a gateway before it, is throttling or failing. Asking for more would make that worse."""
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR

    @property
    def is_timeout(self) -> bool:
        from urllib3.exceptions import ReadTimeoutError

        return isinstance(_root_cause(self), TimeoutError | ReadTimeoutError)

    @property
    def is_denied_by_admission(self) -> bool:
        """A webhook, an admission policy or a namespace that is being deleted objects to this one write."""
        return self.status in _OBJECTIONS and bool(_ADMISSION.search(self.cause))


class Transport:
    """Safe to share between threads."""

    def __init__(self, context: str, kubeconfig: str | None) -> None:
        self._context = context
        self._kubeconfig = kubeconfig
        self.connection = self._connect()
        self._renewal = threading.Lock()
        self._next_renewal = 0.0

    def send(self, method: str, path: str, *, timeout: float | None, retry: bool, **request: Any) -> "BaseHTTPResponse":
        """`timeout` covers all attempts. Even without `retry`, a credential that has expired is renewed."""
        deadline = time.monotonic() + (timeout or _RETRY_SECONDS)
        failures: Counter[int] = Counter()
        if (renew_at := self.connection.renew_at) and renew_at <= datetime.now(UTC):
            with suppress(SlackwaterError):  # the old credentials may still do, and a 401 will tell if not
                self._renew(was_refused=False)
        while True:
            read_timeout = max(deadline - time.monotonic(), 0.1) if timeout else _SILENCE_SECONDS
            try:
                return self._send_once(method, path, read_timeout=read_timeout, **request)
            except ClusterError as error:
                failures[error.status] += 1
                attempt = failures[error.status]
                expired = error.status == HTTPStatus.UNAUTHORIZED
                pause = error.retry_after or _FIRST_PAUSE_SECONDS * 2 ** min(attempt - 1, 4)
                exhausted = attempt >= _ATTEMPTS.get(error.status, 1) or time.monotonic() + pause > deadline
                if exhausted or not (expired or (retry and not error.refused)):
                    raise
                if expired:
                    try:
                        self._renew(was_refused=True)
                    except SlackwaterError as failure:
                        raise ClusterError(self._context, f"{error.cause}; {failure}", error.status) from failure
                time.sleep(pause)

    def _send_once(
        self,
        method: str,
        path: str,
        *,
        read_timeout: float,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        stream: bool = False,
    ) -> "BaseHTTPResponse":
        import urllib3

        connection = self.connection
        parameters = urlencode({name: value for name, value in (query or {}).items() if value})
        try:
            response = connection.pool.urlopen(
                method,
                f"{connection.server}{path}{'?' if parameters else ''}{parameters}",
                body=body,
                headers=connection.headers | {"Content-Type": content_type, "Accept": f"{accept}, */*"},
                timeout=urllib3.Timeout(connect=min(_CONNECT_SECONDS, read_timeout), read=read_timeout),
                retries=False,
                redirect=False,
                preload_content=not stream,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ClusterError(self._context, f"no answer to {method} {path}: {_root_cause(error)}") from error
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            cause = f"{method} {path} answered {response.status}: {_message(response)}"
            wait = response.headers.get("Retry-After", "")
            raise ClusterError(self._context, cause, response.status, retry_after=int(wait) if wait.isdecimal() else 0)
        return response

    def _renew(self, *, was_refused: bool) -> None:
        """Read the kubeconfig and run its credential program again, once for all the threads that ask."""
        with self._renewal:
            if time.monotonic() < self._next_renewal:
                return
            try:
                self.connection = self._connect(was_refused=was_refused)
            finally:
                self._next_renewal = time.monotonic() + _RENEWAL_SECONDS

    def _connect(self, *, was_refused: bool = False) -> "Connection":
        # Importing Kubernetes' library takes half a second, which offline commands should not pay.
        from slackwater.kube.api.kubeconfig import connect

        return connect(self._context, kubeconfig=self._kubeconfig, connections=CONNECTIONS, was_refused=was_refused)


def _root_cause(error: BaseException) -> BaseException:
    wrapped = error.__cause__ or next((part for part in error.args if isinstance(part, BaseException)), None)
    return _root_cause(wrapped) if wrapped else error


def _message(response: "BaseHTTPResponse") -> str:
    from urllib3.exceptions import HTTPError

    try:
        return str(msgspec.json.decode(response.data, type=dict[str, Any])["message"])
    except msgspec.DecodeError:
        failed = b"; ".join(_FAILED_CHECK.findall(response.data)).decode(errors="replace")
        return failed or response.reason or "no reason given"
    except (UnicodeDecodeError, KeyError, HTTPError):
        return response.reason or "no reason given"
