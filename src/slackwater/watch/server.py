"""Serves /healthz and /metrics."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from slackwater.errors import SlackwaterError

Address = tuple[str, int]

_LOOPBACK, _PORT = "127.0.0.1", 9464
_WILDCARDS = ("", "0.0.0.0", "::")

log = logging.getLogger(__name__)


@contextmanager
def serve(address: Address | None, is_healthy: Callable[[], bool]) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(HTTPStatus.OK, generate_latest(), CONTENT_TYPE_LATEST)
                case "/healthz" if is_healthy():
                    self._answer(HTTPStatus.OK, b"ok")
                case "/healthz":
                    self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"stalled")
                case _:
                    self._answer(HTTPStatus.NOT_FOUND, b"try /healthz or /metrics")

        def _answer(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object, **__: object) -> None:
            """Log no requests: probes would flood the log."""

    try:
        server = _listen(address or (_LOOPBACK, _PORT), Handler)
    except OSError as error:
        if address:
            raise SlackwaterError(f"cannot listen on {address[0]}:{address[1]}: {error.strerror}") from error
        # The default port is taken, perhaps by a second copy on this host, so use any free one.
        server = ThreadingHTTPServer((_LOOPBACK, 0), Handler)
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = server.socket.getsockname()[0]
        log.info(f"serving /healthz and /metrics on http://{f'[{host}]' if ':' in host else host}:{server.server_port}")
        try:
            yield
        finally:
            server.shutdown()


def _listen(address: Address, handler: type[BaseHTTPRequestHandler]) -> ThreadingHTTPServer:
    """As in Go, a wildcard means every address of both families: a pod may have only an IPv6 one."""
    host, port = address
    if host not in _WILDCARDS:
        return (_Ipv6Server if ":" in host else ThreadingHTTPServer)(address, handler)
    if socket.has_dualstack_ipv6():
        return _Ipv6Server(("::", port), handler)
    return ThreadingHTTPServer(("", port), handler)


class _Ipv6Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()
