import random
from datetime import timedelta

import msgspec
import pytest

from slackwater.changes import Cause
from slackwater.declaration.model import Cluster
from slackwater.mid.marks import MARK, MID_CPU, MID_MEMORY, MidValues
from slackwater.mid.plan import MidPlan, MidWrite
from slackwater.mid.planner import plan_mid
from slackwater.report.messages import field_name
from tests.mid.builders import GI, NOW, applied, edited, metric, node, plan, pod, published, state

UNDECLARED = Cluster(name="east", context="east")


def causes(planned):
    return {change.cause for change in planned.changes}


@pytest.mark.parametrize(
    ("live", "reported", "expected"),
    [
        (("4k", "8Gi"), metric(cpu="4400m"), None),
        (("4k", "8Gi"), metric(cpu="3600m"), None),
        (("4k", "8Gi"), metric(cpu="4401m", memory="8200Mi"), MidValues(4401, 8200 * 2**20)),
        (("4k", "8Gi"), metric(cpu="4001m", memory="7Gi"), MidValues(4001, 7 * GI)),
        (("0", "8Gi"), metric(cpu="0"), None),
        (("0", "8Gi"), metric(cpu="1m"), MidValues(1, 8 * GI)),
        (None, metric(cpu="0", memory="0"), MidValues(0, 0)),
    ],
)
def test_both_values_are_written_once_either_passes_the_threshold(live, reported, expected):
    planned = plan(node(live=live), reported)
    assert [write.mark.values for write in planned.goal.pending] == ([expected] if expected else [])
    assert bool(planned.changes) == bool(expected)
    assert planned.nodes["n1"] == (expected or MidValues(4000 if live[0] == "4k" else 0, 8 * GI))


def test_a_live_value_above_the_cap_is_corrected_however_close():
    assert plan(node(live=("4001", "8Gi")), metric(cpu="9"), midCPUThresholdPercent=4).nodes["n1"].cpu == 4000


@pytest.mark.parametrize("mode", ["", "static"])
@pytest.mark.parametrize("metrics", [[], [metric(updateTime=None)], [metric(age=901)], [metric() | {"status": None}]])
def test_without_a_fresh_metric_both_keys_go_and_the_pods_at_risk_are_listed(metrics, mode):
    pods = [pod("asks", requests={MID_CPU: "500"}), pod("classed", priority=7500), pod("prod", requests={"cpu": "1"})]
    planned = plan(published(), *metrics, *pods, midReclaimMode=mode)
    assert (planned.nodes, planned.goal.nodes, planned.amounts()) == ({"n1": None}, {}, {"n1": {}})
    assert [(field_name(change.target, change.key), change.new) for change in planned.changes] == [
        (MID_CPU, None),
        (MID_MEMORY, None),
    ]
    assert planned.warnings[0].endswith("koordlet may then evict shop/asks, shop/classed")


def test_a_metric_is_fresh_to_the_last_second_and_the_plan_knows_when_that_was():
    assert not plan(published(), metric(age=900)).changes
    assert plan(published(), metric(age=1000)).stale_since == {"n1": NOW - timedelta(seconds=100)}


def test_a_value_below_what_mid_pods_hold_is_published_and_flagged():
    planned = plan(published(), metric(cpu="1"), pod(requests={MID_CPU: "3k"}))
    assert planned.nodes["n1"].cpu == 1000
    assert f"node n1: overcommitted: Mid pods hold 3000 of {MID_CPU}, more than the 1000" in planned.warnings[0]


@pytest.mark.parametrize("maps", [("capacity",), ("allocatable",), ("capacity", "allocatable")])
@pytest.mark.parametrize("value", ["4001", "0", None])
def test_any_edit_is_drift_and_is_repaired_even_under_the_threshold(value, maps):
    planned = plan(edited(published(), {MID_CPU: value}, by="kubectl-edit", maps=maps), metric())
    (change,) = planned.changes
    assert (change.old, change.new, change.cause, change.manager) == (value, "4000", Cause.EDIT, "kubectl-edit")


def test_git_and_demand_are_told_apart():
    assert causes(plan(node(), metric())) == {Cause.DECLARATION}
    assert causes(plan(published(), metric(cpu="9"))) == {Cause.DEMAND}
    assert causes(plan(published(), metric(), node("joined"), metric("joined"))) == {Cause.DEMAND}
    assert causes(plan(published(), metric(), enable=False)) == {Cause.DECLARATION}
    assert causes(plan(published(), metric(cpu="9"), midCPUThresholdPercent=6)) == {Cause.DECLARATION}


def test_new_settings_that_move_no_value_write_nothing_and_are_not_blamed_later():
    harmless = {"midCPUThresholdPercent": 50}
    assert plan(published(), metric(), **harmless) == plan(published(), metric())
    assert causes(plan(published(), metric(cpu="9"), **harmless)) == {Cause.DEMAND}


def test_a_cluster_that_never_declared_mid_is_left_alone():
    objects = state(node(live=("4k", "8Gi")), metric())
    assert plan_mid(UNDECLARED, objects, stack="prod", now=NOW) is None
    assert plan_mid(UNDECLARED, state(published()), stack="other", now=NOW) is None


def test_settings_that_left_git_take_our_values_with_them():
    planned = plan_mid(UNDECLARED, state(published(), node("n2", live=("1", "1"))), stack="prod", now=NOW)
    assert planned.removed
    assert planned.nodes == {"n1": None, "n2": MidValues(1, 1)}
    assert planned.goal.pending == (MidWrite(node="n1"),)
    assert plan_mid(UNDECLARED, state(applied(published(), planned)), stack="prod", now=NOW) is None


def test_an_unreadable_mark_is_reported_and_the_values_taken_as_they_are():
    planned = plan(node(live=("4k", "8Gi"), annotations={MARK: "{"}), metric())
    assert not planned.changes
    assert MARK in planned.warnings[0]


@pytest.mark.parametrize("seed", range(10))
def test_a_plan_ignores_input_order_survives_json_and_leaves_nothing_to_do_once_applied(seed):
    chance = random.Random(seed)
    names = [f"n{index}" for index in range(12)]
    nodes = [node(name, live=chance.choice([None, ("0", "0"), ("4k", "8Gi")])) for name in names]
    metrics = [metric(name, cpu=f"{chance.randrange(3000, 5000)}m", age=chance.randrange(1200)) for name in names[1:]]
    planned = plan(*nodes, *metrics)
    encoded = msgspec.json.encode(planned)
    assert msgspec.json.encode(plan(*chance.sample(nodes + metrics, 23))) == encoded
    assert msgspec.json.decode(encoded, type=MidPlan) == planned
    written = {write.node for write in planned.goal.pending}
    after = plan(*(applied(each, planned) if each["metadata"]["name"] in written else each for each in nodes), *metrics)
    assert (after.changes, after.goal) == ((), msgspec.structs.replace(planned.goal, pending=()))
