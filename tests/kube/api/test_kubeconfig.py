"""A kubeconfig's settings, against a stand-in API server with TLS and stand-in proxies."""

import gzip
import json
import select
import socket
import ssl
import sys
import tempfile
import threading
from base64 import b64encode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler

import pytest
import trustme

from slackwater.errors import SlackwaterError
from slackwater.kube.api import credentials, kubeconfig
from slackwater.kube.api.client import Client
from slackwater.kube.api.read import read_cluster

AUTHORITY = trustme.CA()
NAME = "api.cluster.test"


def encoded(pem):
    return b64encode(pem.bytes()).decode()


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.headers, self.connection.getpeercert()))
        compressed = self.headers["Accept-Encoding"] == "gzip"
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip" if compressed else "identity")
        self.end_headers()
        self.wfile.write(gzip.compress(b"ok") if compressed else b"ok")

    def log_message(self, *_):
        pass


class Tunnel(StreamRequestHandler):
    """Speaks HTTP's CONNECT and SOCKS 5, and leads to the stand-in whatever name it is asked for."""

    def handle(self):
        if self.rfile.peek(1)[0] == 5:
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\5\0")
            self.server.seen.append(self.rfile.read(self.rfile.read(5)[4] + 2))
            self.wfile.write(b"\5\0\0\1" + bytes(6))
        else:
            self.server.seen.append(b"".join(iter(self.rfile.readline, b"\r\n")))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(self.server.target) as far:
            other = {far: self.connection, self.connection: far}
            while data := (end := select.select(other, [], [])[0][0]).recv(65536):
                other[end].sendall(data)


