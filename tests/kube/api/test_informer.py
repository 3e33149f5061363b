"""An informer against scripted watches. tests/e2e/test_cache.py breaks real ones."""

import json

import pytest

from slackwater.kube.api.client import ClusterError
from slackwater.kube.api.informer import Informer
from slackwater.kube.pods import PODS
from testkit.objects import pod
from tests.support.fake_clock import FakeClock
from tests.support.fake_cluster import FakeCluster

SECONDS = 5


class Scripted(FakeCluster):
    """Each watch plays `script`: events, errors to raise, and the seconds that pass."""

    def __init__(self):
        super().__init__([pod("web-1", "n1")])
        self.clock, self.script, self.lists, self.versions, self.heard = FakeClock(), [], 0, [], []
        self.informer = Informer(self, PODS, self.hear, seconds=SECONDS, clock=self.clock)
        self.informer.step()

    def hear(self, kind, key, old, new):
        self.heard.append((key, old is not None, new is not None))

    def versioned_list(self, kind, keep):
        self.lists += 1
        return super().versioned_list(kind, keep)[0], "7"

    def watch(self, path, *, query, seconds, opened, accept):
        self.versions.append(query["resourceVersion"])
        for step in self.script:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, int | float):
                self.clock.advance(step)
            else:
                yield step if isinstance(step, bytes) else json.dumps(step).encode()

    def play(self, *script):
        """Run one step, a second from now. Return whether it proved the copy current."""
        self.clock.advance(1)
        self.script, began = script, self.clock.monotonic()
        self.informer.step()
        return self.informer.current_at == began


@pytest.fixture
def server():
    return Scripted()


def event(kind, item, version):
    return {"type": kind, "object": item | {"metadata": item["metadata"] | {"resourceVersion": version}}}


def test_watches_go_on_from_the_last_event_or_bookmark_with_no_further_list(server):
    assert server.play(event("ADDED", pod("web-2"), "8"), event("DELETED", pod("web-1"), "9"), SECONDS)
    assert server.play(event("BOOKMARK", {"metadata": {}}, "20"), SECONDS)
    assert server.play(SECONDS)

    assert (list(server.informer.objects), server.versions, server.lists) == (["shop/web-2"], ["7", "9", "20"], 1)
    assert server.heard[1:] == [("shop/web-2", False, True), ("shop/web-1", True, False)]


@pytest.mark.parametrize(
    "script",
    [
        pytest.param([SECONDS + 3, ClusterError("east", "timed out")], id="silent"),
        pytest.param([1], id="ended early"),
        pytest.param([SECONDS + 2], id="read too slowly"),
        pytest.param([SECONDS, b'{"type": "ADD'], id="cut within an event"),
        pytest.param([SECONDS, {"type": "ERROR", "object": {"code": 410}}], id="expired"),
        pytest.param([ClusterError("east", "forbidden", 403)], id="forbidden"),
    ],
)
def test_a_watch_that_does_not_end_on_time_proves_nothing(server, script):
    assert not server.play(*script)


@pytest.mark.parametrize(
    "faults",
    [
        [ClusterError("east", "gone", 410)],
        [ClusterError("east", "forbidden", 403)],
        [ClusterError("east", "reset")] * 2,
    ],
)
def test_a_list_replaces_watches_that_fail_and_reports_only_what_changed(server, faults):
    server.add(pod("web-2"))
    for fault in faults:
        server.play(fault)

    assert server.play()
    assert (server.lists, server.heard[1:]) == (2, [("shop/web-2", False, True)])


def test_one_broken_watch_costs_no_list(server):
    server.play(ClusterError("east", "reset"))

    assert (server.play(SECONDS), server.lists) == (True, 1)


def test_a_list_that_fails_keeps_the_copy_and_is_an_error_until_one_succeeds(server):
    server.informer.restart(with_list=True)
    server.is_down = True
    assert not server.play()
    assert (list(server.informer.objects), server.informer.error.status) == (["shop/web-1"], 0)

    server.is_down = False

    assert (server.play(), server.informer.error) == (True, None)
