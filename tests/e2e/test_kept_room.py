"""Batch work with only the toleration has a backlog, and ranks as high as the service whose pods wait."""

import pytest

from slackwater.sandbox import Cluster, Sandbox
from testkit import objects
from testkit.project import Project, eventually, pool_manifest
from testkit.tide_cluster import fleet
from testkit.watching import Watch
from tests.e2e.east import East
from tests.e2e.witness import Witness
from tests.support import charts


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Sandbox([Cluster("east", pool_crd=True)]) as sandbox:
        yield Project(tmp_path_factory.mktemp("kept"), sandbox)


@pytest.fixture
def east(project):
    """Each of the three nodes runs four batch pods. They stop at two speeds, so the room comes free bit by bit."""
    project.write("fleet.yaml", fleet(cooldown="1h"))
    project.write("pools.yaml", pool_manifest())
    project.kubectl("east", "delete", "deploy,validatingadmissionpolicybindings", "--all", "--wait=false")
    east = East(project)
    east.reset("online", "offline", "offline")
    batch = {"cpu": "2", "tolerations": [objects.toleration(objects.LENT_TAINT)]}
    east.deploy("quick", 6, **batch)
    east.runs("quick", 6)
    east.deploy("slow", 12, stop=2, **batch)
    east.runs("slow", 6)
    east.deploy("quick", 18, **batch)
    eventually(lambda: sum(bool(pod.refusal) for pod in east.pods("quick")) == 12)
    return east


def wait_for_two_nodes(east):
    east.deploy("web", 2, cpu="7")
    eventually(lambda: sum(bool(pod.refusal) for pod in east.pods("web")) == 2)


def test_one_run_gives_the_room_to_the_waiting_pods(project, east):
    wait_for_two_nodes(east)
    witness = Witness(east.client)

    project.up()

    assert all(pod.spec.node_name for pod in east.pods("web"))
    assert len(witness.caught_up().ended) == 8
    east.assert_whole()


def test_so_does_the_watcher(project, east, tmp_path):
    watcher = Watch(project, tmp_path / "watch.log", "--period=1h")
    try:
        watcher.wait_for_a_reconcile()
        witness = Witness(east.client)

        east.deploy("web", 2, cpu="7")

        east.runs("web", 2)
        eventually(lambda: not east.fenced())
        assert len(witness.caught_up().ended) == 8
    finally:
        watcher.stop()
    assert "Traceback" not in watcher.log
    assert "LoanGivenUp" not in "".join(map(east.events, ("n1", "n2", "n3")))


def test_a_small_pod_costs_one_batch_pod(project, east):
    east.deploy("web", 1, cpu="1")
    eventually(lambda: any(pod.refusal for pod in east.pods("web")))
    witness = Witness(east.client)

    project.up()

    assert all(pod.spec.node_name for pod in east.pods("web"))
    assert len(witness.caught_up().ended) == 1


def test_a_new_daemon_set_costs_each_lent_node_one_batch_pod(project, east):
    project.kubectl("east", "delete", "deploy", "--all")
    east.reset("online", "offline", "offline")
    lent = {
        "tolerations": [objects.toleration(objects.LENT_TAINT)],
        "nodeSelector": {objects.KEYS.offline_label.key: "offline"},
    }
    east.deploy("batch", 8, cpu="2", **lent)
    east.runs("batch", 8)
    try:
        east.deploy("agent", None, kind="DaemonSet", cpu="200m", tolerations=[{"operator": "Exists"}])
        eventually(lambda: sum(bool(pod.refusal) for pod in east.pods("agent")) == 2)
        witness = Witness(east.client)

        project.up()
        east.runs("agent", 3)
        project.up()

        assert len(witness.caught_up().ended) == 2
    finally:
        project.kubectl("east", "delete", "daemonset/agent")


@pytest.mark.parametrize(("start", "timeout"), [(0, "5m"), (3, "1s")])
def test_the_replacements_of_pods_that_make_room_do_not_come_back(project, east, tmp_path, start, timeout):
    """They move one at a time, in one run or several, and n1 is the emptiest node once two have gone."""
    project.write("fleet.yaml", fleet(cooldown="1h", drainTimeout=timeout))
    project.kubectl("east", "delete", "deploy", "--all")
    east.reset("online")
    east.deploy("web", 3, cpu="2", start=start, terminationGracePeriodSeconds=1)
    east.runs("web", 3)
    east.add("busy")
    east.add("lent", "offline", cpu=1)
    east.deploy("pinned", 1, cpu="7", nodeSelector={objects.HOSTNAME: "n1"})
    eventually(lambda: any(pod.refusal for pod in east.pods("pinned")))

    if start:
        watcher = Watch(project, tmp_path / "watch.log", "--period=2s")
        try:
            # The attempt must also outlast the pod that it was begun for.
            eventually(lambda: east.fenced() and east.starting("web"), seconds=120)
            project.kubectl("east", "delete", "pod", "-l", "app=pinned")
            eventually(lambda: east.running("pinned") and not east.fenced(), seconds=240)
        finally:
            watcher.stop()
    else:
        project.up()

    assert [pod.spec.node_name for pod in east.pods("pinned")] == ["n1"]
    assert [pod.spec.node_name for pod in east.runs("web", 3)] == ["busy"] * 3
    east.assert_whole()


@pytest.mark.parametrize("has_backlog", [False, True])
def test_room_is_made_one_pod_at_a_time_under_a_budget(project, east, tmp_path, has_backlog):
    """The pods can go only to the lent node, which a backlog would fill again if it were reclaimed beforehand."""
    project.kubectl("east", "delete", "deploy", "--all")
    east.reset("online")
    east.deploy("web", 4, cpu="2", start=1, terminationGracePeriodSeconds=1)
    east.create(charts.budget("default/web", maxUnavailable=1))
    east.runs("web", 4)
    east.add("lent", "offline")
    if has_backlog:
        east.deploy("queue", 8, cpu="2", tolerations=[objects.toleration(objects.LENT_TAINT)])
        east.runs("queue", 4)
    east.deploy("pinned", 1, cpu="5", nodeSelector={objects.HOSTNAME: "n1"})
    witness = Witness(east.client)

    watcher = Watch(project, tmp_path / "watch.log", "--period=2s")
    try:
        eventually(lambda: east.running("pinned") and not east.fenced(), seconds=240)
    finally:
        watcher.stop()
        project.kubectl("east", "delete", "pdb", "--all")

    assert sorted(pod.spec.node_name for pod in east.runs("web", 4)) == ["lent", "lent", "lent", "n1"]
    assert len(witness.caught_up().evicted) == 3
    assert not witness.broken_budgets
    east.assert_whole()


def test_no_fence_stays_up_against_a_pod_that_may_not_be_patched(project, east):
    wait_for_two_nodes(east)
    probe = ("label", "pod", "-l", "app=web", "a=b", "--dry-run=server")
    is_update = "request.operation == 'UPDATE' && object.metadata.labels.app == 'web'"
    east.deny("pods", is_update, lambda: project.kubectl("east", *probe, check=False))

    output = project.up().output

    assert "cannot be given a toleration" in output
    assert "not on this cluster" in output
    east.assert_whole()
