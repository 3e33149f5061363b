"""Batch work on Mid is evicted by a loan, and needs no place."""

import msgspec
import pytest

from slackwater.kube.mid import MID_CPU, MID_MEMORY
from slackwater.kube.pods import SAFE_TO_EVICT, Pod
from slackwater.kube.surges import SURGE, Surge
from slackwater.kube.usage import history_key
from testkit.objects import anchor, budget, node, pod
from testkit.tide import moves, plan

MID = {MID_CPU: "1500", MID_MEMORY: "2Gi"}
NODES = [node("keep", "online"), anchor("keep"), node("n1", "online", resources=MID)]


def job(name="transcode-1", on="n1", **options):
    usual = {"owner": "Job", "priority": -10, "restartPolicy": "Never", "cpu": 0, "memory": "0", "requests": MID}
    return pod(name, on, side=None, **usual | options)


def test_the_documented_job_is_evicted_even_while_others_of_its_pods_wait():
    (move,) = plan([*NODES, job(), job("transcode-2", None)]).moves

    assert (move.node, move.to_role, move.evicts) == ("n1", "offline", {"shop/transcode-1": None})


@pytest.mark.parametrize(
    "items",
    [
        pytest.param([job(annotations={SAFE_TO_EVICT: "false"})], id="protected"),
        pytest.param([job(owner=None)], id="no controller"),
        pytest.param([job(), budget("transcode", allowed=0)], id="under a budget"),
        pytest.param([job(priority=9000)], id="marked as production"),
        pytest.param([job(priority=0, cpu=4, memory="8Gi")], id="mostly ordinary"),
        pytest.param([job(owner="ReplicaSet", restartPolicy="Always")], id="a service with no Mid elsewhere"),
    ],
)
def test_other_pods_that_ask_for_mid_hold_the_node(items):
    assert moves(plan([*NODES, *items])) == {}


def test_a_surged_pod_keeps_its_replica_sets_history():
    before = msgspec.convert(pod("web-a1-x", "n1"), Pod)
    mark = Surge(stack="test", replica_set=before.metadata.controller)
    surged = msgspec.convert(pod("web-a1-x", "n1", owner="Deployment", annotations={SURGE: mark.encode()}), Pod)

    assert history_key(surged) == history_key(before) == "shop/ReplicaSet/web"
