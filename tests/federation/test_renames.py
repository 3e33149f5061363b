"""A workload that gets a new name or namespace keeps its data, its traffic, its permissions and its count."""

import json

import pytest

from pulumi_slackwater.protocol import decode_applications, encode_applications
from slackwater.report.messages import object_errors
from testkit.manifests import (
    autoscaler,
    deployment,
    failing_over,
    hook,
    manifest,
    mounts,
    placed,
    policy,
    service,
    stateful_set,
    workload,
)
from tests.federation.test_hooks import all_four, images, installed, release, run
from tests.federation.test_promises import LATER, applied, make_available, refusing, scale, with_an_autoscaler
from tests.federation.world import World, is_settled, nodes

FRONT = "Deployment shop/front"


def rename(document, name):
    document["metadata"]["name"] = name


def with_more_room_elsewhere(world, home):
    for name in world.objects.keys() - {home}:
        world.objects[name] += nodes(20, prefix="more")


@pytest.mark.parametrize(("rules", "entry"), [({"maxClusters": 1}, {}), ({}, {"together": True}), ({}, {})])
def test_a_renamed_workload_stays_with_its_claim(rules, entry):
    world = World(east=nodes(), west=nodes(), north=nodes())
    world.entry = entry
    web, own = workload("web", 1, rules=rules, volumes=mounts(claim="data"))
    applied(web, own, manifest("PersistentVolumeClaim", "data", spec={}), world=world)
    [home] = world.having("PersistentVolumeClaim shop/data")
    with_more_room_elsewhere(world, home)

    rename(web, "front")
    world.settle()

    assert world.having(FRONT) == world.having("PersistentVolumeClaim shop/data") == [home]


def test_a_renamed_workload_waits_while_the_member_with_its_claim_is_down():
    world = World(east=nodes(), west=nodes(), north=nodes())
    web, own = workload("web", 1, volumes=mounts(claim="data"))
    applied(web, own, manifest("PersistentVolumeClaim", "data", spec={}), world=world)
    [home] = world.having("PersistentVolumeClaim shop/data")
    world.down.add(home)

    rename(web, "front")
    plan = world.apply_objects(may_fail=True)

    assert object_errors(plan.objects[FRONT])
    assert (world.having(FRONT), world.having("PersistentVolumeClaim shop/data")) == ([], [home])


def test_a_stateful_set_that_comes_back_goes_to_the_claims_that_it_left():
    world = World(east=nodes(20), west=nodes())
    world.hold("west", manifest("PersistentVolumeClaim", "data-db-0", spec={}))

    applied(stateful_set(), policy("db", maxClusters=1), world=world)

    assert world.having("StatefulSet shop/db") == ["west"]


def with_a_new_selector():
    world = applied(*workload(), service(policy="web"), world=World(east=nodes()))
    front = deployment("front")
    front["metadata"]["labels"] = world.documents[0]["metadata"]["labels"]
    world.documents[0] = front
    world.documents[2]["spec"]["selector"] = {"app": "front"}
    return world


def selector(world):
    return world.get("east", "Service shop/web")["spec"]["selector"]


def test_a_service_is_switched_only_once_the_new_pods_are_ready():
    world = with_a_new_selector()
    world.stalled.add("east")

    for _ in range(2):
        plan = world.apply_objects()
        assert (selector(world), world.running()) == ({"app": "web"}, {"east": 10})
    assert plan.objects["Service shop/web"].warnings == (f"it is changed in east only once the {FRONT} is ready",)

    make_available(world, "east", FRONT)
    world.apply_objects()
    assert (selector(world), world.running()) == ({"app": "front"}, {})
    assert is_settled(world.plan())


def test_the_old_pods_stay_if_their_service_cannot_be_switched():
    world = with_a_new_selector()
    world.refusal = refusing("Service", "web", 500)

    for _ in range(2):
        world.apply_objects(may_fail=True)
        assert (selector(world), world.running()) == ({"app": "web"}, {"east": 10})


