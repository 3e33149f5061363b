"""Where the objects that are not divided go, whose they are, and when they leave."""

import pytest

from slackwater.changes import Cause
from slackwater.federation.katalyst import RECLAIMED_CPU
from slackwater.federation.members.roster import inventory_of
from slackwater.federation.model.marks import OBJECT_MARK
from slackwater.federation.plugins import KATALYST
from slackwater.kube.state import Unreachable
from slackwater.report.messages import object_errors, shared_change_lines
from testkit.manifests import (
    cnr,
    federated_cluster,
    job,
    manifest,
    mounts,
    overridden_by,
    override_policy,
    placed,
    policy,
    service,
    stateful_set,
    workload,
)
from testkit.objects import node, pod
from tests.federation.world import World, nodes

SERVICE, JOB, SETTINGS = "Service shop/web", "Job shop/encode", "ConfigMap shop/settings"
ONE = {"maxClusters": 1}


def declared(*documents, world=None):
    world = world or World()
    world.documents = list(documents)
    return world


def lines(plan, key):
    return list(shared_change_lines(plan.objects[key]))


def is_settled(world):
    plan = world.plan()
    return not (plan.inventory.changes or any(each.shared_changes for each in plan.objects.values()))


def test_an_object_goes_whole_to_each_chosen_member_and_leaves_the_others():
    world = declared(service(policy="web"), stateful_set(policy="web", replicas=3), policy())
    plan = world.apply_objects()
    assert lines(plan, SERVICE) == ["create in east, west"]
    assert plan.objects["StatefulSet shop/db"].goal.manifest["spec"]["replicas"] == 3
    assert is_settled(world)

    world.documents[2] = policy(**placed(west=None))
    assert lines(world.apply_objects(), SERVICE) == ["delete from east"]
    assert is_settled(world)


def test_the_last_object_of_a_kind_is_found_after_it_has_left_git():
    world = declared(service(policy="web"), policy())
    world.apply_objects()
    assert lines(declared(world=world).apply_objects(), SERVICE) == ["delete from east, west"]
    assert world.plan().objects == {}
    assert not any(inventory_of(state, world.inputs()[0]) for state in world.inputs()[1].reachable.values())


@pytest.mark.parametrize(
    "kept",
    [
        manifest("PersistentVolumeClaim", policy="web"),
        manifest("Namespace", "store", namespace="", policy="web"),
        manifest(
            "CustomResourceDefinition", api_version="apiextensions.k8s.io/v1", policy="web", spec={"scope": "Cluster"}
        ),
        manifest("Secret", policy="web", annotations={"helm.sh/resource-policy": "keep"}),
    ],
    ids=lambda each: each["kind"],
)
def test_what_holds_data_is_released_and_never_deleted(kept):
    world = declared(kept, policy())
    (key,) = world.apply_objects().objects
    assert lines(declared(world=world).plan(), key) == ["release in east, west"]


def test_a_deletion_and_a_lost_mark_are_edits():
    world = declared(service(policy="web"), policy())
    world.apply_objects()
    world.delete("east", SERVICE)
    world.hold("west", service(), managedFields=[{"manager": "slackwater", "operation": "Apply"}])

    changes = [(each.members, each.change.cause) for each in world.plan().objects[SERVICE].shared_changes]

    assert changes == [(("east",), Cause.EDIT), (("west",), Cause.EDIT)]


@pytest.mark.parametrize(
    ("metadata", "adopt", "words"),
    [
        ({}, [], "the Service in east is someone else's; to take it, list Service shop/web under `adopt`"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "a"}}, [SERVICE], "is managed by Flux"),
        ({"ownerReferences": [{"kind": "Shop", "name": "a", "controller": True}]}, [SERVICE], "by the Shop a"),
        ({}, [SERVICE], None),
        ({}, ["shop/web"], None),
    ],
)
def test_someone_elses_object_is_taken_only_if_it_is_adopted(metadata, adopt, words):
    world = declared(service(policy="web"), policy())
    world.adopt = adopt
    world.hold("east", service(), **metadata)
    plan = world.plan()
    assert lines(plan, SERVICE) == ["create in west", *([] if words else ["adopt in east"])]
    assert [words in each for each in object_errors(plan.objects[SERVICE])] == ([True] if words else [])


