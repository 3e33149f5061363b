"""No offline pod is ended for a waiting pod that ranks lower."""

import pytest

from slackwater.declaration.pools import POD_TYPE_LABEL
from testkit.objects import (
    KEYS,
    LENT_TAINT,
    NO_EXECUTE,
    ago,
    anchor,
    node,
    pod,
    pod_affinity,
    refused,
    toleration,
    with_status,
)
from testkit.tide import applied, plan
from tests.tide.reclaim.planners import reclaims

CRITICAL = 2_000_000_000
OPT_INS = [{"labels": {POD_TYPE_LABEL: "offline"}}, {"nodeSelector": {KEYS.offline_label.key: "offline"}}]


def tolerant(name, on, priority, *, cpu=8, **options):
    item = pod(name, on, side=None, cpu=cpu, priority=priority, tolerations=[toleration(LENT_TAINT)], **options)
    return with_status(item, startTime=ago(600)) if on else item


def waiting(name="web-1", priority=0, *, cpu=4, seconds=1, **options):
    return refused(name, seconds=seconds, cpu=cpu, priority=priority, **options)


@pytest.mark.parametrize("role", ["offline", "online"])
@pytest.mark.parametrize(
    ("own", "other", "is_ended"),
    [
        (0, 0, True),
        (100, 100, True),
        (100, 1000, True),
        (100, 0, False),
        (0, -5, False),
        (1_000_000, CRITICAL, False),
        (CRITICAL, 0, False),
    ],
)
def test_a_pod_that_only_tolerates_the_taint_ranks_by_its_priority(own, other, is_ended, role):
    items = [node("n1", role), tolerant("job-1", "n1", own), waiting(priority=other, seconds=600)]

    assert reclaims(items) == ({"n1": ["job-1"]} if is_ended else {})


@pytest.mark.parametrize("opt_in", OPT_INS)
@pytest.mark.parametrize(("priority", "is_ended"), [(100, True), (1_000_000_000, True), (CRITICAL, False)])
def test_batch_that_opted_in_gives_way_to_any_pod_unless_it_is_system_critical(opt_in, priority, is_ended):
    items = [node("n1", "offline"), tolerant("job-1", "n1", priority, **opt_in), waiting(priority=-10)]

    assert reclaims(items) == ({"n1": ["job-1"]} if is_ended else {})


def test_a_node_comes_back_around_a_pod_that_ranks_higher():
    items = [node("n1", "offline"), tolerant("agent-1", "n1", 100, cpu=4), tolerant("job-1", "n1", 0, cpu=4)]

    assert reclaims([*items, waiting()]) == {"n1": ["job-1"]}
    assert reclaims([*items, waiting(cpu=5)]) == {}
    assert reclaims([*items, waiting(affinity=pod_affinity("agent", anti=True))]) == {}


def test_a_low_pod_that_waits_keeps_no_higher_one_from_its_room():
    items = [node(name, "offline") for name in "abc"]
    items += [tolerant("first-1", "a", 100), tolerant("second-1", "b", 100), tolerant("third-1", "c", 5000)]

    assert reclaims([*items, waiting("low-1", 0, cpu=8), waiting("high-1", 1000, cpu=8)]) == {"a": ["first-1"]}


def test_a_trial_spares_it_too():
    items = [node("keep", "online"), anchor("keep"), node("n1", "offline"), tolerant("job-1", "n1", 100)]

    assert reclaims([*items, waiting(seconds=60)]) == {}
    assert reclaims([*items, waiting(priority=100, seconds=60)]) == {"n1": ["job-1"]}


@pytest.mark.parametrize("rule", [{"min_online_nodes": 1}, {"online": 1}])
def test_a_guard_rail_or_a_reserve_ends_pods_as_an_ordinary_pod_would(rule):
    items = [node("n1", "offline"), tolerant("agent-1", "n1", 100, cpu=4), tolerant("job-1", "n1", 0, cpu=4)]

    assert reclaims(items, **rule) == {"n1": ["job-1"]}
    after = applied(items, plan(items, **rule))
    assert reclaims([*after, waiting(priority=100, cpu=8)], **rule) == {"n1": ["agent-1"]}


def test_no_taint_is_added_that_would_delete_a_spared_pod():
    items = [node("n1", "offline"), tolerant("agent-1", "n1", 100)]

    (step,) = plan(items, keys=NO_EXECUTE, min_online_nodes=1).goal.pending

    assert (step.action, step.tainted, step.victims) == ("reclaim", False, ())


def test_the_plan_names_the_spared_pods_and_the_long_wait():
    planned = plan([node("n1", "offline"), tolerant("job-1", "n1", 100), waiting(seconds=600)])

    assert any("shop/job-1 may not be ended" in warning for warning in planned.warnings)
    assert planned.waiting[0].pods == ("shop/web-1",)


@pytest.mark.parametrize(("policy", "is_ended"), [("PreemptLowerPriority", False), ("Never", True)])
def test_a_labelled_pod_on_an_online_node_is_not_ended_if_it_would_preempt_its_way_back(policy, is_ended):
    batch = tolerant("job-1", "n1", 100, labels={POD_TYPE_LABEL: "offline"}, preemptionPolicy=policy)
    items = [node("n1", "online"), batch, waiting()]

    assert reclaims(items) == ({"n1": ["job-1"]} if is_ended else {})
    assert any("lets the scheduler preempt online pods" in warning for warning in plan(items).warnings) != is_ended
