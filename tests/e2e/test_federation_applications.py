"""Whole applications over two members, through the real engine."""

import base64
import json
from pathlib import Path

import pytest

from slackwater.federation.model.inventory import inventory_lease
from slackwater.federation.model.marks import OBJECT_MARK
from slackwater.kube.nodes import NODES
from slackwater.sandbox import Cluster, Sandbox, node
from testkit import objects
from testkit.manifests import (
    failing_over,
    job,
    manifest,
    mounts,
    override_policy,
    placed,
    policy,
    service,
    workload,
)
from testkit.project import eventually, pool_manifest
from testkit.tide_cluster import TideCluster, fleet
from testkit.watching import Watch
from tests.e2e.application import KINDS, MEMBERS, Application, two_members

LIBRARY = Path(__file__).with_name("library.yaml").read_text()
PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def sandbox():
    with two_members() as running:
        yield running


def leaks(*texts):
    return any(form in text for text in texts for form in (PASSWORD, base64.b64encode(PASSWORD.encode()).decode()))


def test_an_application_is_split_with_one_policy_survives_an_outage_and_is_destroyed(tmp_path, sandbox):
    app = Application(tmp_path, sandbox, "library")
    mirror = {"image": [{"operations": [{"imageComponent": "Registry", "value": "mirror.example.com"}]}]}
    policies = [
        failing_over("0s", policy("spread", namespace="library")),
        override_policy((["west"], mirror), name="mirror", namespace="library"),
    ]
    entry = {"path": "chart", "namespace": "library", "policy": "spread", "overridePolicy": "mirror"}
    app.declare(*policies, workloads=[entry, "app.yaml"])
    app.write("chart/library.yaml", LIBRARY)

    said = [app.slackwater("plan", "--out", "plan.json", "--detail").output]
    said += [app.slackwater("apply", "plan.json").output, (tmp_path / "plan.json").read_text()]

    everything = {"catalogue", "settings-1", "database", "covers", "search", "logs", "reminders"}
    for member in MEMBERS:
        assert (app.names(member), app.replicas(member, "catalogue")) == (everything, 2)
        assert app.get(member, "shelf/novels")["spec"] == {"rows": 4, "width": 1.5}
        assert not app.get(member, "pod/connection-test")
    images = [app.get(member, "ds/logs")["spec"]["template"]["spec"]["containers"][0]["image"] for member in MEMBERS]
    assert images == ["logs:1", "mirror.example.com/logs:1"]
    said.append(app.preview("--expect-no-changes").output)

    # An autoscaler's count is no drift, and these edits are.
    app.on("east", "scale", "sts/search", "--replicas=3")
    assert app.slackwater("drift").returncode == 0
    stolen = manifest("Secret", "database", namespace="library", stringData={"password": "guess", "old": PASSWORD})
    app.on("east", "apply", "-f", "-", input=json.dumps(stolen))
    app.on("west", "delete", "svc/catalogue")
    app.on("west", "patch", "shelf/novels", "--type=merge", "-p", '{"spec": {"rows": 9}}')
    drift = app.slackwater("drift", check=False)
    assert drift.returncode == 2
    assert all(words in drift.stdout for words in ("data.password", "spec.rows", "Service library/catalogue"))
    app.slackwater("snapshot", "snapshot")
    assert app.plan("--snapshot", "snapshot")["objects"] == app.plan()["objects"]
    said += [drift.output, *(each.read_text() for each in (tmp_path / "snapshot").iterdir())]

    # As Kustomize does, give the settings a new name. The old ones must outlast the pods that use them.
    app.write("chart/library.yaml", LIBRARY.replace("settings-1", "settings-2").replace("search:1", "search:2"))
    said.append(app.pulumi("up", "--yes", "--diff").output)
    assert base64.b64decode(app.get("east", "secret/database")["data"]["password"]).decode() == PASSWORD
    assert (app.get("west", "shelf/novels")["spec"]["rows"], app.get("east", "sts/search")["spec"]["replicas"]) == (
        4,
        3,
    )
    eventually(lambda: not app.plan()["changed"] or not app.up())  # a busy machine outlasts the writer's short wait
    assert all(app.names(member, "cm,svc") == {"settings-2", "catalogue"} for member in MEMBERS)

    app.await_available("west", "catalogue", 2)
    sandbox.stop_api_server("west")
    try:
        assert "others stand in: 2 in east" in app.up().output
        assert app.replicas("east", "catalogue") == 4
    finally:
        sandbox.start_api_server("west")
    app.up()
    assert (app.replicas("east", "catalogue"), app.replicas("west", "catalogue")) == (2, 2)
    assert not leaks(*said, json.dumps(app.state()))

    app.destroy()
    for member in MEMBERS:
        assert app.names(member, f"{KINDS},shelves") == {"covers"}
        assert OBJECT_MARK not in app.on(member, "get", "pvc,crd", "-o", "json")
        assert not app.get(member, "clusterrole/library:reader")
        assert inventory_lease("library") not in app.kubectl(member, "get", "leases", "-A").stdout


