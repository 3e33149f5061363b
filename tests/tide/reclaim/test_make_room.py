"""Loans have packed `web` onto the only node with a GPU, and now a pod needs that node."""

from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from slackwater.kube.pods import DO_NOT_DISRUPT
from slackwater.tide.drain_check import recheck_room
from slackwater.tide.model.marks import MARK, NodeRoleMark, room_fence
from slackwater.tide.model.plan import Action
from slackwater.tide.reclaim_only import plan_reclaims
from testkit.objects import NOW, budget, controller, node, pod, refused, state_of
from testkit.tide import STACK, applied, plan, plan_all, pool
from tests.support.offline import marked

GPU = "nvidia.com/gpu"
MODEL = refused("model-1", seconds=5, cpu=4, requests={GPU: "1"})

QUEUED = refused("job-1", seconds=60, side="offline", cpu=8, nodeSelector={})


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
    ("items", "rails", "cause"),
    [
        pytest.param(
            packed(annotations={DO_NOT_DISRUPT: "true"}),
            {},
            "no room is made on gpu, as shop/web-0 is annotated",
            id="protected pods",
        ),
        pytest.param(packed(priority=100), {}, "shop/web-0 has a higher priority", id="pods of a higher priority"),
        pytest.param([*packed(), budget("web", allowed=0)], {}, "PodDisruptionBudget shop/web", id="a closed budget"),
        pytest.param(packed(), {"max_drains_per_run": 0}, "", id="no drains"),
        pytest.param(
            [*packed()[:1], *packed()[3:], node("n1", "online")], {"min_online_nodes": 2}, "", id="never lent"
        ),
    ],
)
def test_no_pod_moves_against_the_rules_for_a_drain(items, rails, cause):
    planned = plan([*items, MODEL], **rails)

    assert not planned.moves
    assert "shop/model-1 must go on waiting" in planned.warnings[0]
    assert cause in planned.warnings[0]


def test_a_budget_for_one_pod_at_a_time_lets_two_move():
    assert len(plan([*packed(), budget("web", allowed=1), MODEL]).moves[0].evicts) == 2


def test_where_a_backlog_would_take_their_places_the_pods_are_surged_and_nothing_is_reclaimed_yet():
    items = [*packed(), controller("ReplicaSet", "web", replicas=4), QUEUED, MODEL]

    planned = plan(items)

    assert [(move.node, len(move.evicts)) for move in planned.moves] == [("gpu", 2)]
    assert recheck_room(state_of(items), planned.goal, now=NOW)["gpu"].surge_first


def test_no_pod_that_cannot_be_surged_moves_to_a_place_that_a_backlog_would_take():
    planned = plan([*packed(owner="StatefulSet"), QUEUED, MODEL])

    assert not planned.moves
    assert "offline pods would take the new place of shop/web-0 first" in planned.warnings[0]


def test_pods_move_first_where_the_nodes_own_batch_work_must_end_too():
    nodes, web = packed()[:3], [pod("web-0", "gpu", side=None, cpu=4), pod("web-1", "n3", side=None, cpu=8)]
    items = [*nodes, node("n3", "online"), *web, pod("job-1", "gpu", side="offline", cpu=4, nodeSelector={})]
    large = refused("model-1", seconds=5, cpu=7, requests={GPU: "1"})

    evicted = [pod for move in plan([*items, large]).moves for pod in move.evicts]

    assert evicted == ["shop/web-0"]


def test_a_workloads_only_pod_stays():
    nodes = packed()[:3]

    assert not plan([*nodes, pod("db-1", "gpu", side=None, cpu=8), MODEL]).moves


def test_no_pod_moves_for_one_that_would_rather_wait():
    patient = refused("model-1", seconds=5, cpu=4, requests={GPU: "1"}, preemptionPolicy="Never")

    assert not plan([*packed(), patient]).moves


def test_no_pod_of_a_workload_that_lacks_replicas_moves():
    assert not plan([*packed(), controller("ReplicaSet", "web", replicas=5), MODEL]).moves


def attempted(*, is_fenced):
    items = packed()
    mark = replace(NodeRoleMark.read(state_of(items).nodes[0]), made_room_at=NOW)
    items[0]["metadata"]["annotations"][MARK] = mark.encode()
    items[0]["spec"]["taints"] = [msgspec.to_builtins(room_fence("gpu"))] if is_fenced else []
    return items