def test_another_stacks_object_is_neither_taken_nor_deleted():
    world = declared(service(policy="web"), policy())
    world.apply_objects()
    world.fleet["stack"], world.adopt = "other", [SERVICE]
    plan = world.plan().objects[SERVICE]
    assert (plan.shared_changes, "belongs to the stack 'test'" in object_errors(plan)[0]) == ((), True)


def test_a_mark_that_an_operator_copied_to_its_own_object_makes_that_nobodys():
    store = manifest("ExternalSecret", api_version="external-secrets.io/v1", policy="web")
    world = declared(store, manifest("Secret", "other", policy="web"), policy())
    world.apply_objects()
    mark = world.get("east", "ExternalSecret.external-secrets.io shop/web")["metadata"]["annotations"][OBJECT_MARK]
    world.hold("east", manifest("Secret"), annotations={OBJECT_MARK: mark})
    assert is_settled(world)


def test_a_member_that_is_down_or_cannot_be_listed_is_left_as_it_is():
    world = declared(service(policy="web"), policy(), world=World(east=[], west=[], north=[]))
    world.apply_objects()
    world.down, world.faults = {"west"}, {("north", "Service"): "forbidden"}
    world.documents[0]["spec"]["type"] = "NodePort"
    plan = world.apply_objects().objects[SERVICE]
    assert (plan.written, plan.goal.members) == (("east",), ("east", "north", "west"))
    assert plan.errors == ("it cannot be read in north: forbidden",)


def test_while_the_host_is_down_no_object_leaves_or_spreads():
    world = declared(service(policy="web"), policy(clusterSelector={"tier": "gold"}))
    world.host = [federated_cluster("east", labels={"tier": "gold"})]
    world.apply_objects()
    world.host = Unreachable("down")
    assert is_settled(world)


def test_a_kind_that_a_member_does_not_serve_needs_its_definition():
    custom = manifest("Widget", api_version="example.com/v1", policy="web")
    world, key = declared(custom, policy()), "Widget.example.com shop/web"
    world.unserved = {"east": "Widget"}
    assert world.plan().objects[key].warnings == (
        "example.com/v1 Widget is not served in east, so it is left out there",
    )
    world.unserved["west"] = "Widget"
    assert "no member can have it" in world.plan().objects[key].errors[0]
    spec = {"group": "example.com", "names": {"kind": "Widget"}, "scope": "Namespaced"}
    world.documents.append(
        manifest("CustomResourceDefinition", api_version="apiextensions.k8s.io/v1", policy="web", spec=spec)
    )
    assert lines(world.plan(), key) == ["create in east, west"]


def test_a_job_goes_to_the_member_with_the_most_of_what_it_asks_for():
    many_small = [*nodes(100, cpu=1), cnr("n0", {RECLAIMED_CPU: "90000"})]
    world = World(east=many_small, west=[*nodes(cpu=16), cnr("n0", {RECLAIMED_CPU: "9000"})], north=nodes(cpu=8))
    world.settings["east"] = world.settings["west"] = {"resource_plugins": (KATALYST,)}

    def chosen(requests):
        return declared(job(requests=requests), policy("encode", **ONE), world=world).plan().objects[JOB].goal.members

    assert chosen({"cpu": "4"}) == ("west",)
    assert chosen({"cpu": "500m"}) == ("east",)
    assert chosen({RECLAIMED_CPU: "1000"}) == ("east",)


def test_an_offline_job_goes_where_nodes_are_lent():
    spec = {key: value for key, value in pod("a", side="offline")["spec"].items() if key != "containers"}
    world = World(east=[node(f"n{index}", "online") for index in range(9)], west=[node("n1", "offline")])
    assert declared(job(**spec), policy("encode", **ONE), world=world).plan().objects[JOB].goal.members == ("west",)


def test_jobs_share_the_room():
    jobs = [job(f"j{index}", policy="web", parallelism=2, requests={"cpu": "2"}) for index in range(3)]
    plan = declared(*jobs, policy(**ONE), world=World(east=nodes(cpu=9), west=nodes(cpu=4))).plan()
    assert sorted(each.goal.members for each in plan.objects.values()) == [("east",), ("east",), ("west",)]


