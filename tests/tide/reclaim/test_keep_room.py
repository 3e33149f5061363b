"""The fence that keeps freed room from offline pods that have no selector. The node n1 is full, and o1 is lent."""

from datetime import timedelta

import msgspec
import pytest

from slackwater.tide.model.marks import room_fence
from slackwater.tide.model.plan import Action
from slackwater.tide.planner import plan_tide
from slackwater.tide.reclaim_only import plan_reclaims
from testkit.objects import NOW, node, pod, refused
from testkit.tide import applied, plan_all, pool

pytestmark = pytest.mark.parametrize("planner", [plan_tide, plan_reclaims])

NODES = [node("n1", "online"), pod("web-0", "n1", cpu=8), node("o1", "offline")]
CONFINED = pod("job-1", "o1", side="offline", cpu=8)
ROAMING = pod("job-1", "o1", side="offline", cpu=8, nodeSelector={})
QUEUED = refused("job-2", seconds=60, side="offline", cpu=8, nodeSelector={})
WAITING = refused("web-1", seconds=1, cpu=4)
ADMITTED = refused("web-1", seconds=1, cpu=4, tolerations=[msgspec.to_builtins(room_fence("o1"))])


def step_of(items, planner, *, after=0, **rails):
    planned = plan_all(items, pool(cooldown=600, **rails), planner=planner, now=NOW + timedelta(seconds=after))
    return next((step for step in planned["general"].goal.pending if step.node == "o1"), None)


def fenced():
    """The nodes once o1 has been reclaimed, and its pod has gone."""
    items = [*NODES, ROAMING, WAITING]
    *nodes, _ = applied(items, plan_all(items, pool())["general"])
    nodes[-1]["spec"]["taints"] = [msgspec.to_builtins(room_fence("o1"))]
    return nodes


@pytest.mark.parametrize(("batch", "is_kept"), [([CONFINED], False), ([ROAMING], True), ([CONFINED, QUEUED], True)])
def test_room_is_kept_only_where_an_offline_pod_could_take_it(planner, batch, is_kept):
    step = step_of([*NODES, *batch, WAITING], planner)

    assert (step.action, step.keeps_room) == (Action.RECLAIM, is_kept)
    assert step.admits == (("shop/web-1",) if is_kept else ())


def test_none_is_kept_for_a_guard_rail(planner):
    step = step_of([*NODES, ROAMING, QUEUED], planner, headroom="10%")

    assert (step.action, step.keeps_room) == (Action.RECLAIM, False)


def test_the_fence_stands_while_its_pod_waits(planner):
    assert step_of([*fenced(), QUEUED, ADMITTED], planner, after=5) is None


def test_a_later_pod_that_fits_is_let_in_too(planner):
    step = step_of([*fenced(), ADMITTED, refused("api-1", seconds=0, cpu=2)], planner, after=5)

    assert (step.action, step.keeps_room, sorted(step.admits)) == (Action.WRITE, True, ["shop/api-1", "shop/web-1"])


def test_a_pod_that_has_the_toleration_from_an_earlier_reclaim_is_waited_for_too(planner):
    assert step_of([*NODES, ROAMING, ADMITTED], planner).admits == ("shop/web-1",)


@pytest.mark.parametrize(("pods", "after"), [([pod("web-1", "o1", cpu=4)], 5), ([], 5), ([ADMITTED], 100)])
def test_the_fence_ends_when_its_pod_is_bound_gone_or_late(planner, pods, after):
    step = step_of([*fenced(), QUEUED, *pods], planner, after=after)

    assert step.action in (Action.WRITE, Action.UNFENCE)
    assert not step.keeps_room


def test_a_trial_keeps_the_room_for_the_pods_that_it_is_for(planner):
    items = [node("n1", "online"), node("o1", "offline"), ROAMING, refused("web-1", seconds=60, cpu=4)]

    step = step_of(items, planner)

    assert (step.on_trial, step.keeps_room, step.admits) == (True, True, ("shop/web-1",))


def test_a_backlog_for_other_nodes_keeps_no_room(planner):
    elsewhere = refused("job-2", seconds=60, side="offline", nodeSelector={"pool": "gpu"})

    assert not step_of([*NODES, CONFINED, elsewhere, WAITING], planner).keeps_room


def test_later_small_pods_do_not_take_the_room_that_is_kept_for_a_large_one(planner):
    large = refused("web-1", seconds=3, cpu=6, tolerations=ADMITTED["spec"]["tolerations"])
    small = [refused(f"api-{number}", seconds=0, cpu=4) for number in (1, 2)]
    items = [*fenced(), node("o2", "offline"), QUEUED, large, *small]

    planned = plan_all(items, pool(cooldown=600), planner=planner, now=NOW + timedelta(seconds=3))["general"]

    assert {step.node: step.admits for step in planned.goal.pending if step.admits} == {
        "o2": ("shop/api-1", "shop/api-2")
    }
