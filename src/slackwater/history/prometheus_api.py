"""A client of the query API that Prometheus, Thanos and Mimir share, with one deadline for all of its requests."""

import base64
import json
import os
import re
import ssl
import time
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import urllib3
from requests.utils import get_environ_proxies, select_proxy

from slackwater.declaration.prometheus import Prometheus, SecretSource
from slackwater.errors import SlackwaterError
from slackwater.history import STAND_INS
from slackwater.kube.api.kubeconfig import proxy_pool
from slackwater.kube.history import MINUTE

# Proxies refuse long URLs, and some allow only GET.
_LONGEST_GET = 2000
_LONGEST_QUOTE = 300
_CHUNK = 2**20
_HINTS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "; check bearerToken, basicAuth and tenant",
    HTTPStatus.FORBIDDEN: "; check bearerToken, basicAuth and tenant",
    HTTPStatus.NOT_FOUND: "; the URL is what comes before /api/v1/, and Mimir's ends in /prometheus",
}


class PrometheusError(SlackwaterError):
    pass


class TooLargeError(PrometheusError):
    """The server may answer the same query over a shorter time."""


class Result(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []
    value: tuple[float, str] = (0, "")
    """In place of `values`, for an instant query."""


class _Data(msgspec.Struct):
    result: list[Result] | None


class _Answer(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None


def quoted(text: str) -> str:
    """PromQL reads JSON's escapes, except for surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)


class Api:
    def __init__(self, settings: Prometheus, *, timeout: float, subject: str = "the history") -> None:
        self.settings, self._deadline = settings, time.monotonic() + timeout
        self._failure = f"cannot read {subject} from {settings.url}"
        self.too_slow = self.error(f"it did not answer in full within {timeout:g} s")
        self._secrets: list[str] = []
        stand_in = json.loads(os.environ.get(STAND_INS) or "{}").get(settings.url)
        self._server = server = Prometheus(url=stand_in) if stand_in else settings
        self._headers = {"Accept-Encoding": "gzip"} | self._login(server)
        if server.tenant:
            self._headers[server.tenant_header] = server.tenant
        self._pool = self._connect(server)

    def error(self, cause: str, kind: type[PrometheusError] = PrometheusError) -> PrometheusError:
        return kind(f"{self._failure}: {cause}")

    def select(self, metric: str, *matchers: str) -> str:
        """Return a selector of this cluster's series."""
        labels = (f"{name}={quoted(value)}" for name, value in sorted(self.settings.selector.items()))
        return f"{metric}{{{','.join([*labels, *matchers])}}}"

    def close(self) -> None:
        self._pool.clear()

    def at(self, query: str, when: int) -> list[Result]:
        return self._ask("query", {"query": query, "time": str(when)})

    def each_minute(self, query: str, first: int, last: int) -> list[Result]:
        return self.each(MINUTE, query, first, last)

    def each(self, step: int, query: str, first: int, last: int) -> list[Result]:
        return self._ask("query_range", {"query": query, "start": str(first), "end": str(last), "step": str(step)})

    def _ask(self, endpoint: str, fields: dict[str, str]) -> list[Result]:
        status, body = self._request(endpoint, fields)
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except (msgspec.DecodeError, UnicodeDecodeError):
            answer = _Answer("error", error=body.decode(errors="replace"))
            if status == HTTPStatus.OK:
                raise self.error("the answer is not from Prometheus's API; is this a login page?") from None
        if status != HTTPStatus.OK or answer.status != "success" or answer.data is None:
            is_large = re.search(r"too many samples|query timed out|exceeded.* (chunks|samples|memory)", answer.error)
            cause = f"HTTP {status}: {self._quote(answer.error)}{_HINTS.get(status, '')}"
            raise self.error(cause, TooLargeError if is_large else PrometheusError)
        if answer.warnings:
            raise self.error(f"the answer may be partial: {self._quote('; '.join(answer.warnings))}")
        return answer.data.result or []

    def _request(self, endpoint: str, fields: dict[str, str]) -> tuple[int, bytes]:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self.too_slow
        # Only Thanos reads `partial_response`. With `timeout`, a server drops a query that nobody awaits.
        fields = fields | {"partial_response": "false", "timeout": f"{left + 1:.0f}"}
        url = f"{self._server.url}/api/v1/{endpoint}"
        private = ["Authorization", self._server.tenant_header]
        retries = urllib3.Retry(total=3, connect=0, read=1, other=0, status=0, remove_headers_on_redirect=private)
        retries.respect_retry_after_header = False
        options: dict[str, Any] = {"method": "GET", "retries": retries, "timeout": left, "preload_content": False}
        if len(fields["query"]) > _LONGEST_GET:
            options |= {"method": "POST", "encode_multipart": False}
        body = bytearray()
        try:
            with self._pool.request(url=url, fields=fields, headers=self._headers, **options) as response:
                while chunk := response.read1(_CHUNK, decode_content=True):
                    body += chunk
                    if time.monotonic() >= self._deadline:
                        raise self.too_slow
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            if time.monotonic() >= self._deadline:
                raise self.too_slow from None
            reason = error.reason if isinstance(error, urllib3.exceptions.MaxRetryError) else error
            hint = "; give its CA as caFile" if "CERTIFICATE_VERIFY_FAILED" in str(reason) else ""
            raise self.error(self._quote(re.sub(r"^(<.*?>|\w+\(.*?\)): ", "", str(reason))) + hint) from None
        return response.status, bytes(body)

    def _quote(self, text: str) -> str:
        """Make a server's words fit for a log or a pull request. A proxy's error page may repeat the request."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
        return "".join(filter(str.isprintable, " ".join(text.split())))[:_LONGEST_QUOTE]

    def _login(self, server: Prometheus) -> dict[str, str]:
        if server.bearer_token:
            if not re.fullmatch(r"[!-~]+", token := self._secret(server.bearer_token).strip()):
                raise self.error("the bearer token must be one word of ASCII")
            self._secrets.append(token)
            return {"Authorization": f"Bearer {token}"}
        if auth := server.basic_auth:
            password = self._secret(auth.password)
            encoded = base64.b64encode(f"{auth.username}:{password}".encode(errors="surrogateescape")).decode()
            self._secrets += [password, encoded]
            return {"Authorization": f"Basic {encoded}"}
        return {}

    def _secret(self, source: SecretSource) -> str:
        try:
            text = Path(source.file).read_text("utf-8") if source.file else os.environ.get(source.env or "", "")
        except OSError as error:
            raise self.error(f"cannot read {source.file}: {error.strerror}") from None
        except ValueError:
            raise self.error(f"{source.file} is not text") from None
        if not text.strip():
            raise self.error(f"{source.file} is empty" if source.file else f"the variable {source.env} is not set")
        return text.rstrip("\r\n")

    def _connect(self, server: Prometheus) -> urllib3.PoolManager:
        options: dict[str, ssl.SSLContext] = {}
        try:
            if server.ca_file or server.ca_data:
                options["ssl_context"] = context = urllib3.util.create_urllib3_context()
                context.load_verify_locations(cafile=server.ca_file, cadata=server.ca_data)
        except OSError as error:
            raise self.error(f"cannot load {server.ca_file or 'caFile'}: {error.strerror}") from None
        is_local = urlsplit(server.url).hostname in ("localhost", "127.0.0.1", "::1")
        if is_local or not (proxy := select_proxy(server.url, get_environ_proxies(server.url))):
            return urllib3.PoolManager(ssl_context=options.get("ssl_context"))
        try:
            return proxy_pool(proxy, options)
        except ValueError:  # its text may hold the proxy's password
            raise self.error("the proxy that the environment names is not a valid URL") from None
