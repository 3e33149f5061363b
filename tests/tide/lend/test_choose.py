"""Lend the most capacity that is safe, and evict the fewest pods for it."""

import pytest

from slackwater.kube.nodes import RESERVATION
from testkit.objects import HOSTNAME, ZONE, daemon, node, pod, pod_affinity, spread, with_status
from testkit.tide import held, moves, plan, plan_all, pool
from tests.support.storage import bound_claim, csi_node, mounting

GPU = "nvidia.com/gpu"


def online(count, **options):
    return [node(f"n{number}", "online", **options) for number in range(1, count + 1)]


def evictions(planned):
    return {pod: place for move in planned.moves for pod, place in move.evicts.items()}


def test_one_plan_holds_every_loan_and_no_lent_node_receives_a_pod():
    planned = plan([*online(6), *(pod(f"web-{n}", f"n{n}", cpu=2) for n in range(1, 7))])

    assert len(planned.moves) == 4
    assert not set(evictions(planned).values()) & moves(planned).keys()
    assert held(planned).keys() == planned.nodes.keys() - moves(planned).keys()


def test_the_pods_of_all_the_loans_must_fit_together():
    items = [node("n0", "reserve-online"), *online(2), pod("web-1", "n1", cpu=5), pod("web-2", "n2", cpu=5)]

    assert len(plan(items, online=1).moves) == 1


def test_capacity_comes_before_evictions():
    items = [node("big", "online", cpu=32), node("small", "online"), *(pod(f"web-{n}", "big") for n in range(3))]

    assert moves(plan(items)) == {"big": "offline"}


def test_gpus_count_as_capacity():
    items = [node("cpu", "online", cpu=12), node("gpu", "online", resources={GPU: "1"}), pod("web-1", "gpu")]

    assert moves(plan(items)) == {"gpu": "offline"}


def test_of_equal_nodes_the_one_with_the_fewest_pods_is_lent():
    items = [*online(2), pod("db-1", "n1", cpu=4), pod("web-1", "n2"), pod("web-2", "n2")]

    assert evictions(plan(items)) == {"shop/db-1": "n2"}


def test_a_stuck_node_does_not_stop_the_others():
    items = [*online(3), pod("bare", "n1", owner=None), pod("web-1", "n2", cpu=2), pod("web-2", "n3", cpu=2)]

    assert moves(plan(items)) == {"n2": "offline", "n3": "offline"}


def test_a_pod_without_the_online_label_needs_a_place_too():
    items = [node("n0", "reserve-online", cpu=2), *online(1), pod("plain-1", "n1", side=None, cpu=4)]
    planned = plan(items, online=1)

    assert not planned.moves
    assert "shop/plain-1 would fit on no other node: not enough cpu" in held(planned)["n1"]


def test_a_pod_may_move_out_of_the_pool():
    assert evictions(plan([*online(1), node("other", pool=None), pod("plain-1", "n1", side=None)])) == {
        "shop/plain-1": "other"
    }


@pytest.mark.parametrize("conditions", [None, []], ids=["refused", "not yet tried"])
def test_room_is_kept_for_online_pods_that_are_still_unbound(conditions):
    unbound = pod("new-1", cpu=6)
    unbound["status"]["conditions"] = unbound["status"]["conditions"] if conditions is None else conditions

    assert not plan([*online(2), pod("web-1", "n1", cpu=4), unbound]).moves


def test_an_evicted_pod_goes_to_the_least_allocated_node():
    kept = [node("busy", "reserve-online"), node("idle", "reserve-online"), pod("db-1", "busy", cpu=6)]

    assert evictions(plan([*kept, *online(1), pod("web-1", "n1", cpu=2)], online=2)) == {"shop/web-1": "idle"}


def test_a_packing_that_the_scheduler_would_not_find_is_not_planned():
    # 3+3 and 2+2+2 would fit, but the scheduler parts the two large pods.
    kept = [node(name, "reserve-online", cpu=6) for name in ("a", "b")]
    pods = [pod(f"big-{n}", "n1", cpu=3) for n in range(2)] + [pod(f"small-{n}", "n1", cpu=2) for n in range(3)]

    assert not plan([*kept, *online(1, cpu=12), *pods], online=2).moves


@pytest.mark.parametrize(("neighbour", "is_lent"), [("other-1", True), ("web-1", False)])
def test_nor_is_one_that_fails_when_the_scheduler_parts_a_workload(neighbour, is_lent):
    # a is the less allocated, but web-2 shuns a node with its like, and then takes the only place for api-1.
    kept = [node(name, "reserve-online", memory="8Gi") for name in ("a", "b")]
    staying = [pod(neighbour, "a", cpu=2, memory="5Gi"), pod("db-1", "b", cpu=4, memory="3.5Gi")]
    leaving = [pod("web-2", "n1", cpu=4, memory="1Mi"), pod("api-1", "n1", memory="3.5Gi")]

    assert bool(plan([*kept, *online(1), *staying, *leaving], online=2).moves) == is_lent


def test_the_hardest_pod_is_evicted_first():
    kept = [node("a", "reserve-online", cpu=6), node("b", "reserve-online", cpu=1, memory="1Gi")]
    planned = plan([*kept, *online(1), pod("easy-1", "n1"), pod("hard-1", "n1", cpu=6)], online=2)

    assert list(evictions(planned).items()) == [("shop/hard-1", "a"), ("shop/easy-1", "b")]


