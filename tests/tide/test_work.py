"""How many simulations a plan takes on awkward clusters, and that it lends as much for that."""

import subprocess
import sys

import pytest

from slackwater.tide.lend import node_loss, pacing
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.simulation import LoanSimulation
from testkit.objects import node, pod, pod_affinity
from testkit.tide import held, moves, plan, plan_all, pool


@pytest.fixture
def calls(monkeypatch):
    def count(owner, name):
        made, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: made.append(arguments) or real(*arguments))
        return made

    return count


def pools_of(count, *, apart):
    """Each pool has six nodes of 8 CPUs, each with two pods of 1 CPU."""
    items = []
    for name in (f"p{number}" for number in range(count)):
        selector = {"nodeSelector": {"pool": name}} if apart else {}
        items += [node(f"{name}-{n}", "online", pool=name) for n in range(6)]
        items += [pod(f"{name}-{n}", f"{name}-{n % 6}", side=None, **selector) for n in range(12)]
    return items


def test_pools_that_break_a_guard_rail_give_nodes_back_in_the_same_round(calls):
    attempts = calls(LoanSimulation, "attempt")
    plans = plan_all(pools_of(30, apart=True), *(pool(f"p{n}", survive_node_loss=True) for n in range(30)))

    assert {len(each.moves) for each in plans.values()} == {3}
    assert [len(nodes) for _, nodes in attempts[2:4]] == [120, 90]


def test_pools_that_share_their_pods_are_bounded_by_their_joint_headroom(calls):
    attempts = calls(LoanSimulation, "attempt")
    plan_all(pools_of(4, apart=False), *(pool(f"p{n}", headroom="100%") for n in range(4)))

    assert len(attempts[2][1]) == 12


def test_the_room_of_waiting_pods_is_not_searched_for_loans(calls):
    attempts = calls(LoanSimulation, "attempt")
    nodes = [node(f"n{n:02}", "online") for n in range(40)]
    planned = plan([*nodes, *(pod(f"web-{n}") for n in range(160))], headroom="100%")

    assert not planned.moves
    assert max(len(nodes) for _, nodes in attempts) <= 1


def test_a_node_loss_is_not_simulated_where_there_is_plainly_room(calls):
    losses = calls(node_loss, "simulate")
    items = [node(f"n{n}", "online") for n in range(6)] + [pod(f"web-{n}", f"n{n}") for n in range(6)]

    assert len(plan(items, survive_node_loss=True, min_online_nodes=2).moves) == 4
    assert not losses


def test_a_node_loss_is_not_simulated_where_each_pod_has_nodes_to_spare(calls):
    losses, apart = calls(node_loss, "simulate"), pod_affinity("web", anti=True)
    items = [node(f"n{n}", "online") for n in range(8)] + [pod(f"web-{n}", f"n{n}", affinity=apart) for n in range(3)]

    assert len(plan(items, survive_node_loss=True, min_online_nodes=5).moves) == 3
    assert not losses


def test_the_losses_of_a_pool_that_is_as_it_was_are_not_simulated_again(calls):
    checks, simulated = calls(node_loss.NodeLoss, "check"), calls(node_loss.NodeLoss, "_simulate")
    items = [node(f"a{n}", "online", pool="a") for n in range(3)]
    items += [pod(f"a{n}-0", f"a{n % 2}", side=None, cpu=4 if n else 0, nodeSelector={"pool": "a"}) for n in range(3)]
    pools = pool("a", survive_node_loss=True, min_online_nodes=2), pool("p0", survive_node_loss=True)
    plan_all([*items, *pools_of(1, apart=True)], *pools)

    assert 0 < sum(each[1].name == "a" for each in simulated) < sum(each[1].name == "a" for each in checks)


def test_one_large_pod_among_small_ones_still_keeps_a_node_for_its_loss():
    items = [*(node(f"n{n}", "online") for n in range(3)), pod("big-0", "n0", cpu=7), pod("web-0", "n1", cpu=2)]
    planned = plan(items, survive_node_loss=True)

    assert not planned.moves
    assert "surviveNodeLoss" in held(planned)["n2"]


def test_a_queue_of_jobs_is_not_tried_again_for_every_node(calls):
    placed = calls(pacing, "place")
    online = [node(f"n{n:02}", "online") for n in range(20)] + [pod(f"web-{n}", f"n{n:02}") for n in range(20)]
    jobs = [pod(f"job{n}-0", side="offline", owner="Job", cpu=f"{5000 + n}m") for n in range(300)]

    assert len(moves(plan([*online, *jobs], lend="onDemand"))) == 17
    assert len(placed) == 17


def test_the_search_ends_at_a_set_that_none_can_beat(calls):
    attempts, exchanges = calls(LoanSimulation, "attempt"), calls(LoanBounds, "exchanges_allowed")
    nodes = [node(f"n{n:02}", "online") for n in range(40)]
    planned = plan([*nodes, *(pod(f"web-{n}", f"n{n % 40:02}") for n in range(100))])

    assert set(moves(planned)) == {f"n{n:02}" for n in range(13, 40)}
    assert [len(nodes) for _, nodes in attempts[:3]] == [0, 1, 27]
    assert not exchanges


def test_no_loss_is_checked_for_a_set_that_leaves_a_pool_without_headroom(calls):
    placed, checks = calls(LoanSimulation, "_broken_rails"), calls(node_loss.NodeLoss, "check")
    plan_all(pools_of(4, apart=False), *(pool(f"p{n}", headroom="100%", survive_node_loss=True) for n in range(4)))

    checked = {id(placement) for _, _, _, placement, *_ in checks}
    lending = [placement for _, placement, lent in placed if lent.any()]
    assert 0 < len(checked) < len(lending)


def test_a_small_pool_is_annealed_briefly(calls):
    attempts = calls(LoanSimulation, "attempt")
    nodes = [node(f"n{n:02}", "online") for n in range(24)]
    pods = [pod(f"app{n}-0", f"n{n % 24:02}", cpu=f"{300 + n}m", memory="100Mi") for n in range(240)]

    assert len(plan([*nodes, *pods], survive_node_loss=True).moves) == 10
    assert len(attempts) < 150


def test_planning_imports_no_library_that_it_does_not_need():
    program = """
import sys, slackwater.cli.plan
from tests.tide.test_work import plan_all, pool, pools_of
plan_all(pools_of(2, apart=False), pool("p0", headroom="10%"), pool("p1", headroom="10%"))
print(*sys.modules)
"""
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout

    assert {"urllib3", "numpy.ma"}.isdisjoint(imported.split())
