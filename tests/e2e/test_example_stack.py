"""The example stack, from its first preview to `pulumi destroy`."""

import json
import re

import pytest

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.quantity import amounts
from testkit.project import TIDE, eventually, example_project, nodes_of_type
from tests.support.upstream import needs_shared, validate_upstream

MID_CPU, MID_MEMORY = "kubernetes.io/mid-cpu", "kubernetes.io/mid-memory"
PLUGINS = "kubeadmiral.io/cluster-resource-plugins"
POOL = f"/apis/{TIDE}v1alpha1/tidenodepools/general"
POOL_CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tidenodepools.tide.katalyst.kubewharf.io"
MEMBERS = "/apis/core.kubeadmiral.io/v1alpha1/federatedclusters"
EAST_NODES = [f"east-{number}" for number in range(1, 7)]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Applied, and shared by the tests that leave it as they found it."""
    with example_project(tmp_path_factory.mktemp("example")) as project:
        project.pulumi("up", "--yes")
        project.sandbox.settle()
        yield project


@pytest.fixture(scope="module")
def east(project):
    return project.sandbox.client("east")


@pytest.fixture(scope="module")
def host(project):
    return project.sandbox.client("admiral")


def count_pods(project):
    project.sandbox.settle()
    project.up()
    project.sandbox.settle()


def versions(project):
    kinds = {"east": "nodes,crd,deploy,ns", "west": "nodes,crd,deploy,ns", "admiral": "federatedclusters,crd"}
    columns = "custom-columns=:.kind,:.metadata.name,:.metadata.resourceVersion"
    return [project.kubectl(context, "get", kind, "-A", "-o", columns).stdout for context, kind in kinds.items()]


def replicas(project, context, namespace, name):
    found = project.sandbox.client(context).get_json(f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}")
    return found and found["spec"]["replicas"]


def bound_node(client, name, *, requests, **spec):
    """Create a pod, and return the node that the scheduler gives it. The pod is then deleted."""
    container = {"name": "main", "image": "pause", "resources": {"requests": requests, "limits": requests}}
    pod = {"metadata": {"name": name}, "spec": {"containers": [container], **spec}}
    client.create(PODS.path(namespace="default"), pod)
    node = eventually(lambda: client.get(PODS, name, namespace="default").spec.node_name)
    client.delete(PODS.path(name, namespace="default"))
    return client.get(NODES, node)


def test_the_update_gives_the_planned_roles_before_the_workloads_arrive(project, east):
    assert nodes_of_type(east, "offline") == EAST_NODES[2:]
    created = project.kubectl("east", "get", "events", "-n", "shop", "--field-selector", "reason=SuccessfulCreate")
    assert created.stdout.count("Created pod") == 4


def test_the_scheduler_binds_an_offline_pod_to_a_lent_node(east):
    lent = {f"{TIDE}node-type": "offline", f"{TIDE}tide": "true"}
    tolerations = [{"key": f"{TIDE}online-not-used", "operator": "Exists"}]

    node = bound_node(east, "offline", requests={"cpu": "1"}, nodeSelector=lent, tolerations=tolerations)

    assert [str(taint) for taint in node.spec.taints] == [f"{TIDE}online-not-used=true:NoSchedule"]


def test_the_scheduler_binds_a_pod_that_asks_for_mid_cpu(east):
    node = bound_node(east, "mid", requests={MID_CPU: "500"})

    assert amounts(node.status.allocatable)[MID_CPU] == amounts(node.status.capacity)[MID_CPU] >= 500


def test_reclaimed_cpu_lands_only_on_the_member_with_cnrs(project, host):
    assert [replicas(project, member, "batch", "transcode") for member in ("east", "west")] == [4, None]
    assert [replicas(project, member, "shop", "web") for member in ("east", "west")] == [4, 2]
    annotations = host.get_json(f"{MEMBERS}/east")["metadata"]["annotations"]
    assert json.loads(annotations[PLUGINS]) == ["node.katalyst.kubewharf.io"]


def test_the_pool_lists_its_nodes(east):
    status = east.get_json(POOL)["status"]

    reserves = status["reserveNodes"]
    assert [len(reserves["onlineNodes"]), len(reserves["offlineNodes"]), len(status["tideNodes"]["nodes"])] == [1, 1, 4]
    assert set(reserves["offlineNodes"]) <= set(nodes_of_type(east, "offline"))


@needs_shared
def test_what_is_written_is_valid_upstream(east, host):
    for written in (east.get_json(POOL), host.get_json(f"{MEMBERS}/east"), host.get_json(f"{MEMBERS}/west")):
        assert written["status"]
        validate_upstream(written)


def test_nothing_changes_once_the_pods_are_counted(project):
    count_pods(project)

    project.preview("--expect-no-changes")
    assert project.slackwater("plan", "--detailed-exitcode").returncode == 0
    project.pulumi("refresh", "--yes", "--skip-preview")
    project.preview("--expect-no-changes")


def test_a_snapshot_gives_the_plan_that_the_clusters_give(project, east, tmp_path):
    project.sandbox.settle()
    now = east.get_json("/apis/slo.koordinator.sh/v1alpha1/nodemetrics/east-1")["status"]["updateTime"]
    project.slackwater("snapshot", tmp_path)

    assert project.plan("--snapshot", tmp_path, "--now", now) == project.plan("--now", now)
    assert "Pool general" in project.slackwater("plan", "--snapshot", tmp_path).stdout
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "_host.json",
        "_snapshot.json",
        "east.json",
        "west.json",
    ]


def test_hand_edits_show_in_the_preview_and_are_repaired(project, east, host):
    count_pods(project)
    lent = [node for node in east.list(NODES) if node.spec.taints]
    relabelled, untainted, zeroed = lent[0].name, lent[1].name, "east-1"
    before = {node.name: (node.metadata.labels, node.spec.taints, node.status.allocatable) for node in east.list(NODES)}
    project.kubectl("east", "label", "node", relabelled, f"{TIDE}node-type=online", "--overwrite")
    project.kubectl("east", "taint", "node", untainted, f"{TIDE}online-not-used-")
    mid = {"capacity": {MID_CPU: "1"}, "allocatable": {MID_CPU: "1"}}
    east.merge_patch(NODES.path(zeroed, subresource="status"), {"status": mid}, manager="by-hand")
    project.kubectl("admiral", "annotate", "federatedcluster", "east", f"{PLUGINS}=[]", "--overwrite")
    east.merge_patch(POOL, {"spec": {"nodeConfigs": {"reserve": {"online": 5}}}}, manager="by-hand")

    preview = project.preview().output
    project.up()

    assert re.search(rf"{relabelled}\s*: .*node-type.*online -> offline \(edited by kubectl-label\)", preview)
    assert re.search(rf"{untainted}\s*: .*online-not-used", preview)
    assert re.search(rf"{zeroed}\s*: .*mid-cpu.*\(edited by by-hand\)", preview)
    assert re.search(rf"{PLUGINS}.*\(edited by kubectl-annotate\)", preview)
    assert "spec.nodeConfigs.reserve.online: 5 -> 10% (edited by by-hand)" in preview
    assert {
        node.name: (node.metadata.labels, node.spec.taints, node.status.allocatable) for node in east.list(NODES)
    } == before
    assert "katalyst" in host.get_json(f"{MEMBERS}/east")["metadata"]["annotations"][PLUGINS]
    assert east.get_json(POOL)["spec"]["nodeConfigs"]["reserve"]["online"] == "10%"
    project.preview("--expect-no-changes")


def test_a_pool_and_crd_deleted_by_hand_come_back(project, east):
    project.kubectl("east", "delete", "--raw", POOL_CRD)
    eventually(lambda: east.get_json(POOL_CRD) is None)

    project.pulumi("up", "--yes")

    assert len(east.get_json(POOL)["status"]["tideNodes"]["nodes"]) == 4


def check_the_first_preview_shows_each_node_and_writes_nothing(project):
    before, plan = versions(project), project.plan()

    preview = project.preview().output

    assert sorted(plan["clusters"]["east"]["pools"]["general"]["nodes"]) == EAST_NODES
    for node, role in plan["clusters"]["east"]["pools"]["general"]["nodes"].items():
        assert re.search(rf'{node}\s*: "{role}"', preview)
        if role.endswith("offline"):
            assert plan["clusters"]["east"]["mid"][node] is None
        else:
            assert re.search(rf"{node}\s*: {{\s+cpu\s*: {plan['clusters']['east']['mid'][node]['cpu']}\b", preview)
    assert re.search(rf"{PLUGINS}\"?\s*: .*?node\.katalyst\.kubewharf\.io", preview, re.DOTALL)
    for workload in ("shop/web", "batch/transcode"):
        assert f"Deployment {workload}" in preview
    assert versions(project) == before


def check_apply_asks_and_then_applies_its_plan(project):
    shop = project.path / "stacks/demo/shop.yaml"
    shop.write_text(shop.read_text().replace("replicas: 6", "replicas: 9"))

    def total():
        return sum(replicas(project, member, "shop", "web") for member in ("east", "west"))

    declined = project.slackwater("apply", input="no\n", check=False)
    assert (declined.returncode, total()) == (1, 6)
    assert "shop/web" in project.slackwater("apply", input="yes\n").stdout
    assert total() == 9


def check_destroy_removes_what_was_added_and_brings_nothing_back(project, east, host):
    gone = nodes_of_type(east, "offline")[-1]
    east.delete(NODES.path(gone))
    host.delete(f"{MEMBERS}/west")
    project.kubectl("admiral", "annotate", "federatedcluster", "east", "team=platform")

    project.pulumi("destroy", "--yes")

    nodes = east.list(NODES)
    assert [node.name for node in nodes] == [name for name in EAST_NODES if name != gone]
    for node in nodes:
        assert not node.spec.taints
        assert not [key for key in node.metadata.labels if key.startswith(TIDE) and key != f"{TIDE}node-type"]
        assert not [key for key in node.metadata.annotations if key.startswith("slackwater.dev/")]
        assert not {MID_CPU, MID_MEMORY} & {*node.status.capacity, *node.status.allocatable}
    (member,) = host.get_json(MEMBERS)["items"]
    assert (member["metadata"]["annotations"], member["metadata"].get("labels")) == ({"team": "platform"}, None)
    assert replicas(project, "east", "shop", "web") is replicas(project, "west", "shop", "web") is None
    eventually(lambda: east.get_json(POOL_CRD) is None)


def test_from_the_first_preview_to_destroy(tmp_path):
    with example_project(tmp_path) as project:
        east, host = project.sandbox.client("east"), project.sandbox.client("admiral")
        check_the_first_preview_shows_each_node_and_writes_nothing(project)
        project.up()
        project.sandbox.settle()
        check_apply_asks_and_then_applies_its_plan(project)
        check_destroy_removes_what_was_added_and_brings_nothing_back(project, east, host)