@pytest.mark.parametrize(("minutes", "is_fenced", "is_tried"), [(9, False, False), (11, False, True), (1, True, True)])
def test_a_node_is_tried_again_only_after_a_pause_or_while_its_fence_stands(minutes, is_fenced, is_tried):
    planned = plan([*attempted(is_fenced=is_fenced), MODEL], now=NOW + timedelta(minutes=minutes))

    assert bool(planned.moves) == is_tried
    assert is_tried or "the last attempt failed; the next is in 1m" in planned.warnings[0]


@pytest.mark.parametrize("is_admitted", [False, True])
def test_an_attempt_in_the_second_of_a_refusal_counts_only_for_the_pod_that_it_let_in(is_admitted):
    tolerations = [msgspec.to_builtins(room_fence("gpu"))] if is_admitted else []
    model = refused("model-2", seconds=1, cpu=4, requests={GPU: "1"}, tolerations=tolerations)

    assert bool(plan([*attempted(is_fenced=False), model]).moves) != is_admitted


@pytest.mark.parametrize("was_served", [False, True])
def test_the_fence_passes_to_a_pod_that_waits_in_place_of_one_that_was_never_served(was_served):
    items = [*attempted(is_fenced=True), MODEL]
    if was_served:
        items.append(pod("model-0", "gpu", cpu=0, tolerations=[msgspec.to_builtins(room_fence("gpu"))]))
        items[-1]["status"]["startTime"] = NOW.isoformat()

    [step] = plan_all(items, pool(), planner=plan_reclaims)["general"].goal.pending

    assert (step.keeps_room, step.admits) == ((False, ()) if was_served else (True, ("shop/model-1",)))


def test_the_writer_evicts_only_once_the_places_are_free_and_while_the_pod_waits():
    planned = plan([*packed(), MODEL])
    back = applied(packed(), replace(planned, moves=()))

    assert not recheck_room(state_of([*packed(), MODEL]), planned.goal, now=NOW)
    assert not recheck_room(state_of(back), planned.goal, now=NOW)
    assert len(recheck_room(state_of([*back, MODEL]), planned.goal, now=NOW)["gpu"].pods) == 2


def test_a_node_that_pods_are_leaving_for_one_pod_is_no_place_for_another():
    model = refused(
        "model-1", seconds=5, cpu=6, requests={GPU: "1"}, tolerations=[msgspec.to_builtins(room_fence("gpu"))]
    )
    items = [*attempted(is_fenced=True)[:-1], model, refused("api-1", seconds=1, cpu=2)]

    steps = plan_all(items, pool(), planner=plan_reclaims)["general"].goal.pending

    assert [step.action for step in steps if step.node != "gpu"] == [Action.RECLAIM]
    assert not any("shop/api-1" in step.admits for step in steps if step.node == "gpu")


def test_the_writer_does_not_take_its_own_admission_for_an_earlier_attempt():
    def model(**spec):
        return refused("model-2", seconds=1, cpu=4, requests={GPU: "1"}, **spec)

    items = [*attempted(is_fenced=False), node("n3", "online")]
    goal = plan([*items, model()]).goal
    admitted = model(tolerations=[msgspec.to_builtins(room_fence("gpu"))])

    assert "gpu" in recheck_room(state_of([*items, admitted]), goal, now=NOW)


def test_a_pause_is_named_as_the_cause():
    lease = {"kind": "Lease", "metadata": {"name": "slackwater-pause", "namespace": "kube-system"}}

    planned = plan([*packed(), lease | {"apiVersion": "coordination.k8s.io/v1"}, MODEL])

    assert not planned.moves
    assert "while lending is paused" in planned.warnings[0]


@pytest.mark.parametrize(
    ("priority", "policy", "moves"),
    [(0, "PreemptLowerPriority", 0), (0, "Never", 1), (1000, "PreemptLowerPriority", 1)],
)
def test_no_pod_is_surged_ahead_of_its_place_if_its_replacement_could_preempt_a_service(priority, policy, moves):
    full = [node("full", "online"), pod("shop-1", "full", cpu=8, priority=priority)]
    waiting = MODEL | {"spec": MODEL["spec"] | {"priority": 1000}}
    moved = packed(priority=1000, preemptionPolicy=policy)

    planned = plan([*moved, *full, controller("ReplicaSet", "web", replicas=4), QUEUED, waiting])

    assert len(planned.moves) == moves
    assert any("could preempt shop/shop-1" in warning for warning in planned.warnings) == (not moves)
