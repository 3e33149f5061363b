"""Offline pods with no selector fill the nodes, with one CPU each. The lower a pod's number, the older it is."""

from datetime import timedelta

import pytest

from slackwater.tide.planner import plan_tide
from slackwater.tide.reclaim_only import plan_reclaims
from testkit.objects import LENT_TAINT, NOW, ago, node, pod, pod_affinity, refused, toleration, with_status
from testkit.tide import applied, plan_all, pool

pytestmark = pytest.mark.parametrize("planner", [plan_tide, plan_reclaims])

QUEUED = refused("queued-1", seconds=60, side="offline", nodeSelector={})


def filled(name, role="online", *, age=1000):
    jobs = (pod(f"{name}-{number}", name, side="offline", nodeSelector={}) for number in range(8))
    return [node(name, role), *(with_status(job, startTime=ago(age - number)) for number, job in enumerate(jobs))]


def planned(items, planner, *, after=0, **rails):
    now = NOW + timedelta(seconds=after)
    return plan_all(items, pool(cooldown=600, min_online_nodes=9, **rails), planner=planner, now=now)["general"]


def ended(plan):
    return sorted(victim.partition("/")[2] for step in plan.goal.pending for victim in step.victims)


def test_only_the_youngest_are_ended_on_an_online_node(planner):
    assert ended(planned([*filled("a"), refused("web-1", seconds=1, cpu=2)], planner)) == ["a-6", "a-7"]


def test_none_is_ended_for_room_that_a_stopping_pod_is_about_to_leave(planner):
    items = [*filled("a")[:7], pod("api-1", "a", cpu=2, terminating=20), refused("web-1", seconds=1, cpu=2)]

    assert not planned(items, planner).moves


def test_all_are_ended_if_requests_are_not_what_keeps_the_pod_out(planner):
    waiting = refused("web-1", seconds=1, affinity=pod_affinity("a", anti=True))

    assert len(ended(planned([*filled("a")[:5], waiting], planner))) == 4


@pytest.mark.parametrize(("queue", "count"), [([], 8), ([QUEUED], 2)])
def test_a_lent_node_comes_back_empty_unless_a_backlog_would_fill_it(planner, queue, count):
    assert len(ended(planned([*filled("a", "offline"), *queue, refused("web-1", seconds=1, cpu=2)], planner))) == count


def test_a_guard_rail_ends_none_of_a_backlog(planner):
    plan = planned([*filled("a", "offline"), QUEUED], planner)

    assert (plan.nodes, ended(plan)) == ({"a": "online"}, [])


@pytest.mark.parametrize(("more", "count"), [([], 0), ([refused("api-1", seconds=0)], 1)])
def test_nothing_more_is_ended_for_a_pod_while_its_victims_stop(planner, more, count):
    items = [*filled("a"), QUEUED, refused("web-1", seconds=1, cpu=2)]
    stopping = [pod(f"a-{number}", "a", side="offline", nodeSelector={}, terminating=20) for number in (6, 7)]
    later = [*applied(items, planned(items, planner)), *stopping, *filled("cheaper", age=10), *more]

    assert len(ended(planned(later, planner, after=5))) == count


def test_a_daemon_sets_pod_costs_a_lent_node_only_the_room_that_it_needs(planner):
    jobs = [with_status(pod(f"a-{number}", "a", side="offline"), startTime=ago(900 - number)) for number in range(8)]
    agent = refused(
        "agent-1", seconds=1, cpu="200m", side=None, owner="DaemonSet", tolerations=[{"operator": "Exists"}]
    )
    items = [node("a", "offline"), *jobs, agent]

    first = plan_all(items, pool(cooldown=600), planner=planner)["general"]

    assert ended(first) == ["a-7"]
    assert not ended(plan_all(applied(items, first), pool(cooldown=600), planner=planner)["general"])


def test_no_batch_work_is_ended_for_a_daemon_sets_pod_that_it_would_preempt_again(planner):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    pinned = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    options = {"side": None, "owner": "DaemonSet", "tolerations": [{"operator": "Exists"}], "affinity": pinned}
    items = [node("a", "offline"), pod("job-1", "a", side="offline", cpu=8, priority=1000)]

    result = plan_all([*items, refused("agent-1", seconds=400, **options)], pool(), planner=planner)["general"]

    assert not result.moves
    assert "give its DaemonSet a priority class" in result.warnings[0]
    assert [waiting.pods for waiting in result.waiting] == [("shop/agent-1",)]


def test_a_waiting_pod_of_low_priority_does_not_use_up_the_headroom_that_batch_work_holds(planner):
    tolerant = {"side": None, "tolerations": [toleration(LENT_TAINT)]}
    items = [
        node("a", "online"),
        pod("web-1", "a", cpu=2),
        pod("web-2", "a", cpu=2),
        pod("job-1", "a", cpu=4, **tolerant),
    ]
    items += [node("b", "offline"), pod("job-2", "b", cpu=6, **tolerant), pod("night-1", "b", side="offline", cpu=2)]
    rules = pool(headroom="10%")
    assert not ended(plan_all(items, rules, planner=planner)["general"])

    waiting = refused("low-1", seconds=1, cpu=4, priority=-5)

    assert not ended(plan_all([*items, waiting], rules, planner=planner)["general"])
