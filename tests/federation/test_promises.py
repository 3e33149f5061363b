"""The promises about applications, each with the real planner and writers on a fleet in memory."""

import copy
from datetime import timedelta

import pytest

from slackwater.changes import Cause
from slackwater.federation.model.inventory import inventory_lease
from slackwater.kube.state import Unreachable
from slackwater.report.messages import object_errors, shared_change_lines
from testkit.manifests import (
    autoscaler,
    deployment,
    failing_over,
    federated_cluster,
    job,
    manifest,
    mounts,
    placed,
    policy,
    service,
    stateful_set,
    workload,
)
from testkit.objects import NOW, pod
from tests.federation.world import World, nodes
from tests.simulation.cluster.errors import ApiError

WEB, SERVICE, DB = "Deployment shop/web", "Service shop/web", "StatefulSet shop/db"
LATER = NOW + timedelta(minutes=6)


def applied(*documents, world=None, **options):
    world = world or World()
    world.documents = list(documents)
    world.settle(**options)
    return world


def three():
    return World(east=nodes(), west=nodes(), north=nodes())


def refusing(kind, name, status=422):
    def refusal(member, request):
        is_it = request.method == "PATCH" and (request.body.get("kind"), request.target.name) == (kind, name)
        return ApiError(status, f"{kind} is invalid") if is_it else None

    return refusal


def deletions(plan):
    return {
        (key, each.member) for key, planned in plan.objects.items() for each in planned.removals if not each.is_release
    }


def make_available(world, member, key=WEB):
    live = world.get(member, key)
    live["status"]["availableReplicas"] = live["spec"]["replicas"]


# Only what the plan showed is deleted.


def test_a_member_that_gets_a_new_name_and_context_loses_nothing():
    world = applied(stateful_set(policy="web"), service(policy="web"), *workload())
    world.servers["us"] = world.servers["west"]
    world.settings = {"east": {}, "pacific": {"context": "us"}}
    del world.servers["west"]

    plan = world.apply_objects()

    assert not deletions(plan)
    assert world.having(DB) == world.having(SERVICE) == ["east", "us"]
    assert world.settle() == {"east": 5, "us": 5}
    assert list(world.state.roster.members) == ["east", "pacific"]


def test_a_member_that_leaves_the_fleet_is_read_and_each_deletion_is_listed():
    world = applied(stateful_set(policy="web"), service(policy="web"), *workload())
    uid = world.get("west", DB)["metadata"]["uid"]
    del world.settings["west"]

    plan = world.apply_objects()

    assert deletions(plan) == {(DB, "west"), (SERVICE, "west"), (WEB, "west")}
    cluster_id = world.get("west", "Namespace kube-system")["metadata"]["uid"][:8]
    assert [(each.cluster_id, each.uid) for each in plan.objects[DB].removals] == [(cluster_id, uid)]
    assert world.running() == {"east": 10}
    assert world.having(DB) == world.having(SERVICE) == ["east"]
    assert not world.inputs()[1].departed


def test_what_a_departed_member_has_waits_for_a_plan_that_can_show_it():
    world = applied(service(policy="web"), *workload())
    del world.settings["west"]
    world.down = {"west"}
    assert world.settle() == {"east": 10, "west": 5}
    assert "slackwater forget west" in world.plan().inventory.warnings[0]

    world.down.clear()

    assert deletions(world.apply_objects()) == {(SERVICE, "west"), (WEB, "west")}
    assert world.running() == {"east": 10}


def test_when_every_member_is_replaced_the_old_one_is_left_to_the_next_plan():
    world = World()
    del world.settings["west"]
    applied(service(policy="web"), *workload(), world=world)
    world.settings = {"west": {}}

    assert not deletions(world.apply_objects())
    assert "east has left fleet.yaml unseen by the plan" in world.warnings[0]
    assert deletions(world.apply_objects()) == {(SERVICE, "east"), (WEB, "east")}
    assert world.running() == {"west": 10}


def test_an_object_that_was_made_again_since_the_plan_is_not_the_one_that_it_showed():
    world = applied(service(policy="web"), policy())
    world.documents = []
    plan = world.plan()
    world.hold("east", copy.deepcopy(world.get("east", SERVICE)))

    world.apply_objects(plan)

    assert world.having(SERVICE) == ["east"]


