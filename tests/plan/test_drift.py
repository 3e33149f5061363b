"""Hand edits to a live cluster are in tests/e2e/test_workflows.py."""

from datetime import timedelta

import pytest

from testkit.objects import KEYS, NOW, node, pod
from tests.support.offline import marked, node_metric

MID = {"kubernetes.io/mid-cpu": "2000", "kubernetes.io/mid-memory": "4Gi"}


def since(minutes, item, condition=None):
    conditions = item["status"]["conditions"]
    conditions += [{"type": condition, "status": "True"}] if condition else []
    conditions[-1]["lastTransitionTime"] = (NOW - timedelta(minutes=minutes)).isoformat()
    return item


def cordoned(minutes):
    item = node("n1", "online", cordoned=True)
    entry = {"manager": "kubectl", "time": (NOW - timedelta(minutes=minutes)).isoformat()}
    item["metadata"]["managedFields"] = [entry | {"fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]
    return item


ONLINE = node("n1", "online")
DEMANDS = {
    "a pod waits": lambda minutes: [
        ONLINE,
        pod("web-1", "n1", cpu=6),
        pod("web-3", "n1"),
        since(minutes, pod("web-2", cpu=4)),
    ],
    "a pod waits while others churn": lambda minutes: [
        ONLINE,
        since(1, pod("web-1", "n1", cpu=7), "PodScheduled"),
        since(minutes, pod("web-2", cpu=4)),
    ],
    "the headroom is used up": lambda minutes: [ONLINE, since(minutes, pod("web-1", "n1", cpu=8), "PodScheduled")],
    "the same, beside a pod that fits nowhere": lambda minutes: [
        ONLINE,
        since(minutes, pod("web-1", "n1", cpu=8), "PodScheduled"),
        since(600, pod("huge-1", cpu=999)),
    ],
    "a node fails": lambda minutes: [since(minutes, node("n1", "online", ready=False))],
    "a node is cordoned": lambda minutes: [cordoned(minutes)],
}


@pytest.mark.parametrize("demand", DEMANDS)
@pytest.mark.parametrize(("minutes", "overdue"), [(4, 0), (6, 1)])
def test_a_reclaim_is_overdue_after_five_minutes(offline, demand, minutes, overdue):
    offline.declare(rails={"headroom": "10%"})
    offline.snapshot([node("n2", "offline"), *DEMANDS[demand](minutes)])

    report = offline.on_snapshot("drift", "--format", "json").json

    assert "1 node reclaimed" in offline.on_snapshot("plan").out
    assert len(report["overdue"]) == overdue


@pytest.mark.parametrize(("metrics", "code"), [([1], 0), ([19], 0), ([21], 2), ([], 2)])
def test_a_withdrawal_is_overdue_five_minutes_after_the_metric_went_stale(offline, metrics, code):
    settings = {"degradeTimeMinutes": 15}
    offline.declare(pool=False, mid=settings)
    offering = marked(node("n1", resources=MID), mid=settings)
    offline.snapshot([offering, *(node_metric("n1", reclaimable_cpu="3", minutes_old=age) for age in metrics)])

    result = offline.on_snapshot("drift")

    assert (result.code, "the withdrawal of Mid from n1 is overdue" in result.out) == (code, code == 2)
    assert "Demand or metrics have moved (not drift)" in result.out


def test_a_pool_that_was_never_applied_is_drift(offline):
    result = offline.on_snapshot("drift", "--format", "markdown")

    assert result.code == 2
    assert "In git but not applied" in result.out


def test_an_unreachable_cluster_is_an_error_and_never_no_drift(offline):
    offline.write("snapshot/east.json", {"unreachable": "timed out"})

    result = offline.on_snapshot("drift")

    assert result.code == 1
    assert result.out.startswith("Stack prod: the check is incomplete")


def test_a_hand_edit_is_drift_even_where_the_plan_would_do_the_same(offline):
    idle = marked(node("n2", "online"))
    idle["metadata"]["labels"][KEYS.offline_label.key] = "offline"
    offline.snapshot([marked(node("n1", "online")), pod("bare", "n1", owner=None), idle])

    (edit,) = offline.on_snapshot("drift", "--format", "json").json["edited"]

    assert (edit["name"], edit["old"], edit["new"]) == ("n2", "offline", "online")
    assert "1 node lent" in offline.on_snapshot("plan").out
