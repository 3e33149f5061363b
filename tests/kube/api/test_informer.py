"""An informer against scripted watches. tests/e2e/test_cache.py breaks real ones."""

import json

import pytest

from slackwater.kube.api.client import ClusterError
from slackwater.kube.api.informer import Informer
from slackwater.kube.pods import PODS
from testkit.objects import pod
from tests.support.fake_clock import FakeClock
from tests.support.fake_cluster import FakeCluster

SECONDS = 30
OPENS = object()


class Scripted(FakeCluster):
    """Each watch plays `script`: its opening, events, errors to raise, things to do, and the seconds that pass."""

    def __init__(self):
        super().__init__([pod("web-1", "n1")])
        self.clock = FakeClock()
        self.script = []
        self.lists = 0
        self.listed_version = "7"
        self.versions = []
        self.heard = []
        self.informer = Informer(self, PODS, self.hear, seconds=SECONDS, clock=self.clock)
        self.informer.step()

    def hear(self, kind, key, old, new):
        self.heard.append((key, old is not None, new is not None))

    def versioned_list(self, kind, keep):
        self.lists += 1
        return super().versioned_list(kind, keep)[0], self.listed_version

    def watch(self, path, *, query, seconds, opened, accept):
        self.versions.append(query["resourceVersion"])
        for step in self.script:
            if step is OPENS:
                opened(lambda: None)
            elif isinstance(step, Exception):
                raise step
            elif isinstance(step, int | float):
                self.clock.advance(step)
            elif callable(step):
                step()
            else:
                yield step if isinstance(step, bytes) else json.dumps(step).encode()

    def play(self, *script):
        """Run one step of the informer, and let its pause pass. Return the pause."""
        self.script = script
        pause = self.informer.step()
        self.clock.advance(pause)
        return pause

    def proves(self, *script):
        self.clock.advance(1)
        self.script = script
        began = self.clock.monotonic()
        self.informer.prove()
        return self.informer.current_at >= began


@pytest.fixture
def server():
    return Scripted()


def timeout():
    error = ClusterError("east", "timed out")
    error.__cause__ = TimeoutError()
    return error


def failure(code, **details):
    return {"type": "ERROR", "object": {"code": code, "details": details}}


def event(kind, item, version):
    return {"type": kind, "object": item | {"metadata": item["metadata"] | {"resourceVersion": version}}}


def test_watches_go_on_from_the_last_event_or_bookmark_with_no_further_list(server):
    server.play(OPENS, event("ADDED", pod("web-2"), "8"), event("DELETED", pod("web-1"), "9"), SECONDS)
    server.play(OPENS, event("BOOKMARK", {"metadata": {}}, "20"), SECONDS)
    server.play(OPENS, SECONDS)

    assert (list(server.informer.objects), server.versions, server.lists) == (["shop/web-2"], ["7", "9", "20"], 1)
    assert server.heard[1:] == [("shop/web-2", False, True), ("shop/web-1", True, False)]


@pytest.mark.parametrize("latency", [0, 0.5, 1.2, 5])
def test_a_short_watch_with_no_event_is_proof_however_long_it_takes_to_open(server, latency):
    assert server.proves(latency, OPENS, 1)


def test_an_event_is_proof_only_once_the_long_watch_has_brought_it_too(server):
    added = event("ADDED", pod("web-2"), "8")
    assert not server.proves(OPENS, added, 1)
    assert server.informer.silent_at == server.clock.monotonic()

    assert server.proves(OPENS, added, lambda: server.play(OPENS, added), 1)
    assert server.lists == 1


@pytest.mark.parametrize(
    "script",
    [
        pytest.param([OPENS, 4, timeout()], id="silent"),
        pytest.param([OPENS, 0.1], id="ended early"),
        pytest.param([5, OPENS], id="ended early behind a slow gateway"),
        pytest.param([OPENS, 3], id="read too slowly"),
        pytest.param([OPENS, 1, b'{"type": "ADD'], id="cut within an event"),
        pytest.param([OPENS, 1, failure(410)], id="expired"),
        pytest.param([ClusterError("east", "forbidden", 403)], id="forbidden"),
        pytest.param([ClusterError("east", "throttled", 429)], id="throttled"),
    ],
)
def test_a_watch_that_does_not_end_on_time_proves_nothing(server, script):
    assert not server.proves(*script)


@pytest.mark.parametrize(
    "scripts",
    [
        [[ClusterError("east", "gone", 410)]],
        [[OPENS, failure(410)]],
        [[OPENS, failure(504, causes=[{"reason": "ResourceVersionTooLarge"}])]],
        [[ClusterError("east", "forbidden", 403)]],
        [[ClusterError("east", "reset")]] * 2,
        [[OPENS, SECONDS + 3, timeout()]] * 2,
    ],
)
def test_a_list_replaces_watches_that_fail_and_reports_only_what_changed(server, scripts):
    server.add(pod("web-2"))
    for script in scripts:
        server.play(*script)

    server.play()

    assert (server.lists, server.heard[1:]) == (2, [("shop/web-2", False, True)])


def test_neither_one_broken_watch_nor_a_load_balancers_idle_timeout_costs_a_list(server):
    server.play(ClusterError("east", "reset"))
    for _ in range(5):
        server.play(OPENS, 20, ClusterError("east", "reset"))

    assert server.lists == 1


def test_lists_slow_down_to_a_poll_while_every_watch_is_cut(server):
    while server.clock.elapsed < 60:
        server.play(ClusterError("east", "reset"))

    assert 12 <= server.lists <= 18


@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("is_an_event", [False, True])
def test_a_refused_watch_backs_off_and_never_lists(server, status, is_an_event):
    script = [OPENS, failure(status)] if is_an_event else [ClusterError("east", "busy", status)]

    pauses = [server.play(*script) for _ in range(8)]

    assert (pauses, server.lists) == ([0.5, 1, 2, 4, 8, 16, 30, 30], 1)
    assert server.informer.error.status == status
    server.play(OPENS, SECONDS)
    assert (server.informer.error, server.lists) == (None, 1)


def test_nothing_is_asked_before_retry_after_has_passed(server):
    server.script = [ClusterError("east", "throttled", 429, retry_after=40)]
    assert server.informer.step() == 40

    server.clock.advance(10)
    server.informer.restart(with_list=True)

    assert (server.informer.step(), server.informer.prove()) == (30, 30)
    assert (len(server.versions), server.lists) == (1, 1)


def test_a_throttled_proof_neither_lists_nor_stops_reclaims(server):
    for _ in range(5):
        server.proves(ClusterError("east", "throttled", 429, retry_after=7))
        server.clock.advance(8)
    server.play(OPENS, SECONDS)

    assert (server.lists, server.informer.error) == (1, None)


def test_a_kind_without_its_crd_is_listed_now_and_then_and_never_watched(server):
    server.listed_version = ""
    server.informer.restart(with_list=True)
    assert [server.play(), server.play()] == [SECONDS, SECONDS]

    server.listed_version = "9"
    server.play()
    server.play(OPENS, SECONDS)

    assert (server.lists, server.versions) == (4, ["9"])


def test_a_list_that_fails_keeps_the_copy_and_is_an_error_until_one_succeeds(server):
    server.informer.restart(with_list=True)
    server.is_down = True
    server.play()
    assert (list(server.informer.objects), server.informer.error.status) == (["shop/web-1"], 0)

    server.is_down = False
    server.play()

    assert server.informer.error is None
