"""The new is ready before the old goes, in the cases that the simulation has found."""

import pytest

from slackwater.engine.staleness import stale_object
from slackwater.kube.state import Unreachable
from testkit.manifests import failing_over, federated_cluster, placed, policy, service, stateful_set, workload
from testkit.objects import pod
from tests.federation.test_promises import LATER, SERVICE, applied, make_available, refusing, scale, with_an_autoscaler
from tests.federation.world import World, nodes
from tests.simulation.cluster.errors import ApiError


def test_an_adopted_workload_keeps_its_service_until_its_successor_is_ready():
    world = World(east=nodes())
    world.put("east", 4)
    world.adopt = ["shop/web"]
    applied(*workload("web", 4), service(policy="web"), world=world)
    world.documents = workload("front", 4)
    world.stalled = {"east"}

    world.settle()
    assert world.having(SERVICE) == ["east"]

    make_available(world, "east", "Deployment shop/front")
    assert (world.settle(), world.having(SERVICE)) == ({"east": 4}, [])


def test_a_workload_that_is_adopted_with_its_pods_leaves_a_member_that_it_no_longer_fits():
    running = [pod(f"web-{index}", "n0", labels={"app": "web"}, cpu="100m") for index in range(4)]
    world = World(east=[*nodes(), *running], west=nodes(labels={"disk": "ssd"}))
    world.declare(4, nodeSelector={"disk": "ssd"})
    world.put("east", 4)
    world.adopt = ["shop/web"]

    assert world.settle() == {"east": 0, "west": 4}


def test_copies_stay_while_the_only_member_that_is_to_have_one_is_down():
    world = applied(*workload("web", 2, rules={"schedulingMode": "Duplicate"}))
    world.down = {"east"}
    world.documents[1] = policy(schedulingMode="Duplicate", **placed(east=None))

    assert world.settle() == {"east": 2, "west": 2}

    world.down.clear()
    assert world.settle() == {"east": 2}


def test_live_replicas_wait_for_a_member_that_is_down_to_take_them_over():
    world = with_an_autoscaler({})
    scale(world, "west", 10)
    world.settle()
    world.down = {"east"}
    world.stalled = {"east"}
    world.documents[1] = policy(**placed(east=None))
    assert world.settle() == {"east": 1, "west": 10}

    world.down.clear()
    assert world.settle() == {"east": 11, "west": 10}
    make_available(world, "east")
    assert world.settle() == {"east": 11}


def test_a_workload_that_is_still_starting_waits_for_its_successor():
    world = World(east=nodes())
    world.stalled = {"east"}
    applied(*workload("web", 4), world=world)
    world.documents = workload("front", 4)

    assert world.settle() == {"east": 4}


def test_a_singleton_does_not_start_elsewhere_while_it_cannot_be_stopped():
    web, own = workload("web", 1, rules=placed(east=None))
    web["spec"]["strategy"] = {"type": "Recreate"}
    world = applied(web, own)
    world.documents[1] = policy(**placed(west=None))
    plan = world.plan()
    world.down = {"east"}

    world.apply_objects(plan, may_fail=True)

    assert world.running() == {"east": 1, "west": 0}


def test_a_hand_over_outlasts_a_new_split_while_its_source_is_down():
    world = with_an_autoscaler(placed(west=None))
    world.documents[1] = policy(**placed(west=None))
    scale(world, "west", 6)
    world.settle()
    world.documents[1] = policy(**placed(east=None))
    world.stalled = {"east"}
    world.settle()
    world.down = {"west"}
    world.settle()
    scale(world, "east", 1)
    world.documents[1] = policy(**placed(east=1))
    world.settle()

    world.down.clear()

    assert world.settle() == {"east": 6, "west": 6}


def test_a_successor_that_the_host_keeps_from_a_member_is_not_ready():
    world = World()
    world.host = [federated_cluster("east"), federated_cluster("west")]
    rules = {"schedulingMode": "Duplicate"}
    applied(*workload("web", 2, rules=rules), world=world)
    world.documents = [stateful_set("front", policy="web", image="web:1"), policy(**rules)]
    world.refusal = lambda member, request: ApiError(403, "no") if member == "east" and request.is_write else None
    world.apply_objects(may_fail=True)
    world.refusal = lambda member, request: None
    world.host = Unreachable("down")

    assert world.settle() == {"east": 2, "west": 2}


def test_old_pods_are_no_room_in_a_member_that_the_new_ones_do_not_fit():
    running = [pod(f"web-{index}", "n0", labels={"app": "web"}, cpu="100m") for index in range(4)]
    fast = nodes(labels={"disk": "ssd"})
    world = World(east=[*nodes(), *running], west=fast, north=fast).declare(4, nodeSelector={"disk": "ssd"})
    world.put("east", 4)
    world.adopt = ["shop/web"]
    world.stalled = {"west", "north"}
    world.settle()
    del world.settings["west"]

    assert world.web().replicas == {"north": 4}


def test_a_singleton_that_moves_with_a_new_selector_waits_for_its_old_pod():
    web, own = workload("web", 1, rules=placed(east=None))
    web["spec"]["strategy"] = {"type": "Recreate"}
    world = applied(web, own)
    world.objects["east"].append(pod("web-1", "n0", labels={"app": "web"}))
    spec = world.documents[0]["spec"]
    spec["selector"]["matchLabels"] = spec["template"]["metadata"]["labels"] = {"app": "front"}
    world.documents[1] = policy(**placed(west=None))

    for _ in range(2):
        world.apply_objects()

    assert world.running() == {"east": 0, "west": 0}


def test_a_singleton_stops_first_in_a_watchers_second_try_of_a_rename():
    web, own = workload("web", 1, rules=placed(east=None))
    web["spec"]["strategy"] = {"type": "Recreate"}
    world = applied(web, own, service("a", policy="web"), service("b", policy="web"), is_unattended=True)
    for document in (web, *world.documents[2:]):
        document["metadata"]["name"] += "-new"
    world.refusal = refusing("Deployment", "web-new", 403)
    world.apply_objects(may_fail=True, is_unattended=True)

    (removal,) = world.web(is_unattended=True).removals

    assert removal.stops_first


def test_a_hand_over_outlasts_the_failover_of_its_taker():
    world = with_an_autoscaler({})
    scale(world, "west", 10)
    world.settle()
    world.down = world.stalled = {"east"}
    world.documents[1] = failing_over("5m", policy(**placed(east=None)))
    world.settle()
    world.settle(now=LATER)

    world.down = set()

    assert world.settle(now=LATER) == {"east": 11, "west": 10}


def test_a_successor_with_a_share_in_a_member_that_is_down_is_not_ready():
    world = applied(*workload("web", 4))
    world.documents = workload("front", 4)
    plan = world.plan()
    world.down = {"west"}
    world.apply_objects(plan, may_fail=True)

    assert world.settle() == {"east": 2, "west": 2}


@pytest.mark.parametrize(("then", "now", "is_stale"), [(1, 10, True), (10, 11, False), (10, 3, False)])
def test_a_saved_move_is_stale_once_its_autoscaler_has_added_replicas(then, now, is_stale):
    world = with_an_autoscaler(placed(east=None))
    scale(world, "east", then)
    world.documents[1] = policy(**placed(west=None))
    saved = world.web()

    scale(world, "east", now)

    expected = [f"it would take over {now} live replicas, and the plan gives it {then}"]
    assert list(stale_object(saved, world.web())) == (expected if is_stale else [])
