"""The savings' counters under a whole watcher, on a fake clock and cluster."""

import pytest
from prometheus_client import REGISTRY

from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.tide.model.marks import FENCE, Fence
from slackwater.tide.model.roles import Role
from slackwater.watch import savings
from testkit.objects import NOW, ago, daemon, node, pod, with_status
from tests.support.offline import marked
from tests.watch.test_controller import Harness


@pytest.fixture
def watch(offline):
    """It has not started. n1 is online and full, and n2 and n3 are lent. Each has 8 CPUs and 32Gi."""
    for metric in (savings.LENT, savings.REQUESTED, savings.EVICTIONS, savings.WAITED):
        metric.clear()
    return Harness(offline.path)


def count(name, **labels):
    pool = {} if name == "waited_pod_seconds" else {"pool": "general"}
    return REGISTRY.get_sample_value(f"slackwater_{name}_total", {"cluster": "east"} | pool | labels)


def evictions():
    return count("evictions", side="online"), count("evictions", side="offline")


def disrupt(watch, name, on, reason):
    """As the API server does: it sets the condition, and then the pod terminates."""
    conditions = [{"type": "DisruptionTarget", "status": "True", "reason": reason}] if reason else []
    watch.cluster.add(with_status(pod(name, on), conditions=conditions))
    for seconds in (-30, -1):
        watch.cluster.edit(PODS, name, {"metadata": {"deletionTimestamp": ago(seconds)}}, namespace="shop")
    watch.cluster.delete(PODS.path(name, namespace="shop"), uid=f"uid-{name}")


def test_lent_time_and_its_requested_share_follow_the_cluster(watch):
    watch.cluster.add(
        pod("batch-1", "n2", side="offline", cpu=2),
        pod("batch-2", "n3", side="offline", memory="16Gi"),
        pod("done-1", "n2", side="offline", cpu=4, phase="Succeeded"),
        daemon("agent-1", "n2"),
        marked(node("n4", "reserve-offline")),
        marked(node("theirs", "offline", pool="other"), stack="other"),
    )
    watch.run(20)
    assert (count("lent_node_seconds"), count("lent_requested_node_seconds")) == (40, 15)
    assert count("lent_node_seconds", pool="other") is None

    watch.cluster.add(pod("batch-3", "n2", side="offline", cpu=6), marked(node("n3", "online")))
    watch.run(10)

    assert (count("lent_node_seconds"), count("lent_requested_node_seconds")) == (50, 25)


def test_a_reclaim_counts_its_evictions_and_the_wait_until_the_pod_is_bound(watch):
    watch.cluster.add(pod("batch-1", "n2", side="offline"), pod("batch-2", "n3", side="offline", priority=5))
    watch.cluster.add(pod("queued-1", side="offline"))
    watch.run()
    watch.add_demand("web-2")
    watch.run(2)
    watch.cluster.add(pod("web-2", "n2", cpu=8))
    watch.run(8)

    assert (count("waited_pod_seconds"), count("lent_node_seconds"), evictions()) == (2, 10, (0, 1))


def test_only_the_evictions_of_a_drain_count_and_each_once(watch):
    watch.run()
    disrupt(watch, "by-kubectl-1", "n1", "EvictionByEvictionAPI")
    watch.cluster.edit(NODES, "n1", {"metadata": {"annotations": {FENCE: "{}"}}})
    disrupt(watch, "scaled-down-1", "n1", None)
    disrupt(watch, "preempted-1", "n1", "PreemptionByScheduler")
    assert evictions() == (0, 0)

    disrupt(watch, "drained-1", "n1", "EvictionByEvictionAPI")

    assert evictions() == (1, 0)


def test_the_first_drain_of_a_node_counts_although_it_has_no_mark(watch):
    watch.run()
    fence = Fence(stack="prod", pool="general", to_role=Role.OFFLINE, since=NOW)
    watch.cluster.add(node("new", annotations={FENCE: fence.encode()}))

    disrupt(watch, "drained-1", "new", "EvictionByEvictionAPI")

    assert evictions() == (1, 0)


def test_a_standby_counts_nothing(watch):
    spec = {"holderIdentity": "another", "leaseDurationSeconds": 3600, "renewTime": NOW.isoformat()}
    lease = {"kind": LEASES.name, "metadata": {"name": "slackwater-watch-prod", "namespace": "kube-system"}}
    watch.cluster.add(lease | {"spec": spec}, *(pod(f"batch-{n}", f"n{n}", side="offline") for n in (2, 3)))
    watch.add_demand()
    watch.run(20)

    assert len(watch.lent) == 1
    assert [count(f"{name}_seconds") for name in ("lent_node", "lent_requested_node", "waited_pod")] == [0, 0, 0]
    assert evictions() == (0, 0)


def test_no_time_is_counted_while_the_cluster_cannot_be_read(watch):
    watch.run(10)
    watch.cluster.is_down = True
    watch.cluster.on_change()
    watch.run(10)

    assert count("lent_node_seconds") == 20


def test_a_tick_reads_only_the_lent_nodes_that_have_changed(watch, monkeypatch):
    watch.cluster.add(pod("batch-1", "n2", side="offline"))
    watch.run(5)
    read = []
    monkeypatch.setattr(savings, "effective_requests", lambda spec: read.append(spec.node_name) or {})

    watch.cluster.add(pod("batch-2", "n3", side="offline"))
    watch.run(20)

    assert read == ["n3"]
