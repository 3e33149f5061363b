"""A lent node that loses its device plugin, and pods with local volumes, on the real controllers and scheduler."""

import json

import pytest

from slackwater.kube.kinds import CLAIMS, STORAGE_CLASSES, VOLUMES
from slackwater.kube.nodes import NODES
from slackwater.sandbox import Cluster, Sandbox
from testkit import objects
from testkit.project import Project, eventually, pool_manifest
from testkit.tide_cluster import TideCluster, fleet
from tests.support import charts

GPU = "nvidia.com/gpu"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Sandbox([Cluster("east", pool_crd=True)]) as sandbox:
        yield Project(tmp_path_factory.mktemp("devices"), sandbox, {"pools.yaml": pool_manifest()})


@pytest.fixture
def east(project):
    project.write("fleet.yaml", fleet(minOnlineNodes=1))
    project.kubectl("east", "delete", "ds,deploy", "--all", "--wait=false")
    return TideCluster(project.sandbox)


def apply(project, item):
    project.kubectl("east", "apply", "-f", "-", input=json.dumps(item))


def list_gpus(east, node, count):
    """As the kubelet does when a device plugin comes or goes."""
    status = {"capacity": {GPU: str(count)}, "allocatable": {GPU: str(count)}}
    east.client.merge_patch(NODES.path(node, subresource="status"), {"status": status})


def nodes_of(pods):
    return sorted(pod.spec.node_name for pod in pods)


def held(project):
    pool = project.plan()["clusters"]["east"]["pools"]["general"]
    return {hold["node"]: hold["reason"] for hold in pool["held"]}


def test_a_lent_node_gets_its_device_plugin_back_after_a_rollout(project, east):
    east.reset("online")
    east.run("web", 1, cpu=8)
    east.client.create(NODES.path(), objects.node("gpu", "online", cpu=4))
    on_gpu = {"nodeSelector": {objects.HOSTNAME: "gpu"}}
    apply(project, charts.workload("DaemonSet", "default/plugin", start="never", **on_gpu))
    eventually(lambda: nodes_of(east.starting("plugin")) == ["gpu"])
    assert "DaemonSet's pod that is not ready" in held(project)["gpu"]

    apply(project, charts.workload("DaemonSet", "default/plugin", **on_gpu))
    eventually(lambda: east.running("plugin"))
    list_gpus(east, "gpu", 8)
    project.up()
    assert east.lent() == ["gpu"]
    east.run(
        "train", 1, side="offline", containers=charts.template("train", resources={GPU: "8"})["spec"]["containers"]
    )
    (training,) = east.running("train")

    project.kubectl("east", "rollout", "restart", "daemonset/plugin")
    eventually(lambda: not east.pods("plugin"))
    list_gpus(east, "gpu", 0)
    project.up()

    assert east.lent() == []
    eventually(lambda: nodes_of(east.running("plugin")) == ["gpu"])
    assert [pod.metadata.uid for pod in east.running("train")] == [training.metadata.uid]
    assert f"it has lost its {GPU}" in held(project)["gpu"]

    list_gpus(east, "gpu", 8)
    apply(project, charts.workload("Deployment", "default/llm", 1, resources={GPU: "8"}))
    eventually(lambda: any(pod.refusal for pod in east.pods("llm")))
    project.up()

    eventually(lambda: nodes_of(east.running("llm")) == ["gpu"])


def test_a_pod_reclaims_only_the_node_that_has_its_local_volume(project, east):
    east.reset("online", "offline", "offline", "offline")
    east.run("web", 1, cpu=8)
    east.run("batch", 3, cpu=8, side="offline")
    batch = {pod.spec.node_name: pod.metadata.uid for pod in east.running("batch")}
    local = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    east.client.create(STORAGE_CLASSES.path(), {"metadata": {"name": "local"}, **local})
    storage = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    claim = {"metadata": {"name": "data"}, "spec": storage | {"resources": {"requests": {"storage": "5Gi"}}}}
    east.client.create(CLAIMS.path(namespace="default"), claim)
    east.run("db", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])

    assert "no node has free volumes for data" in project.up().output
    assert east.lent() == ["n2", "n3", "n4"]

    for node, size in (("n2", "1Gi"), ("n3", "10Gi")):
        term = {"matchExpressions": [{"key": objects.HOSTNAME, "operator": "In", "values": [node]}]}
        place = {"local": {"path": "/mnt/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        spec = storage | place | {"capacity": {"storage": size}}
        east.client.create(VOLUMES.path(), {"metadata": {"name": node}, "spec": spec})
    eventually(lambda: all(volume.status.phase == "Available" for volume in east.client.list(VOLUMES)))
    project.up()

    assert east.lent() == ["n2", "n4"]
    eventually(lambda: nodes_of(east.running("db")) == ["n3"])
    assert {pod.metadata.uid for pod in east.running("batch")} == {batch["n2"], batch["n4"]}
