"""Which replacements a drain waits for when a workload is scaled, or an eviction's outcome is unknown."""

import pytest

from slackwater.kube.api.client import ClusterError
from slackwater.kube.api.read import read_state
from slackwater.kube.pods import PODS
from slackwater.kube.workloads import TEMPLATE_HASH
from slackwater.tide.drain_check import Eviction
from slackwater.writers.eviction import Evictor, Replacements
from testkit.objects import NOW, controller, pod, state_of
from tests.support.fake_clock import FakeClock
from tests.support.fake_cluster import FakeCluster


def deployed(name, on=None):
    item = pod(name, on, labels={TEMPLATE_HASH: "abc"})
    item["metadata"]["ownerReferences"][0]["name"] = "web-abc"
    return item


@pytest.mark.parametrize(
    ("replicas", "new", "pending"),
    [
        (3, [], ["shop/web-1 has not been replaced", "shop/web-2 has not been replaced"]),
        (2, [], ["shop/web-1 has not been replaced"]),
        (1, [], []),
        (2, [deployed("web-4", "n2")], []),
        (1, [deployed("web-4")], ["shop/web-4, which replaces shop/web-1, cannot be scheduled"]),
    ],
)
def test_no_more_replacements_are_awaited_than_the_workload_still_wants(replicas, new, pending):
    old = [deployed("web-1", "n1"), deployed("web-2", "n1"), deployed("web-3", "n2")]
    replacements, state = Replacements(), state_of(old)
    replacements.observe(state, NOW)
    for evicted in state.pods[:2]:
        replacements.expect(evicted)

    replacements.observe(state_of([old[2], *new, controller("Deployment", "web", replicas=replicas)]), NOW)

    assert list(map(str, replacements.pending)) == pending


@pytest.mark.parametrize("was_made", [True, False])
def test_an_eviction_that_is_answered_with_a_timeout_does_not_cost_a_workload_its_last_pod(was_made):
    cluster, clock = FakeCluster([pod("web-1", "n1"), pod("web-2", "n1")]), FakeClock()
    evictor = Evictor(cluster, clock, deadline=clock.monotonic() + 60)

    def time_out(*_):
        raise ClusterError("east", "the request timed out", 504)

    def evict_all(**hooks):
        state = read_state(cluster, [PODS])
        evictor.observe(state)
        vars(cluster).update(hooks)
        evictor.evict_next([Eviction(pod=each, node="n1", place="n2") for each in state.pods])
        cluster.on_evicted = cluster.before_request = lambda *_: None

    evict_all(**{"on_evicted" if was_made else "before_request": time_out})
    evict_all()

    assert cluster.evicted == ["web-1"]
