"""Drains and reclaims of pods that stop slowly or never, sole replicas, webhooks and devices, under `pulumi up`."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.sandbox import Cluster, Sandbox
from testkit import objects
from testkit.project import TIDE, Project, eventually, pool_manifest
from testkit.tide_cluster import fleet
from tests.e2e.east import East, first_on_n1
from tests.e2e.witness import Witness
from tests.support import charts

STORED = Path(__file__).parents[1] / "stored/v1"
GPU = "example.com/gpu"
SLOW = {"stop": 600, "terminationGracePeriodSeconds": 600}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Sandbox([Cluster("east", pool_crd=True)]) as sandbox:
        yield Project(tmp_path_factory.mktemp("ordinary"), sandbox)


@pytest.fixture
def east(project):
    project.write("fleet.yaml", fleet())
    project.write("pools.yaml", pool_manifest())
    kinds = "deploy,ds,sts,job,validatingadmissionpolicybindings,validatingadmissionpolicies"
    project.kubectl("east", "delete", kinds, "--all", "--wait=false")
    east = East(project)
    east.reset()
    return east


class TestASoleReplica:
    def test_is_replaced_before_it_is_evicted(self, project, east):
        (old,) = first_on_n1(east, "webhook", start=2, spec={"minReadySeconds": 1})
        witness = Witness(east.client)

        project.up()

        assert witness.caught_up().fewest_ready["default/webhook"] == 1
        assert witness.evicted == {old.metadata.uid}
        assert (east.lent(), [pod.spec.node_name for pod in east.pods("webhook")]) == (["n1"], ["keep"])
        assert "Lent" in east.events("n1")
        assert "there is room elsewhere for default/webhook-" in east.events("n1")


class TestADrain:
    def test_waits_for_a_slow_pod_whose_zone_its_replacement_needs_and_says_so_once(self, project, east):
        apart = objects.pod_affinity("db", objects.ZONE, anti=True)
        first_on_n1(east, "db", affinity=apart, stop=13)

        output = project.up().output

        assert (east.lent(), [pod.spec.node_name for pod in east.running("db")]) == (["n1"], ["keep"])
        assert output.count("cannot be scheduled") == 1

    def test_lends_a_node_whose_evicted_pod_never_stops(self, project, east):
        first_on_n1(east, "web", 2, stop="never")

        project.up()

        assert (east.lent(), len(east.running("web"))) == (["n1"], 2)

    def test_gives_up_where_that_pod_is_never_replaced(self, project, east):
        first_on_n1(east, "db", 2, kind="StatefulSet", stop="never", terminationGracePeriodSeconds=1)
        project.write("fleet.yaml", fleet(drainTimeout="3s"))

        assert "still fenced" in project.up().output
        eventually(lambda: "not lent" in project.up().output)

        assert "has not replaced" in east.events("n1")
        assert (east.lent(), len(east.running("db"))) == ([], 1)
        assert "LoanGivenUp" in east.events("n1")

    def test_takes_a_webhooks_403_for_that_pods_refusal(self, project, east):
        pod, _ = first_on_n1(east, "guarded", 2)
        east.client.create(NODES.path(), objects.node("n2", "online"))
        body = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}})
        path = f"{PODS.path(pod.name, namespace='default', subresource='eviction')}?dryRun=All"
        east.deny(
            "pods/eviction",
            "true",
            lambda: project.kubectl("east", "create", "--raw", path, "-f", "-", input=body, check=False),
        )
        project.write("fleet.yaml", fleet(drainTimeout="3s"))

        output = project.up().output

        assert "n1 not lent" in output
        assert "not on this cluster" in output
        assert (east.lent(), len(east.running("guarded"))) == (["n2"], 2)

    def test_evicts_nothing_from_a_node_whose_labels_may_not_change(self, project, east):
        before = first_on_n1(east, "web", 2)
        relabel = ("label", "node", "n1", f"{TIDE}node-type=offline", "--overwrite", "--dry-run=server")
        is_offline = f"object.metadata.labels['{TIDE}node-type'] == 'offline'"
        east.deny("nodes", f"oldObject != null && {is_offline}", lambda: project.kubectl("east", *relabel, check=False))

        output = project.up().output

        assert "n1 not lent: its labels and taints cannot be changed" in output
        assert east.running("web") == before
        east.assert_whole()


class TestAReclaim:
    @staticmethod
    def grace_left(east, app):
        (pod,) = east.client.list(PODS, label_selector=f"app={app}", field_selector="spec.nodeName=n1")
        return (pod.metadata.deletion_timestamp - datetime.now(UTC)).total_seconds()

    def test_gives_all_the_grace_for_a_guard_rail_until_a_pod_waits(self, project, east):
        east.reset("offline")
        east.create(charts.job("train", offline=True, cpu="8", **SLOW))
        east.runs("train", 1)
        project.write("fleet.yaml", fleet(reclaimGrace="1m"))

        project.up()
        assert self.grace_left(east, "train") > 500
        project.preview("--expect-no-changes")

        east.deploy("web", 1)
        eventually(lambda: any(pod.refusal for pod in east.pods("web")))
        project.up()
        assert 0 < self.grace_left(east, "train") <= 60

    def test_takes_another_node_when_an_offline_pod_never_stops(self, project, east):
        east.reset("offline", "offline")
        east.create(charts.job("stuck", 2, offline=True, cpu="8", stop="never"))
        east.runs("stuck", 2)
        east.deploy("web", 1)
        eventually(lambda: any(pod.refusal for pod in east.pods("web")))
        project.write("fleet.yaml", fleet(reclaimGrace="1s", cooldown="1h"))

        project.up()

        def reclaims(seconds):
            now = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
            return project.plan("--now", now)["clusters"]["east"]["pools"]["general"]["moves"]

        assert len(east.lent()) == 1
        assert [move["node"] for move in reclaims(20)] == east.lent()

    def test_ends_an_offline_pod_that_tolerates_everything_on_an_online_node(self, project, east):
        east.reset("online")
        anywhere = {"nodeSelector": {}, "tolerations": [{"operator": "Exists"}, objects.toleration(objects.LENT_TAINT)]}
        east.create(charts.job("squatter", offline=True, cpu="8", **anywhere))
        east.runs("squatter", 1)
        east.deploy("web", 1)
        eventually(lambda: any(pod.refusal for pod in east.pods("web")))

        project.up()

        east.runs("web", 1)
        assert "offline pods take the room" in east.events("n1")

    def test_finds_the_lent_node_that_has_a_pods_device(self, project, east):
        east.reset("offline", "offline")
        east.add("keep")
        card = {"name": "card", "exactly": {"deviceClassName": "card"}}
        devices = {"driver": "card.example", "nodeName": "n2", "devices": [{"name": "card-0"}]}
        for plural, spec in {
            "deviceclasses": {},
            "resourceslices": devices | {"pool": {"name": "n2", "generation": 1, "resourceSliceCount": 1}},
            "namespaces/default/resourceclaims": {"devices": {"requests": [card]}},
        }.items():
            east.client.create(f"/apis/resource.k8s.io/v1/{plural}", {"metadata": {"name": "card"}, "spec": spec})
        east.deploy("model", 1, resourceClaims=[{"name": "card", "resourceClaimName": "card"}])
        project.write("fleet.yaml", fleet(cooldown="1h"))

        def is_served():
            project.up()
            return east.running("model")

        eventually(is_served, seconds=150, every=8)  # each trial reclaim waits 30 s

        assert [pod.spec.node_name for pod in east.running("model")] == ["n2"]
        assert east.lent() == ["n1"]

    def test_moves_online_pods_aside_for_a_pod_that_only_their_node_can_take(self, project, east):
        east.add("gpu", resources={GPU: "1"})
        east.add("spare", "offline")
        east.deploy("web", 4, cpu="2", stop=1)
        east.runs("web", 4)
        east.deploy("model", 1, cpu="4", resources={GPU: "1"})
        eventually(lambda: any(pod.refusal for pod in east.pods("model")))
        witness = Witness(east.client)

        project.up()

        east.runs("model", 1)
        assert sorted(pod.spec.node_name for pod in east.runs("web", 4)) == ["gpu", "gpu", "spare", "spare"]
        assert len(witness.caught_up().evicted) == 2
        assert "MadeRoom" in east.events("gpu")

    def test_of_all_nodes_leaves_no_taint_of_ours_and_no_offline_reserve(self, project, east):
        manifest = pool_manifest(offline=1)
        manifest["spec"]["evictStrategy"] = {
            "type": "watermark",
            "watermark": {"evictOfflinePodTaint": objects.RECLAIMED_TAINT},
        }
        project.write("pools.yaml", manifest)
        east.reset("offline", "offline", "reserve-offline")
        project.up()
        assert all(node.spec.taints for node in east.client.list(NODES))
        east.deploy("web", 3, cpu="8")

        project.slackwater("reclaim", "--all")
        project.up()
        project.slackwater("resume")

        east.runs("web", 3)
        assert not any(node.spec.taints for node in east.client.list(NODES))


def test_on_demand_drains_for_an_offline_job_that_waits_and_not_before(project, east):
    first_on_n1(east, "web", 2)
    project.write("fleet.yaml", fleet(lend="onDemand"))
    project.up()
    assert east.lent() == []

    east.create(charts.job("batch", offline=True, cpu="8"))
    eventually(lambda: any(pod.refusal for pod in east.pods("batch")))
    project.up()

    assert [pod.spec.node_name for pod in east.runs("batch", 1)] == ["n1"]


def test_the_nodes_that_the_first_release_marked_are_taken_over_with_their_loans_and_pods(project, east):
    stored = json.loads((STORED / "snapshot/east.json").read_text())["items"]
    roles = {}
    for node in (each for each in stored if each["kind"] == "Node"):
        name, mark = node["metadata"]["name"], json.loads(node["metadata"]["annotations"]["slackwater.dev/tide"])
        taints = node["spec"].get("taints") or [objects.RECLAIMED_TAINT] * (mark["role"] == "online")
        notes = {"slackwater.dev/tide": json.dumps(mark | {"stack": "test", "taints": taints})}
        east.client.create(NODES.path(), objects.node(name, mark["role"], taints=taints, annotations=notes))
        roles[name] = mark["role"]
    project.write("pools.yaml", pool_manifest(online="10%", offline="25%"))
    east.run("batch", 4, cpu=5, side="offline", tolerations=[objects.NO_EXECUTE_TAINT])
    east.run("web", 2)
    east.deploy("csi", 6, tolerations=[{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}])
    east.runs("csi", 6)
    witness = Witness(east.client)

    output = project.up().output

    east.sandbox.settle()
    assert project.plan()["clusters"]["east"]["pools"]["general"]["nodes"] == roles
    assert not witness.caught_up().ended
    assert "will not take the offline pods of ReplicaSet default/batch" in output
    for node in east.client.list(NODES):
        assert [taint.effect for taint in node.spec.taints] == ["NoSchedule"] * roles[node.name].endswith("offline")
