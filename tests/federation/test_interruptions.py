"""Runs that are cut short, and members that miss one, in the cases that the simulation has found."""

from types import SimpleNamespace

from slackwater.changes import Cause
from slackwater.plan.namesakes import Recorded, find_strays
from testkit.manifests import (
    failing_over,
    federated_cluster,
    manifest,
    mounts,
    placed,
    policy,
    service,
    stateful_set,
    workload,
)
from tests.federation.members_in_memory import MemberServer
from tests.federation.test_promises import (
    DB,
    LATER,
    applied,
    cleaned_up_job,
    make_available,
    refusing,
    scale,
    with_an_autoscaler,
)
from tests.federation.world import World
from tests.simulation.cluster.errors import ApiError

JOB = "Job shop/encode"


def killed_after(world, is_done):
    """Apply, and let no write through once `is_done` says so. Pulumi's state learns nothing of it."""
    state = world.state
    world.refusal = lambda member, request: ApiError(403, "killed") if request.is_write and is_done(request) else None
    world.apply_objects(may_fail=True)
    world.refusal = lambda member, request: None
    world.state = state


def test_a_job_that_a_killed_run_made_gets_its_time_to_live_only_after_the_inventory_has_it():
    world = World()
    world.documents = cleaned_up_job()
    killed_after(world, lambda request: world.get("east", JOB))

    killed_after(world, lambda request: request.target.plural == "leases")

    assert "ttlSecondsAfterFinished" not in world.get("east", JOB)["spec"]


def test_a_workload_that_a_killed_run_made_in_a_member_that_is_then_lost_gets_no_second_copy():
    world = World().declare(1)
    (first,) = (member for member, count in world.web().replicas.items() if count)
    killed_after(world, lambda request: world.live(first))
    world.down = {first}

    assert world.settle() == {first: 1}


def test_a_split_that_a_member_recorded_before_its_outage_is_no_other_stacks():
    world = applied(*workload("web", 2, rules=placed(west=None)))
    world.down = {"east"}
    world.documents = []
    world.settle()
    world.down.clear()
    plan = world.plan()

    assert plan.objects["Deployment shop/web"].removed
    assert not list(find_strays(SimpleNamespace(clusters={}, objects=plan.objects), Recorded((), False, ())))


def test_an_autoscaled_workload_under_a_new_name_takes_over_the_live_replicas():
    world = with_an_autoscaler({})
    scale(world, "west", 10)
    world.settle()
    web, _, scaler = world.documents
    web["metadata"]["name"] = scaler["metadata"]["name"] = scaler["spec"]["scaleTargetRef"]["name"] = "front"
    world.stalled = {"west"}

    def minimum():
        return world.get("west", "HorizontalPodAutoscaler shop/front")["spec"].get("minReplicas")

    assert (world.settle(), minimum()) == ({"east": 1, "west": 10}, 10)
    make_available(world, "west", "Deployment shop/front")
    assert (world.settle(), minimum()) == ({}, None)
    assert world.running("Deployment shop/front") == {"east": 1, "west": 10}


def test_a_singleton_waits_for_a_plan_that_reads_the_member_which_it_leaves():
    web, own = workload("web", 1)
    web["spec"]["strategy"] = {"type": "Recreate"}
    world = World()
    del world.settings["west"]
    applied(web, own, world=world)
    world.settings = {"west": {}}

    world.apply_objects(may_fail=True)

    assert world.running() == {"east": 1}
    assert world.settle() == {"west": 1}


def test_a_job_that_is_cleaned_up_between_two_tries_of_a_write_is_not_made_again():
    world = World()
    world.documents = cleaned_up_job()

    def clean_up(member, request):
        if "ttlSecondsAfterFinished" in (request.body or {}).get("spec", {}) and world.get("east", JOB):
            world.delete("east", JOB)
            return ApiError(409, "uid mismatch")
        return None

    world.refusal = clean_up
    world.settle()

    assert not world.having(JOB)


