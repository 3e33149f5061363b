"""A cache with its threads, on a cluster whose watches the test controls."""

import threading
import time

import pytest

from slackwater.kube.api.cache import ClusterCache
from slackwater.kube.api.client import ClusterError
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from testkit.objects import node, pod
from testkit.project import eventually
from tests.support.fake_cluster import FakeCluster


class Quiet(FakeCluster):
    """Its watches bring no event, and end on time."""

    def __init__(self):
        super().__init__([node("n1"), pod("web-1", "n1")])
        self.requests = []
        self.before_watch = lambda: None

    def versioned_list(self, kind, keep):
        self.requests.append(f"list {kind.plural}")
        return super().versioned_list(kind, keep)[0], "7"

    def watch(self, path, *, query, seconds, opened, accept):
        self.requests.append(f"watch {path.rpartition('/')[2]} for {seconds}")
        self.before_watch()
        broken_off = threading.Event()
        opened(broken_off.set)
        broken_off.wait(seconds)
        yield from ()


@pytest.fixture
def cache():
    cache = ClusterCache(Quiet())
    cache.confirm([NODES, PODS], since=time.monotonic())
    eventually(lambda: "watch pods for 30" in cache.client.requests and "watch nodes for 120" in cache.client.requests)
    cache.client.requests.clear()
    yield cache
    cache.stop()


def test_a_confirmation_costs_one_short_watch_a_kind_and_serves_earlier_moments_too(cache):
    since = time.monotonic()

    cache.confirm([NODES, PODS], since=since)
    cache.confirm([NODES, PODS], since=since - 1)

    assert sorted(cache.client.requests) == ["watch nodes for 1", "watch pods for 1"]


def test_a_confirmation_that_gets_no_answer_fails_at_its_deadline(cache):
    answered = threading.Event()
    cache.client.before_watch = answered.wait

    with pytest.raises(ClusterError, match="no watch or list of pods ended in time"):
        cache.confirm([PODS], since=time.monotonic(), seconds=0.05)
    answered.set()


def test_a_confirmation_that_is_throttled_says_so_and_lists_nothing(cache):
    def throttle():
        raise ClusterError("east", "too many requests", 429, retry_after=60)

    cache.client.before_watch = throttle
    cache.request_proof([PODS], since=time.monotonic())
    eventually(lambda: cache.informer(PODS).proof_error)

    with pytest.raises(ClusterError, match="too many requests"):
        cache.confirm([PODS], since=time.monotonic(), seconds=0.05)
    assert cache.client.requests == ["watch pods for 1"]


def test_a_glance_is_free_until_some_watch_is_found_dead(cache):
    assert [item.name for item in cache.glance([NODES]).nodes] == ["n1"]
    assert cache.client.requests == []

    cache.informer(PODS).silent_at = time.monotonic()
    cache.glance([NODES])
    cache.glance([NODES])

    # The long watches are replaced too, and once only.
    eventually(lambda: len(cache.client.requests) >= 3)
    assert sorted(cache.client.requests) == ["watch nodes for 1", "watch nodes for 120", "watch pods for 30"]


def test_a_confirmation_that_comes_just_as_a_list_ends_goes_on_to_a_proof(cache, monkeypatch):
    informer = cache.informer(PODS)
    has_stored = threading.Event()
    may_end = threading.Event()
    list_pods = informer._list

    def list_and_linger(began):
        pause = list_pods(began)
        has_stored.set()
        may_end.wait()
        return pause

    monkeypatch.setattr(informer, "_list", list_and_linger)
    informer.restart(with_list=True)
    has_stored.wait()
    since = time.monotonic()
    cache.request_proof([PODS], since=since, seconds=600)
    threading.Timer(0.2, may_end.set).start()

    cache.confirm([PODS], since=since, seconds=20)

    assert informer.current_at >= since
