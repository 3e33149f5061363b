"""`watch` reclaims whatever else is wrong. East has three nodes and keeps one online, so two are lent at the start."""

import json
from pathlib import Path
from urllib.parse import urlparse

import psutil
import pytest

from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.kube.nodes import NODES
from slackwater.sandbox import Cluster, Sandbox
from testkit import objects
from testkit.project import TIDE, Project, eventually, nodes_of_type, pool_manifest
from testkit.proxy import Proxy, answer, hang
from testkit.tide_cluster import TideCluster, fleet
from testkit.watching import Watch, commit, git
from tests.engine.test_runner import has_ended
from tests.support.offline import colocation

FLEET = fleet("east", "west", cooldown="1h")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Sandbox([Cluster("east"), Cluster("west")]) as sandbox:
        project = Project(tmp_path_factory.mktemp("watch"), sandbox, {"fleet.yaml": FLEET})
        git(project, "init", "--initial-branch=main")
        (project.path / ".gitignore").write_text(".venv\n__pycache__\n")
        yield project


@pytest.fixture
def east(project):
    project.write("fleet.yaml", FLEET)
    project.write("pools.yaml", pool_manifest())
    (project.path / "policy/test.yaml").unlink(missing_ok=True)
    east = TideCluster(project.sandbox)
    east.reset("online", "offline", "offline")
    return east


@pytest.fixture
def west(project):
    west = TideCluster(project.sandbox, "west")
    yield west
    west.reset()


@pytest.fixture
def watch(project, east, tmp_path):
    copies = []

    def start(*arguments, env=None):
        copies.append(Watch(project, tmp_path / f"{len(copies)}.log", "--period=3s", *arguments, env=env))
        return copies[-1]

    yield start
    for copy in copies:
        copy.stop()
        print(copy.log)
        assert "Traceback" not in copy.log
    for context in ("east", "west"):
        project.sandbox.client(context).delete(LEASES.path("slackwater-watch-test", namespace=OUR_NAMESPACE))


def assert_reclaims(cluster, pods):
    """Each pod fills a node."""
    cluster.run("web", pods, cpu=8, settle=False)
    eventually(lambda: len(cluster.running("web")) == pods, seconds=120)


def test_demand_is_served_at_once_and_sigterm_ends_it_cleanly(project, east, watch):
    east.run("batch", 2, cpu=7, side="offline")
    watcher = watch("--period=1h")
    watcher.wait_for_a_reconcile()

    assert_reclaims(east, 2)

    assert (len(east.lent()), len(east.running("batch"))) == (1, 1)
    eventually(lambda: watcher.metric("slackwater_runs_total", kind="retreat", result="ok") == 1)
    assert watcher.metric("slackwater_direct_reclaims_total", cluster="east") == 1
    assert watcher.metric("slackwater_runs_total", kind="full") == 1
    assert (watcher.get("/healthz"), watcher.metric("slackwater_leader")) == ("ok", 1)
    assert urlparse(watcher.url).hostname == "127.0.0.1"
    assert watcher.stop() == 0
    assert "error" not in watcher.log
    assert project.slackwater("drift").returncode == 0
    project.up()
    assert len(east.lent()) == 1
    project.preview("--expect-no-changes")


def test_a_plan_that_lends_says_when_no_watcher_is_alive(project, east, watch):
    def warnings():
        return " ".join(project.plan()["warnings"])

    watcher = watch("--period=1h")
    watcher.wait_for_a_reconcile()
    east.reset("online", "online")

    assert "no `slackwater watch`" not in warnings()
    watcher.stop()
    assert "east: this plan lends nodes, and no `slackwater watch` is alive" in warnings()


def test_a_slow_drain_gives_up_the_lock_for_demand_in_another_cluster(project, east, west):
    west.reset("online", "online")
    west.run("slow", 4)
    west.protect("slow")
    west.run("slow", 4, start_after="never")
    up = project.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive")
    eventually(lambda: west.starting("slow"), seconds=120)

    east.run("web", 2, cpu=8, settle=False)

    assert "in the cluster east, online pods need room" in up.communicate(timeout=60)[0]
    assert len(west.fenced()) == 1  # its replacement is starting, so the next run carries on


