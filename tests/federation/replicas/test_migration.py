"""A split over several runs."""

import pytest

from slackwater.report.messages import field_name
from testkit.manifests import autoscaler, placed
from tests.federation.world import World, nodes

IMAGE = "spec.template.spec.containers[main].image"
DISRUPTIVE = {"reschedulePolicy": {"replicaRescheduling": {"avoidDisruption": False}}}


def applied(replicas=10, rules=None):
    world = World().declare(replicas, rules)
    world.apply()
    return world


def lopsided(rules=None):
    """Applied as 5 and 5, after which west has become four times the size of east."""
    world = applied(10, rules)
    world.objects["west"] = nodes(4)
    return world


@pytest.mark.parametrize("rules", [None, DISRUPTIVE])
def test_with_the_declaration_unchanged_the_split_and_the_goal_stay(rules):
    first = World().declare(10, rules).web()
    plan = lopsided(rules).web()
    assert (plan.weights, plan.replicas, plan.changes) == ({"east": 200, "west": 800}, {"east": 5, "west": 5}, ())
    assert (plan.goal, plan.written) == (first.goal, ())


def test_a_new_image_moves_nothing():
    plan = lopsided(DISRUPTIVE).declare(10, DISRUPTIVE, image="web:2").web()
    assert plan.replicas == {"east": 5, "west": 5}
    assert {(field_name(change.target, change.key), change.cause) for change in plan.changes} == {
        (IMAGE, "declaration")
    }


@pytest.mark.parametrize(("total", "split"), [(15, {"east": 5, "west": 10}), (8, {"east": 3, "west": 5})])
def test_scaling_only_adds_or_only_removes_and_waits_for_no_rollout(total, split):
    world = lopsided()
    for member in ("east", "west"):
        world.live(member)["status"] = {}
    world.declare(total).apply()
    assert world.running() == split


def test_without_avoid_disruption_a_new_total_is_split_afresh():
    assert lopsided(DISRUPTIVE).declare(15, DISRUPTIVE).settle() == {"east": 3, "west": 12}


def test_rebalance_asks_for_a_fresh_split_which_then_stays():
    assert lopsided().settle(rebalance=True) == {"east": 2, "west": 8}


def test_new_weights_in_the_policy_move_nothing_and_the_plan_says_how_to():
    plan = applied(10, placed(east=1, west=1)).declare(10, placed(east=1, west=4)).web()
    assert plan.replicas == {"east": 5, "west": 5}
    assert "--rebalance" in plan.warnings[0]


def test_new_bounds_move_only_what_they_must():
    assert applied().declare(10, placed(east={"minReplicas": 7}, west=None)).settle() == {"east": 7, "west": 3}


def test_scaling_to_zero_keeps_the_deployments():
    assert applied().declare(0).settle() == {"east": 0, "west": 0}


def stalled_move():
    world = applied(10, placed(east=1))
    world.stalled = {"west"}
    assert world.declare(10, placed(west=1)).settle() == {"east": 10, "west": 10}
    return world


def test_a_source_shrinks_one_for_one_as_the_receivers_replicas_become_available():
    world = stalled_move()
    assert world.web().warnings == ("east stays at 10 replicas, and shrinks as 10 more in west become available",)
    world.live("west")["status"]["availableReplicas"] = 6
    assert [(change.name, change.new, change.cause) for change in world.apply().changes] == [("east", "4", "demand")]
    world.live("west")["status"]["availableReplicas"] = 10
    assert world.settle() == {"west": 10}


def test_a_stalled_move_still_costs_the_source_nothing_after_further_changes():
    world = stalled_move()
    assert world.declare(12, placed(west=1)).settle() == {"east": 10, "west": 12}
    assert world.declare(4, placed(west=1)).settle() == {"east": 4, "west": 4}
    world.down = {"west"}
    assert world.settle() == {"east": 4, "west": 4}


def test_replicas_that_never_started_do_not_cover_for_a_second_move():
    world = World(a=nodes(), b=nodes(), c=nodes()).declare(10, placed(c=1))
    world.apply()
    world.stalled = {"a", "b"}
    world.declare(10, placed(a=1)).settle()
    assert world.declare(10, placed(b=1)).settle() == {"b": 10, "c": 10}


def test_a_stalled_move_can_be_taken_back():
    assert stalled_move().declare(10, placed(east=1)).settle() == {"east": 10}


def test_an_unreachable_members_replicas_count_and_its_goal_is_unchanged():
    world = applied()
    before = world.web().goal
    world.down = {"west"}
    assert world.web().goal == before
    assert world.declare(8).settle() == {"east": 3, "west": 5}


def test_an_unreachable_member_keeps_even_what_the_policy_takes_away_until_it_returns():
    world = applied()
    world.down = {"west"}
    assert world.declare(10, placed(east=1)).settle() == {"east": 5, "west": 5}
    world.down = set()
    assert world.settle() == {"east": 10}


def test_a_member_that_returns_with_an_old_split_catches_up():
    world = applied()
    world.down = {"west"}
    world.declare(14, image="web:2").apply()
    world.down = set()
    plan = world.web()
    assert plan.replicas == {"east": 9, "west": 5}
    assert [(change.name, field_name(change.target, change.key), change.cause) for change in plan.changes] == [
        ("west", IMAGE, "declaration")
    ]


@pytest.mark.parametrize(("replicas", "rules"), [(1, None), (10, {"maxClusters": 1})])
def test_a_workload_whose_only_member_is_unreachable_is_not_started_again_elsewhere(replicas, rules):
    world = applied(replicas, rules)
    before = world.running()
    world.down = set(before)
    assert (world.web().replicas, world.web().changes, world.web().errors) == (before, (), ())


def test_a_member_dropped_from_the_fleet_has_its_replicas_moved_to_receivers():
    world = applied()
    del world.settings["west"]
    plan = world.web()
    assert (plan.replicas, plan.goal.split.receivers) == ({"east": 10}, {"east": 5})
    assert [(change.name, change.new) for change in plan.changes] == [("east", "10"), ("west", None)]


def test_a_renamed_member_keeps_its_share():
    world = lopsided()
    world.settings = {"east": {}, "pacific": {"context": "west"}}
    assert world.web().replicas == {"east": 5, "pacific": 5}
    assert world.settle() == {"east": 5, "west": 5}


@pytest.mark.parametrize("by_annotation", [False, True])
def test_an_autoscaled_count_is_no_drift_and_does_not_change_the_goal(by_annotation):
    world = applied()
    before = world.web().goal
    world.live("east")["spec"]["replicas"] = 30
    if by_annotation:
        world.live("east")["metadata"]["annotations"]["kubeadmiral.io/retain-replicas"] = "true"
    else:
        world.objects["east"].append(autoscaler())
    assert (world.web().replicas, world.web().changes, world.web().goal) == ({"east": 30, "west": 5}, (), before)
    assert world.declare(4).web().replicas == {"east": 30, "west": 2}


def test_an_autoscaled_member_that_leaves_is_untouched_until_the_receivers_are_available():
    world = applied(10, placed(east=1))
    world.objects["east"].append(autoscaler())
    world.stalled = {"west"}
    world.declare(10, placed(west=1)).settle()
    world.live("west")["status"]["availableReplicas"] = 9
    assert world.settle() == {"east": 10, "west": 10}
    world.live("west")["status"]["availableReplicas"] = 10
    assert world.settle() == {"west": 10}
