"""The client against a stand-in API server that gives scripted answers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from slackwater.errors import SlackwaterError
from slackwater.kube.api import transport
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.read import read_cluster
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.tide_pools import TIDE_POOLS


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        status, body = self.server.answers.pop(0)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.answers, server.seen = [], []
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "u", "user": {"token": "open-sesame"}}],
            "contexts": [{"name": "east", "context": {"cluster": "c", "user": "u"}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setattr(transport, "_FIRST_PAUSE_SECONDS", 0.001)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def page(*names, token=""):
    return 200, {"metadata": {"continue": token}, "items": [{"metadata": {"name": name}} for name in names]}


def test_a_list_follows_its_pages_with_the_users_credentials(server):
    server.answers += [page("a", token="next"), page("b")]

    assert [node.name for node in Client("east").list(NODES)] == ["a", "b"]
    assert server.seen[1] == ("/api/v1/nodes?limit=1000&continue=next", "Bearer open-sesame")


def test_an_expired_page_token_starts_the_list_again(server):
    server.answers += [page("old", token="next"), (410, {"message": "too old"}), page("a", "b")]

    assert [node.name for node in Client("east").list(NODES)] == ["a", "b"]


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_passing_fault_is_retried(server, status):
    server.answers += [(status, {}), page("a")]

    assert len(Client("east").list(NODES)) == 1


def test_only_a_missing_crd_reads_as_an_empty_list(server):
    server.answers += [(404, b"404 page not found"), (404, {"message": "no such path"})]

    assert Client("east").list(TIDE_POOLS) == []
    with pytest.raises(ClusterError, match="cluster east: GET /api/v1/pods answered 404: no such path"):
        Client("east").list(PODS)


def test_one_forbidden_kind_makes_the_whole_cluster_unknown(server):
    server.answers += [(200, b"ok"), page("a"), (403, {"message": "it is forbidden"})]

    state = read_cluster("east", [NODES, PODS], health_timeout=30)

    assert state.refused
    assert "403: it is forbidden" in state.cause


def test_an_unhealthy_cluster_is_unreachable_but_has_refused_nothing(server):
    server.answers += [(500, b"[-]etcd failed")] * 6

    assert not read_cluster("east", [NODES], health_timeout=30).refused


def test_a_cluster_that_is_up_and_fails_a_list_fails_the_run(server):
    server.answers += [(200, b"ok"), *[(500, {"message": "etcd is slow"})] * 6]

    assert read_cluster("east", [PODS], health_timeout=30).refused


def test_an_unknown_context_is_named(server):
    with pytest.raises(SlackwaterError, match="cannot use the kubeconfig context 'west'"):
        Client("west")


def test_a_broken_kubeconfig_is_an_error_that_quotes_none_of_it(server, tmp_path):
    (tmp_path / "config").write_text("users:\n- token: open-sesame: x\n")

    with pytest.raises(SlackwaterError, match=r"config:2") as raised:
        Client("east")
    assert "open-sesame" not in str(raised.value)
