"""Serves the metrics API on loopback, to the one API server that aggregates it."""

import base64
import socket
import ssl
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from slackwater.kube.api.client import Client, ClusterError
from slackwater.sandbox.agents.metrics_api import GROUP, VERSION, MetricsApi

AUTHORITY_FILE = "authority.pem"
CERTIFICATE_FILE = "metrics.pem"
_SERVICE = {"name": "sandbox-metrics", "namespace": "kube-system"}
HOST_NAME = f"{_SERVICE['name']}.{_SERVICE['namespace']}.svc"
"""The API server expects this name in the certificate, wherever the Service leads."""

_API_SERVICE = f"{VERSION}.{GROUP}"
_ADDRESS = "127.0.0.1"
_MANAGER = "sandbox"
_SECONDS_BETWEEN_TRIES = 0.1


class MetricsServer(ThreadingTCPServer):
    daemon_threads = True
    # The API server checks an aggregated API with five connections at once.
    request_queue_size = 64

    def __init__(self, api: MetricsApi, *, keys: Path) -> None:
        super().__init__((_ADDRESS, 0), _Handler)
        self.api = api
        self._authority = (keys / AUTHORITY_FILE).read_bytes()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(keys / CERTIFICATE_FILE)
        self._tls.load_verify_locations(keys / AUTHORITY_FILE)
        self._tls.verify_mode = ssl.CERT_REQUIRED

    def run(self, client: Client) -> None:
        while not self._register(client):
            time.sleep(_SECONDS_BETWEEN_TRIES)
        # The keeper is killed and never shut down, so there is nothing to poll for.
        self.serve_forever(poll_interval=3600)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """The handshake is in the request's own thread, so that a silent client holds up no other."""
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), self._tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)

    def _register(self, client: Client) -> bool:
        try:
            for path, body in self._registration().items():
                client.apply(path, body, manager=_MANAGER)
        except ClusterError as error:
            if error.status and error.status != HTTPStatus.NOT_FOUND:  # else the API server is still starting
                print(error, file=sys.stderr)
            return False
        return True

    def _registration(self) -> dict[str, dict[str, Any]]:
        # Endpoints may not hold a loopback address, and an ExternalName may.
        service = {"type": "ExternalName", "externalName": _ADDRESS}
        api = {
            "group": GROUP,
            "version": VERSION,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {**_SERVICE, "port": self.server_address[1]},
            "caBundle": base64.b64encode(self._authority).decode(),
        }
        return {
            f"/api/v1/namespaces/{_SERVICE['namespace']}/services/{_SERVICE['name']}": {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": _SERVICE,
                "spec": service,
            },
            f"/apis/apiregistration.k8s.io/v1/apiservices/{_API_SERVICE}": {
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": {"name": _API_SERVICE},
                "spec": api,
            },
        }


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if query.get("watch") in ("true", "1"):
            self._refuse(HTTPStatus.METHOD_NOT_ALLOWED, "metrics cannot be watched")
            return
        try:
            found = self.server.api.get(url.path, query)
        except ClusterError as error:
            self._refuse(HTTPStatus(error.status or HTTPStatus.SERVICE_UNAVAILABLE), str(error))
            return
        if found is None:
            self._refuse(HTTPStatus.NOT_FOUND, f"there are no metrics at {url.path}")
        else:
            self._send(HTTPStatus.OK, found)

    def log_request(self, *_: object, **__: object) -> None:
        """Autoscalers ask every few seconds, which would bury the agents' errors."""

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        failure = {"status": "Failure", "code": status, "reason": status.phrase.replace(" ", ""), "message": message}
        self._send(status, {"apiVersion": "v1", "kind": "Status", **failure})

    def _send(self, status: HTTPStatus, body: Mapping[str, Any]) -> None:
        encoded = msgspec.json.encode(body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)
