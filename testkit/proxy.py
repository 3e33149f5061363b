"""A proxy in front of one of a sandbox's API servers, which records requests and fails those that it is told to."""

import json
import math
import re
import socket
import ssl
import struct
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import trustme
import urllib3

from slackwater.kube.api.kubeconfig import connect

WRITES = "POST|PUT|PATCH|DELETE"


@dataclass
class Rule:
    request: str
    fault: Callable
    times: float
    after: int
    hits: int = 0


class Proxy(ThreadingHTTPServer):
    """`kubeconfig` is the sandbox's, with this context led through the proxy."""

    request_queue_size = 128

    def __init__(self, sandbox, context, folder):
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.sandbox, self.context, self.kubeconfig = sandbox, context, folder / "kubeconfig"
        self.rules, self.requests, self.token = [], [], "first"
        self._is_refusing = False
        self.open_watches = {}
        self.closing, self._lock, self._authority = threading.Event(), threading.Lock(), trustme.CA()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert("127.0.0.1").configure_cert(self.tls)
        self.lead_to(context)
        self.log_in({"token": self.token})
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def lead_to(self, context):
        self.upstream = connect(context, kubeconfig=str(self.sandbox.kubeconfig), connections=64)

    def log_in(self, user):
        config = json.loads(self.sandbox.kubeconfig.read_text())
        authority = b64encode(self._authority.cert_pem.bytes()).decode()
        cluster = {"server": f"https://127.0.0.1:{self.server_port}", "certificate-authority-data": authority}
        for section, entry in (("cluster", cluster), ("user", user)):
            next(each for each in config[f"{section}s"] if each["name"] == self.context)[section] = entry
        self.kubeconfig.write_text(json.dumps(config))

    def fail(self, request, fault, *, times=math.inf, after=0):
        """`request` is a pattern for the start of `METHOD /path?query`. The first `after` such requests pass."""
        self.rules.append(Rule(request, fault, times, after))
        return self.rules[-1]

    def reset(self):
        """Stop failing requests, and forget those seen so far."""
        self.rules, self.requests = [], []

    def cut_open_watches(self, request="", *, most=None):
        """A watch may last half an hour, and a rule applies only to the next. The oldest are cut first."""
        matching = [response for response, line in self.open_watches.copy().items() if re.match(request, line)]
        for response in matching[:most]:
            with suppress(OSError, RuntimeError, ValueError):  # it has just ended
                response.shutdown()

    @contextmanager
    def refusing(self):
        """Meanwhile every request is reset, and uses up no rule."""
        self._is_refusing = True
        try:
            yield
        finally:
            self._is_refusing = False

    def seen(self, request):
        return [each for each in self.requests if re.match(request, each) and "dryRun=" not in each]

    def fault_for(self, request):
        with self._lock:
            self.requests.append(request)
            if self._is_refusing:
                return reset
            for rule in self.rules:
                if rule.hits < rule.times and re.match(rule.request, request) and "dryRun=" not in request:
                    rule.after -= 1
                    if rule.after < 0:
                        rule.hits += 1
                        return rule.fault
        return _Exchange.relay

    def finish_request(self, request, address):
        with suppress(OSError, urllib3.exceptions.HTTPError), self.tls.wrap_socket(request, server_side=True) as secure:
            super().finish_request(secure, address)


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        logged_in = self.headers["Authorization"] == f"Bearer {self.server.token}"
        (self.server.fault_for(f"{self.command} {self.path}") if logged_in else answer(401, "Unauthorized"))(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond  # noqa: N815

    def ask_upstream(self):
        upstream = self.server.upstream
        headers = upstream.headers.copy()
        headers.update({name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers})
        options = {"body": self.body or None, "headers": headers, "retries": False, "preload_content": False}
        return upstream.pool.urlopen(self.command, upstream.server + self.path, **options)

    def relay(self):
        with closing(self.begin_relay()) as response:
            if "watch=true" in self.path:
                self.server.open_watches[response] = f"{self.command} {self.path}"
            try:
                for chunk in response.stream():
                    self.send_chunk(chunk)
            finally:
                self.server.open_watches.pop(response, None)
        self.send_chunk(b"")

    def begin_relay(self):
        response = self.ask_upstream()
        passed = {name: response.headers[name] for name in ("Content-Type", "Retry-After") if name in response.headers}
        self.begin(response.status, passed | {"Transfer-Encoding": "chunked"})
        return response

    def send_chunk(self, chunk):
        """An empty one ends the answer."""
        self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def answer(status, message, *, retry_after=None):
    body = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "code": status}
    content = json.dumps(body | {"message": message}).encode()

    def fault(exchange):
        headers = {"Content-Type": "application/json", "Content-Length": len(content)}
        exchange.begin(status, headers | ({"Retry-After": retry_after} if retry_after else {}))
        exchange.wfile.write(content)

    return fault


def reset(exchange):
    exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    exchange.close_connection = True


def lose_the_answer(exchange):
    """The API server acts on the request, and the client never hears."""
    exchange.ask_upstream().read()
    reset(exchange)


def time_out_after_acting(exchange):
    exchange.ask_upstream().read()
    answer(504, "Timeout: request did not complete within the allotted timeout")(exchange)


def cut_short(exchange):
    content = exchange.ask_upstream().read()
    exchange.begin(200, {"Content-Length": len(content)})
    exchange.wfile.write(content[: len(content) // 2])
    exchange.close_connection = True


def hang(exchange):
    exchange.server.closing.wait()
    exchange.close_connection = True


def slow(seconds):
    def fault(exchange):
        time.sleep(seconds)
        exchange.relay()

    return fault


def cut_watch(chunks):
    """The connection breaks in the middle of an event, after that many chunks, or else where the watch would end."""

    def fault(exchange):
        with closing(exchange.begin_relay()) as response:
            for number, chunk in enumerate(islice(response.stream(), chunks + 1)):
                exchange.send_chunk(chunk if number < chunks else chunk[: len(chunk) // 2 + 1])
        reset(exchange)

    return fault


def silence_watch(exchange):
    """The watch opens, and then delivers nothing until the client hangs up."""
    exchange.begin(200, {"Content-Type": "application/json", "Transfer-Encoding": "chunked"})
    exchange.close_connection = True
    exchange.rfile.read(1)


def expire_watch(exchange):
    """An API server reports a resourceVersion that is too old as an event, in an answer whose status is 200."""
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "code": 410}
    exchange.begin(200, {"Content-Type": "application/json", "Transfer-Encoding": "chunked"})
    exchange.send_chunk(json.dumps({"type": "ERROR", "object": status | {"reason": "Expired"}}).encode() + b"\n")
    exchange.send_chunk(b"")
