"""Replicas leave a member that cannot run them: after a new template, by auto-migration, and by failover."""

import random
from datetime import timedelta

import pytest

from slackwater.changes import Cause
from slackwater.kube.state import Unreachable
from testkit.manifests import autoscaler, failing_over, federated_cluster, manifest, mounts, placed, service
from testkit.objects import NOW, ago, pod
from tests.federation.world import World, nodes

EVEN = placed(east=1, west=1)
CORE = {"requests": {"cpu": "1"}}
LATER = NOW + timedelta(minutes=5)
CLAIM = manifest("PersistentVolumeClaim", "data")


def run_pods(world, member, *, bound=0, stuck=0, since=120):
    waiting = [pod(f"web-s{index}", side=None) for index in range(stuck)]
    for each in waiting:
        each["status"]["conditions"][0]["lastTransitionTime"] = ago(since)
    running = [pod(f"web-{index}", "n0", side=None) for index in range(bound)]
    world.objects[member] = [*(each for each in world.objects[member] if each["kind"] != "Pod"), *running, *waiting]
    world.live(member)["status"]["availableReplicas"] = bound


def migrating(*, west=100, keep=False, rules=EVEN, **options):
    world = World(east=nodes(), west=nodes(cpu=west))
    world.declare(10, rules | {"autoMigration": {"keepUnschedulableReplicas": keep}}, **CORE, **options)
    world.settle()
    return world


def test_replicas_leave_a_member_that_a_new_template_cannot_run_in_and_it_keeps_the_old_one_meanwhile():
    world = World(east=nodes(), west=nodes(labels={"disk": "ssd"})).declare(10, EVEN)
    world.apply()
    world.declare(10, EVEN, nodeSelector={"disk": "ssd"}).stalled.add("west")

    assert "east has room for 0 of its new pods, so replicas move: 5 in west" in world.apply().warnings
    assert world.settle() == {"east": 5, "west": 10}
    assert "nodeSelector" not in world.live("east")["spec"]["template"]["spec"]
    world.live("west")["status"]["availableReplicas"] = 10
    assert world.settle() == {"west": 10}


@pytest.mark.parametrize(("options", "kept"), [({"image": "web:2", **CORE}, 5), ({"requests": {"cpu": "2"}}, 2)])
def test_a_new_template_may_use_the_room_of_the_pods_that_it_replaces(options, kept):
    world = World(east=nodes(cpu=5), west=nodes()).declare(10, EVEN, **CORE)
    world.settle()
    run_pods(world, "east", bound=5)
    assert world.declare(10, EVEN, **options).web().replicas == {"east": kept, "west": 10 - kept}


def test_a_new_image_moves_nothing_from_nodes_that_only_admission_opens_to_the_pods():
    world = World().declare(10, EVEN)
    world.settle()
    world.objects["east"] = nodes(taints=[{"key": "sandbox", "effect": "NoSchedule"}])
    assert world.declare(10, EVEN, image="web:2").web().replicas == {"east": 5, "west": 5}


def test_replicas_that_stay_unschedulable_move_once_and_do_not_come_back():
    world = migrating()
    run_pods(world, "east", bound=2, stuck=3)
    world.stalled.add("west")

    plan = world.apply()

    assert plan.replicas == {"east": 2, "west": 8}
    assert {each.cause for each in plan.changes} == {Cause.DEMAND}
    assert plan.warnings[0] == "east has had 3 pods unschedulable for 1m, so replicas move: 3 in west"
    assert world.web().replicas == {"east": 2, "west": 8}
    world.stalled.clear()
    world.live("west")["status"]["availableReplicas"] = 8
    world.apply()
    run_pods(world, "east", bound=2)
    assert world.settle() == {"east": 2, "west": 8}


@pytest.mark.parametrize(
    ("west", "pods", "rules", "kept"),
    [
        pytest.param(100, {"bound": 2, "stuck": 3, "since": 59}, EVEN, 5, id="they have not waited long enough"),
        pytest.param(100, {"bound": 5, "stuck": 2}, EVEN, 5, id="only a rollout's surge waits"),
        pytest.param(100, {"bound": 1, "stuck": 1}, EVEN, 4, id="pods that are not created yet may fit"),
        pytest.param(6, {"bound": 2, "stuck": 3}, EVEN, 4, id="the other member has room for one"),
        pytest.param(5, {"bound": 2, "stuck": 3}, EVEN, 5, id="it has none"),
        pytest.param(100, {"stuck": 5}, placed(east={"weight": 1, "minReplicas": 4}, west=1), 4, id="a minimum"),
        pytest.param(100, {"stuck": 5}, placed(east=1, west={"weight": 1, "maxReplicas": 7}), 3, id="a maximum"),
    ],
)
def test_only_as_many_replicas_move_as_wait_and_may_run_elsewhere(west, pods, rules, kept):
    world = migrating(west=west, rules=rules)
    run_pods(world, "east", **pods)
    assert world.web().replicas == {"east": kept, "west": 10 - kept}


