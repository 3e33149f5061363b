"""The reclaim index follows the cache."""

from slackwater.kube.pods import PODS
from slackwater.observe.live import LiveCluster
from testkit.objects import node, pod
from tests.support.fake_cache import FakeCache
from tests.support.fake_clock import FakeClock
from tests.support.fake_cluster import FakeCluster


def waiting(live):
    return live.plan(lambda state, _: [item.name for item in state.pods_on("")])


def test_pod_events_do_not_pile_up_while_nothing_plans():
    cluster = FakeCluster([node("n1"), pod("web-1"), pod("web-2")])
    live = LiveCluster(FakeCache(cluster, FakeClock()))
    assert waiting(live) == ["web-1", "web-2"]

    for number in range(100):
        cluster.add(pod(f"job-{number}", "n1"), pod("web-1", "n1"))
        cluster.delete(PODS.path(f"job-{number}", namespace="shop"))
    cluster.add(pod("web-3"))

    assert live._updates.keys() == {"shop/web-1", "shop/web-3"}
    assert waiting(live) == ["web-2", "web-3"]