def test_sigterm_to_apply_during_a_drain_leaves_no_process_file_or_lock(project, east, tmp_path):
    east.reset("online", "online")
    east.run("slow", 4)
    east.protect("slow")
    east.run("slow", 4, start_after="never")
    apply = project.start("slackwater", "apply", "--yes", env={"TMPDIR": str(tmp_path)})
    eventually(lambda: east.starting("slow"), seconds=120)
    descendants = psutil.Process(apply.pid).children(recursive=True)

    apply.terminate()

    assert "interrupted" in apply.communicate(timeout=90)[0]
    assert (apply.returncode, list(tmp_path.glob("slackwater-*"))) == (1, [])
    assert len(descendants) > 2
    eventually(lambda: all(has_ended(process.pid) for process in descendants))
    east.reset("online")
    project.up()


def test_a_drain_that_outlives_its_run_goes_on_as_soon_as_the_replacement_is_ready(east, watch):
    east.reset("online", "online")
    east.run("slow", 2)
    east.run("slow", 2, start_after=45)

    watcher = watch("--period=1h")

    eventually(east.lent, seconds=180)
    assert east.fenced() == []
    eventually(lambda: watcher.metric("slackwater_runs_total", kind="full", result="ok") == 2)


def test_its_own_slow_drain_gives_way(east, watch):
    east.reset("online", "online", "offline")
    east.run("slow", 4)
    east.protect("slow")
    east.run("slow", 4, start_after="never")
    watch("--period=1h")
    eventually(lambda: east.starting("slow"), seconds=120)

    assert_reclaims(east, 1)

    assert (east.lent(), east.fenced()) == ([], [])


def test_under_a_bad_commit_the_last_good_one_reclaims_and_nothing_else(project, east, watch):
    east.reset("online", "offline", "offline", "offline")
    good = commit(project)
    watcher = watch("--ref=main")
    watcher.wait_for_a_reconcile()

    project.write("pools.yaml", "kind: [TideNodePool")
    commit(project)
    watcher.says(r"only reclaims, .*: stacks/test/pools\.yaml:\d")
    assert_reclaims(east, 2)

    project.write("pools.yaml", pool_manifest())
    project.write("fleet.yaml", fleet("east", "west"))
    (project.path / "policy/test.yaml").write_text("minOnlineReserve: 50%")
    commit(project)
    watcher.says("only reclaims, .* online-reserve-floor")
    assert_reclaims(east, 3)

    project.write("fleet.yaml", "clusters: 7")
    commit(project)
    project.write("fleet.yaml", {"clusters": {"east": {"context": "eats", "manifests": ["pools.yaml"]}}})
    commit(project)
    watcher.stop()
    restarted = watch("--ref=main")
    assert_reclaims(east, 4)
    east.run("web", 0)
    project.write("fleet.yaml", "clusters: 8")
    restarted.says(f"only reclaims, .* at {commit(project)[:12]}")
    assert (east.lent(), restarted.metric("slackwater_declaration_rejected")) == ([], 1)
    lease = east.client.get(LEASES, "slackwater-watch-test", namespace=OUR_NAMESPACE)
    assert good in lease.metadata.annotations["slackwater.dev/applied"]


def test_a_revision_older_than_the_last_one_applied_is_never_applied(project, east, watch):
    commit(project)
    git(project, "branch", "--force", "live")
    watcher = watch("--ref=live")
    watcher.wait_for_a_reconcile()
    watcher.stop()
    project.write("fleet.yaml", fleet("east", "west", minOnlineNodes=3))
    newer = commit(project)
    project.slackwater("apply", "--yes")

    watcher = watch("--ref=live")

    watcher.says(f"older than the last commit applied, {newer[:12]}")
    assert east.lent() == []
    git(project, "branch", "--force", "live")
    watcher.says(f"now at {newer[:12]}")


def test_with_the_stack_locked_it_reclaims_by_itself_and_the_next_update_records_it(project, east, watch):
    watcher = watch()
    watcher.wait_for_a_reconcile()
    (locks,) = Path(urlparse(project.sandbox.environment["PULUMI_BACKEND_URL"]).path).glob(".pulumi/locks/*/*/test")
    lock = {"pid": 1, "username": "ci", "hostname": "another-host", "timestamp": "2030-01-01T00:00:00Z"}
    (locks / "killed.json").write_text(json.dumps(lock))

    assert_reclaims(east, 2)

    watcher.says("pulumi cancel")
    assert project.slackwater("drift").returncode == 0
    project.run("pulumi", "cancel", "--yes")
    watcher.wait_for_a_reconcile()
    watcher.stop()
    project.preview("--expect-no-changes")