def test_both_namespaces_have_a_binding_until_the_new_pods_are_ready():
    def operator(namespace):
        binding = manifest(
            "ClusterRoleBinding",
            api_version="rbac.authorization.k8s.io/v1",
            namespace="",
            policy="web",
            roleRef={"kind": "ClusterRole", "name": "view"},
            subjects=[{"kind": "ServiceAccount", "name": "default", "namespace": namespace}],
        )
        return [*workload(namespace=namespace), binding]

    def granted():
        return [subject["namespace"] for subject in world.get("east", "ClusterRoleBinding web")["subjects"]]

    world = applied(*operator("shop"), world=World(east=nodes()))
    world.stalled.add("east")
    world.documents = operator("store")
    for _ in range(2):
        world.apply_objects()
        assert granted() == ["store", "shop"]

    make_available(world, "east", "Deployment store/web")
    world.apply_objects()
    assert (granted(), world.running()) == (["store"], {})


def test_a_workload_without_a_declared_count_keeps_its_live_one_in_a_new_namespace():
    world = applied(*workload(replicas=None), world=World(east=nodes()))
    world.live("east")["spec"]["replicas"] = 8
    world.documents = workload(replicas=None, namespace="store")

    world.settle()

    assert world.running("Deployment store/web") == {"east": 8}


@pytest.mark.parametrize("renames_hooks", [False, True])
def test_renaming_a_releases_objects_is_an_upgrade(renames_hooks):
    world = World()
    run(world, [*workload(), *all_four()])
    world.documents = [*workload(image="web:2"), *all_four()]
    for document in world.documents:
        if document["kind"] == "Deployment" or (renames_hooks and document["kind"] == "Job"):
            rename(document, f"{document['metadata']['name']}-2")

    assert [name.removesuffix("-2") for name in run(world)] == ["pre-upgrade", "web", "post-upgrade"]
    assert is_settled(world.plan())


def test_a_commit_that_moves_a_release_and_upgrades_it_would_skip_its_migration_and_is_refused():
    migrate = hook("migrate", "pre-upgrade")
    world = installed(migrate, rules=placed(east=None))

    world.documents = release(2, migrate, rules=placed(west=None))
    plan = world.apply_objects(may_fail=True)
    assert "apply one before the other" in object_errors(plan.objects["Job shop/migrate"])[0]
    assert images(world) == {"east": "web:1"}

    world.documents = release(1, migrate, rules=placed(west=None))
    assert world.settle() == {"west": 10}
    run(world, release(2, migrate, rules=placed(west=None)))
    assert world.having("Job shop/migrate") == ["west"]


def test_the_state_has_a_charts_checksum_of_a_secret_only_encrypted():
    web, own = workload()
    web["spec"]["template"]["metadata"]["annotations"] = {"checksum/secret": "9f86d081", "sum": "ab" * 32, "team": "a"}
    world = applied(web, own)

    encoded = encode_applications(world.state, str)

    in_clear = json.dumps(encoded["objects"])
    assert ("9f86d081" in in_clear, "abab" in in_clear, "team" in in_clear) == (False, False, True)
    assert decode_applications(encoded).objects == world.state.objects


def test_an_autoscaled_stateful_set_moves_with_its_live_count_and_that_is_no_upgrade():
    db, scaler = stateful_set(policy="web"), autoscaler("db")
    del db["spec"]["volumeClaimTemplates"]
    scaler["metadata"]["labels"] = db["metadata"]["labels"]
    scaler["spec"]["scaleTargetRef"]["kind"] = "StatefulSet"
    world = applied(policy(**placed(east=None)), db, scaler, hook("migrate", "pre-upgrade"))
    world.get("east", "StatefulSet shop/db")["spec"]["replicas"] = 8
    world.stalled.add("west")
    world.documents[0] = policy(**placed(west=None))

    def minimum():
        return world.get("west", "HorizontalPodAutoscaler shop/db")["spec"].get("minReplicas")

    world.settle()
    assert (world.running("StatefulSet shop/db"), minimum()) == ({"east": 8, "west": 8}, 8)

    make_available(world, "west", "StatefulSet shop/db")
    world.settle()
    assert (world.running("StatefulSet shop/db"), minimum()) == ({"west": 8}, None)
    assert not world.having("Job shop/migrate")


def test_namesakes_in_other_namespaces_are_not_taken_for_a_successor_or_a_predecessor():
    def others(second):
        return [*workload(replicas=None, namespace=second, image="blog:1")]

    world = applied(*workload(), service(policy="web"), *others("blog"), world=World(east=nodes()))
    world.get("east", "Deployment blog/web")["spec"]["replicas"] = 3
    front = deployment("front", image="web:2")
    front["metadata"]["labels"] = world.documents[0]["metadata"]["labels"]
    world.documents = [front, *world.documents[1:3], *others("journal")]
    world.documents[2]["spec"]["selector"] = {"app": "front"}
    world.stalled.add("east")

    world.apply_objects()
    make_available(world, "east", "Deployment journal/web")
    world.apply_objects()

    assert (selector(world), world.running()) == ({"app": "web"}, {"east": 10})
    assert world.running("Deployment journal/web") == {"east": 3}