@contextmanager
def serving(handler, *, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.seen = []
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def api():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode = ssl.CERT_OPTIONAL
    AUTHORITY.configure_trust(tls)
    AUTHORITY.issue_cert(NAME).configure_cert(tls)
    with serving(Api, tls=tls) as server:
        yield server


@pytest.fixture
def tunnel(api):
    with serving(Tunnel) as server:
        server.target = api.server_address
        yield server


@pytest.fixture
def ask(api, tmp_path, monkeypatch):
    """Writes a kubeconfig, and returns the headers and the certificate that the server then sees."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    def ask(cluster=None, user=None):
        usual = {"server": f"https://127.0.0.1:{api.server_port}", "tls-server-name": NAME}
        usual["certificate-authority-data"] = encoded(AUTHORITY.cert_pem)
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {k: v for k, v in (usual | (cluster or {})).items() if v}}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "east", "context": {"cluster": "c", "user": "u"}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        assert Client("east").request("GET", "/healthz") == b"ok"
        return api.seen[-1]

    return ask


def program(code):
    return {"exec": {"apiVersion": "v1", "command": sys.executable, "args": ["-c", code]}}


def test_the_certificate_must_be_for_the_servers_name_or_for_tls_server_name(ask):
    ask()
    with pytest.raises(SlackwaterError, match=r"cluster east: .*certificate verify failed"):
        ask({"tls-server-name": None})
    assert read_cluster("east", [], health_timeout=30).refused
    ask({"tls-server-name": None, "certificate-authority-data": None, "insecure-skip-tls-verify": True})


@pytest.mark.parametrize(
    ("proxy", "sign"), [("http://", b"CONNECT"), ("http://a:b%40@", b"Basic YTpiQA=="), ("socks5://", b"far.test")]
)
def test_proxy_url_is_the_way_to_the_server(ask, tunnel, proxy, sign):
    headers, _ = ask({"server": "https://far.test", "proxy-url": f"{proxy}127.0.0.1:{tunnel.server_port}"})

    assert sign in tunnel.seen[0]
    assert (headers["Accept-Encoding"], headers["Proxy-Authorization"]) == ("gzip", None)


def test_the_environments_proxy_is_used_but_never_for_this_machine(ask, tunnel, monkeypatch):
    monkeypatch.setenv("https_proxy", f"127.0.0.1:{tunnel.server_port}")
    monkeypatch.setenv("no_proxy", "")
    ask()
    assert not tunnel.seen
    ask({"server": "https://far.test"})
    assert tunnel.seen


def test_a_token_file_may_end_in_a_newline_and_impersonation_is_kept(ask, tmp_path):
    (tmp_path / "token").write_text("open-sesame\n")

    headers, _ = ask(user={"tokenFile": "token", "as": "viewer", "as-groups": ["a", "b"]})

    assert (headers["Authorization"], headers["Impersonate-User"]) == ("Bearer open-sesame", "viewer")
    assert headers.get_all("Impersonate-Group") == ["a", "b"]


def test_a_programs_certificate_is_used_by_many_threads_and_left_nowhere(ask, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    issued = AUTHORITY.issue_cert("me.test")
    status = {"clientCertificateData": issued.cert_chain_pems[0], "clientKeyData": issued.private_key_pem}
    printed = {
        "apiVersion": "v1",
        "kind": "ExecCredential",
        "status": {k: v.bytes().decode() for k, v in status.items()},
    }

    _, certificate = ask(user=program(f"print({json.dumps(printed)!r})"))
    with ThreadPoolExecutor(8) as threads:
        answers = set(threads.map(lambda _: Client("east").request("GET", "/healthz"), range(8)))

    assert (certificate["subjectAltName"], answers) == ((("DNS", "me.test"),), {b"ok"})
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("user", "message"),
    [
        (program("exit('please log in')"), "its credential program failed: .*please log in"),
        ({"exec": {"apiVersion": "v1", "command": "./no-such-program"}}, "its credential program failed: .*no-such"),
        ({"token": "open\nsesame"}, "its token holds a line break"),
        ({"client-certificate": "gone.pem"}, "File does not exist"),
    ],
)
def test_credentials_that_cannot_be_had_are_an_error_and_nothing_is_sent(ask, api, user, message):
    with pytest.raises(SlackwaterError, match=f"context 'east': {message}") as raised:
        ask(user=user)

    assert "sesame" not in str(raised.value)
    assert not api.seen


def counting_program(file, **status):
    printed = json.dumps({"apiVersion": "v1", "kind": "ExecCredential", "status": {"token": "t", **status}})
    return program(f"open({str(file)!r}, 'a').write('.'); print({printed!r})")


@pytest.mark.parametrize(
    ("status", "runs"),
    [
        ({}, 1),
        ({"expirationTimestamp": "2999-01-01T00:00:00Z"}, 1),
        ({"expirationTimestamp": "2001-01-01T00:00:00Z"}, 6),
    ],
)
def test_a_credential_program_runs_once_until_its_credential_expires(ask, tmp_path, status, runs):
    for _ in range(3):
        ask(user=counting_program(tmp_path / "runs", **status))

    assert len((tmp_path / "runs").read_text()) == runs
    assert Client("east").credential_expiry is None


def test_a_credential_program_that_hangs_is_ended(ask, monkeypatch):
    monkeypatch.setattr(credentials, "_SECONDS_UNATTENDED", 0.5)

    with pytest.raises(SlackwaterError, match=r"its credential program failed: it did not finish in 0\.5s"):
        ask(user=program("import time; time.sleep(600)"))


def test_a_token_file_is_read_again_before_its_old_token_is_refused(ask, api, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "_TOKEN_FILE_LIFE", timedelta(0))
    (tmp_path / "token").write_text("first")
    ask(user={"tokenFile": "token"})
    client = Client("east")
    (tmp_path / "token").write_text("second")

    client.request("GET", "/healthz")

    assert api.seen[-1][0]["Authorization"] == "Bearer second"


@pytest.mark.parametrize(
    ("claims", "key", "expires"),
    [
        ({"exp": 2_000_000_000}, "token", True),
        ({"exp": 2_000_000_000}, "tokenFile", True),
        ({"exp": 2_000_000_000, "kubernetes.io": {"pod": {"name": "watch"}}}, "token", True),
        ({"exp": 2_000_000_000, "kubernetes.io": {"pod": {"name": "watch"}}}, "tokenFile", False),
        ({"sub": "a token Secret's"}, "token", False),
        ("no claims", "token", False),
    ],
)
def test_a_token_that_nothing_renews_tells_when_it_expires(ask, tmp_path, claims, key, expires):
    token = f"e30.{urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"
    (tmp_path / "token").write_text(token)
    ask(user={key: token if key == "token" else "token"})

    assert Client("east").credential_expiry == (datetime.fromtimestamp(2_000_000_000, UTC) if expires else None)


def test_a_certificate_tells_when_it_expires(ask):
    issued = AUTHORITY.issue_cert("me.test", not_after=(end := datetime(2099, 1, 1, tzinfo=UTC)))
    ask(
        user={
            "client-certificate-data": encoded(issued.cert_chain_pems[0]),
            "client-key-data": encoded(issued.private_key_pem),
        }
    )

    assert Client("east").credential_expiry == end
