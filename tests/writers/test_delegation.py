"""A drain that the provider hands to the watcher. tests/e2e/test_watch.py has both as real processes."""

import threading

import pytest

from slackwater.errors import SlackwaterError
from slackwater.kube.api.clock import REAL_CLOCK
from slackwater.kube.nodes import NODES
from slackwater.observe.live import LiveCluster
from slackwater.tide.model.marks import is_fenced
from slackwater.tide.model.plan import Action, RolesGoal, Step
from slackwater.tide.model.roles import Role
from slackwater.writers.delegation import WATCHER_SOCKET, delegate_roles, serving_drains
from testkit.objects import node, pod
from testkit.tide import STACK, pool
from tests.support.fake_cache import FakeCache
from tests.support.fake_cluster import FakeCluster

DRAIN = (Step(node="n2", role=Role.ONLINE, action=Action.DRAIN, tainted=True),)
GOAL = RolesGoal(stack=STACK, pool=pool(), roles={"n1": Role.ONLINE, "n2": Role.OFFLINE}, pending=DRAIN)


class Provider:
    def __init__(self):
        self.cluster = FakeCluster([node("n1", "online"), node("n2", "online"), pod("web-1", "n1")])
        self.cancelled, self.messages = threading.Event(), []

    def progress(self, message):
        self.messages.append(message)

    warn = progress

    def run(self):
        with serving_drains(lambda _: LiveCluster(FakeCache(self.cluster, REAL_CLOCK))) as environment:
            return delegate_roles(environment[WATCHER_SOCKET], "east", GOAL, self)


def test_the_provider_gets_the_progress_and_what_was_achieved():
    provider = Provider()

    achieved = provider.run()

    assert (achieved.roles, achieved.pending, provider.messages[0]) == (GOAL.roles, (), "fencing n2")


def test_cancelling_the_provider_ends_the_drain():
    provider = Provider()
    provider.cluster.add(pod("web-2", "n2"))
    provider.cancelled.set()

    assert provider.run().roles["n2"] is Role.ONLINE
    assert provider.messages[-1] == "n2 not lent: the run was cancelled"
    assert not any(map(is_fenced, provider.cluster.list(NODES)))


def test_the_watchers_error_is_the_providers():
    provider = Provider()
    provider.cluster.is_down = True

    with pytest.raises(SlackwaterError, match="cluster east: no answer"):
        provider.run()


def test_a_watcher_that_is_gone_is_an_error_that_says_so(tmp_path):
    with pytest.raises(SlackwaterError, match="the watcher ended"):
        delegate_roles(str(tmp_path / "s"), "east", GOAL, Provider())
