"""Reclaim nodes for the waiting pods, the headroom and minOnlineNodes."""

import pytest

from testkit.objects import HOSTNAME, budget, daemon, node, pod, pod_affinity, spread
from testkit.tide import applied, moves, plan, plan_all, pool

GPU = "nvidia.com/gpu"


def lent(count, **options):
    return [node(f"n{number}", "offline", **options) for number in range(1, count + 1)]


def waiting(count, name="web", **options):
    return [pod(f"{name}-{number}", **options) for number in range(1, count + 1)]


def test_one_plan_reclaims_every_node_that_the_waiting_pods_need():
    planned = plan([*lent(5), *waiting(5, cpu=4)])

    assert list(moves(planned).values()) == ["online"] * 3
    assert all("shop/web-" in move.reason for move in planned.moves)


def test_one_large_node_is_preferred_to_two_small_ones_unless_it_has_offline_work():
    items = [*lent(2), node("n3", "offline", cpu=16), *waiting(4, cpu=4)]

    assert moves(plan(items)) == {"n3": "online"}
    assert moves(plan([*items, pod("job-1", "n3", side="offline")])) == {"n1": "online", "n2": "online"}


def test_pods_of_different_sizes_share_the_fewest_nodes():
    assert len(plan([*lent(4), *waiting(2, "big", cpu=5), *waiting(2, "small", cpu=3)]).moves) == 2


@pytest.mark.parametrize("count", [3, 40])
def test_the_node_with_the_least_offline_work_is_taken(count):
    jobs = [pod(f"job-{n}", f"n{n}", side="offline", cpu=1 if n == 2 else 4) for n in range(1, count + 1)]
    (move,) = plan([*lent(count), *jobs, pod("web-1", cpu=8)]).moves

    assert (move.node, move.evicts) == ("n2", {"shop/job-2": None})


def test_a_pod_that_fits_already_reclaims_nothing_and_keeps_its_room():
    assert not plan([node("n0", "online"), *lent(2), pod("web-1")]).moves


def test_daemon_sets_keep_their_room_on_a_reclaimed_node():
    items = [*lent(2), daemon("log-1", "n1", cpu=2), pod("job-1", "n2", side="offline"), pod("web-1", cpu=7)]

    assert moves(plan(items)) == {"n2": "online"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cpu": 9}, "not enough cpu"),
        ({"requests": {GPU: "1"}}, f"not enough {GPU}"),
        ({"nodeSelector": {"disk": "ssd"}}, "node selector"),
    ],
)
def test_a_pod_that_no_node_could_take_is_named_with_the_cause_and_freezes_nothing(options, cause):
    planned = plan([node("n0", "online"), *lent(2), pod("odd-1", **options)])

    assert moves(planned) == {"n0": "offline"}
    assert "shop/odd-1" in planned.warnings[0]
    assert cause in planned.warnings[0]


def test_only_a_refused_online_pod_is_demand():
    fresh, gated = pod("new-1"), pod("gated-1")
    fresh["status"]["conditions"] = []
    gated["status"]["conditions"][0]["reason"] = "SchedulingGated"
    others = [pod("filler-1", priority=-11), pod("job-1", side="offline"), pod("gone-1", terminating=True)]

    assert not plan([*lent(2), fresh, gated, *others, pod("done-1", phase="Failed")]).moves


@pytest.mark.parametrize("fault", [{"ready": False}, {"cordoned": True}])
def test_a_node_that_is_out_of_service_is_not_reclaimed(fault):
    items = [node("n1", "offline", **fault), node("n2", "offline"), pod("job-1", "n2", side="offline"), pod("web-1")]

    assert moves(plan(items)) == {"n2": "online"}


def test_the_offline_reserve_is_never_reclaimed():
    planned = plan([node("n0", "reserve-offline"), *lent(1), *waiting(3, cpu=8)], offline=1)

    assert moves(planned) == {"n1": "online"}
    assert "must go on waiting" in planned.warnings[0]


def test_pods_that_avoid_each_other_get_a_node_each():
    assert len(plan([*lent(4), *waiting(3, affinity=pod_affinity("web", anti=True))]).moves) == 3


def test_pods_that_may_stack_once_spread_share_one_node():
    assert len(plan([*lent(3), *waiting(3, topologySpreadConstraints=spread("web", HOSTNAME))]).moves) == 1


def test_a_lent_zone_is_reclaimed_for_a_pod_whose_spread_counts_it():
    rules = {"topologySpreadConstraints": spread("web"), "nodeSelector": {}}
    items = [node("n0", "reserve-online"), node("n1", "offline", zone="b"), pod("web-0", "n0", **rules)]

    assert moves(plan([*items, pod("web-1", **rules)], online=1)) == {"n1": "online"}


def test_headroom_is_restored_with_no_pod_waiting():
    planned = plan([node("n0", "online"), *lent(3), pod("web-1", "n0", cpu=8)], headroom="10%")

    assert len(planned.moves) == 1
    assert "headroom (10%)" in planned.moves[0].reason


def test_headroom_counts_the_pods_that_wait():
    assert len(plan([*lent(3), pod("web-1", cpu=8)], headroom="10%").moves) == 2


def test_headroom_is_a_share_of_online_requests_alone():
    pods = [pod("web-1", "n0", cpu=2), pod("job-1", "n0", side="offline", cpu=4), daemon("log-1", "n0", cpu=1)]

    assert not plan([node("n0", "online"), *lent(1), *pods], headroom="50%").moves


def test_min_online_nodes_is_restored_and_counts_only_nodes_in_service():
    planned = plan([node("n0", "online", ready=False), *lent(3)], min_online_nodes=2)

    assert list(moves(planned).values()) == ["online"] * 2
    assert "minOnlineNodes (2)" in planned.moves[0].reason


def test_no_rail_budget_or_protection_delays_a_reclaim():
    nodes = [node("n1")]
    just_lent = applied(nodes, plan(nodes))
    job = pod("job-1", "n1", side="offline", owner=None, annotations={"karpenter.sh/do-not-disrupt": "true"})
    planned = plan([*just_lent, job, budget("job", allowed=0), pod("web-1")], cooldown=600, max_drains_per_run=0)

    assert moves(planned) == {"n1": "online"}


@pytest.mark.parametrize("spec", [{"schedulerName": "volcano"}, {"resourceClaims": [{"name": "gpu"}]}])
def test_what_is_not_modelled_never_blocks_a_reclaim(spec):
    items = [*lent(1), pod("job-1", "n1", side="offline", **spec), pod("web-1", **spec)]

    assert moves(plan(items)) == {"n1": "online"}


def test_two_pools_do_not_both_reclaim_for_one_pod():
    items = [node("a1", "offline", pool="a"), node("b1", "offline", pool="b"), pod("web-1")]

    assert sum(len(each.moves) for each in plan_all(items, pool("a"), pool("b")).values()) == 1


def test_a_pod_gets_a_node_of_the_pool_that_it_selects():
    items = [node("a1", "offline", pool="a"), node("b1", "offline", pool="b"), pod("web-1", nodeSelector={"pool": "b"})]
    plans = plan_all(items, pool("a"), pool("b"))

    assert (moves(plans["a"]), moves(plans["b"])) == ({}, {"b1": "online"})