def test_a_plan_for_one_cluster_deletes_nothing_in_another():
    world = applied(service(policy="web"), policy())
    world.documents = []
    plan = world.plan()
    world.get("east", "Namespace kube-system")["metadata"]["uid"] = "rebuilt-1"

    world.apply_objects(plan, may_fail=True)

    assert "and this is rebuilt-" in world.failure
    assert world.having(SERVICE) == ["east"]


# Absence is not intent.


def test_a_watcher_deletes_only_what_it_has_seen_declared():
    secret = manifest("Secret", "token")
    world = applied(*workload(volumes=mounts(secret="token")), secret)
    world.documents.remove(secret)
    world.documents[0]["spec"]["replicas"] = 12

    assert world.settle(is_unattended=True) == {"east": 6, "west": 6}

    held = world.plan(is_unattended=True).objects["Secret shop/token"]
    assert (held.held, world.having("Secret shop/token")) == (("east", "west"), ["east", "west"])
    assert "no commit that a watcher has read declared it" in held.warnings[0]


@pytest.mark.parametrize(("removed", "is_held"), [(1, False), (2, False), (3, True), (6, True)])
def test_a_watcher_holds_the_deletion_of_much_of_a_stack(removed, is_held):
    world = applied(*(service(f"s{index}", policy="web") for index in range(6)), policy(), is_unattended=True)
    del world.documents[:removed]

    world.settle(is_unattended=True)
    assert bool(world.having("Service shop/s0")) == is_held

    world.settle()
    assert not world.having("Service shop/s0")


def test_renaming_everything_is_no_loss_to_a_watcher():
    world = applied(*(service(f"a{index}", policy="web") for index in range(6)), policy(), is_unattended=True)
    world.documents[:6] = [service(f"b{index}", policy="web") for index in range(6)]

    assert len(deletions(world.plan(is_unattended=True))) == 12


@pytest.mark.parametrize("how", ["left git", "left the member"])
@pytest.mark.parametrize("kind", ["StatefulSet", "custom"])
def test_a_watcher_holds_the_deletion_of_what_may_own_a_claim(kind, how):
    owner = (
        stateful_set() if kind == "StatefulSet" else manifest("Cluster", "db", api_version="cnpg.io/v1", policy="db")
    )
    world = applied(owner, policy("db"), is_unattended=True)
    world.hold("east", manifest("PersistentVolumeClaim", "db-1"))
    world.documents = [] if how == "left git" else [owner, policy("db", **placed(west=None))]

    (held,) = world.plan(is_unattended=True).objects.values()
    (reviewed,) = world.plan().objects.values()

    assert ("east" in held.held, "east" in {removal.member for removal in reviewed.removals}) == (True, True)


