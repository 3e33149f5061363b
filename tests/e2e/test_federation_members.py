"""Members' FederatedClusters, and splits by each resource, through `pulumi up`."""

import json
import re
from contextlib import contextmanager

import pytest

from slackwater.federation.katalyst import CNRS, RECLAIMED_CPU
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS, PLUGINS_ANNOTATION
from slackwater.federation.placement.weights import GPU
from slackwater.federation.plugins import KATALYST
from slackwater.kube.nodes import NODES
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.sandbox import Cluster, Host, Sandbox, node
from testkit.manifests import placed, workload
from testkit.project import NO_GUARD_RAILS, Project, eventually, pool_manifest
from tests.federation import licences
from tests.support.upstream import needs_shared, validate_upstream

FLEET = {
    "host": {"context": "east"},
    "clusters": {
        "east": {"labels": {"region": "eu", "tier": "gold"}, "resourcePlugins": [KATALYST]},
        "west": {"manifests": ["pool.yaml"]},
    },
    "workloads": ["shop.yaml"],
    "tide": NO_GUARD_RAILS,
}
ANYWHERE = {"tolerations": [{"operator": "Exists"}]}
WORKLOADS = [
    *workload("plain", 8, **ANYWHERE),
    *workload("train", 4, requests={GPU: "1"}, **ANYWHERE),
    *workload("batch", 3, requests={RECLAIMED_CPU: "500"}),
]
ANY_OBJECT = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
LICENCE_CRD = {
    "metadata": {"name": "nodelicences.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Cluster",
        "names": {"kind": "NodeLicence", "plural": "nodelicences"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": ANY_OBJECT}],
    },
}
JOINED = {"type": "Joined", "status": "True", "reason": "ClusterJoined", "message": "joined"}
JOINED |= dict.fromkeys(("lastProbeTime", "lastTransitionTime"), "2026-01-01T00:00:00Z")


@contextmanager
def applied_project(path):
    """East has a quarter of the CPU and three quarters of the GPUs. Both have CNRs; only east lists the plugin."""
    east = Cluster("east", nodes=[node("e1", resources={GPU: "6"})], cnrs=True)
    pooled = [node(f"w{n}", labels={"pool": "general"}, resources={GPU: str(n // 3 * 2)}) for n in (1, 2, 3)]
    host = Host("east", {"east": "east", "west": "west"})
    with Sandbox([east, Cluster("west", nodes=pooled, cnrs=True)], host=host) as sandbox:
        client, member = sandbox.client("east"), FEDERATED_CLUSTERS.path("east")
        client.merge_patch(member, {"metadata": {"labels": {"tier": "iron", "team": "a"}}}, manager="join")
        client.merge_patch(f"{member}/status", {"status": {"conditions": [JOINED]}}, manager="join")
        files = {"fleet.yaml": FLEET, "pool.yaml": pool_manifest(), "shop.yaml": WORKLOADS}
        project = Project(path, sandbox, files)
        project.up()
        sandbox.settle()
        yield project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Shared by the tests that only read."""
    with applied_project(tmp_path_factory.mktemp("members")) as project:
        yield project


def splits(project):
    found = {}
    for member in ("east", "west"):
        for live in project.sandbox.client(member).list(DEPLOYMENTS):
            found.setdefault(live.name, {})[member] = live.spec.replicas
    return found


def federated(project, member):
    return project.sandbox.client("east").get_json(FEDERATED_CLUSTERS.path(member))


def conditions(project, member):
    return {each["type"]: each["status"] for each in federated(project, member)["status"]["conditions"]}


def cnr_lists(project, member):
    metrics = project.sandbox.client(member).request("GET", "/metrics").decode()
    counts = re.findall(rf'^apiserver_request_total{{.*resource="{CNRS.plural}".*verb="LIST".*}} (\d+)', metrics, re.M)
    return sum(map(int, counts))


def test_each_workload_is_split_by_the_resource_that_it_asks_for(project):
    assert splits(project) == {"plain": {"east": 2, "west": 6}, "train": {"east": 3, "west": 1}, "batch": {"east": 3}}


def test_lent_nodes_still_count(project):
    lent = [each for each in project.sandbox.client("west").list(NODES) if each.spec.taints]
    resources = project.plan()["clusters"]["west"]["resources"]
    assert lent
    assert (resources["schedulableNodes"], resources["allocatable"]["cpu"]) == (3, "48")


def test_only_a_member_that_lists_the_plugin_gets_the_annotation_and_cnr_figures(project):
    east, west = federated(project, "east"), federated(project, "west")
    assert json.loads(east["metadata"]["annotations"][PLUGINS_ANNOTATION]) == [KATALYST]
    assert int(east["status"]["resources"]["allocatable"][RECLAIMED_CPU]) > 0
    assert PLUGINS_ANNOTATION not in west["metadata"]["annotations"]
    assert RECLAIMED_CPU not in west["status"]["resources"]["allocatable"]
    assert conditions(project, "east") == {"Joined": "True", "Ready": "True", "Offline": "False"}


@needs_shared
def test_what_is_written_is_valid_under_kubeadmirals_own_crd(project):
    for member in ("east", "west"):
        written = federated(project, member)
        assert written["status"]["resources"]["available"]
        validate_upstream(written)


def test_no_cnr_is_read_without_the_plugin_or_without_katalyst_support(project):
    before = cnr_lists(project, "east"), cnr_lists(project, "west")
    off = project.plan("--enable-katalyst-support=false")
    assert (cnr_lists(project, "east"), cnr_lists(project, "west")) == before
    assert off["workloads"]["shop/batch"]["splitBy"] == "cpu"
    project.plan()
    assert (cnr_lists(project, "east"), cnr_lists(project, "west")) == (before[0] + 1, before[1])


def check_a_second_up_moves_no_replica_though_the_weights_have_moved_and_it_repairs_edits(project):
    client, before = project.sandbox.client("east"), splits(project)
    client.create(NODES.path(), node("e2", cpu="200"))
    edit = {"metadata": {"labels": {"region": "us"}, "annotations": {PLUGINS_ANNOTATION: "oops"}}}
    client.merge_patch(FEDERATED_CLUSTERS.path("east"), edit, manager="someone")
    project.sandbox.settle()
    project.up()
    east = federated(project, "east")
    assert project.plan()["workloads"]["shop/plain"]["weights"]["east"] > 800
    assert splits(project) == before
    assert east["metadata"]["labels"] == {"region": "eu", "tier": "gold", "team": "a"}
    assert json.loads(east["metadata"]["annotations"][PLUGINS_ANNOTATION]) == [KATALYST]
    assert east["status"]["resources"]["allocatable"]["cpu"] == "216"
    project.preview("--expect-no-changes")


def check_a_member_that_is_down_is_marked_offline_and_keeps_its_place_in_the_state(project):
    before, figures = splits(project), federated(project, "west")["status"]["resources"]
    recorded = {each["urn"] for each in project.state()["resources"]}
    project.sandbox.stop_api_server("west")
    try:
        assert "cluster west is unreachable" in project.pulumi("up", "--yes").output
    finally:
        project.sandbox.start_api_server("west")

    assert conditions(project, "west") == {"Ready": "Unknown", "Offline": "True"}
    assert federated(project, "west")["status"]["resources"] == figures
    assert {each["urn"] for each in project.state()["resources"]} == recorded
    assert splits(project) == before


def check_it_is_ready_again_and_a_third_partys_plugin_decides_a_split(project, tmp_path):
    west, path = project.sandbox.client("west"), "/apis/example.com/v1/nodelicences"
    west.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", LICENCE_CRD)
    eventually(lambda: west.get_json(path))
    west.create(path, licences.licence("w1", 6))
    clusters = FLEET["clusters"] | {"west": {"manifests": ["pool.yaml"], "resourcePlugins": [licences.PLUGIN]}}
    seated = workload("cad", 3, rules=placed(east=1, west=1), requests={licences.SEATS: "2"}, **ANYWHERE)
    project.write("fleet.yaml", FLEET | {"clusters": clusters})
    project.write("shop.yaml", [*WORKLOADS, *seated])

    project.up(env=licences.install(tmp_path))

    written = federated(project, "west")
    assert conditions(project, "west") == {"Ready": "True", "Offline": "False"}
    assert json.loads(written["metadata"]["annotations"][PLUGINS_ANNOTATION]) == [licences.PLUGIN]
    assert written["status"]["resources"]["allocatable"][licences.SEATS] == "6"
    assert splits(project)["cad"] == {"west": 3}


def check_destroy_puts_back_what_was_there_and_recreates_nothing(project):
    project.sandbox.client("east").delete(FEDERATED_CLUSTERS.path("west"))
    project.destroy()
    east = federated(project, "east")
    assert east["metadata"]["labels"] == {"tier": "iron", "team": "a"}
    assert "annotations" not in east["metadata"]
    assert east["status"] == {"conditions": [JOINED]}
    assert federated(project, "west") is None
    assert splits(project) == {}


def test_edits_an_outage_a_new_plugin_and_destroy(tmp_path):
    with applied_project(tmp_path / "project") as project:
        check_a_second_up_moves_no_replica_though_the_weights_have_moved_and_it_repairs_edits(project)
        check_a_member_that_is_down_is_marked_offline_and_keeps_its_place_in_the_state(project)
        check_it_is_ready_again_and_a_third_partys_plugin_decides_a_split(project, tmp_path)
        check_destroy_puts_back_what_was_there_and_recreates_nothing(project)
