"""A manifest with no `replicas` keeps the live count."""

import pytest

from slackwater.changes import Cause
from slackwater.report.messages import field_name
from testkit.manifests import placed
from tests.federation.world import World


def countless(world, rules=None, **options):
    del world.declare(1, rules, **options).documents[0]["spec"]["replicas"]
    return world


def test_a_new_workload_has_one_replica():
    assert sum(countless(World()).settle().values()) == 1


@pytest.mark.parametrize("mode", ["Divide", "Duplicate"])
@pytest.mark.parametrize("live", [{"east": 12, "west": 3}, {"east": 0, "west": 0}])
def test_adopted_deployments_keep_their_counts(mode, live):
    world = countless(World(), {"schedulingMode": mode})
    world.adopt = ["shop/web"]
    for member, count in live.items():
        world.put(member, count)

    assert world.settle() == live


@pytest.mark.parametrize("avoids", [True, False])
def test_a_count_that_leaves_git_stays_and_then_follows_the_cluster(avoids):
    rules = {"reschedulePolicy": {"replicaRescheduling": {"avoidDisruption": avoids}}}
    world = World().declare(12, rules)
    world.settle()
    assert countless(world, rules).web().changes == ()

    world.live("east")["spec"]["replicas"], world.live("west")["spec"]["replicas"] = 20, 2

    assert {(field_name(each.target, each.key), each.cause) for each in world.web().changes} == {
        ("recorded split", Cause.DEMAND)
    }
    assert world.settle() == {"east": 20, "west": 2}
    assert countless(world, rules, image="web:2").settle() == {"east": 20, "west": 2}


def test_the_live_replicas_of_a_member_that_is_left_out_move_and_none_is_lost_or_gained():
    world = World().declare(12)
    world.settle()
    world.live("west")["spec"]["replicas"] = 9
    countless(world).settle()
    countless(world, placed(east=1)).stalled.add("east")

    assert world.settle() == {"east": 15, "west": 9}
    world.live("east")["status"]["availableReplicas"] = 15
    world.stalled.clear()
    assert world.settle() == {"east": 15}
