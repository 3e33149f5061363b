"""Replacements that start first, against the real ReplicaSet and disruption controllers and the garbage collector."""

import json
import signal

import pytest

from slackwater.kube.kinds import BUDGETS
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.surges import is_surged
from slackwater.sandbox import Cluster, Sandbox
from testkit.project import Project, eventually, pool_manifest
from testkit.tide_cluster import fleet, kill_with_children
from tests.e2e.east import UP, East, first_on_n1
from tests.e2e.witness import Witness
from tests.support import charts

REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
BUDGET = pytest.mark.parametrize("has_budget", [False, True], ids=["no budget", "a budget that needs a scale"])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Sandbox([Cluster("east", pool_crd=True)]) as sandbox:
        yield Project(tmp_path_factory.mktemp("surges"), sandbox, {"pools.yaml": pool_manifest()})


@pytest.fixture
def east(project):
    project.write("fleet.yaml", fleet(drainTimeout="2s", cooldown="10m"))
    project.write("pools.yaml", pool_manifest())
    project.kubectl("east", "delete", "deploy,sts", "--all", "--wait=false")
    project.kubectl("east", "delete", "lease", "slackwater-pause", "-n", "kube-system", "--ignore-not-found")
    return East(project)


def model(east, *, has_budget=False, **spec):
    """Two pods on n1, whose replacements never start."""
    pods = first_on_n1(east, "model", 2, spec=spec)
    if has_budget:
        east.protect("model")
    set_start(east, pods[0], "never")
    return pods


def set_start(east, pod, start):
    """Change both templates while the Deployment is paused, so that it sees no new revision."""
    patch = json.dumps({"spec": {"template": {"metadata": charts.template("model", start=start)["metadata"]}}})
    east.project.kubectl("east", "rollout", "pause", "deploy/model")
    east.project.kubectl("east", "patch", "deploy/model", f"rs/{pod.metadata.controller.name}", "-p", patch)
    east.project.kubectl("east", "rollout", "resume", "deploy/model")
    east.sandbox.settle()


def surged(east):
    return [pod for pod in east.client.list(PODS) if is_surged(pod)]


def assert_as_before(east, pods):
    def identities(found):
        return {(pod.metadata.uid, *pod.metadata.owner_references, *pod.metadata.labels.items()) for pod in found}

    eventually(lambda: identities(east.pods("model")) == identities(pods))
    east.assert_whole()


@BUDGET
def test_a_slow_model_is_moved_once_over_several_runs_and_is_never_short(project, east, has_budget):
    pods = model(east, has_budget=has_budget)
    set_start(east, pods[0], 8)
    witness = Witness(east.client)

    assert "n1 still fenced" in project.up().output
    assert [pod.metadata.labels for pod in surged(east)] == [pods[0].metadata.labels]
    assert all(budget.status.desired_healthy == 1 for budget in east.client.list(BUDGETS))
    eventually(lambda: project.up() and east.lent(), seconds=120)

    assert witness.caught_up().fewest_ready["default/model"] == 2
    assert witness.ended.keys() == witness.evicted == {pod.metadata.uid for pod in pods}
    east.assert_whole()


def test_a_replacement_that_never_starts_costs_no_pod_and_is_not_tried_again_at_once(project, east):
    pods = model(east, progressDeadlineSeconds=3)
    witness = Witness(east.client)

    eventually(lambda: "has not become ready within 3s" in project.up().output)

    assert_as_before(east, pods)
    assert witness.caught_up().fewest_ready["default/model"] == 2
    (held,) = (held for held in project.plan()["clusters"]["east"]["pools"]["general"]["held"] if held["node"] == "n1")
    assert "for which a loan failed; the next try is in" in held["reason"]


@pytest.mark.parametrize("end", ["ctrl-c", "kill"])
def test_ctrl_c_or_reclaim_all_after_a_kill_puts_the_pod_back(project, east, end):
    pods = model(east, has_budget=True)
    project.write("fleet.yaml", fleet())
    up = project.start(*UP)
    eventually(lambda: surged(east) and east.starting("model"))

    if end == "kill":
        kill_with_children(up)
        project.run("pulumi", "cancel", "--yes")
        drift = project.slackwater("drift", check=False)
        assert (drift.returncode, "runs outside its ReplicaSet" in drift.output) == (2, True)
        project.slackwater("reclaim", "--all")
    else:
        up.send_signal(signal.SIGINT)
        up.communicate(timeout=100)

    assert_as_before(east, pods)


@pytest.mark.parametrize("change", ["scale to 0", "rollout"])
def test_the_old_pod_does_not_outlive_its_revision(project, east, change):
    pods = model(east)
    project.up()
    assert surged(east)

    if change == "rollout":
        east.deploy("model", 2, cpu="200m")
    else:
        project.kubectl("east", "scale", "deploy/model", "--replicas=0")
    eventually(lambda: not east.starting("model"))
    project.up()

    old = {pod.metadata.uid for pod in pods}
    eventually(lambda: old.isdisjoint(pod.metadata.uid for pod in east.pods("model")))


def test_two_rollouts_in_a_row_during_a_surge_cost_no_ready_pod(project, east):
    """The second has the Deployment controller shrink the old ReplicaSet, where it finds an unready pod."""
    pods = model(east)
    project.up()
    witness = Witness(east.client)

    for release in ("2", "3"):
        project.kubectl("east", "set", "env", "deploy/model", f"RELEASE={release}")
        east.sandbox.settle()
    assert east.client.get_json(f"{REPLICA_SETS}/{pods[0].metadata.controller.name}")["spec"]["replicas"] == 1
    project.up()
    project.slackwater("pause")

    assert len(surged(east)) == 1
    assert witness.caught_up().fewest_ready["default/model"] == 2

    east.deploy("model", 2, cpu="200m")
    eventually(lambda: sum(pod.ready for pod in east.pods("model")) == 3 and not east.starting("model"))
    project.up()

    old = {pod.metadata.uid for pod in pods}
    eventually(lambda: old.isdisjoint(pod.metadata.uid for pod in east.pods("model")))
    assert witness.caught_up().fewest_ready["default/model"] == 2


def test_a_drain_goes_on_when_its_pool_is_renamed(project, east):
    model(east)
    project.write("fleet.yaml", fleet(minOnlineNodes=2))
    project.up()
    project.write("fleet.yaml", fleet(drainTimeout="2s"))
    project.write("pools.yaml", pool_manifest("main", selector={"pool": "general"}))

    project.up()

    assert (east.fenced(), len(surged(east))) == (["n1"], 1)
    project.destroy()
    assert (east.fenced(), surged(east)) == ([], [])
    assert not [key for node in east.client.list(NODES) for key in node.metadata.annotations if "slackwater" in key]


def test_a_stateful_set_of_three_keeps_its_quorum(project, east):
    project.write("fleet.yaml", fleet())
    first_on_n1(east, "db", 3, kind="StatefulSet", start=1, spec={"podManagementPolicy": "Parallel"})
    witness = Witness(east.client)

    project.up()

    assert (east.lent(), witness.caught_up().fewest_ready["default/db"]) == (["n1"], 2)
