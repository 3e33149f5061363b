"""Katalyst's walk-through, and what `pulumi destroy` leaves in a cluster that others use."""

import pytest

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.tide_pools import TIDE_POOL_CRDS, TIDE_POOLS
from slackwater.sandbox import Cluster, Sandbox, node
from testkit.project import NO_GUARD_RAILS, TIDE, Project, nodes_of_type, pool_manifest

FOREIGN_TAINT = {"key": "example.com/hardware", "value": "old", "effect": "PreferNoSchedule"}
DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/web"


@pytest.fixture
def project(tmp_path):
    labels = {"pool": "general", "example.com/rack": "r1"}
    nodes = [node(f"n{number}", labels=labels, taints=[FOREIGN_TAINT]) for number in range(6)]
    files = {
        "fleet.yaml": {"clusters": {"east": {"manifests": ["pools.yaml"]}}, "tide": NO_GUARD_RAILS},
        "pools.yaml": pool_manifest(online="10%", offline="25%"),
    }
    with Sandbox([Cluster("east", nodes=nodes)]) as sandbox:
        yield Project(tmp_path, sandbox, files)


def run_online_pods(project, replicas):
    pod = {
        "nodeSelector": {f"{TIDE}node-type": "online"},
        "tolerations": [{"key": f"{TIDE}offline-not-used", "operator": "Exists"}],
        "containers": [{"name": "web", "image": "pause", "resources": {"requests": {"cpu": "4"}}}],
    }
    template = {"metadata": {"labels": {"app": "web", f"{TIDE}pod-type": "online"}}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    project.sandbox.client("east").apply(DEPLOYMENT, deployment, manager="test")
    project.sandbox.settle()


def counts_after_up(project):
    project.up()
    project.sandbox.settle()
    east = project.sandbox.client("east")
    return len(nodes_of_type(east, "online")), len(nodes_of_type(east, "offline"))


def running(client):
    return {pod.metadata.uid for pod in client.list(PODS) if pod.status.phase == "Running"}


def assert_foreign_marks_survive(client):
    for each in client.list(NODES):
        assert each.metadata.labels["example.com/rack"] == "r1"
        assert "example.com/hardware=old:PreferNoSchedule" in map(str, each.spec.taints)


def check_the_pool_follows_demand_up_and_down_in_one_run_a_step(project):
    east = project.sandbox.client("east")

    assert counts_after_up(project) == (2, 4)
    run_online_pods(project, 30)
    assert counts_after_up(project) == (5, 1)
    assert len(running(east)) == 20
    run_online_pods(project, 6)
    assert counts_after_up(project) == (2, 4)
    assert len(running(east)) == 6
    assert_foreign_marks_survive(east)


def check_destroy_strands_no_pod_and_keeps_a_crd_that_others_use(project):
    east = project.sandbox.client("east")
    run_online_pods(project, 6)
    project.up()
    east.create(TIDE_POOLS.path(), pool_manifest("theirs"))
    before = running(east)

    project.destroy()

    project.sandbox.settle()
    assert running(east) == before
    assert [pool.name for pool in east.list(TIDE_POOLS)] == ["theirs"]
    assert east.list(TIDE_POOL_CRDS)
    assert_foreign_marks_survive(east)
    assert all(len(each.spec.taints) == 1 for each in east.list(NODES))
    run_online_pods(project, 20)
    assert len(running(east)) == 20


def check_a_pool_that_was_there_before_is_released_and_not_deleted(project):
    east = project.sandbox.client("east")
    east.create(TIDE_POOLS.path(), pool_manifest(online=1))

    project.up()
    assert east.get(TIDE_POOLS, "general").spec["nodeConfigs"]["reserve"] == {"online": "10%", "offline": "25%"}
    project.destroy()

    assert east.get(TIDE_POOLS, "general").metadata.annotations == {}


def test_the_walk_through_and_then_destroy(project):
    check_the_pool_follows_demand_up_and_down_in_one_run_a_step(project)
    check_destroy_strands_no_pod_and_keeps_a_crd_that_others_use(project)
    check_a_pool_that_was_there_before_is_released_and_not_deleted(project)
