"""Reclaims that would end batch work and help no pod. The node n1 is full, and o1 and o2 are lent."""

from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from slackwater.tide.model.marks import MARK, NodeRoleMark, Reclaim, room_fence
from slackwater.tide.planner import plan_tide
from slackwater.tide.reclaim_only import plan_reclaims
from testkit.objects import NOW, ago, node, pod, refused, state_of, with_status
from testkit.project import TIDE
from testkit.tide import STACK, moves, plan, plan_all, pool
from tests.support.offline import marked

LENT = [
    node("o1", "offline"),
    node("o2", "offline"),
    *(pod(f"job-{n}", f"o{n}", side="offline", cpu=8) for n in (1, 2)),
]
BOTH = pytest.mark.parametrize("planner", [plan_tide, plan_reclaims])


@BOTH
@pytest.mark.parametrize(("priority", "reclaimed"), [(-20, 0), (0, 1)])
def test_expendable_pods_are_headroom(planner, priority, reclaimed):
    items = [node("n1", "online"), pod("web-1", "n1", cpu=2), pod("balloon-1", "n1", cpu=6, priority=priority), *LENT]

    assert len(plan_all(items, pool(headroom="10%"), planner=planner)["general"].moves) == reclaimed


@BOTH
@pytest.mark.parametrize(("cause", "reclaimed"), [("device class typo does not exist", 0), ("1 Insufficient cpu", 2)])
def test_a_pod_that_is_refused_whatever_the_node_reclaims_none_and_is_reported(planner, cause, reclaimed):
    message = f"0/3 nodes are available: {cause}."
    waiting = [refused(f"model-{n}", seconds=600, cpu=8, message=message) for n in (1, 2)]

    planned = plan_all([node("n1", "online"), pod("web-1", "n1", cpu=8), *LENT, *waiting], pool(), planner=planner)

    assert len(planned["general"].moves) == reclaimed
    assert planned["general"].waiting[0].message == message


def retaken(*, cleared_ago, selector=None):
    """n1 was cleared, and a newer offline pod has taken it again."""
    item = marked(node("n1", "online"), stack=STACK)
    mark = NodeRoleMark.read(state_of([item]).nodes[0])
    reclaim = Reclaim(at=NOW - timedelta(seconds=cleared_ago))
    item["metadata"]["annotations"][MARK] = replace(mark, reclaim=reclaim).encode()
    batch = pod("job-9", "n1", side="offline", cpu=8, nodeSelector=selector or {})
    return [item, with_status(batch, startTime=ago(cleared_ago - 1))]


@pytest.mark.parametrize(("cleared_ago", "is_cleared"), [(100, False), (250, True)])
def test_a_node_that_offline_pods_take_again_is_cleared_half_as_often_each_time(cleared_ago, is_cleared):
    planned = plan([*retaken(cleared_ago=cleared_ago), refused("web-1", seconds=400, cpu=8)])

    assert ("n1" in moves(planned)) == is_cleared
    assert any("give them the nodeSelector" in warning for warning in planned.warnings) != is_cleared
    assert planned.waiting[0].pods == ("shop/web-1",)


def test_offline_pods_may_have_what_the_pod_that_was_served_has_left():
    served = pod("web-0", "n1", cpu=0, tolerations=[msgspec.to_builtins(room_fence("n1"))])
    items = [*retaken(cleared_ago=100), with_status(served, startTime=ago(99)), *LENT]

    assert plan([*items, refused("web-1", seconds=400, cpu=8)]).moves


def test_a_newly_waiting_pod_does_not_pay_for_that():
    waiting = [refused("web-1", seconds=400, cpu=8), refused("api-1", seconds=1, cpu=4)]

    assert "n1" in moves(plan([*retaken(cleared_ago=100), *waiting]))


@BOTH
@pytest.mark.parametrize(("waited", "cleared_ago"), [(400, 100), (2, 2)])
def test_no_other_node_is_emptied_meanwhile(planner, waited, cleared_ago):
    busy = [node("n2", "online"), pod("job-8", "n2", side="offline", cpu=8, nodeSelector={})]
    items = [*retaken(cleared_ago=cleared_ago), *busy, *LENT, refused("web-1", seconds=waited, cpu=8)]

    assert not plan_all(items, pool(), planner=planner)["general"].moves


@BOTH
def test_a_new_pod_that_fits_no_node_does_not_end_the_pause(planner):
    waiting = [refused("web-1", seconds=400, cpu=8), refused("huge-1", seconds=1, cpu=20)]

    assert not plan_all([*retaken(cleared_ago=100), *LENT, *waiting], pool(), planner=planner)["general"].moves


def test_a_pod_that_selects_lent_nodes_and_slipped_in_is_ended_at_once():
    slipped_in = retaken(cleared_ago=2, selector={f"{TIDE}node-type": "offline"})

    assert "n1" in moves(plan([*slipped_in, refused("web-1", seconds=2, cpu=8)]))