@pytest.mark.parametrize("kind", ["CronJob", "Job"])
def test_a_secret_that_someone_elses_job_will_need_is_released(kind):
    world = applied(manifest("Secret", "token", policy="web"), policy())
    spec = job(volumes=mounts(secret="token"))["spec"]
    spec = {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    world.hold("east", manifest(kind, "backup", api_version="batch/v1", spec=spec))
    world.documents = []

    world.settle()

    assert world.having("Secret shop/token") == ["east"]


# The new is ready before the old goes.


@pytest.mark.parametrize("new", [{"name": "front"}, {"namespace": "store"}, {"name": "front", "image": "front:2"}])
def test_a_workload_under_a_new_name_is_ready_before_the_old_one_and_its_service_go(new):
    world = applied(*workload("web", 4), service(policy="web"))
    world.documents = workload(**{"name": "web", "replicas": 4} | new)
    world.stalled = {"west"}
    key = f"Deployment {new.get('namespace', 'shop')}/{new.get('name', 'web')}"

    world.apply_objects()
    assert world.running() == {"east": 2, "west": 2}
    assert world.having(SERVICE) == ["east", "west"]
    if "image" not in new:
        assert world.settle() == {"east": 2, "west": 2}
        assert f"until the {key} in west is ready" in world.web().warnings[0]

    make_available(world, "west", key)
    assert (world.settle(), world.having(SERVICE)) == ({}, [])


@pytest.mark.parametrize("by", ["the server", "the plan"])
def test_a_rename_that_is_refused_deletes_nothing(by):
    world = applied(*workload("web", 4), service(policy="web"))
    missing = {"volumes": mounts(secret="missing")} if by == "the plan" else {}
    world.documents = [*workload("front", 4, **missing), service("front", policy="front")]
    world.refusal = refusing("Deployment", "front")

    for _ in range(2):
        world.apply_objects(may_fail=True)

    assert (world.running(), world.having(SERVICE)) == ({"east": 2, "west": 2}, ["east", "west"])


@pytest.mark.parametrize("obstacle", ["stalled", "down"])
def test_a_whole_copy_leaves_only_once_it_runs_in_its_new_member(obstacle):
    world = applied(stateful_set(), service(policy="db"), policy("db", **placed(east=None)), world=three())
    world.documents[2] = policy("db", **placed(west=None))
    getattr(world, obstacle).add("west")

    world.settle()
    assert "east" in world.having(DB)
    assert "east" in world.having(SERVICE)

    getattr(world, obstacle).clear()
    if obstacle == "stalled":
        make_available(world, "west", DB)
    world.settle()
    assert world.having(DB) == world.having(SERVICE) == ["west"]


def with_an_autoscaler(rules, *, world=None):
    web, own = workload(rules=rules)
    del web["spec"]["replicas"]
    scaler = autoscaler()
    scaler["metadata"]["labels"] = web["metadata"]["labels"]
    return applied(web, failing_over("5m", own), scaler, world=world)


def scale(world, member, count):
    world.live(member)["spec"]["replicas"] = count
    make_available(world, member)


def test_a_chart_that_leaves_the_count_to_its_autoscaler_runs_in_every_member():
    assert with_an_autoscaler({}).running() == {"east": 1, "west": 1}


def test_an_autoscaled_member_that_leaves_hands_on_its_live_replicas():
    world = with_an_autoscaler(placed(east=None, west=None))
    scale(world, "east", 10)
    world.documents[1] = policy(**placed(west=None))
    world.stalled = {"west"}

    def minimum():
        return world.get("west", "HorizontalPodAutoscaler shop/web")["spec"].get("minReplicas")

    assert (world.settle(), minimum()) == ({"east": 10, "west": 11}, 11)
    make_available(world, "west")
    world.apply()
    assert world.running() == {"west": 11}
    assert {change.cause for change in world.plan().objects["HorizontalPodAutoscaler shop/web"].changes} == {
        Cause.DEMAND
    }
    assert (world.settle(), minimum()) == ({"west": 11}, None)

    scale(world, "west", 3)
    assert world.settle() == {"west": 3}


@pytest.mark.parametrize("replicas", [None, 2])
def test_failover_replaces_what_an_autoscaler_last_asked_for(replicas):
    world = with_an_autoscaler({})
    world.documents[0]["spec"] |= {"replicas": replicas} if replicas else {}
    scale(world, "east", 3)
    scale(world, "west", 12)
    world.settle()
    world.down = {"west"}
    world.apply()

    assert world.settle(now=LATER) == {"east": 15, "west": 12}

    scale(world, "east", 9)
    assert world.settle(now=LATER) == {"east": 9, "west": 12}
    world.down.clear()
    assert world.settle(now=LATER) == {"east": 9, "west": 12}


def test_with_the_host_down_a_workload_and_its_service_stay_together():
    world = World()
    world.host = [federated_cluster("east"), federated_cluster("west")]
    applied(*workload("web", 2, rules=placed(east=None)), service(policy="web"), world=world)
    world.host = Unreachable("down")
    world.documents[1] = policy(**placed(west=None))

    assert (world.settle(), world.having(SERVICE)) == ({"east": 2}, ["east"])


def test_a_workload_fails_over_with_its_service_when_the_host_was_in_the_lost_member():
    world = World()
    world.host = [federated_cluster("east"), federated_cluster("west")]
    web, own = workload("web", 2, rules=placed(east={"priority": 1}, west=None) | {"maxClusters": 1})
    applied(web, failing_over("5m", own), service(policy="web"), world=world)
    world.host, world.down = Unreachable("down"), {"east"}
    world.apply()

    assert (world.settle(now=LATER), world.having(SERVICE)) == ({"east": 2, "west": 2}, ["east", "west"])


def test_a_member_that_is_renamed_as_it_recovers_keeps_its_stand_ins_until_it_is_ready():
    web, own = workload("web", 4)
    world = applied(web, failing_over("5m", own))
    world.down = {"west"}
    world.apply()
    world.settle(now=LATER)
    world.down, world.stalled = set(), {"west"}
    world.live("west")["status"]["availableReplicas"] = 0
    world.settings = {"east": {}, "pacific": {"context": "west"}}

    assert world.settle(now=LATER) == {"east": 4, "west": 2}
    make_available(world, "west")
    assert world.settle(now=LATER) == {"east": 2, "west": 2}


def test_an_adopted_workload_leaves_a_member_that_its_new_template_does_not_fit():
    world = World(east=nodes(), west=nodes(labels={"disk": "ssd"})).declare(4, nodeSelector={"disk": "ssd"})
    world.put("east", 4)
    world.adopt = ["shop/web"]

    assert world.settle() == {"east": 0, "west": 4}


def test_a_recreate_singleton_stops_before_it_starts_elsewhere():
    web, own = workload("web", 1, rules=placed(east=None))
    web["spec"]["strategy"] = {"type": "Recreate"}
    world = applied(web, own)
    stopping = pod("web-1", "n0", labels={"app": "web"})
    world.objects["east"].append(stopping)
    world.documents[1] = policy(**placed(west=None))

    assert "will be down" in world.apply().warnings[0]
    assert world.running() == {"east": 0, "west": 0}

    world.objects["east"].remove(stopping)
    world.apply()
    assert world.running() == {"west": 1}


def renamed_singleton():
    web, own = workload("web", 1)
    web["spec"]["strategy"] = {"type": "Recreate"}
    world = applied(web, own, world=World(east=nodes()))
    web["metadata"]["name"] = "front"
    return world


def test_a_recreate_singleton_stops_before_it_starts_under_a_new_name():
    world = renamed_singleton()
    world.stalled.add("east")

    world.apply_objects()

    writes = [each for each in world.servers["east"].log if each.is_write and each.target.plural == "deployments"]
    assert [(each.method, each.target.name) for each in writes] == [
        ("PATCH", "web"),
        ("PATCH", "front"),
        ("DELETE", "web"),
    ]
    assert writes[0].body["spec"] == {"replicas": 0}


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_renamed_singleton_runs_on_if_it_does_not_stop_or_its_successor_is_refused(is_refused):
    world = renamed_singleton()
    if is_refused:
        world.refusal = refusing("Deployment", "front", 403)
    else:
        world.objects["east"].append(pod("web-1", "n0", labels={"app": "web"}))

    world.apply_objects(may_fail=True)

    assert world.failure
    assert (world.running(), world.having("Deployment shop/front")) == ({"east": 1}, [])


# What may hold data never moves by itself.


@pytest.mark.parametrize("is_follower", [False, True])
def test_a_custom_resource_follows_the_pods_only_if_they_name_it(is_follower):
    web, own = workload("web", 2, rules={"maxClusters": 1})
    if is_follower:
        followers = '[{"group": "cnpg.io", "kind": "Cluster", "name": "db"}]'
        web["metadata"]["annotations"] = {"kubeadmiral.io/followers": followers}
    world = World(east=nodes(cpu=900), west=nodes())
    world.host = []
    applied(web, own, manifest("Cluster", "db", api_version="cnpg.io/v1", policy="web"), world=world)
    world.host = [federated_cluster("east", taints=[{"key": "closing", "effect": "NoExecute"}])]

    assert world.settle() == {"west": 2}
    assert world.having("Cluster.cnpg.io shop/db") == (["west"] if is_follower else ["east"])


# Once means once.


def cleaned_up_job():
    encode = job()
    encode["spec"]["ttlSecondsAfterFinished"] = 0
    return [encode, policy("encode", **placed(east=None))]


def test_a_job_cannot_be_cleaned_up_before_the_inventory_has_it():
    world = World()
    world.documents = cleaned_up_job()
    is_started = lambda: world.get("east", "Job shop/encode")  # noqa: E731
    world.refusal = lambda member, request: ApiError(403, "killed") if request.is_write and is_started() else None
    world.apply_objects(may_fail=True)
    world.state, uid = None, is_started()["metadata"]["uid"]
    assert "ttlSecondsAfterFinished" not in is_started()["spec"]

    world.refusal = lambda member, request: None
    world.settle()

    assert (is_started()["metadata"]["uid"], is_started()["spec"]["ttlSecondsAfterFinished"]) == (uid, 0)


def test_a_job_does_not_run_again_when_the_inventory_is_lost():
    world = applied(*cleaned_up_job())
    world.delete("east", "Job shop/encode")
    world.delete("east", f"Lease kube-system/{inventory_lease('test')}")

    world.settle()

    assert not world.having("Job shop/encode")


def test_whole_copies_under_divide_and_a_service_without_pods_are_warned_of():
    world = World()
    world.documents = [*workload("web", 1), service(policy="web"), stateful_set(policy="web")]

    plan = world.plan().objects

    assert "maxClusters: 1" in plan[DB].warnings[0]
    assert "it has no pod in" in plan[SERVICE].warnings[0]


# A green plan applies, and shows what it changes.


def test_each_field_that_changes_is_shown_and_no_secret_value():
    secret = manifest("Secret", policy="web", stringData={"pin": "123456", "old": "a"})
    world = applied(*workload(env={"PIN": "123456"}), service(policy="web"), secret)
    world.documents[0] = deployment(image="web:2", env={"PIN": "654321"})
    world.documents[2]["spec"]["ports"][0]["targetPort"] = 8080
    secret["stringData"] = {"pin": "654321"}

    lines = {key: list(shared_change_lines(planned)) for key, planned in world.plan().objects.items()}

    assert lines == {
        WEB: [
            "east, west: spec.template.spec.containers[main].env[PIN].value: (as applied) -> (as declared)",
            "east, west: spec.template.spec.containers[main].image: web:1 -> web:2",
        ],
        SERVICE: ["east, west: spec.ports[80].targetPort: none -> 8080"],
        "Secret shop/web": [
            "east, west: data.old: (as applied) -> none",
            "east, west: data.pin: (as applied) -> (as declared)",
        ],
    }


@pytest.mark.parametrize("field", ["spec.selector", "spec.volumeClaimTemplates", "roleRef.name"])
def test_an_immutable_field_that_changes_is_an_error_with_its_remedy(field):
    role = {"kind": "Role", "name": "a"}
    binding = manifest("RoleBinding", api_version="rbac.authorization.k8s.io/v1", policy="web", roleRef=role)
    world = applied(*workload(labels={"tier": "front"}), db := stateful_set(policy="web"), binding)
    if field == "spec.selector":
        world.documents[0]["spec"]["selector"]["matchLabels"]["tier"] = "front"
    elif field == "roleRef.name":
        role["name"] = "b"
    else:
        db["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = "2Gi"

    plans = world.plan().objects.values()

    assert [error.partition(";")[0] for planned in plans for error in object_errors(planned)] == [
        f"{field} cannot be changed in east, west"
    ]
    assert not any(planned.written for planned in plans)


def test_the_rest_of_a_release_waits_for_an_object_that_the_plan_refuses():
    world = applied(*workload(), settings := manifest("ConfigMap", policy="web", data={"version": "1"}))
    world.documents[0]["spec"]["selector"]["matchLabels"]["tier"] = "front"
    world.documents[0]["spec"]["template"]["metadata"]["labels"]["tier"] = "front"
    settings["data"] = {"version": "2"}

    world.apply_objects(may_fail=True)

    assert world.get("east", "ConfigMap shop/web")["data"] == {"version": "1"}
    assert "so as not to half apply it" in world.failure


@pytest.mark.parametrize(("status", "image"), [(422, "web:1"), (403, "web:2")])
def test_a_release_that_the_server_finds_invalid_in_part_is_not_begun(status, image):
    world = applied(*workload(), service(policy="web"))
    world.documents[0] = deployment(image="web:2")
    world.documents[2]["spec"]["type"] = "Wrong"
    world.refusal = refusing("Service", "web", status)

    world.apply_objects(may_fail=True)

    assert "Service is invalid" in world.failure
    assert world.live("east")["spec"]["template"]["spec"]["containers"][0]["image"] == image


def test_a_rollout_that_has_passed_its_deadline_is_reported():
    world = applied(*workload())
    world.live("west")["status"]["conditions"] = [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]

    assert world.web().stalled == ("west",)


def test_adopting_from_helm_warns_of_its_uninstall():
    world = World().declare(4)
    world.put("east", 4, labels={"app.kubernetes.io/managed-by": "Helm"})
    world.adopt = ["shop/web"]

    assert "`helm uninstall` would still delete it" in world.web().warnings[0]


def test_credentials_that_may_not_list_secrets_warn_and_go_on():
    world = World()
    world.documents = [*workload(volumes=mounts(secret="token")), manifest("Secret", "token")]
    world.faults = {("east", "Secret"): "forbidden"}

    plan = world.apply_objects().objects

    assert not any(map(object_errors, plan.values()))
    assert "may not list it in east" in plan["Secret shop/token"].warnings[0]
    assert world.having("Secret shop/token") == ["east", "west"]


# One path for every kind.


def rollout(replicas, **options):
    return deployment("web", replicas, **options) | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}


def test_an_argo_rollout_is_divided_waited_for_and_failed_over():
    key = "Rollout.argoproj.io shop/web"
    world = applied(rollout(6), failing_over("5m", policy(**placed(east=1, west=1))), world=three())
    assert world.running(key) == {"east": 3, "west": 3}

    world.documents[1] = failing_over("5m", policy(**placed(east=1, north=1)))
    world.stalled = {"north"}
    world.settle()
    assert world.running(key) == {"east": 3, "west": 3, "north": 3}
    make_available(world, "north", key)
    world.settle()
    assert world.running(key) == {"east": 3, "north": 3}

    world.down = {"north"}
    world.settle()
    world.settle(now=LATER)
    assert world.running(key) == {"east": 6, "north": 3}


def test_a_rollout_that_takes_its_template_from_a_deployment_is_copied_whole():
    referring = rollout(6)
    referring["spec"] = {"replicas": 6, "workloadRef": {"kind": "Deployment", "name": "web"}}

    assert applied(referring, policy()).running("Rollout.argoproj.io shop/web") == {"east": 6, "west": 6}


def test_a_declared_finalizer_is_applied_and_keeps_a_watcher_from_deleting_the_object():
    database = manifest("Cluster", "db", api_version="cnpg.io/v1", policy="web")
    database["metadata"]["finalizers"] = ["cnpg.io/backup"]
    world = applied(*workload(), database, is_unattended=True)
    assert world.get("east", "Cluster shop/db")["metadata"]["finalizers"] == ["cnpg.io/backup"]
    world.documents.remove(database)

    assert world.plan(is_unattended=True).objects["Cluster.cnpg.io shop/db"].held == ("east", "west")


def test_a_pull_secret_that_someone_elses_workload_gets_through_its_account_stays():
    world = applied(*workload(), secret := manifest("Secret", "pull", policy="web"))
    world.hold("east", manifest("ServiceAccount", "theirs", imagePullSecrets=[{"name": "pull"}]))
    world.hold("east", deployment("theirs", 0, serviceAccountName="theirs"))
    world.documents.remove(secret)

    world.apply_objects()

    assert world.having("Secret shop/pull") == ["east"]


def test_what_a_watcher_has_held_stays_held_after_a_partial_repair():
    settings = [manifest("ConfigMap", f"settings-{number}", policy="web") for number in range(9)]
    world = applied(*workload(), *settings, is_unattended=True)
    applied(*workload(), world=world, is_unattended=True)

    applied(*workload(), *settings[1:], world=world, is_unattended=True)
    assert world.having("ConfigMap shop/settings-0") == ["east", "west"]

    world.apply_objects()
    assert not world.having("ConfigMap shop/settings-0")


def test_a_held_singleton_still_stops_for_its_successor():
    def singleton(name):
        web, own = workload(name, 1, rules=placed(east=None))
        web["spec"]["strategy"] = {"type": "Recreate"}
        return [web, own, service(name, policy=name)]

    world = applied(*singleton("web"), is_unattended=True)
    applied(world=world, is_unattended=True)
    assert world.running() == {"east": 1}

    applied(*singleton("shop"), world=world, is_unattended=True)

    assert (world.running(), world.running("Deployment shop/shop")) == ({}, {"east": 1})


def test_a_release_whose_workload_refers_to_something_missing_is_not_begun():
    def release(version, **pod):
        settings = manifest("ConfigMap", "settings", policy="web", data={"version": version})
        return [*workload(image=f"web:{version}", **pod), settings]

    world = applied(*release("1"))
    world.documents = release("2", volumes=mounts(secret="missing"))

    world.apply_objects(may_fail=True)

    assert world.get("east", "ConfigMap shop/settings")["data"] == {"version": "1"}
