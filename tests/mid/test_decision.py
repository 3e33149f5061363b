import pytest

from slackwater.changes import Cause
from slackwater.mid.marks import KOORDINATOR, MID_CPU, MID_MEMORY, MidValues
from slackwater.mid.plan import MidGoal
from slackwater.report.messages import mid_warnings
from tests.mid.builders import GI, NOW, applied, edited, metric, node, plan, published

THEIRS = node(live=("1k", "1Gi"), owner=KOORDINATOR)


def taken_over():
    return applied(THEIRS, plan(THEIRS, metric(), take_over=True))


@pytest.mark.parametrize("metrics", [[metric()], []])
def test_koordinators_keys_are_neither_written_nor_removed_and_the_hand_over_is_given(metrics):
    planned = plan(THEIRS, *metrics)
    assert (planned.nodes, planned.changes, planned.goal) == ({"n1": MidValues(1000, GI)}, (), MidGoal(stack="prod"))
    assert "--noderesource-plugins=*,-MidResource" in mid_warnings(planned)[0]


def test_koordinator_overwriting_our_values_is_not_repaired():
    assert not plan(edited(published(), {MID_CPU: "1"}, by=KOORDINATOR), metric()).changes


def test_keys_deleted_while_koord_manager_runs_come_back_only_after_the_hand_over():
    deleted = edited(published(), {MID_CPU: None, MID_MEMORY: None}, by=KOORDINATOR, owning=[])
    spec = {"holderIdentity": "koord-manager-1", "leaseDurationSeconds": 15, "renewTime": NOW.isoformat()}
    lease = {"kind": "Lease", "metadata": {"name": KOORDINATOR, "namespace": "koordinator-system"}, "spec": spec}
    left = plan(deleted, metric(), lease)
    assert (left.changes, "*,-MidResource" in mid_warnings(left)[0]) == ((), True)
    assert plan(deleted, metric(), lease, take_over=True).goal.pending
    assert plan(deleted, metric()).goal.pending


def test_its_other_resources_do_not_stand_in_the_way():
    assert plan(edited(node(), {"kubernetes.io/batch-cpu": "9"}, by=KOORDINATOR), metric()).goal.pending


def test_the_keys_are_taken_where_git_says_so():
    planned = plan(THEIRS, metric(), take_over=True)
    assert planned.goal.nodes == {"n1": MidValues(4000, 8 * GI)}
    assert {change.cause for change in planned.changes} == {Cause.DECLARATION}


@pytest.mark.parametrize("withdrawn_between", [False, True])
def test_they_are_never_taken_a_second_time(withdrawn_between):
    ours = applied(taken_over(), plan(taken_over(), take_over=True)) if withdrawn_between else taken_over()
    planned = plan(edited(ours, {MID_CPU: "7", MID_MEMORY: "7"}, by=KOORDINATOR), metric(), take_over=True)
    assert not planned.goal.pending
    assert "again after the take-over" in mid_warnings(planned)[0]


def test_a_value_that_the_take_over_left_unchanged_is_ours_though_its_old_owner_stays_listed():
    still_listed = edited(taken_over(), {}, by=KOORDINATOR, owning=[MID_MEMORY])
    assert plan(still_listed, metric(cpu="9"), take_over=True).goal.nodes["n1"].cpu == 9000


def test_another_stacks_node_is_left_to_it():
    planned = plan(published(), metric(cpu="9"), stack="staging")
    assert (planned.nodes["n1"].cpu, planned.goal.pending) == (4000, ())
    assert "the stack 'prod'" in mid_warnings(planned)[0]


def test_one_warning_covers_all_the_nodes_that_share_it():
    (warning,) = mid_warnings(plan(*(node(f"n{index:02}", live=("1", "1"), owner=KOORDINATOR) for index in range(50))))
    assert "n19 and 30 more: " in warning
