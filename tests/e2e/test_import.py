"""`init --from-cluster`, on a cluster that Katalyst and Koordinator have run."""

import json

import pytest

from slackwater.cli import main
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.sandbox import Cluster, Sandbox
from testkit.objects import node
from testkit.project import TIDE, pool_manifest
from tests.support.offline import colocation

CONTEXT = "arn:aws:eks:eu-west-1:1234:cluster/east"
ROLES = {
    "idle": {"i1": "reserve-online", "i2": "online", "i3": "online", "i4": "online", "i5": "offline"},
    "full": {"f1": "online", "f2": "offline", "f3": "reserve-offline"},
}


@pytest.fixture
def sandbox():
    nodes = [node(name, role, pool=pool, labels={"spot": "on"}) for pool in ROLES for name, role in ROLES[pool].items()]
    with Sandbox([Cluster(CONTEXT, nodes=[*nodes, node("new", pool="idle")], pool_crd=True)]) as sandbox:
        client = sandbox.client(CONTEXT)
        client.create(TIDE_POOLS.path(), pool_manifest("idle", online=1))
        client.create(TIDE_POOLS.path(), pool_manifest("full", selector={"pool": "full", "spot": "on"}, offline=1))
        settings = colocation({"midCPUThresholdPercent": 30, "fromANewerRelease": 1})
        settings["data"]["cpu-burst-config"] = "{}"
        client.create("/api/v1/namespaces/kube-system/configmaps", settings)
        container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": "8"}}}
        busy = {"metadata": {"name": "busy"}, "spec": {"nodeName": "f1", "containers": [container]}}
        client.create(PODS.path(namespace="default"), busy)
        sandbox.settle()
        yield sandbox


@pytest.fixture
def run(sandbox, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))

    def run(*arguments):
        code, output = main(arguments), capsys.readouterr()
        assert code == 0, output
        return output

    return run


def test_the_first_plan_keeps_every_valid_role(run, tmp_path):
    notes = run("init", "--from-cluster", CONTEXT).err

    pools = json.loads(run("plan", "--no-preview", "--format", "json").out)["clusters"]["east"]["pools"]

    assert {name: pool["nodes"] for name, pool in pools.items()} == ROLES | {"idle": ROLES["idle"] | {"new": "online"}}
    assert [move["node"] for pool in pools.values() for move in pool["moves"]] == ["new"]
    assert "must still move new" in notes
    assert "unknown colocation settings fromANewerRelease" in notes
    assert '"midCPUThresholdPercent": 30' in (tmp_path / "stacks/prod/east-colocation.yaml").read_text()
    fleet = tmp_path / "stacks/prod/fleet.yaml"
    assert fleet.read_text().count("headroom: 0%") == 1

    fleet.write_text(fleet.read_text().partition("    pools:")[0])
    assert "lent, 1 node reclaimed" in run("plan", "--no-preview").out


def test_a_pool_that_katalyst_still_runs_is_imported_with_the_way_to_hand_it_over(sandbox, run, tmp_path):
    sandbox.client(CONTEXT).merge_patch(TIDE_POOLS.path("idle"), {"metadata": {"finalizers": [f"{TIDE}finalizer"]}})

    notes = run("init", "--from-cluster", CONTEXT, "--stack", "eu").err

    assert "--controllers=*,-tide" in notes
    assert "minOnlineNodes: 4" in (tmp_path / "stacks/eu/fleet.yaml").read_text()
    manifests = (tmp_path / "stacks/eu/east-pools.yaml").read_text()
    assert not any(key in manifests for key in ("finalizer", "resourceVersion", "managedFields"))


def test_a_cluster_with_no_pool_gets_a_starter_for_each_node_group_and_only_observes(sandbox, run, tmp_path):
    client = sandbox.client(CONTEXT)
    client.request("DELETE", TIDE_POOLS.path())
    client.request("DELETE", NODES.path())
    for number in range(5):
        client.create(NODES.path(), node(f"n{number}", pool=None, labels={"eks.amazonaws.com/nodegroup": "Workers"}))

    notes = run("init", "--from-cluster", CONTEXT).err

    fleet = (tmp_path / "stacks/prod/fleet.yaml").read_text()
    assert "a starter pool, on demand and observe-only, for workers" in notes
    assert ("observeOnly: [tide]" in fleet, "lend: onDemand" in fleet) == (True, True)
    assert "Pool east/workers: 3 nodes idle, 3 can be lent" in run("plan", "--no-preview").out