def test_a_member_that_gets_a_new_name_and_context_while_it_is_down_keeps_its_data():
    world = applied(stateful_set(), policy("db", maxClusters=1))
    (home,) = world.having(DB)
    world.servers["us"] = world.servers[home]
    world.down = {home, "us"}
    del world.settings[home]
    world.settings["pacific"] = {"context": "us"}

    world.settle()

    assert world.having(DB) == [home, "us"]


def test_a_follower_of_a_stand_in_is_no_change_in_git():
    web, own = workload("web", 1, rules={"maxClusters": 1}, volumes=mounts(secret="token"))
    world = applied(web, failing_over("5m", own), manifest("Secret", "token"))
    world.down = set(world.running())
    world.settle()

    changes = world.plan(now=LATER).objects["Secret shop/token"].changes

    assert [change.cause for change in changes] == [Cause.DEMAND]


def test_what_leaves_git_while_a_member_cannot_list_its_kind_is_deleted_there_later():
    world = applied(*workload(), manifest("ConfigMap", "a", policy="web"), manifest("ConfigMap", "b", policy="web"))
    world.documents.pop()
    world.refusal = lambda member, request: (
        ApiError(500, "no") if (member, request.target.plural) == ("east", "configmaps") else None
    )
    world.apply_objects(may_fail=True)
    world.refusal = lambda member, request: None

    world.settle()

    assert not world.having("ConfigMap shop/b")


def test_a_renamed_member_that_answers_only_under_its_former_context_loses_nothing():
    world = applied(*workload())
    world.servers["us"] = MemberServer("us", world)
    world.down = {"us"}
    world.settings = {"east": {}, "pacific": {"context": "us"}}

    assert not any(planned.removals for planned in world.plan().objects.values())


def test_a_service_under_max_clusters_stays_with_data_in_a_tainted_member():
    world = World()
    world.host = []
    applied(stateful_set(), service("db", policy="db"), policy("db", maxClusters=1), world=world)
    (home,) = world.having(DB)
    world.host = [federated_cluster(home, taints=[{"key": "closing", "effect": "NoExecute"}])]

    world.settle()

    assert world.having("Service shop/db") == [home]


def test_a_release_is_tried_in_a_member_that_has_its_namespace():
    world = applied(*workload(rules=placed(west=None)), service(policy="web"))
    world.documents = [*workload(image="web:2"), service(policy="web")]
    world.documents[-1]["spec"]["type"] = "Wrong"
    invalid = refusing("Service", "web")
    world.refusal = lambda member, request: (
        ApiError(404, "no namespace") if member == "east" and "dryRun" in request.query else invalid(member, request)
    )

    world.apply_objects(may_fail=True)

    assert world.live("west")["spec"]["template"]["spec"]["containers"][0]["image"] == "web:1"


def test_a_rename_that_is_reverted_while_its_member_is_down_deletes_nothing():
    world = applied(stateful_set(), policy("db"))
    world.servers["us"] = world.servers["west"]
    world.down = {"west"}
    world.settings = {"east": {}, "pacific": {"context": "us"}}
    world.settle()
    world.settings = {"east": {}, "west": {}}
    world.down.clear()

    assert not any(planned.removals for planned in world.plan().objects.values())


def test_a_member_that_is_lost_while_it_is_read_keeps_its_objects_in_the_state():
    world = applied(*workload(), manifest("ConfigMap", "a", policy="web"))
    world.delete("east", "ConfigMap shop/a")
    world.documents = workload(image="web:2")
    world.refusal = lambda member, request: ApiError(500, "no") if request.target.plural == "configmaps" else None
    plan = world.plan()
    world.down = {"west"}
    world.apply_objects(plan, may_fail=True)
    world.refusal = lambda member, request: None
    world.down.clear()

    world.settle()

    assert not world.having("ConfigMap shop/a")


def test_a_member_that_was_recorded_without_an_id_is_not_emptied_under_its_former_name():
    world = World()
    del world.settings["east"]
    applied(stateful_set(), policy("db"), world=world)
    world.settings["east"] = {}
    world.down = {"west"}
    world.settle()
    world.down.clear()
    world.servers["us"] = world.servers["west"]
    world.settings = {"east": {}, "pacific": {"context": "us"}}

    assert not any(planned.removals for planned in world.plan().objects.values())
