"""The copy of a cluster's pods that a retreat goes by, and when it is not trusted."""

import threading

import pytest

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.informer import Informer
from slackwater.kube.pods import PODS
from slackwater.sandbox import Cluster, Sandbox
from slackwater.tide.model.pods import may_be_demand
from slackwater.watch.cache import PodCache, has_caught_up
from testkit.project import eventually
from testkit.tide_cluster import TideCluster
from tests.support.proxy import Proxy, answer, hang

WHOLE_LIST = r"GET /api/v1/pods\?limit="
WATCH = r"GET /api/v1/pods\?.*watch=true"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox([Cluster("east")]) as sandbox:
        yield sandbox


@pytest.fixture
def east(sandbox):
    east = TideCluster(sandbox)
    east.reset("online")
    return east


@pytest.fixture
def proxy(sandbox, tmp_path, monkeypatch):
    with Proxy(sandbox, "east", tmp_path) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        yield proxy


@pytest.fixture
def start_mirror(east, proxy):
    stopped = threading.Event()

    def start():
        mirror = PodCache("east", stopped)
        eventually(lambda: proxy.seen(WATCH))
        return lambda: mirror.read(Client("east"), PODS)

    yield start
    stopped.set()


def ask_for_two_nodes(east):
    east.run("web", 2, cpu=8)
    eventually(lambda: east.running("web") and any(map(may_be_demand, east.pods("web"))))


def by_key(pods):
    return {pod.key: pod for pod in pods}


def test_it_goes_on_from_one_watch_to_the_next_and_ends_up_as_a_list(east):
    east.run("old", 2)
    mirror = Informer(east.client, PODS)
    east.run("old", 1)
    mirror.follow(seconds=3)
    east.run("new", 2)
    mirror.follow(seconds=1)

    assert len(mirror.objects()) == 3
    assert by_key(mirror.objects()) == by_key(east.client.list(PODS))


def test_a_watch_that_has_lost_its_place_is_an_error(east, proxy):
    def expire(exchange):
        event = b'{"type": "ERROR", "object": {"kind": "Status", "code": 410}}\n'
        exchange.begin(200, {"Content-Length": len(event)})
        exchange.wfile.write(event)

    proxy.fail(WATCH, expire)

    with pytest.raises(ClusterError, match="lost its place"):
        Informer(Client("east"), PODS).follow(seconds=1)


def test_it_is_behind_until_it_knows_of_a_pod_that_waits_and_of_one_that_no_longer_does(east):
    mirror = Informer(east.client, PODS)
    ask_for_two_nodes(east)
    assert not has_caught_up(mirror, east.client)
    mirror.follow(seconds=1)
    assert has_caught_up(mirror, east.client)

    east.run("web", 1, cpu=8)

    assert not has_caught_up(mirror, east.client)
    mirror.follow(seconds=1)
    assert has_caught_up(mirror, east.client)


def test_a_read_does_not_list_every_pod_again(east, proxy, start_mirror):
    read = start_mirror()
    ask_for_two_nodes(east)

    assert sum(map(may_be_demand, read())) == 1
    assert len(proxy.seen(WHOLE_LIST)) == 1


@pytest.mark.parametrize("fault", [hang, answer(403, "forbidden")], ids=["silent", "refused"])
def test_without_a_watch_the_pods_are_listed(east, proxy, start_mirror, fault):
    proxy.fail(WATCH, fault)
    read = start_mirror()
    ask_for_two_nodes(east)

    assert by_key(read()) == by_key(east.client.list(PODS))
    assert len(proxy.seen(WHOLE_LIST)) == 2