def test_without_auto_migration_nothing_moves():
    world = World().declare(10, EVEN)
    world.settle()
    run_pods(world, "east", stuck=5)
    assert world.web().changes == ()


def test_kept_replicas_have_stand_ins_until_they_run():
    world = migrating(keep=True)
    run_pods(world, "east", bound=2, stuck=3)
    world.stalled.add("east")
    assert world.settle() == {"east": 5, "west": 8}

    run_pods(world, "east", bound=4, stuck=1)
    assert world.settle() == {"east": 5, "west": 6}
    run_pods(world, "east", bound=5)
    world.stalled.clear()
    assert world.settle() == {"east": 5, "west": 5}


def test_under_max_clusters_a_workload_moves_whole_and_its_service_goes_with_it():
    world = World(east=nodes(cpu=200), west=nodes())
    world.declare(4, {"maxClusters": 1, "autoMigration": {}}, **CORE).documents.append(service(policy="web"))
    assert (world.settle(), world.having("Service shop/web")) == ({"east": 4}, ["east"])
    run_pods(world, "east", bound=1, stuck=3)
    assert world.web().changes == ()

    run_pods(world, "east", stuck=4)
    world.apply()
    world.objects["east"] = nodes(cpu=200)

    assert (world.settle(), world.having("Service shop/web")) == ({"west": 4}, ["west"])


def protected(*members, replicas=6, rules=None, others=(), **options):
    world = World(**{member: nodes() for member in members}).declare(replicas, rules, **options)
    failing_over("5m", world.documents[1])
    world.documents += others
    world.settle()
    return world


def fail(world, *members):
    """Let the members be down for long enough, and return the plan that is then applied."""
    world.down.update(members)
    world.apply()
    return world.apply(now=LATER)


def test_a_member_fails_over_after_its_time_and_the_surplus_goes_when_it_is_back_at_work():
    world = protected("east", "west", "north", rules=placed(east=1, west=1, north=1))
    world.down.add("west")
    assert f"west fails over if it is still unreachable at {LATER.isoformat()}" in world.apply().warnings
    assert world.web(now=LATER - timedelta(seconds=1)).changes == ()

    plan = world.apply(now=LATER)

    assert (plan.replicas, {each.cause for each in plan.changes}) == (
        {"east": 3, "north": 3, "west": 2},
        {Cause.DEMAND},
    )
    assert world.web(now=LATER).changes == ()
    world.down.clear()
    world.stalled.add("west")
    world.live("west")["status"]["availableReplicas"] = 0
    assert world.settle() == {"east": 3, "north": 3, "west": 2}
    world.live("west")["status"]["availableReplicas"] = 2
    assert world.settle() == {"east": 2, "north": 2, "west": 2}


def test_a_member_that_returns_in_time_starts_its_clock_again():
    world = protected("east", "west")
    for down in ({"west"}, set()):
        world.down = down
        world.apply()
    world.down = {"west"}
    assert world.apply(now=LATER).changes == ()


def test_a_record_that_one_member_kept_through_its_own_outage_fires_nothing():
    world = protected("east", "west", "north", "south")
    for down in ({"west"}, {"east"}):
        world.down = down
        world.apply()
    world.down = {"west"}
    assert world.web(now=LATER).goal.split.stand_ins is None


def test_nothing_fails_over_while_most_members_cannot_be_read():
    world = protected("east", "west", "north")
    plan = fail(world, "west", "north")
    assert plan.changes == ()
    assert "west does not fail over, since most members cannot be read" in plan.warnings


def test_a_failover_outlasts_the_loss_of_most_members():
    world = protected("east", "west", "north")
    before = fail(world, "west").replicas
    world.down.add("north")
    assert (world.web(now=LATER).replicas, world.web(now=LATER).changes) == (before, ())


@pytest.mark.parametrize("fault", [{"refused": True}, {"answers": True}])
def test_a_member_that_refuses_us_or_is_only_unhealthy_does_not_fail_over(fault):
    world = protected("east", "west")
    world.outage = Unreachable("no", **fault)
    assert fail(world, "west").changes == ()


def test_nothing_fails_over_unless_its_policy_asks():
    world = World().declare(6)
    world.settle()
    assert fail(world, "west").changes == ()


@pytest.mark.parametrize("mode", ["Divide", "Duplicate"])
def test_the_only_member_of_a_workload_fails_over_with_its_followers_and_its_service(mode):
    rules = placed(west={"priority": 1}, east=None) | {"maxClusters": 1, "schedulingMode": mode}
    others = [manifest("ConfigMap", "settings"), service(policy="web")]
    world = protected("east", "west", rules=rules, others=others, volumes=mounts(configMap="settings"))
    assert world.running() == {"west": 6}

    assert fail(world, "west").replicas == {"east": 6, "west": 6}
    assert world.having("ConfigMap shop/settings") == world.having("Service shop/web") == ["east", "west"]

    world.down.clear()
    assert world.settle() == {"west": 6}
    assert world.having("ConfigMap shop/settings") == world.having("Service shop/web") == ["west"]


