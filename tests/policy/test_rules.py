from datetime import timedelta

import pytest

from testkit.objects import NOW, node, pod
from tests.support.offline import node_metric

IDLE = [node("n1", "online"), node("n2", "online"), node("db-1", "online", labels={"tier": "gold"})]
MID = {"kubernetes.io/mid-cpu": "2000", "kubernetes.io/mid-memory": "4Gi"}
ALWAYS = [{"name": "sale", "timeZone": "UTC"}]
STRICTEST = {
    "minOnlineReserve": "100%",
    "maxLentShare": "0%",
    "maxMidPercent": 0,
    "protectedNodes": {"names": ["*"]},
    "freezeWindows": ALWAYS,
}


def verdict(offline, limits, items, *, now=NOW):
    offline.write("policy/prod.yaml", limits)
    offline.snapshot(items)
    result = offline.on_snapshot("plan", "--format", "json", now=now)
    return result.code, [violation["rule"] for violation in result.json["violations"]]


@pytest.mark.parametrize(
    ("limits", "rules"),
    [
        ("# no limits yet", []),
        ({"minOnlineReserve": "10%"}, ["online-reserve-floor"]),
        ({"maxLentShare": "99%"}, ["lent-share-ceiling"]),
        ({"maxLentShare": "100%"}, []),
        ({"protectedNodes": {"names": ["db-*"]}}, ["protected-nodes"]),
        ({"protectedNodes": {"selectors": [{"tier": "gold"}]}}, ["protected-nodes"]),
        ({"protectedNodes": {"names": ["db"], "selectors": [{"tier": "tin"}]}}, []),
        ({"freezeWindows": ALWAYS}, ["freeze-windows"]),
    ],
)
def test_a_plan_that_lends_everything(offline, limits, rules):
    offline.declare(rails={"minOnlineNodes": 0})

    assert verdict(offline, limits, IDLE) == (1 if rules else 0, rules)


def test_a_reserve_at_the_floor_passes(offline):
    offline.declare(online=1)

    assert verdict(offline, {"minOnlineReserve": "33%"}, IDLE) == (0, [])


def test_an_advisory_rule_only_warns(offline):
    assert verdict(offline, {"freezeWindows": ALWAYS, "advisory": ["freeze-windows"]}, IDLE) == (0, ["freeze-windows"])


@pytest.mark.parametrize(("hours", "code"), [(-8, 0), (-7, 1), (16, 1), (17, 0)])
def test_a_dated_freeze_runs_by_its_own_zone(offline, hours, code):
    limits = "freezeWindows:\n- {name: sale, from: 2026-01-05, until: 2026-01-06, timeZone: America/New_York}"

    assert verdict(offline, limits, IDLE, now=NOW + timedelta(hours=hours))[0] == code


def test_mid_is_judged_by_git_and_by_a_nodes_own_override(offline):
    override = {"node.koordinator.sh/colocation-strategy": '{"midCPUThresholdPercent": 100}'}
    metric, limits = node_metric("n1", reclaimable_cpu="6"), {"maxMidPercent": 50}
    offline.declare(pool=False, mid={"midCPUThresholdPercent": 50})
    assert verdict(offline, limits, [node("n1"), metric]) == (1, ["mid-ceiling"])

    offline.declare(pool=False, mid={"midCPUThresholdPercent": 50, "midMemoryThresholdPercent": 50})
    assert verdict(offline, limits, [node("n1"), metric]) == (0, [])
    assert verdict(offline, limits, [node("n1", annotations=override), metric]) == (1, ["mid-ceiling"])


@pytest.mark.parametrize(
    "items",
    [
        [
            node("n1", "online"),
            node("n2", "offline"),
            node("n3", "offline"),
            pod("a-1", "n1", cpu=8),
            pod("a-2", cpu=8),
        ],
        [node("n1", "online", resources=MID), node("n2", "offline"), node_metric("n1", minutes_old=60)],
    ],
    ids=["a reclaim", "withdrawing Mid"],
)
def test_no_rule_objects_to(offline, items):
    offline.declare(mid={"midCPUThresholdPercent": 90})

    assert verdict(offline, STRICTEST, items) == (0, [])


def test_a_misspelt_limit_is_an_error_and_not_no_limit(offline):
    offline.write("policy/prod.yaml", "maxMidPercent: 5\nmaxLendShare: 5%\n")

    assert "policy/prod.yaml:2: maxLendShare: unknown key; did you mean 'maxLentShare'" in offline.run("validate").err
