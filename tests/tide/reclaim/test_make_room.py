"""Loans have packed `web` onto the only node with a GPU, and now a pod needs that node."""

from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from slackwater.kube.pods import DO_NOT_DISRUPT
from slackwater.tide.drain_check import recheck_room
from slackwater.tide.model.marks import MARK, NodeRoleMark, room_fence
from slackwater.tide.reclaim_only import plan_reclaims
from testkit.objects import NOW, budget, controller, node, pod, refused, state_of
from testkit.tide import STACK, applied, plan, plan_all, pool
from tests.support.offline import marked

GPU = "nvidia.com/gpu"
MODEL = refused("model-1", seconds=5, cpu=4, requests={GPU: "1"})


def packed(**web):
    nodes = [
        marked(node("gpu", "online", resources={GPU: "1"}), stack=STACK),
        node("n1", "offline"),
        node("n2", "offline"),
    ]
    return [*nodes, *(pod(f"web-{number}", "gpu", side=None, cpu=2, **web) for number in range(4))]


def test_just_enough_pods_move_to_a_node_that_is_reclaimed_for_them():
    planned = plan([*packed(), MODEL])
    aside, reclaim = planned.moves

    assert (aside.from_role, aside.to_role, list(aside.evicts.values())) == ("online", "online", [reclaim.node] * 2)
    assert "shop/model-1" in aside.reason
    assert not planned.warnings


def test_a_reclaim_only_plan_leaves_it_to_a_full_run_and_says_that_the_pod_waits():
    planned = plan_all([*packed(), MODEL], pool(), planner=plan_reclaims)["general"]

    assert not planned.moves
    assert not planned.goal.pending
    assert "shop/model-1 must go on waiting" in planned.warnings[0]


@pytest.mark.parametrize(
    ("items", "rails"),
    [
        pytest.param(packed(annotations={DO_NOT_DISRUPT: "true"}), {}, id="protected pods"),
        pytest.param(packed(priority=100), {}, id="pods of a higher priority"),
        pytest.param([*packed(), budget("web", allowed=1)], {}, id="more than a budget allows"),
        pytest.param(packed(), {"max_drains_per_run": 0}, id="no drains"),
        pytest.param([*packed()[:1], *packed()[3:], node("n1", "online")], {"min_online_nodes": 2}, id="never lent"),
    ],
)
def test_no_pod_moves_against_the_rules_for_a_drain(items, rails):
    planned = plan([*items, MODEL], **rails)

    assert not planned.moves
    assert "shop/model-1 must go on waiting" in planned.warnings[0]


def test_a_workloads_only_pod_stays():
    nodes = packed()[:3]

    assert not plan([*nodes, pod("db-1", "gpu", side=None, cpu=8), MODEL]).moves


def test_no_pod_moves_for_one_that_would_rather_wait():
    patient = refused("model-1", seconds=5, cpu=4, requests={GPU: "1"}, preemptionPolicy="Never")

    assert not plan([*packed(), patient]).moves


def test_no_pod_of_a_workload_that_lacks_replicas_moves():
    assert not plan([*packed(), controller("ReplicaSet", "web", replicas=5), MODEL]).moves


@pytest.mark.parametrize(("minutes", "is_fenced", "is_tried"), [(9, False, False), (11, False, True), (1, True, True)])
def test_a_node_is_tried_again_only_after_a_pause_or_while_its_fence_stands(minutes, is_fenced, is_tried):
    items = packed()
    mark = replace(NodeRoleMark.read(state_of(items).nodes[0]), made_room_at=NOW)
    items[0]["metadata"]["annotations"][MARK] = mark.encode()
    items[0]["spec"]["taints"] = [msgspec.to_builtins(room_fence("gpu"))] if is_fenced else []

    assert bool(plan([*items, MODEL], now=NOW + timedelta(minutes=minutes)).moves) == is_tried


def test_the_writer_evicts_only_once_the_places_are_free_and_while_the_pod_waits():
    planned = plan([*packed(), MODEL])
    back = applied(packed(), replace(planned, moves=()))

    assert not recheck_room(state_of([*packed(), MODEL]), planned.goal, now=NOW)
    assert not recheck_room(state_of(back), planned.goal, now=NOW)
    assert len(recheck_room(state_of([*back, MODEL]), planned.goal, now=NOW)["gpu"]) == 2
