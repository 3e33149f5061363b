"""The fence, drain and switch, under `pulumi up`. Four nodes run two pods each, and the plan lends two of them."""

import signal

import pytest

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import DO_NOT_DISRUPT, PODS
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.sandbox import Cluster, Sandbox
from slackwater.tide.model.ownership import FINALIZER
from testkit import objects
from testkit.project import TIDE, Project, eventually, pool_manifest
from testkit.tide_cluster import TideCluster, fleet, kill_with_children

UP = ("pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "--color=never")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Sandbox([Cluster("east", pool_crd=True)]) as sandbox:
        yield Project(tmp_path_factory.mktemp("drain"), sandbox, {"fleet.yaml": fleet(), "pools.yaml": pool_manifest()})


@pytest.fixture
def east(project):
    project.write("fleet.yaml", fleet(minOnlineNodes=2))
    east = TideCluster(project.sandbox)
    east.reset(*["online"] * 4)
    east.run("web", 8)
    return east


@pytest.fixture
def start(project):
    """Starts `pulumi up`, and ends it if the test does not."""
    started = []
    yield lambda: started.append(project.start(*UP)) or started[-1]
    for process in started:
        if process.poll() is None:
            kill_with_children(process)
            project.run("pulumi", "cancel", "--yes")


def finish(process):
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    return output


def stall(east):
    """The first replacement does not start, so the budget stays closed until `resume`."""
    east.protect("web")
    east.run("web", 8, start_after="never")


def resume(east):
    east.run("web", 8, settle=False)
    for pod in east.starting("web"):
        east.client.delete(PODS.path(pod.name, namespace="default"))


def test_nothing_moves_after_an_applied_plan_until_demand_changes(project, east):
    """While c1 is online, its empty zone keeps the spread pods where they are."""

    def add(name, **options):
        east.client.create(NODES.path(), objects.node(name, "online", **options))

    east.reset()
    add("a3", cpu=1)
    east.run("api", 1)
    for name in ("a1", "a2", "b1"):
        add(name, zone=name[0])
    east.run("web", 4, cpu=2, topologySpreadConstraints=objects.spread("web"))
    add("c1", zone="c", cpu="500m")
    project.up()
    east.sandbox.settle()

    assert east.lent() == ["a3", "c1"]
    assert "a settled pool is not drained again" in project.slackwater("plan", "--no-preview").stdout
    project.preview("--expect-no-changes")
    east.run("api", 2)
    project.up()
    assert len(east.lent()) == 3


def test_a_budget_paces_the_drain_and_progress_shows(project, east):
    east.protect("web")
    east.run("web", 8, start_after=1)

    with east.counting_ready("web") as ready:
        output = project.up().output

    assert min(ready) == 7
    assert (len(east.lent()), len(east.running("web"))) == (2, 8)
    assert "draining: 1 of 2 nodes lent" in output
    assert "a replacement in ReplicaSet default/web, has not become ready" in output
    east.assert_whole()


def test_a_replica_set_without_a_budget_keeps_all_its_pods(project, east):
    east.reset("online", "online", "online")
    east.client.merge_patch(NODES.path("n3"), {"spec": {"unschedulable": True}})
    east.run("web", 2)
    east.run("web", 2, start_after=1)
    east.client.merge_patch(NODES.path("n3"), {"spec": {"unschedulable": False}})
    east.client.create(PODS.path(namespace="default"), objects.pod("bare", "n3", owner=None, namespace="default"))
    project.write("fleet.yaml", fleet())

    with east.counting_ready("web") as ready:
        project.up()

    assert east.lent() == ["n1", "n2"]
    assert min(ready) == 2


def test_what_others_do_during_a_drain_stands(project, east, start):
    project.write("fleet.yaml", fleet(minOnlineNodes=1))
    stall(east)
    up = start()
    eventually(lambda: east.starting("web"))
    protected, tainted, deleted = east.fenced()

    pod = objects.pod("batch-1", protected, namespace="default", owner=None, annotations={DO_NOT_DISRUPT: "true"})
    east.client.create(PODS.path(namespace="default"), pod)
    project.kubectl("east", "taint", "node", tainted, "example.com/repair=soon:PreferNoSchedule")
    east.client.delete(NODES.path(deleted))
    eventually(lambda: east.fenced() == [tainted])
    for orphan in east.client.list(PODS, field_selector=f"spec.nodeName={deleted}"):
        east.client.delete(PODS.path(orphan.name, namespace="default"))
    resume(east)
    output = finish(up)

    assert f"{protected} not lent: default/batch-1" in output
    assert east.lent() == [tainted]
    assert east.running("batch")
    assert "example.com/repair=soon:PreferNoSchedule" in map(str, east.client.get(NODES, tainted).spec.taints)
    assert east.client.get(NODES, deleted) is None
    east.assert_whole()


def test_a_replacement_that_cannot_schedule_ends_the_drain_and_the_next_try_waits(project, east):
    project.write("fleet.yaml", fleet(minOnlineNodes=2, cooldown="10m"))
    east.protect("web")
    east.run("web", 8, nodeSelector={"disk": "none-has-this"})

    output = project.up().output

    assert "cannot be scheduled" in output
    assert (east.lent(), len(east.running("web"))) == ([], 7)
    east.assert_whole()
    project.kubectl("east", "delete", "pdb", "web")
    held = project.plan()["clusters"]["east"]["pools"]["general"]["held"]
    assert any("for which a loan failed" in each["reason"] for each in held)


def test_a_drain_whose_replacement_is_still_starting_is_left_to_the_next_run(project, east):
    project.write("fleet.yaml", fleet(minOnlineNodes=2, drainTimeout="4s"))
    stall(east)

    output = project.up().output
    fenced = east.fenced()

    assert "still fenced, for the next run to carry on" in output
    assert (east.lent(), len(fenced), len(east.running("web"))) == ([], 2, 7)
    assert "no watcher is alive to finish the drain" in project.slackwater("drift", check=False).output
    project.write("fleet.yaml", fleet(minOnlineNodes=2))
    resume(east)
    project.up()
    assert east.lent() == fenced
    east.assert_whole()


def test_new_online_demand_ends_a_drain(east, start):
    stall(east)
    up = start()
    eventually(lambda: east.starting("web"))

    east.run("checkout", 4, cpu=4, settle=False)

    assert "online pods need room" in finish(up)
    assert east.lent() == []
    east.assert_whole()
    eventually(lambda: len(east.running("checkout")) >= 3)


def test_ctrl_c_takes_the_fences_off(east, start):
    stall(east)
    up = start()
    eventually(lambda: east.starting("web"))

    up.send_signal(signal.SIGINT)
    up.communicate(timeout=100)

    assert east.lent() == []
    east.assert_whole()


@pytest.mark.parametrize("stage", ["fenced", "evicting", "half switched"])
def test_the_next_run_finishes_a_drain_that_was_killed(project, east, start, stage):
    east.protect("web")
    east.run("web", 8, start_after=1)
    up = start()
    eventually({"fenced": east.fenced, "evicting": lambda: east.starting("web"), "half switched": east.lent}[stage])

    kill_with_children(up)
    assert east.fenced()
    project.sandbox.settle()
    output = project.slackwater("apply", "--yes").output

    assert "releasing the lock" in output
    assert "pending operations" not in output
    assert (len(east.lent()), len(east.running("web"))) == (2, 8)
    east.assert_whole()


def test_the_next_run_undoes_a_killed_drain_that_is_no_longer_wanted(project, east, start):
    stall(east)
    up = start()
    eventually(lambda: east.starting("web"))
    kill_with_children(up)
    project.run("pulumi", "cancel", "--yes")
    assert east.fenced()
    project.write("fleet.yaml", fleet(minOnlineNodes=4))

    project.up()

    assert east.lent() == []
    assert len(east.running("web")) == 7
    east.assert_whole()


def test_nodes_that_another_pool_takes_after_planning_are_left_to_it(project, east):
    east.reset(None, None, None)
    apply = project.start("slackwater", "apply", "--yes")
    # The plan is printed once it is made, and the update has yet to start.
    next(line for line in apply.stdout if line.startswith("Stack test: 1 node lent"))
    for name in ("n1", "n2", "n3"):
        east.client.merge_patch(NODES.path(name), {"metadata": {"labels": {f"{TIDE}node-pool": "theirs"}}})

    output = finish(apply)

    assert "n3 not lent" in output
    for node in east.client.list(NODES):
        assert [key for key in node.metadata.labels if key.startswith(TIDE)] == [f"{TIDE}node-pool"]
        assert not node.spec.taints


def test_a_second_stack_neither_writes_nor_deletes_the_pool_of_the_first(project, east, tmp_path):
    project.up()
    before = east.client.get_json(TIDE_POOLS.path("general"))
    files = {"fleet.yaml": fleet(), "pools.yaml": pool_manifest(online=1)}
    second = Project(tmp_path, project.sandbox, files, stack="second")

    refused = second.up(check=False)
    second.destroy()

    assert refused.returncode
    assert "this pool belongs to the stack" in refused.output
    assert east.client.get_json(TIDE_POOLS.path("general")) == before


def test_a_pool_that_katalyst_runs_or_would_claim_is_refused(project, east):
    east.client.request("DELETE", TIDE_POOLS.path())
    controller = objects.pod("katalyst-controller-1", "n1", owner=None, side=None, namespace="default")
    controller["spec"]["containers"][0]["name"] = "katalyst-controller"
    east.client.create(PODS.path(namespace="default"), controller)

    would_claim = project.up(check=False)
    assert east.client.list(TIDE_POOLS) == []
    claimed = pool_manifest()
    claimed["metadata"]["finalizers"] = [FINALIZER]
    east.client.create(TIDE_POOLS.path(), claimed)
    runs = project.up(check=False)
    east.client.merge_patch(TIDE_POOLS.path("general"), {"metadata": {"finalizers": None}})

    assert would_claim.returncode
    assert "would claim this pool" in would_claim.output
    assert runs.returncode
    assert "--controllers=*,-tide" in runs.output
    assert east.lent() == []
    assert not [key for node in east.client.list(NODES) for key in node.metadata.annotations if "slackwater" in key]
