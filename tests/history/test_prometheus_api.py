"""Headers, credentials, TLS and failures, against stand-in servers on loopback."""

import json
import ssl
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from slackwater.declaration.prometheus import BasicAuth, Prometheus, SecretSource
from slackwater.errors import SlackwaterError
from slackwater.history import STAND_INS
from slackwater.history.prometheus import read_history
from slackwater.sandbox.prometheus import free_port

TOKEN = SecretSource(env="TEST_TOKEN")
WEB = {"metric": {"namespace": "shop", "deployment": "web"}, "value": [60, "3"]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        self.server.answer(self)

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def succeed(self, **extra):
        result = [WEB] if "query=kube_deployment" in self.path else []
        self.reply(200, json.dumps({"status": "success", "data": {"result": result}} | extra))

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "hunter2")
    servers = []

    def serve(answer=Handler.succeed, *, authority=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.answer, server.requests = answer, []
        server.url = f"{'https' if authority else 'http'}://127.0.0.1:{server.server_port}"
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def read(url, timeout=60, **settings):
    return list(read_history(Prometheus(url=url, **settings), start=60, end=600, timeout=timeout).series)


def failure(url, **settings):
    """Return the message, which like its traceback must not hold the credential."""
    with pytest.raises(SlackwaterError) as raised:
        read(url, **settings)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value, limit=0))
    return str(raised.value)


def sent(server, *names):
    return {tuple(headers[name] for name in names) for headers in server.requests}


def test_every_request_has_the_tenant_and_the_token(serve):
    server = serve()

    assert read(server.url, tenant="team-a", bearer_token=TOKEN) == ["shop/web"]
    assert sent(server, "X-Scope-OrgID", "Authorization") == {("team-a", "Bearer hunter2")}


def test_a_password_file_is_read_anew_each_time(serve, tmp_path):
    server, file = serve(), tmp_path / "password"
    auth = BasicAuth(username="me", password=SecretSource(file=str(file)))
    assert "No such file" in failure(server.url, basic_auth=auth)

    for password in ("one\n", "two"):
        file.write_text(password)
        read(server.url, basic_auth=auth, tenant="a", tenant_header="THANOS-TENANT")

    assert sent(server, "THANOS-TENANT", "Authorization") == {("a", "Basic bWU6b25l"), ("a", "Basic bWU6dHdv")}


@pytest.mark.parametrize(("token", "message"), [("", "TEST_TOKEN is not set"), ("hunter2\nb", "one word of ASCII")])
def test_a_token_that_cannot_be_sent_is_an_error(serve, monkeypatch, token, message):
    server = serve()
    monkeypatch.setenv("TEST_TOKEN", token)

    assert message in failure(server.url, bearer_token=TOKEN)
    assert not server.requests


def test_only_the_given_ca_is_trusted(serve, tmp_path):
    authority, file = trustme.CA(), tmp_path / "ca.pem"
    server = serve(authority=authority)
    assert "cannot load" in failure(server.url, ca_file=str(file))
    authority.cert_pem.write_to_path(file)

    assert read(server.url, ca_file=str(file)) == read(server.url, ca_data=file.read_text()) == ["shop/web"]
    assert "give its CA as caFile" in failure(server.url)
    assert "CERTIFICATE_VERIFY_FAILED" in failure(server.url, ca_data=trustme.CA().cert_pem.bytes().decode())


def test_a_redirect_keeps_the_credentials_only_on_the_same_server(serve):
    other = serve()
    first = serve(
        lambda it: it.reply(307, "", Location=other.url + it.path if "/moved" in it.path else f"/moved{it.path}")
    )

    assert read(first.url, tenant="a", bearer_token=TOKEN) == ["shop/web"]
    assert sent(first, "X-Scope-OrgID", "Authorization") == {("a", "Bearer hunter2")}
    assert sent(other, "X-Scope-OrgID", "Authorization") == {(None, None)}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda it: it.succeed(warnings=["store 2 is down"]), "may be partial: store 2 is down"),
        (lambda it: it.reply(401, f"bad {it.headers['Authorization']}"), "HTTP 401: bad Bearer [hidden]; check"),
        (lambda it: it.reply(404, "no page"), "Mimir's ends in /prometheus"),
        (lambda it: it.reply(422, '{"status": "error", "error": "too many samples"}'), "HTTP 422: too many samples"),
        (lambda it: it.reply(200, "<html>Sign in"), "is this a login page?"),
        (lambda it: it.reply(200, "{", **{"Content-Length": "100"}), "Connection broken"),
        (lambda it: it.reply(302, "", Location=it.path), "too many redirects"),
    ],
)
def test_a_failure_names_its_cause(serve, answer, message):
    assert message in failure(serve(answer).url, bearer_token=TOKEN)


def test_a_server_that_is_down_is_named():
    url = f"http://127.0.0.1:{free_port()}"

    assert failure(url).startswith(f"cannot read the history from {url}: Failed to establish a new connection")


def test_the_timeout_ends_an_answer_that_trickles_in(serve):
    done = threading.Event()

    def trickle(handler):
        handler.reply(200, "")
        with suppress(OSError):
            while not done.wait(0.02):
                handler.wfile.write(b" ")

    try:
        assert "did not answer in full within 0.2 s" in failure(serve(trickle).url, timeout=0.2)
    finally:
        done.set()


def test_a_sandboxs_server_stands_in_and_gets_no_credential(serve, monkeypatch):
    declared, stand_in = serve(), serve()
    monkeypatch.setenv(STAND_INS, json.dumps({declared.url: stand_in.url}))

    assert read(declared.url, bearer_token=TOKEN) == ["shop/web"]
    assert (declared.requests, sent(stand_in, "Authorization")) == ([], {(None,)})
