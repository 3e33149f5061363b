"""Edits in git that could do harm in silence, through the engine. East has three nodes, and keeps one online."""

import json
from datetime import UTC, datetime
from itertools import count

import pytest

from slackwater import scaffold
from slackwater.kube.nodes import NODES
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.mid.marks import MID_CPU
from slackwater.mid.node_metrics import NODE_METRICS
from slackwater.sandbox import Cluster, Sandbox
from testkit import objects
from testkit.project import TIDE, Project, eventually, nodes_of_type, pool_manifest
from testkit.tide_cluster import TideCluster, fleet
from testkit.watching import Watch
from tests.support.offline import colocation, node_metric, web

_numbers = count()
MID = colocation({"midReclaimMode": "static", "midStaticCPUReservedPercent": 10})
FLEET = fleet(cooldown="1h")


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox([Cluster("east", node_metrics=True)]) as sandbox:
        yield sandbox


@pytest.fixture
def east(sandbox):
    east = TideCluster(sandbox)
    east.reset("online", "offline", "offline")
    for pool in east.client.list(TIDE_POOLS):
        east.client.delete(TIDE_POOLS.path(pool.name))
    return east


@pytest.fixture
def unapplied(sandbox, east, tmp_path):
    files = {"fleet.yaml": FLEET, "pools.yaml": pool_manifest()}
    return Project(tmp_path / "first", sandbox, files, stack=f"stack-{next(_numbers)}")


@pytest.fixture
def project(unapplied):
    unapplied.up()
    return unapplied


def overrides(east):
    return {
        node.name: (node.metadata.labels, node.spec.taints, node.status.allocatable) for node in east.client.list(NODES)
    }


def namesake_of(project, folder, pool):
    """Another Pulumi project, which gives it a state of its own in the sandbox's backend."""
    scaffold.write_program(folder)
    settings = folder / "Pulumi.yaml"
    settings.write_text(settings.read_text().replace("name: slackwater", "name: second", 1))
    return Project(folder, project.sandbox, {"fleet.yaml": FLEET, "pools.yaml": pool}, stack=project.stack)


def with_demand(east):
    east.run("peak", 2, cpu=8)
    assert len(east.starting("peak")) == 1


def test_a_typo_in_a_selector_releases_nothing_and_a_reclaim_goes_ahead(project, east):
    before = overrides(east)
    project.write("pools.yaml", pool_manifest(selector={"pool": "genral"}))

    refused = project.slackwater("apply", "--yes", check=False)

    assert (refused.returncode, "(pool=genral) matches no node" in refused.stderr) == (1, True)
    assert overrides(east) == before
    assert east.client.get(TIDE_POOLS, "general").spec["nodeConfigs"]["nodeSelector"] == {"pool": "general"}
    with_demand(east)
    assert project.pulumi("up", "--yes", check=False).returncode
    assert len(east.lent()) == 1


def test_a_renamed_pool_keeps_its_roles_and_its_offline_work(project, east):
    east.run("batch", 2, cpu=7, side="offline")
    batch = {pod.metadata.uid for pod in east.running("batch")}
    project.write("pools.yaml", pool_manifest("main", selector={"pool": "general"}))

    applied = project.slackwater("apply", "--yes")

    assert applied.stdout.partition("\n")[0].endswith(": no node or replica moves")
    assert (east.lent(), {pod.metadata.uid for pod in east.running("batch")}) == (["n2", "n3"], batch)
    assert {node.metadata.labels[f"{TIDE}node-pool"] for node in east.client.list(NODES)} == {"main"}
    assert [pool.name for pool in east.client.list(TIDE_POOLS)] == ["main"]
    east.assert_whole()
    project.preview("--expect-no-changes")