def test_a_fenced_node_still_counts_for_topology_spread():
    pods = [pod(f"web-{n}", f"n{n}", topologySpreadConstraints=spread("web", HOSTNAME)) for n in (1, 2)]
    planned = plan([*online(2), *pods])

    assert not planned.moves
    assert "topology spread" in held(planned)["n1"]


def test_pods_that_avoid_each_other_keep_a_node_each():
    pods = [pod(f"web-{n}", f"n{n}", affinity=pod_affinity("web", anti=True)) for n in (1, 2, 3)]

    assert list(moves(plan([*online(5), *pods]))) == ["n4", "n5"]


@pytest.mark.parametrize("fault", [{"ready": False}, {"cordoned": True}])
def test_a_node_that_is_out_of_service_neither_receives_pods_nor_is_lent(fault):
    planned = plan([*online(1), node("n2", "online", **fault), pod("web-1", "n1")])

    assert not planned.moves
    assert "cordoned or not ready" in held(planned)["n1"]


def test_a_terminating_pod_keeps_its_room_and_is_not_evicted():
    kept = [node("n0", "reserve-online"), pod("old-1", "n0", cpu=8, terminating=True)]
    planned = plan([*kept, *online(2), pod("old-2", "n1", terminating=True), pod("web-1", "n2", cpu=8)], online=1)

    assert (moves(planned), evictions(planned)) == ({"n1": "offline"}, {})


class TestWhatTheReceiverHasRoomFor:
    """n1 is lent if its pod of 4 CPUs fits on n0."""

    @staticmethod
    def is_lent(*items, receiver=None, **moved):
        nodes = [receiver or node("n0", "reserve-online"), *online(1)]
        return bool(plan([*nodes, pod("web-1", "n1", cpu=4, **moved), *items], online=1).moves)

    @pytest.mark.parametrize(("limit", "fits"), [(1, False), (2, True)])
    def test_volume_attachments(self, limit, fits):
        storage = [*bound_claim("data"), *bound_claim("other"), csi_node("n0", limit)]

        assert self.is_lent(*storage, pod("db-1", "n0", **mounting("other")), **mounting("data")) == fits

    @pytest.mark.parametrize(("zones", "fits"), [("b", False), ("a__b", True)])
    @pytest.mark.parametrize("label", [ZONE, "failure-domain.beta.kubernetes.io/zone"])
    def test_a_volumes_zone_label(self, label, zones, fits):
        assert self.is_lent(*bound_claim("data", labels={label: zones}), **mounting("data")) == fits

    @pytest.mark.parametrize(
        ("asked", "held", "reason", "fits"),
        [(1, 6, "", False), (6, 1, "Deferred", False), (6, 1, "Infeasible", True), (1, 1, "", True)],
    )
    def test_a_resize_that_is_under_way(self, asked, held, reason, fits):
        statuses = [{"name": "main", "resources": {"requests": {"cpu": str(held), "memory": "1Gi"}}}]
        conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}]
        resizing = with_status(pod("db-1", "n0", cpu=asked), containerStatuses=statuses, conditions=conditions)

        assert self.is_lent(resizing) == fits

    @pytest.mark.parametrize(
        ("reservation", "scheduler", "fits"),
        [
            ('{"resources": {"cpu": "5"}}', "koord-scheduler", False),
            ('{"reservedCPUs": "0-4"}', "koord-scheduler", False),
            ('{"reservedCPUs": "0-4", "applyPolicy": "ReservedCPUsOnly"}', "koord-scheduler", True),
            ("not JSON", "koord-scheduler", True),
            ('{"resources": {"cpu": "5"}}', "default-scheduler", True),
        ],
    )
    def test_koordinators_reservation(self, reservation, scheduler, fits):
        receiver = node("n0", "reserve-online", annotations={RESERVATION: reservation})

        assert self.is_lent(receiver=receiver, schedulerName=scheduler) == fits


def test_two_pools_do_not_count_on_the_same_room():
    nodes = [node("a1", "online", pool="a"), node("b1", "online", pool="b")]
    plans = plan_all([*nodes, pod("web-1", "a1"), pod("web-2", "b1")], pool("a"), pool("b"))

    assert sum(len(each.moves) for each in plans.values()) == 1


class TestJoining:
    def test_evicts_nothing_by_itself(self):
        pods = [pod(f"web-{n}", f"n{n}", side=None, cpu=6) for n in (1, 2, 3)]
        planned = plan([node("n1"), node("n2"), node("n3"), *pods], online=1, offline=1)

        assert sorted(planned.nodes.values()) == ["online", "online", "reserve-online"]
        assert not evictions(planned)
        assert not any(step.tainted for step in planned.goal.pending)
        assert "is 1 short" in planned.warnings[0]

    def test_gives_the_offline_reserve_an_empty_node(self):
        items = [node("n1"), node("n2"), pod("web-1", "n2"), daemon("log-1", "n1", cpu=4)]

        assert plan(items, offline=1).nodes == {"n1": "reserve-offline", "n2": "online"}

    def test_gives_the_offline_reserve_the_emptiest_node_that_may_be_drained(self):
        pods = [pod("bare", "n1", owner=None), pod("web-1", "n2", cpu=2), pod("web-2", "n3", cpu=3)]
        planned = plan([node("n1"), node("n2"), node("n3"), *pods], offline=1, min_online_nodes=2)

        assert planned.nodes == {"n1": "online", "n2": "reserve-offline", "n3": "online"}
        assert evictions(planned) == {"shop/web-1": "n1"}