def test_a_workload_without_a_count_keeps_its_own_through_a_failover():
    world = protected("east", "west")
    del world.documents[0]["spec"]["replicas"]
    fail(world, "west")
    assert world.settle(now=LATER) == {"east": 6, "west": 3}
    world.down.clear()
    assert world.settle() == {"east": 3, "west": 3}


def test_stand_ins_make_up_only_what_git_now_declares():
    world = protected("east", "west")
    fail(world, "west")
    world.documents[0]["spec"]["replicas"] = 2
    assert world.settle(now=LATER) == {"east": 2, "west": 3}


@pytest.mark.parametrize("keep", [True, False])
def test_stand_ins_that_fit_nowhere_go_on_waiting(keep):
    world = protected("east", "west", rules={"autoMigration": {"keepUnschedulableReplicas": keep}})
    fail(world, "west")
    run_pods(world, "east", bound=4, stuck=2)
    assert world.web(now=LATER).changes == ()


def test_a_second_member_that_fails_hands_on_its_stand_ins():
    world = protected("east", "west", "north", "south", replicas=8)
    fail(world, "west")
    world.down.add("north")
    world.apply(now=LATER)
    replicas = world.apply(now=LATER + timedelta(minutes=5)).replicas
    assert replicas["east"] + replicas["south"] == 8
    world.down.clear()
    assert set(world.settle().values()) == {2}


def test_a_member_that_lacks_what_the_pods_need_does_not_stand_in():
    world = World(east=nodes(), west=nodes(cpu=900), north=nodes())
    world.declare(1, volumes=mounts(secret="token"))
    failing_over("5m", world.documents[1])
    for member in ("west", "north"):
        world.hold(member, manifest("Secret", "token"))
    world.settle()
    assert fail(world, "west").replicas == {"north": 1, "west": 1}


def test_a_deployment_that_we_scaled_to_zero_is_started_again_despite_its_autoscaler():
    world = World().declare(2, EVEN)
    world.settle()
    world.declare(1, EVEN).settle()
    for member in world.objects:
        world.objects[member].append(autoscaler())
    assert world.declare(2, EVEN).settle() == {"east": 1, "west": 1}


@pytest.mark.parametrize("event", ["outage", "stuck", "template", "taint", "rebalance", "growth"])
def test_nothing_with_a_volume_moves_by_itself(event):
    world = World(east=nodes(labels={"disk": "ssd"}), west=nodes(cpu=900))
    world.host = []

    def declare(replicas=1, **options):
        failing_over(
            "5m", world.declare(replicas, {"autoMigration": {}}, volumes=mounts(claim="data"), **options).documents[1]
        )
        world.documents.append(CLAIM)

    declare()
    assert world.settle() == {"west": 1}
    world.objects["east"] = nodes(cpu=9000, labels={"disk": "ssd"})
    if event == "outage":
        fail(world, "west")
    elif event == "stuck":
        run_pods(world, "west", stuck=1)
    elif event == "template":
        declare(nodeSelector={"disk": "ssd"})
    elif event == "taint":
        world.host = [federated_cluster("west", taints=[{"key": "closing", "effect": "NoExecute"}])]
    elif event == "growth":
        declare(3)

    plan = world.web(now=LATER, rebalance=event == "rebalance")

    assert (list(plan.replicas), plan.errors) == (["west"], ())


@pytest.mark.parametrize("seed", range(40))
def test_through_any_outages_no_replica_is_lost_and_the_surplus_always_goes(seed):
    chance, members = random.Random(seed), ["a", "b", "c", "d", "e"]
    rules = chance.choice([{}, {"maxClusters": 2}, placed(a=3, b=1, c=1), {"maxClusters": 1}])
    total, now = chance.randint(1, 12), NOW
    world = protected(*members, replicas=total, rules=rules)
    for _ in range(10):
        now += timedelta(minutes=chance.choice([1, 6]))
        if chance.random() < 0.5:
            world.down = set(chance.sample(members, chance.choice([0, 1, 1, 2, 3])))
        failed = world.apply(now=now, may_fail=True).goal.split.stand_ins
        assert sum(world.running().values()) >= total
        # The writer refuses a split that was made without knowing the last one.
        assert not world.failure or "no reachable member knows" in world.failure
        if failed and not world.failure and "placement" not in rules and 2 * len(world.down) < len(members):
            assert sum(count for name, count in world.running().items() if name not in failed.failed) >= total

    world.down.clear()

    assert sum(world.settle(now=now).values()) == total
    assert sum(map(bool, world.running().values())) <= rules.get("maxClusters", len(members))


def test_no_replica_moves_for_a_jobs_stuck_pods_that_have_the_deployments_labels():
    world = migrating()
    run_pods(world, "east", bound=5, stuck=3)
    for item in world.objects["east"]:
        if item["metadata"]["name"].startswith("web-s"):
            item["metadata"]["ownerReferences"][0]["kind"] = "Job"

    assert world.settle() == {"east": 5, "west": 5}
