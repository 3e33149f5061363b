"""What the watcher does about drains that a full run has left under way."""

from datetime import timedelta

import msgspec
import pytest
from prometheus_client import REGISTRY

from slackwater.kube.api.client import ClusterError
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.surges import is_surged
from slackwater.tide.model.marks import FENCE, MARK, Failure, Fence, Moved, NodeRoleMark, is_fenced
from slackwater.tide.model.roles import Role
from testkit.objects import NOW, deployed, deployment, node, surged, unready
from tests.support.offline import marked
from tests.watch.harness import PERIOD, Harness

UNTIL = NOW + timedelta(minutes=10)
POOL = {"cluster": "east", "pool": "general"}


def fenced(name):
    moved = {"Deployment shop/model": Moved(replicas=1, deadline=UNTIL)}
    fence = Fence(version=1, stack="prod", pool="general", to_role=Role.OFFLINE, since=NOW, until=UNTIL, moved=moved)
    item = marked(node(name, "online"))
    item["metadata"]["annotations"][FENCE] = fence.encode()
    return item | {"spec": {"taints": [{"key": FENCE, "value": "true", "effect": "NoSchedule"}]}}


@pytest.fixture
def watch(offline):
    """The model's pod on n4 is surged, and its replacement starts on n5. The last full run has just ended."""
    watch = Harness(offline.path)
    watch.cluster.add(fenced("n4"), marked(node("n5", "online")), deployment("model", 1))
    watch.cluster.add(surged(deployed("model-1", "n4")), unready(deployed("model-2", "n5")))
    watch.run(PERIOD)
    watch.engine.runs.clear()
    return watch


def test_a_replacement_that_becomes_ready_brings_one_full_run_forward(watch):
    watch.run(20)

    watch.cluster.add(deployed("model-2", "n5"))
    watch.run()
    assert watch.engine.runs == ["full"]

    watch.run(PERIOD - 1)
    assert watch.engine.runs == ["full"]


def test_other_pods_that_become_ready_bring_none_forward(watch):
    for number in range(10):
        watch.cluster.add(deployed(f"api-{number}", "n5", cpu=0))
        watch.run(5)

    assert watch.engine.runs == []


def test_a_scale_to_zero_puts_a_surged_pod_back_within_seconds(watch):
    watch.run(10)

    watch.cluster.add(deployment("model", 0))
    watch.run(3)

    assert not is_surged(watch.cluster.get(PODS, "model-1", namespace="shop"))
    assert watch.engine.runs == []


def test_a_fence_that_cannot_be_taken_off_is_overdue_until_it_can(watch):
    def refuse_node_writes(method, path, query):
        if method == "PATCH" and "/nodes/" in path:
            raise ClusterError("east", "forbidden", 403)

    watch.cluster.before_request = refuse_node_writes
    watch.run(15 * 60 - PERIOD)
    assert REGISTRY.get_sample_value("slackwater_fence_overdue_seconds", POOL) == 5 * 60

    watch.cluster.before_request = lambda *_: None
    watch.run(PERIOD)

    assert not is_fenced(watch.cluster.get(NODES, "n4"))
    assert REGISTRY.get_sample_value("slackwater_fence_overdue_seconds", POOL) is None


def test_a_workloads_failed_loans_are_a_metric(watch):
    mark = NodeRoleMark.read(watch.cluster.get(NODES, "n1"))
    mark = msgspec.structs.replace(mark, failures={"Deployment shop/slow": Failure(count=3, at=NOW)})
    watch.cluster.edit(NODES, "n1", {"metadata": {"annotations": {MARK: mark.encode()}}})

    watch.run(3)

    assert REGISTRY.get_sample_value("slackwater_failed_loans", POOL | {"workload": "Deployment shop/slow"}) == 3