@pytest.mark.parametrize("event", ["more room", "cleaned up", "down", "policy", "template", "member left"])
def test_a_job_stays_where_it_is_and_is_not_run_again(event):
    world = declared(job(), policy("encode", **ONE), world=World(east=nodes(cpu=9), west=nodes(cpu=4)))
    world.apply_objects()
    world.objects["west"] = nodes(cpu=900)
    if event == "cleaned up":
        world.delete("east", JOB)
    elif event == "down":
        world.down.add("east")
    elif event == "policy":
        world.documents[1] = policy("encode", **ONE, **placed(west=None))
    elif event == "template":
        world.documents[0] = job(image="encode:2")
    elif event == "member left":
        del world.settings["east"]

    for _ in range(2):
        plan = world.apply_objects().objects[JOB]
        assert (plan.written, plan.errors, bool(plan.warnings)) == ((), (), event == "template")
        assert world.having(JOB) == ([] if event == "cleaned up" else ["east"])


@pytest.mark.parametrize(("rules", "members"), [({}, ("east",)), (placed(west=None), ("west",))])
def test_only_a_placement_parts_a_stateful_set_from_its_volumes(rules, members):
    world = declared(stateful_set(), policy("db", **ONE), world=World(east=nodes(cpu=900), west=nodes()))
    world.host = []
    world.apply_objects()
    world.host = [federated_cluster("east", taints=[{"key": "closing", "effect": "NoExecute"}])]
    world.documents[1] = policy("db", **ONE, **rules)
    assert world.plan().objects["StatefulSet shop/db"].goal.members == members


def following(*others, rules=None, **options):
    return declared(*workload("web", 2, rules=rules or placed(east=1), **options), *others)


def test_followers_go_where_their_leader_does_and_stay_while_it_drains():
    others = manifest("ConfigMap", "settings"), manifest("Namespace", "shop", namespace=""), service(policy="web")
    world = following(*others, volumes=mounts(configMap="settings"))
    for member in world.servers:
        world.delete(member, "Namespace shop")
    world.settle()
    assert (world.having(SETTINGS), world.having("Namespace shop")) == (["east"], ["east"])

    world.documents[1] = policy(**placed(west=1))
    world.stalled.add("west")
    assert (world.settle(), world.having(SETTINGS), world.having(SERVICE)) == (
        {"east": 2, "west": 2},
        *[["east", "west"]] * 2,
    )

    world.live("west")["status"]["availableReplicas"] = 2
    assert (world.settle(), world.having(SETTINGS), world.having(SERVICE)) == ({"west": 2}, ["west"], ["west"])


def test_the_annotation_names_further_followers():
    world = following(service())
    world.documents[0]["metadata"]["annotations"] = {"kubeadmiral.io/followers": '[{"kind": "Service", "name": "web"}]'}
    assert lines(world.plan(), SERVICE) == ["create in east"]


def container(**fields):
    return {"containers": [{"name": "main", **fields}]}


@pytest.mark.parametrize(
    ("spec", "missing"),
    [
        ({"serviceAccountName": "a"}, "ServiceAccount a"),
        ({"imagePullSecrets": [{"name": "a"}]}, None),
        ({"volumes": mounts(claim="a")}, "PersistentVolumeClaim a"),
        ({"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "a"}}]}}]}, "Secret a"),
        ({"volumes": [{"name": "v", "csi": {"driver": "d", "nodePublishSecretRef": {"name": "a"}}}]}, "Secret a"),
        (container(envFrom=[{"configMapRef": {"name": "a"}}]), "ConfigMap a"),
        (container(env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "k"}}}]), "Secret a"),
        (container(envFrom=[{"configMapRef": {"name": "a", "optional": True}}]), None),
        ({"serviceAccountName": "default", "volumes": mounts(configMap="kube-root-ca.crt")}, None),
    ],
)
def test_what_is_neither_declared_nor_in_the_member_is_an_error(spec, missing):
    world = following(**spec)
    if missing:
        assert world.web().errors[0].startswith(f"the {missing} is neither declared nor in east")
        assert world.web().changes == ()
        world.hold("east", manifest(*missing.split()))
    assert (world.web().errors, world.web().replicas) == ((), {"east": 2})