def test_a_node_that_only_a_full_run_would_join_or_repair_keeps_no_pod_waiting(project, east, watch):
    watcher = watch()
    watcher.wait_for_a_reconcile()
    project.write("pools.yaml", "kind: [TideNodePool")
    watcher.says("only reclaims")
    east.client.create(NODES.path(), objects.node("new"))

    assert_reclaims(east, 2)

    (lent,) = east.lent()
    east.run("web", 0)
    edited = nodes_of_type(east.client, "online")[0]
    east.client.merge_patch(NODES.path(edited), {"metadata": {"labels": {f"{TIDE}node-type": None}}})

    assert_reclaims(east, 2)

    assert f"restore the labels and taints of {edited}" in watcher.log
    assert east.lent() == [lent]
    assert f"{TIDE}node-type" not in east.client.get(NODES, "new").metadata.labels


def test_a_new_node_joins_at_once_for_a_pod_that_no_lent_node_is_left_for(east, watch):
    east.reset("online")
    watch("--period=1h").wait_for_a_reconcile()
    east.client.create(NODES.path(), objects.node("new"))

    assert_reclaims(east, 2)


def test_it_reclaims_while_kinds_that_a_reclaim_does_not_need_cannot_be_read(project, east, watch, tmp_path):
    project.write("pools.yaml", [pool_manifest(), colocation({})])
    with Proxy(project.sandbox, "east", tmp_path) as proxy:
        watcher = watch(env={"KUBECONFIG": str(proxy.kubeconfig)})
        watcher.wait_for_a_reconcile()
        proxy.fail("GET /apis/(policy|apps|autoscaling|slo.koordinator.sh)/", answer(403, "forbidden"))
        proxy.fail("GET /apis/storage.k8s.io/", hang)
        proxy.cut_open_watches()

        assert_reclaims(east, 2)

        watcher.stop()


def test_a_reclaim_does_not_wait_for_a_full_run_that_is_still_reading(project, east, watch, tmp_path):
    with Proxy(project.sandbox, "east", tmp_path) as proxy:
        watcher = watch(env={"KUBECONFIG": str(proxy.kubeconfig)})
        watcher.wait_for_a_reconcile()
        budgets = proxy.fail("GET /apis/policy/", hang)
        proxy.cut_open_watches()
        eventually(lambda: budgets.hits)

        assert_reclaims(east, 2)

        assert "no answer to GET /apis/policy/" not in watcher.log


def test_with_the_backend_down_it_reclaims_by_itself_and_backs_off(project, east, watch, tmp_path):
    project.up()
    watcher = watch(env={"PULUMI_BACKEND_URL": (tmp_path / "unmounted").as_uri()})
    watcher.says("trying again in 5s")

    assert_reclaims(east, 2)

    watcher.says("trying again in 10s")
    assert watcher.metric("slackwater_direct_reclaims_total", cluster="east") == 1
    assert watcher.get("/healthz") == "ok"


def test_it_reclaims_nothing_by_itself_in_a_cluster_that_pulumi_refuses(project, east, watch, tmp_path):
    project.up()
    with Sandbox([Cluster("east")]) as elsewhere:
        stranger = TideCluster(elsewhere)
        stranger.reset("online", "offline")
        stranger.run("web", 2, cpu=8, settle=False)
        watcher = watch(env={"KUBECONFIG": f"{elsewhere.kubeconfig}:{project.sandbox.kubeconfig}"})

        watcher.says(r"cluster east was \w+, and its context now leads to \w+, so nothing is written there")
        watcher.says("points at a different cluster")

        assert stranger.lent() == ["n2"]
        watcher.stop()


def test_another_copy_takes_over_from_a_killed_leader_even_with_the_first_member_down(project, east, west, watch):
    west.reset("online", "offline")
    leader = watch("--period=1h")
    leader.wait_for_a_reconcile()
    standby = watch("--period=1h")
    standby.says("watching the stack")
    assert [each.metric("slackwater_leader") for each in (leader, standby)] == [1, 0]

    leader.kill()
    project.sandbox.stop_api_server("east")
    try:
        assert_reclaims(west, 2)
    finally:
        project.sandbox.start_api_server("east")

    assert standby.metric("slackwater_direct_reclaims_total", cluster="west") == 1
    eventually(lambda: standby.metric("slackwater_leader"), seconds=120)
