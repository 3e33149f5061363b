"""The guard rails on lending, and their windows."""

from datetime import time, timedelta

import pytest

from slackwater.declaration.guard_rails import Window
from testkit.objects import NOW, node, pod
from testkit.tide import applied, held, moves, plan, plan_all, pool


def online(count, **options):
    return [node(f"n{number}", "online", **options) for number in range(1, count + 1)]


def one_on_each(count, **options):
    return [pod(f"web-{number}", f"n{number}", **options) for number in range(1, count + 1)]


def test_min_online_nodes_stay_beside_the_online_reserve():
    planned = plan([node("n0", "reserve-online"), *online(4)], online=1, min_online_nodes=2)

    assert len(planned.moves) == 2
    assert all("minOnlineNodes (2)" in reason for reason in held(planned).values())


@pytest.mark.parametrize(("headroom", "loans"), [("0%", 2), ("1%", 1), ("100%", 1), ("101%", 0)])
def test_headroom_is_left_spare(headroom, loans):
    planned = plan([*online(3), *one_on_each(2, cpu=4)], headroom=headroom)

    assert len(planned.moves) == loans
    assert loans == 2 or all(f"headroom ({headroom})" in reason for reason in held(planned).values())


def test_a_loan_does_not_use_up_another_pools_headroom():
    nodes = [node("a1", "online", pool="a"), node("b1", "reserve-online", pool="b")]
    items = [*nodes, pod("web-1", "a1", cpu=4), pod("web-2", "b1", cpu=4)]

    assert "in the pool b" in held(plan_all(items, pool("a"), pool("b", online=1, headroom="10%"))["a"])["a1"]


class TestSurviveNodeLoss:
    def test_keeps_room_for_the_pods_of_the_largest_node(self):
        planned = plan([*online(4), *one_on_each(4, cpu=2)], survive_node_loss=True)

        assert len(planned.moves) == 2
        assert all("surviveNodeLoss" in reason for reason in held(planned).values())

    def test_counts_the_largest_node_and_not_the_average(self):
        items = [node("big", "reserve-online", cpu=32), *online(4), *(pod(f"web-{n}", "big", cpu=4) for n in range(6))]

        assert len(plan(items, online=1, survive_node_loss=True).moves) == 1

    def test_loses_each_of_several_equal_nodes(self):
        kept = [node(f"r{n}", "reserve-online") for n in range(5)]
        pods = [pod(f"web-{n}{m}", f"r{n}", cpu=1) for n in range(4) for m in range(6)] + [pod("db-1", "r4", cpu=5)]

        assert not plan([*kept, *online(1), *pods], online=5, survive_node_loss=True).moves

    def test_keeps_an_online_node_in_each_zone_with_online_pods(self):
        kept = [node(f"r{n}", "reserve-online") for n in (1, 2)]
        items = [*kept, node("n1", "online", zone="b"), node("n2", "online", zone="c"), pod("web-1", "n1")]
        planned = plan(items, online=2, survive_node_loss=True)

        assert moves(planned) == {"n2": "offline"}
        assert "zone b" in held(planned)["n1"]

    def test_asks_for_nothing_without_online_pods(self):
        assert len(plan(online(3), survive_node_loss=True).moves) == 3


@pytest.mark.parametrize(("most", "drains"), [(0, 0), (2, 2), ("10%", 1), ("31%", 4)])
def test_max_drains_per_run_rounds_up_and_does_not_count_empty_nodes(most, drains):
    planned = plan([*online(10), *one_on_each(7)], max_drains_per_run=most)

    assert sum(bool(move.evicts) for move in planned.moves) == drains
    assert len(planned.moves) == drains + 3
    # One node must stay for the pods, whatever the budget.
    assert sum(f"maxDrainsPerRun ({most})" in reason for reason in held(planned).values()) >= 6 - drains


class TestCooldown:
    def test_runs_from_the_reclaim(self):
        nodes = [node("n1", "offline")]
        nodes = applied(nodes, plan([*nodes, pod("web-1")]))

        assert "cooldown (10m)" in held(plan(nodes, cooldown=600, now=NOW + timedelta(seconds=599)))["n1"]
        assert plan(nodes, cooldown=600, now=NOW + timedelta(seconds=600)).moves

    def test_stops_every_loan_in_the_pool_of_the_reclaim_and_in_no_other(self):
        nodes = [node("big", "offline", cpu=16), node("n1", "online"), node("b1", "online", pool="b")]
        pools = pool(cooldown=600), pool("b", cooldown=600)
        first = plan_all([*nodes, pod("web-1", cpu=9)], *pools)
        later = plan_all(applied(nodes, first["general"]), *pools, now=NOW + timedelta(minutes=9))

        assert (moves(first["general"]), moves(first["b"])) == ({"big": "online"}, {"b1": "offline"})
        assert "a node of the pool was reclaimed" in held(later["general"])["n1"]

    def test_does_not_run_for_a_node_that_has_just_joined(self):
        assert plan([node("n1")], cooldown=600).moves

    def test_demand_that_bursts_for_two_minutes_in_five_lends_no_node_within_it(self):
        nodes, reclaimed, loans = [node(f"n{number}", "offline") for number in range(8)], {}, 0
        for minute in range(60):
            now = NOW + timedelta(minutes=minute)
            burst = [pod(f"web-{n}", cpu=4) for n in range(3 + minute // 5 % 4 * 3)] if minute % 5 < 2 else []
            planned = plan([*nodes, *burst], cooldown=600, headroom="10%", now=now)
            assert not planned.warnings, "a burst went unserved"
            for name, role in moves(planned).items():
                if role == "online":
                    reclaimed[name] = minute
                else:
                    loans += 1
                    assert minute - reclaimed[name] >= 10
            nodes = applied(nodes, planned, now=now)

        assert loans


class TestWindows:
    """`NOW` is noon on a Monday in UTC, and 21:00 in Tokyo."""

    @staticmethod
    def evening(zone, days=("Mon",), **overrides):
        return (Window(name="peak", days=days, start=time(20), end=time(2), time_zone=zone, overrides=overrides),)

    def test_raise_min_online_nodes_at_once(self):
        lent = [node(f"n{number}", "offline") for number in range(4)]
        planned = plan(lent, windows=self.evening("Asia/Tokyo", minOnlineNodes=3, maxDrainsPerRun=0))

        assert len(planned.moves) == 3
        assert "minOnlineNodes (3, in the window peak)" in planned.moves[0].reason

    @pytest.mark.parametrize(
        ("zone", "hours", "is_open"),
        [("Asia/Tokyo", 0, True), ("UTC", 0, False), ("Asia/Tokyo", 4, True), ("Asia/Tokyo", 24, False)],
    )
    def test_forbid_drains_only_at_their_time_in_their_zone(self, zone, hours, is_open):
        windows = self.evening(zone, maxDrainsPerRun=0)
        planned = plan([*online(2), *one_on_each(2)], windows=windows, now=NOW + timedelta(hours=hours))

        assert bool(planned.moves) != is_open