def test_what_an_application_makes_itself_need_not_be_there_yet():
    world = following(volumes=mounts(secret="token"))
    assert "list 'Secret shop/token' under `generated`" in world.web().errors[0]
    world.fleet["generated"] = ("Secret shop/token",)
    assert world.settle() == {"east": 2}


def test_credentials_that_may_not_list_secrets_only_warn_of_an_undeclared_one():
    world = following(volumes=mounts(secret="token"))
    world.faults = {("east", "Secret"): "forbidden"}
    assert (world.web().errors, world.web().warnings) == (
        (),
        ("the Secret token was not looked for in east: forbidden",),
    )


@pytest.mark.parametrize("how", ["policy", "annotation", "foreign", "left git"])
def test_a_workload_waits_for_a_follower_that_would_not_be_there(how):
    settings = manifest("ConfigMap", "settings")
    world = following(settings, volumes=mounts(configMap="settings"))
    if how == "policy":
        world.documents[1]["spec"]["disableFollowerScheduling"] = True
    elif how == "annotation":
        settings["metadata"]["annotations"] = {"kubeadmiral.io/disable-following": "true"}
    elif how == "foreign":
        world.hold("east", settings)
    else:
        world.settle()
        world.documents.remove(settings)
    words = {"foreign": "is someone else's in east", "left git": "has left git"}.get(how, "does not follow it")
    assert f"the ConfigMap settings {words}" in world.web().errors[0]


def patching(path, value):
    return {"jsonpatch": [{"path": path, "value": value}]}


def test_room_and_followers_are_those_of_the_overridden_pod():
    pod_spec = "/spec/template/spec"
    rules = [
        (["east"], patching(f"{pod_spec}/containers/0/resources/limits/cpu", "50")),
        ({"clusterSelector": {"tier": "gold"}}, patching(f"{pod_spec}/volumes", mounts(configMap="settings"))),
    ]
    world = declared(
        *workload("web", 10, rules=placed(east=1, west=1)), override_policy(*rules), manifest("ConfigMap", "settings")
    )
    overridden_by("web", world.documents[0])
    world.host = [federated_cluster("west", labels={"tier": "gold"})]

    assert (world.settle(), world.having(SETTINGS)) == ({"east": 2, "west": 8}, ["west"])
    world.documents[2]["spec"]["overrideRules"][0]["overriders"]["jsonpatch"][0]["value"] = "40"
    assert [each.name for each in world.web().changes] == ["east"]
    world.host = Unreachable("down")
    assert "which only the unreachable host knows" in world.web().errors[0]


def test_an_override_may_set_the_count_of_a_duplicated_deployment():
    world = declared(
        *workload("web", 3, rules={"schedulingMode": "Duplicate"}),
        override_policy((["west"], patching("/spec/replicas", 7))),
    )
    overridden_by("web", world.documents[0])
    assert world.settle() == {"east": 3, "west": 7}


@pytest.mark.parametrize("mistake", ["no member", "left alone", "a volume"])
def test_a_service_stays_with_pods_that_do_not_move(mistake):
    world = following(service(policy="web"), manifest("PersistentVolumeClaim", "data"), volumes=mounts(claim="data"))
    world.settings["west"] = {"labels": {"tier": "gold"}}
    world.settle()
    world.documents[1] = {
        "no member": policy(clusterSelector={"tier": "glod"}),
        "left alone": policy(**placed(west={"maxReplicas": 1})),
        "a volume": policy(clusterSelector={"tier": "gold"}),
    }[mistake]

    plan = world.plan()

    assert (plan.workloads["shop/web"].replicas, "east" in plan.objects[SERVICE].goal.members) == ({"east": 2}, True)


def test_an_object_that_no_member_can_have_stays_where_it_is():
    world = declared(service(policy="web"), policy())
    world.apply_objects()
    world.documents[1] = policy(clusterSelector={"tier": "glod"})
    plan = world.plan().objects[SERVICE]
    assert (plan.shared_changes, "no member can have it" in plan.errors[0]) == ((), True)