@pytest.mark.parametrize("new_context", [False, True])
def test_a_new_key_for_a_member_keeps_its_roles_its_pool_and_its_mid(project, sandbox, east, tmp_path, new_context):
    for name in ("n1", "n2", "n3"):
        status = (metric := node_metric(name)).pop("status") | {"updateTime": datetime.now(UTC)}
        east.client.apply(NODE_METRICS.path(name), metric | {"spec": {}})
        east.client.merge_patch(NODE_METRICS.path(name, subresource="status"), {"status": status})
    project.write("pools.yaml", [pool_manifest(), MID])
    project.up()
    before, pool = overrides(east), east.client.get(TIDE_POOLS, "general").metadata.uid
    offering = [name for name, (_, _, allocatable) in before.items() if MID_CPU in allocatable]
    assert offering == nodes_of_type(east.client, "online") != []
    kubeconfig = json.loads(sandbox.kubeconfig.read_text())
    kubeconfig["contexts"][0]["name"] = context = "eu" if new_context else "east"
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    env = {"KUBECONFIG": str(tmp_path / "kubeconfig")}
    project.write("fleet.yaml", FLEET | {"clusters": {"eu": {"context": context, "manifests": ["pools.yaml"]}}})

    assert "released" not in project.slackwater("apply", "--yes", env=env).stdout

    assert (overrides(east), east.client.get(TIDE_POOLS, "general").metadata.uid) == (before, pool)
    project.preview("--expect-no-changes", env=env)


def test_a_cluster_that_leaves_git_leads_the_plan(project, sandbox, tmp_path):
    with Sandbox([Cluster("west")]) as other:
        project.write("fleet.yaml", {"clusters": {"west": {}}})

        planned = project.slackwater("plan", env={"KUBECONFIG": f"{sandbox.kubeconfig}:{other.kubeconfig}"})

    assert planned.stdout.splitlines()[:2] == [
        f"Stack {project.stack}: 1 pool released",
        "  Pool east/general has left git, and releases its nodes",
    ]


@pytest.mark.parametrize(
    "command", ["slackwater apply --yes", "pulumi up --yes", "pulumi up --yes --policy-pack policy"]
)
def test_under_a_violation_the_reclaim_goes_ahead_and_nothing_else(project, east, command):
    def names():
        return project.kubectl("east", "get", "deploy", "-o", "name").stdout.split()

    policy, old = web(1)
    old["metadata"]["name"] = "old"
    project.write("web.yaml", [policy, old])
    project.write("fleet.yaml", FLEET | {"workloads": ["web.yaml"]})
    project.up()
    project.write("web.yaml", web(1))
    (project.path / f"policy/{project.stack}.yaml").write_text("freezeWindows: [{name: always, timeZone: UTC}]")
    with_demand(east)

    result = project.run(*command.split(), check=False)

    assert (bool(result.returncode), "freeze-windows" in result.output) == (True, True)
    assert not any(fault in result.output for fault in ("--target list", "integrity", "registered twice"))
    assert (len(east.lent()), names()) == (1, ["deployment.apps/old"])
    eventually(lambda: len(east.running("peak")) == 2)
    assert project.preview(check=False).returncode
    project.destroy()


@pytest.mark.parametrize("command", ["slackwater apply --yes", "pulumi up --yes"])
@pytest.mark.parametrize(("cluster", "pool"), [("eu", "general"), ("east", "main")])
def test_a_rename_that_policy_holds_back_keeps_the_roles_and_the_state(project, east, command, cluster, pool):
    project.write("web.yaml", web(1))
    project.write("pools.yaml", pool_manifest(pool, selector={"pool": "general"}))
    renamed = FLEET | {"clusters": {cluster: {"context": "east", "manifests": ["pools.yaml"]}}}
    project.write("fleet.yaml", renamed | {"workloads": ["web.yaml"]})
    (project.path / f"policy/{project.stack}.yaml").write_text("freezeWindows: [{name: always, timeZone: UTC}]")
    with_demand(east)

    assert project.run(*command.split(), check=False).returncode
    assert len(east.lent()) == 1

    project.write("fleet.yaml", renamed)
    project.up()
    assert len(east.lent()) == 1
    east.assert_whole()
    project.preview("--expect-no-changes")


