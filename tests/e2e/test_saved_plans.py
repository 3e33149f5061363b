"""`slackwater apply FILE` through Pulumi, for plans that end pods. tests/engine/test_victims.py has every cause."""

import json

import pytest

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.sandbox import Cluster, Sandbox
from testkit import objects
from testkit.project import Project, eventually, pool_manifest
from testkit.tide_cluster import fleet
from tests.e2e.east import East

GPU = "example.com/gpu"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {"fleet.yaml": fleet(cooldown="10m"), "pools.yaml": pool_manifest()}
    with Sandbox([Cluster("east", pool_crd=True)]) as sandbox:
        yield Project(tmp_path_factory.mktemp("saved"), sandbox, files)


@pytest.fixture
def east(project):
    """`keep` is online, and has the only GPU. The job on n1 is cheaper to end than the one on n2."""
    east = East(project)
    east.reset("offline", "offline")
    east.add("keep", resources={GPU: "1"})
    start_job(east, "first", "n1", cpu=1)
    start_job(east, "second", "n2", cpu=7)
    east.run("web", 4, cpu=2, side=None)
    return east


def start_job(east, app, node, *, cpu):
    job = objects.pod(f"{app}-0", node, side="offline", cpu=cpu, owner=None, namespace="default")
    del job["metadata"]["uid"]
    east.client.create(PODS.path(namespace="default"), job)
    east.runs(app, 1)


def wait_for_room(east, app, **options):
    east.run(app, 1, side=None, settle=False, **options)
    eventually(lambda: [bool(pod.refusal) for pod in east.pods(app)] == [True])


def scale_to_zero(east, app):
    east.project.kubectl("east", "scale", f"replicaset/{app}", "--replicas=0")
    eventually(lambda: not east.client.list(PODS, label_selector=f"app={app}"))


def make_n2_the_cheaper(east):
    east.client.request("DELETE", PODS.path("second-0", namespace="default"), body={"gracePeriodSeconds": 0})
    start_job(east, "third", "n2", cpu="1m")


def ends(project, *arguments):
    """By node, how many pods a new plan ends."""
    planned = json.loads(project.slackwater("plan", "--no-preview", "--format=json", *arguments).stdout)
    return {move["node"]: len(move["evicts"]) for move in planned["clusters"]["east"]["pools"]["general"]["moves"]}


def refusal(project, east):
    def versions():
        running = [pod for pod in east.client.list(PODS) if pod.spec.node_name]
        return [item.metadata.resource_version for item in (*east.client.list(NODES), *running)]

    before = versions()
    refused = project.slackwater("apply", "plan.json", check=False)
    assert (refused.returncode, versions()) == (1, before)
    return refused.stderr


def test_a_reclaim_is_refused_while_it_would_be_in_vain_and_applies_though_another_node_is_cheaper(project, east):
    wait_for_room(east, "api", cpu=6)
    assert ends(project, "--out", "plan.json") == {"n1": 1}

    scale_to_zero(east, "api")
    assert "it would end default/first-0 on n1, but no online pod waits any more" in refusal(project, east)

    wait_for_room(east, "pinned", cpu=6, nodeSelector={objects.HOSTNAME: "n2"})
    assert f"the waiting {east.pods('pinned')[0].key} could not use the room" in refusal(project, east)

    scale_to_zero(east, "pinned")
    wait_for_room(east, "search", cpu=6)
    make_n2_the_cheaper(east)
    assert ends(project) == {"n2": 1}
    project.slackwater("apply", "plan.json")

    assert [pod.spec.node_name for pod in east.runs("search", 1)] == ["n1"]
    assert (east.lent(), east.pods("first"), len(east.running("third"))) == (["n2"], [], 1)


def test_making_room_is_refused_once_no_pod_waits_and_applies_though_another_node_is_cheaper(project, east):
    model = {"name": "main", "image": "example", "resources": {"requests": {"cpu": "2"}, "limits": {GPU: "1"}}}
    wait_for_room(east, "model", containers=[model])
    assert ends(project, "--out", "plan.json") == {"keep": 1, "n1": 1}

    scale_to_zero(east, "model")
    causes = refusal(project, east)
    assert "from keep, but no online pod waits any more" in causes
    assert "it would end default/first-0 on n1" in causes

    wait_for_room(east, "retry", containers=[model])
    make_n2_the_cheaper(east)
    assert ends(project) == {"keep": 1, "n2": 1}
    project.slackwater("apply", "plan.json")

    assert [pod.spec.node_name for pod in east.runs("retry", 1)] == ["keep"]
    assert sorted(pod.spec.node_name for pod in east.runs("web", 4)) == ["keep", "keep", "keep", "n1"]
    assert (east.lent(), len(east.running("third"))) == (["n2"], 1)
