"""Which offline work a reclaim ends, and with how much grace."""

import pytest

from slackwater.kube.pods import DO_NOT_DISRUPT
from slackwater.tide.reclaim_only import plan_reclaims
from testkit.objects import ago, anchor, daemon, node, pod, with_status
from testkit.tide import moves, plan, plan_all, pool

EVERYTHING = {"nodeSelector": {}, "tolerations": [{"operator": "Exists"}]}
SLOW = {"terminationGracePeriodSeconds": 3600}


def job(name, on, *, minutes=10, **options):
    return with_status(pod(name, on, side="offline", owner="Job", **options), startTime=ago(60 * minutes))


def steps(planned):
    return {step.node: step for step in planned.goal.pending if step.action == "reclaim"}


@pytest.mark.parametrize("others", [0, 40], ids=["small pool", "large pool"])
@pytest.mark.parametrize(
    ("cheaper", "costlier"),
    [
        pytest.param({"priority": 900, "cpu": 8}, {"annotations": {DO_NOT_DISRUPT: "true"}}, id="protected pods last"),
        pytest.param({"priority": -10, "cpu": 8, "minutes": 600}, {}, id="then by priority"),
        pytest.param({"cpu": 4, "minutes": 5}, {"cpu": 1, "minutes": 600}, id="then by requests times age"),
        pytest.param({"terminationGracePeriodSeconds": 5}, {}, id="then by how soon the node is free"),
    ],
)
def test_the_node_that_loses_the_least_is_taken(cheaper, costlier, others):
    items = [node(f"n{number:02}", "offline") for number in range(2 + others)]
    items += [job(f"costly{n}-0", f"n{n:02}", **costlier) for n in range(2 + others) if n != 1]

    assert moves(plan([*items, job("cheap-0", "n01", **cheaper), pod("web-1", cpu=8)])) == {"n01": "online"}


def test_many_young_jobs_of_low_priority_go_before_one_protected_job():
    items = [node("big", "offline", cpu=64), job("train-0", "big", priority=1000, annotations={DO_NOT_DISRUPT: "true"})]
    for number in range(17):
        items += [node(f"n{number}", "offline", cpu=2), job(f"small-{number}", f"n{number}", priority=-10)]

    planned = plan([*items, *(pod(f"web-{number}", cpu=2) for number in range(17))])

    assert len(planned.moves) == 17
    assert "big" not in moves(planned)


def test_grace_is_cut_only_on_the_nodes_that_pods_wait_for():
    items = [node(f"n{n}", "offline") for n in (1, 2, 3)] + [job(f"job-{n}", f"n{n}", **SLOW) for n in (1, 2, 3)]

    for_rails = steps(plan(items, min_online_nodes=2))
    for_both = steps(plan([*items, pod("web-1"), pod("web-2")], min_online_nodes=2))

    assert [step.urgent for step in for_rails.values()] == [False, False]
    assert sorted(step.urgent for step in for_both.values()) == [False, True]


@pytest.mark.parametrize("planner", [None, plan_reclaims], ids=["plan", "reclaim-only"])
@pytest.mark.parametrize("role", ["online", "reserve-online"])
@pytest.mark.parametrize("options", [EVERYTHING, {"terminating": 3000, **SLOW}], ids=["running", "in a long grace"])
def test_offline_pods_on_an_online_node_are_ended_when_a_pod_waits_and_not_before(options, role, planner):
    items = [node("n1", role), anchor("n1"), job("job-1", "n1", cpu=7, **options), daemon("log-1", "n1")]
    general = pool(online=int(role != "online"), headroom="10%")

    def planned(*more):
        return plan_all([*items, *more], general, **({"planner": planner} if planner else {}))["general"]

    (move,) = (busy := planned(pod("web-1", side=None, cpu=4))).moves

    assert (move.from_role, move.to_role, move.evicts) == (role, role, {"shop/job-1": None})
    assert steps(busy)["n1"].urgent
    assert not planned().moves


def test_room_that_offline_pods_hold_on_online_nodes_counts_as_headroom():
    pods = [pod("web-1", "n0", cpu=4), job("job-1", "n0", cpu=4, terminating=3000, **SLOW)]

    assert not plan([node("n0", "online"), node("n1", "offline"), *pods], headroom="50%").moves


@pytest.mark.parametrize("side", ["offline", None])
class TestATerminatingPod:
    @staticmethod
    def reclaimed(side, seconds_left, *, lent_is_busy):
        items = [node("back", "online"), anchor("back"), node("lent", "offline"), pod("web-1", cpu=4)]
        items += [pod("old-1", "back", side=side, cpu=8, terminating=seconds_left, **SLOW)]
        return list(steps(plan([*items, *[job("job-1", "lent")] * lent_is_busy])))

    def test_is_waited_for_while_it_is_due(self, side):
        assert self.reclaimed(side, 100, lent_is_busy=True) == []

    def test_is_not_waited_for_beside_an_empty_lent_node(self, side):
        assert self.reclaimed(side, 100, lent_is_busy=False) == ["lent"]

    def test_is_not_counted_on_once_it_is_overdue(self, side):
        assert self.reclaimed(side, -60, lent_is_busy=True) == ["lent"]

    def test_with_a_long_grace_is_hastened_only_if_it_is_offline(self, side):
        assert self.reclaimed(side, 3000, lent_is_busy=True) == ["back" if side else "lent"]
