"""What needs marks on live objects is in tests/e2e/test_workflows.py."""

from datetime import timedelta

import pytest

from tests.support.objects import NOW, node, pod
from tests.support.offline import node_metric

MID = {"kubernetes.io/mid-cpu": "2000", "kubernetes.io/mid-memory": "4Gi"}


def waiting(minutes):
    stuck = pod("web-2", cpu=8)
    stuck["status"]["conditions"][0]["lastTransitionTime"] = (NOW - timedelta(minutes=minutes)).isoformat()
    return stuck


@pytest.mark.parametrize(("minutes", "overdue"), [(4, 0), (6, 1)])
def test_a_reclaim_is_overdue_after_five_minutes(offline, minutes, overdue):
    offline.snapshot([node("n1", "online"), node("n2", "offline"), pod("web-1", "n1", cpu=8), waiting(minutes)])

    report = offline.on_snapshot("drift", "--format", "json").json

    assert len(report["overdue"]) == overdue
    assert "n2" in {finding["name"] for finding in report["moved"]}


@pytest.mark.parametrize(("metrics", "code"), [([1], 0), ([19], 0), ([21], 2), ([], 2)])
def test_a_withdrawal_is_overdue_five_minutes_after_the_metric_went_stale(offline, metrics, code):
    offline.declare(pool=False, mid={"degradeTimeMinutes": 15})
    offline.snapshot([node("n1", resources=MID), *(node_metric("n1", minutes_old=age) for age in metrics)])

    assert offline.on_snapshot("drift").code == code


def test_a_pool_that_was_never_applied_is_drift(offline):
    result = offline.on_snapshot("drift", "--format", "markdown")

    assert result.code == 2
    assert "In git but not applied" in result.out


def test_an_unreachable_cluster_is_an_error_and_never_no_drift(offline):
    offline.write("snapshot/east.json", {"unreachable": "timed out"})

    result = offline.on_snapshot("drift")

    assert result.code == 1
    assert result.out.startswith("Stack prod: the check is incomplete")