def test_objects_join_a_running_deployment_and_leave_only_when_nothing_needs_them(tmp_path, sandbox):
    app, here = Application(tmp_path, sandbox, "joined"), {"namespace": "joined"}
    web = workload("web", 2, rules=placed(east=1), volumes=mounts(configMap="theirs"), **here)
    app.declare(*web)
    assert "the ConfigMap theirs is neither declared nor in east" in app.up(check=False).output
    app.kubectl("east", "create", "namespace", "joined")
    app.on("east", "create", "configmap", "theirs", "--from-literal=a=1")
    app.up()
    replica_sets = app.names("east", "rs")

    theirs, shared = (
        manifest("ConfigMap", "theirs", data={"a": "2"}, **here),
        manifest("Secret", "shared", policy="web", **here),
    )
    batch = [job(volumes=mounts(secret="shared"), **here), policy("encode", maxClusters=1, **placed(east=None), **here)]
    refused = manifest("Secret", "refused", policy="web", type="kubernetes.io/tls", stringData={"a": PASSWORD}, **here)
    app.declare(*web, theirs, shared, service(policy="web", **here), *batch, refused)
    output = app.up(check=False).output
    assert "the ConfigMap in east is someone else's" in output
    assert ("Secret joined/refused in east" in output, leaks(output)) == (True, False)
    assert (app.get("east", "cm/theirs")["data"], app.names("east", "job,svc")) == ({"a": "1"}, {"encode", "web"})

    # The Job is cleaned up, and the members get new keys in fleet.yaml.
    app.on("east", "delete", "job/encode")
    for each in (web[1], batch[1]):
        each["spec"]["placement"][0]["cluster"] = "eu"
    renamed = {"eu": {"context": "east"}, "us": {"context": "west"}}
    uid = app.get("east", "svc/web")["metadata"]["uid"]
    app.declare(
        *web, theirs, shared, service(policy="web", **here), *batch, adopt=["ConfigMap joined/theirs"], clusters=renamed
    )
    app.up()
    assert (app.get("east", "cm/theirs")["data"], app.get("east", "svc/web")["metadata"]["uid"]) == ({"a": "2"}, uid)
    assert app.names("east", "job") == app.names("west") == set()
    assert app.names("east", "rs") == replica_sets

    other = workload("other", 0, volumes=mounts(secret="shared"), **here)[0]
    app.on("east", "create", "-f", "-", input=json.dumps(other))
    app.declare(clusters=renamed)
    report = app.slackwater("plan").stdout
    assert "Service joined/web has left git: delete from eu" in report
    assert "released in eu and not deleted, since the Deployment other uses it" in app.up().output
    assert app.names("east") == {"theirs", "shared", "other"}
    app.preview("--expect-no-changes")


def test_an_application_moves_with_its_service_once_its_pods_run_and_a_dead_member_is_forgotten(tmp_path, sandbox):
    app, here = Application(tmp_path, sandbox, "moving"), {"namespace": "moving"}

    def declare(member, **options):
        web = workload("web", 2, rules=placed(**{member: 1}), volumes=mounts(configMap="settings"), **here)
        app.declare(*web, manifest("ConfigMap", "settings", **here), service(policy="web", **here), **options)

    def cordon(is_cordoned):
        sandbox.client("west").merge_patch(NODES.path("west-1"), {"spec": {"unschedulable": is_cordoned}})

    declare("east")
    app.up()
    cordon(True)
    try:
        declare("west")
        app.up()
        assert all(app.names(member, "cm,svc") == {"settings", "web"} for member in MEMBERS)
        assert not app.plan()["changed"]
    finally:
        cordon(False)
    app.await_available("west", "web", 2)
    app.up()
    assert app.names("east") == set()

    sandbox.stop_api_server("west")
    try:
        declare("east", clusters={"east": {}})
        assert "moving/web: 2 replicas in west" in app.slackwater("forget", "west", "--yes").stdout
        app.up()
        assert app.names("east") == {"settings", "web"}
        app.destroy()
    finally:
        sandbox.start_api_server("west")
    assert app.names("east") == set()


def test_a_deployment_fails_over_in_a_stack_that_has_no_other_object(tmp_path):
    # Controllers back off after each outage, so this one has members of its own.
    with Sandbox([Cluster(member, nodes=[node(f"{member}-1")]) for member in MEMBERS]) as sandbox:
        app = Application(tmp_path, sandbox, "alone")
        web, rules = workload("web", 4, namespace="alone", rules=placed(east=1, west=1))
        app.declare(web, failing_over("1s", rules))
        app.up()
        app.await_available("west", "web", 2)
        sandbox.stop_api_server("west")
        assert "west fails over if it is still unreachable" in app.up().output
        app.up()
        assert app.replicas("east", "web") == 4

        sandbox.start_api_server("west")
        app.up()

        assert (app.replicas("east", "web"), app.plan()["changed"]) == (2, False)


def test_when_the_morning_reclaims_one_clusters_nodes_its_offline_work_goes_to_the_other(tmp_path):
    with Sandbox([Cluster(member) for member in MEMBERS]) as sandbox:
        east, west = (TideCluster(sandbox, member) for member in MEMBERS)
        east.reset("online", "online", "online")
        west.reset("online", "online", "online", "online", "online")
        app = Application(tmp_path, sandbox, "night")
        pod = objects.pod("encode-0", side="offline")["spec"]
        rules = placed(east=1, west=1) | {"autoMigration": {"when": {"podUnschedulableFor": "3s"}}}
        options = {"nodeSelector": pod["nodeSelector"], "tolerations": pod["tolerations"], "requests": {"cpu": "6"}}
        encode = workload("encode", 4, namespace="night", rules=rules, volumes=mounts(configMap="codecs"), **options)
        app.write("pools.yaml", pool_manifest())
        app.declare(*encode, manifest("ConfigMap", "codecs", namespace="night"), **fleet(*MEMBERS))
        watch = Watch(app, tmp_path / "watch.log", "--period=1s", "--listen=127.0.0.1:0")
        try:
            eventually(lambda: (len(east.running("encode")), len(west.running("encode"))) == (2, 2), seconds=180)

            east.run("shop", 3, cpu=8, settle=False)

            eventually(lambda: (len(east.running("shop")), len(west.running("encode"))) == (3, 4), seconds=180)
            eventually(lambda: not east.pods("encode"), seconds=180)
            assert (east.lent(), len(west.lent())) == ([], 4)
            assert "error" not in watch.log
        finally:
            watch.stop()