def test_a_successor_with_another_name_and_image_is_waited_for_in_every_run():
    world = applied(*workload(), world=World(east=nodes()))
    world.documents = workload("front", image="storefront:1")
    world.stalled.add("east")

    world.settle()

    assert world.running() == {"east": 10}


def test_a_stateful_set_keeps_the_count_that_it_took_over_when_it_is_next_changed():
    world = applied(*workload(replicas=None), world=World(east=nodes()))
    world.live("east")["spec"]["replicas"] = 5
    db = stateful_set("web")
    del db["spec"]["replicas"]
    world.documents[0] = db
    world.settle()
    live = world.get("east", "StatefulSet shop/web")
    live["metadata"]["managedFields"] = [
        {"manager": "slackwater", "operation": "Apply", "fieldsV1": {"f:spec": {"f:replicas": {}}}}
    ]

    db["spec"]["minReadySeconds"] = 5
    world.apply_objects()

    assert world.running("StatefulSet shop/web") == {"east": 5}


def failed_over(documents, **entry):
    world = World()
    world.entry = entry
    applied(*documents, world=world)
    [home] = world.having("Deployment shop/web")
    world.down.add(home)
    world.apply_objects()
    world.apply_objects(now=LATER, may_fail=True)
    return world, next(iter(world.servers.keys() - {home}))


def test_a_workload_that_is_renamed_after_a_failover_takes_its_service_along():
    web, own = workload(rules={"maxClusters": 1})
    world, other = failed_over([web, failing_over("5m", own), service(policy="web")])
    front = deployment("front")
    front["metadata"]["labels"] = web["metadata"]["labels"]
    world.documents[0] = front
    world.documents[2]["spec"]["selector"] = {"app": "front"}

    for _ in range(2):
        world.apply_objects(now=LATER)

    assert world.get(other, "Service shop/web")["spec"]["selector"] == {"app": "front"}
    assert world.get(other, FRONT)


def test_no_part_of_a_file_that_is_kept_together_starts_away_from_data_that_is_down():
    web, own = workload()
    db = deployment("db", 1, image="db:1", volumes=mounts(claim="data"))
    db["metadata"]["labels"] = web["metadata"]["labels"]
    claim = manifest("PersistentVolumeClaim", "data", spec={})
    world, other = failed_over([web, own, db, claim], together=True)
    rename(web, "front")
    rename(db, "store")

    world.apply_objects(now=LATER, may_fail=True)

    assert not world.get(other, FRONT)


def test_a_revert_of_a_refused_move_and_upgrade_runs_no_hook():
    migrate = hook("migrate", "pre-upgrade")
    world = installed(migrate, rules=placed(east=None))
    run(world, release(2, migrate, rules=placed(west=None)), may_fail=True)

    run(world, release(1, migrate, rules=placed(east=None)))

    assert not world.having("Job shop/migrate")


def test_a_member_that_is_given_up_is_replaced_at_its_last_live_count():
    world = with_an_autoscaler({})
    world.documents[1] = failing_over("5m", world.documents[1])
    scale(world, "west", 10)
    world.settle()
    world.down.add("west")
    del world.settings["west"]

    assert world.settle()["east"] == 11


def test_a_source_that_was_just_scaled_by_hand_keeps_its_pods_until_others_are_ready():
    world = applied(*workload(replicas=None, rules=placed(east=None)))
    scale(world, "east", 5)
    world.stalled.add("west")
    world.documents[1] = policy(**placed(west=None))

    assert world.settle() == {"east": 5, "west": 5}


@pytest.mark.parametrize(("rules", "copies"), [({}, 2), ({"maxClusters": 1}, 1)])
def test_a_rollout_finds_the_deployment_that_has_its_template(rules, copies):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    rollout = manifest(
        "Rollout", api_version="argoproj.io/v1alpha1", policy="web", spec={"replicas": 4, "workloadRef": reference}
    )

    world = applied(*workload(replicas=0, rules=rules), rollout)

    assert world.having("Deployment shop/web") == world.having("Rollout.argoproj.io shop/web")
    assert len(world.running()) == copies