def test_a_first_apply_that_is_forbidden_still_reclaims(unapplied, east):
    unapplied.write("web.yaml", web(1))
    unapplied.write("fleet.yaml", FLEET | {"workloads": ["web.yaml"]})
    (unapplied.path / f"policy/{unapplied.stack}.yaml").write_text("freezeWindows: [{name: always, timeZone: UTC}]")
    with_demand(east)

    assert unapplied.slackwater("apply", "--yes", check=False).returncode == 1
    assert len(east.lent()) == 1


def test_an_observed_pool_with_lent_nodes_goes_on_reclaiming(project, east):
    project.write("fleet.yaml", fleet() | {"observeOnly": ["tide"]})
    with_demand(east)

    project.pulumi("up", "--yes")

    assert len(east.lent()) == 1
    east.run("peak", 0)
    project.up()
    assert len(east.lent()) == 1
    project.write("fleet.yaml", fleet())
    project.up()
    assert len(east.lent()) == 2


def test_reclaim_all_ends_no_other_stacks_work(project, sandbox, east, tmp_path):
    other = Project(
        tmp_path / "second", sandbox, {"fleet.yaml": FLEET, "pools.yaml": pool_manifest("gpu")}, stack="other"
    )

    for arguments in ([], ["--context", "east"]):
        refused = other.slackwater("reclaim", "--all", *arguments, check=False)
        assert (refused.returncode, f"belong to the stack {project.stack}" in refused.stderr) == (1, True)
    assert (east.lent(), "paused" in " ".join(project.plan()["warnings"])) == (["n2", "n3"], False)

    for name, role in (("g1", "online"), ("g2", "offline")):
        east.client.create(NODES.path(), objects.node(name, role, pool="gpu"))
    other.up()
    assert (
        "choose one with --stack"
        in other.slackwater("-C", tmp_path, "reclaim", "--all", "--context=east", check=False).stderr
    )
    other.slackwater("reclaim", "--all")
    other.slackwater("resume")
    assert east.lent() == ["n2", "n3"]


@pytest.mark.parametrize(
    "pool",
    [
        pool_manifest("gpu"),
        pool_manifest("main", selector={"pool": "general"}),
        pool_manifest(selector={"pool": "gpu"}),
    ],
)
def test_a_second_repository_with_the_same_stack_name_is_refused(project, sandbox, east, tmp_path, pool):
    east.client.create(NODES.path(), objects.node("g1", pool="gpu"))
    before = overrides(east)
    namesake = namesake_of(project, tmp_path / "second", pool)

    for refused in (namesake.up(check=False), namesake.slackwater("apply", "--yes", check=False)):
        assert (bool(refused.returncode), "another repository may use the same stack name" in refused.output) == (
            True,
            True,
        )
    assert overrides(east) == before


def test_a_namesakes_watcher_leaves_the_lease_to_the_stack_that_was_there_first(project, tmp_path):
    intruder = Watch(namesake_of(project, tmp_path / "second", pool_manifest("gpu")), tmp_path / "second.log")
    try:
        intruder.says("another repository may use the same stack name")
        own = Watch(project, tmp_path / "first.log")
        own.says("leading")
        assert (intruder.metric("slackwater_leader"), own.stop()) == (0, 0)
    finally:
        intruder.stop()


def test_init_does_not_choose_a_name_that_the_cluster_knows(sandbox, east, tmp_path):
    first = Project(tmp_path / "first", sandbox, {"fleet.yaml": FLEET, "pools.yaml": pool_manifest()}, stack="prod")
    first.up()

    refused = first.slackwater("init", tmp_path / "second", "--from-cluster", "east", check=False)

    assert "already has a stack named prod" in refused.stderr
    assert not (tmp_path / "second").exists()
