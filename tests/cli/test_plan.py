import json
import os
import random
import subprocess

import pytest

from slackwater.toolchain import scripts_folder
from testkit.objects import NOW, node, pod
from testkit.project import pool_manifest
from tests.support.offline import SECRET, node_metric, web

ITEMS = [
    *(node(f"n{number}", "online") for number in (1, 2, 3)),
    pod("web-1", "n1", cpu=3),
    pod("web-2", "n2", cpu=2),
    pod("bare", "n3", owner=None),
    node_metric("n3"),
]


@pytest.fixture(autouse=True)
def busy(offline):
    offline.declare(mid={"midCPUThresholdPercent": 50})
    offline.snapshot(ITEMS)


def test_the_json_has_the_documented_shape(offline):
    result = offline.on_snapshot("plan", "--format", "json")

    report = result.json
    east = report["clusters"]["east"]
    pool = east["pools"]["general"]
    assert (result.code, report["version"], report["changed"], east["ready"]) == (0, 1, True, True)
    assert pool["nodes"] == {"n1": "offline", "n2": "offline", "n3": "online"}
    assert sorted((move["node"], move["from"], move["to"], move["evicts"]) for move in pool["moves"]) == [
        ("n1", "online", "offline", {"shop/web-1": "n3"}),
        ("n2", "online", "offline", {"shop/web-2": "n3"}),
    ]
    assert [(held["node"], "shop/bare" in held["reason"]) for held in pool["held"]] == [("n3", True)]
    assert east["mid"] == {"n1": None, "n2": None, "n3": {"cpu": 2000, "memory": 4 * 2**30}}
    assert (east["resources"]["schedulableNodes"], east["resources"]["available"]["cpu"]) == (3, "18")


def test_the_text_leads_with_the_outcome(offline):
    lines = offline.on_snapshot("plan").out.splitlines()

    assert lines[0] == "Stack prod: 2 nodes lent, 2 pods evicted, Mid +2.0 CPU, +4.0 GiB"
    assert "      evicts shop/web-1, which fits on n3" in lines
    assert "    only Slackwater's annotation changes on 1 node" in lines


@pytest.mark.parametrize("form", ["json", "text", "markdown"])
def test_the_same_input_gives_the_same_bytes_in_any_order_and_under_any_hash_seed(offline, form):
    def output(seed):
        offline.snapshot(random.Random(seed).sample(ITEMS, len(ITEMS)))
        command = ["slackwater", "plan", "--snapshot", "snapshot", "--now", NOW.isoformat(), "--format", form]
        environment = os.environ | {"PYTHONHASHSEED": str(seed), "PATH": str(scripts_folder())}
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

    assert output(1) == output(2)


def test_exit_code_2_only_ever_means_changes(offline):
    assert offline.on_snapshot("plan", "--detailed-exitcode").code == 2
    assert offline.on_snapshot("plan", "--no-such-flag").code == 1
    assert offline.on_snapshot("plan", "--cluster-health-check-period=10s").code == 1
    assert offline.run("plan", "--now", "2030-01-01T00:00:00").code == 1
    offline.declare(pool=False)
    assert offline.on_snapshot("plan", "--detailed-exitcode").code == 0


def test_a_cluster_without_a_file_is_named(offline):
    (offline.path / "snapshot/east.json").unlink()

    result = offline.on_snapshot("plan")

    assert (result.code, result.out) == (1, "")
    assert "no file for the cluster east" in result.err


def test_an_unreachable_cluster_is_not_ready_and_changes_nothing(offline):
    offline.write("snapshot/east.json", {"unreachable": "timed out"})

    report = offline.on_snapshot("plan", "--format", "json").json

    assert (report["changed"], report["clusters"]["east"]["ready"]) == (False, False)
    assert "timed out" in report["warnings"][0]


def test_two_pools_that_select_one_node_are_refused(offline):
    offline.write(
        "stacks/prod/east.yaml",
        {"kind": "List", "items": [pool_manifest(), pool_manifest("gpu", selector={"gpu": "a"})]},
    )
    offline.snapshot([node("n1", labels={"gpu": "a"})])

    result = offline.on_snapshot("plan")

    assert result.code == 1
    assert "the pools general and gpu select the same node, n1" in result.err


def test_a_malformed_quantity_is_an_error_without_a_traceback(offline):
    offline.snapshot([node("n1", "online"), pod("web-1", "n1", cpu="two")])

    result = offline.on_snapshot("plan")

    assert result.code == 1
    assert "east.json:" in result.err
    assert "'two' is not a Kubernetes quantity" in result.err


def test_validate_counts_what_is_declared_or_names_the_fault(offline):
    assert offline.run("validate") == (0, "Stack prod is valid: 1 cluster, 1 pool, 0 workloads\n", "")
    offline.write("stacks/prod/fleet.yaml", "clusters:\n  east:\n    manifest: []\n")
    assert offline.run("validate") == (
        1,
        "",
        "error: stacks/prod/fleet.yaml:3: clusters.east.manifest: unknown key; did you mean 'manifests'?\n",
    )


def test_explain_gives_a_nodes_reason_and_its_mid_formula(offline):
    held, lent = (offline.on_snapshot("explain", name).out for name in ("n3", "n1"))

    assert "shop/bare" in held
    assert "shop/web-1" in lent
    assert "reclaimable" in held
    assert "no cluster has a node 'n9'" in offline.on_snapshot("explain", "n9").err


def test_a_base_tells_the_change_from_demand(offline):
    offline.declare(rails={"minOnlineNodes": 2})
    offline.commit()
    offline.declare(mid={"midCPUThresholdPercent": 50})

    causes = offline.on_snapshot("plan", "--format", "json", "--base", "HEAD").json["causes"]
    markdown = offline.on_snapshot("plan", "--format", "markdown", "--base", "HEAD").out

    assert [sum("online -> offline" in line for line in causes[key]) for key in ("change", "anyway")] == [1, 1]
    assert "| Caused by this change | 1 | 0 | 1 | 0 | +2.0 CPU, +4.0 GiB |" in markdown
    assert "| Would happen anyway | 1 | 0 | 1 | 0 | 0 |" in markdown


def test_a_base_that_is_broken_warns_and_one_that_is_unknown_fails(offline):
    offline.write("stacks/prod/fleet.yaml", "clusters: [")
    offline.commit()
    offline.declare()

    broken, unknown = (offline.on_snapshot("plan", f"--base={ref}") for ref in ("HEAD", "--output=x"))

    assert (broken.code, unknown.code) == (0, 1)
    assert "at HEAD: stacks/prod/fleet.yaml:1" in broken.err
    assert "there is no git revision '--output=x'" in unknown.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda offline: offline.declare(online=1), "the cluster east has changed in git"),
        (lambda offline: offline.write("plan.json", "{}"), "plan.json:1: not a plan saved by"),
        (lambda offline: offline.write("plan.json", {"format": "slackwater-plan", "version": 3}), "newer Slackwater"),
    ],
)
def test_a_saved_plan_is_refused_before_any_cluster_is_asked(offline, change, message):
    offline.on_snapshot("plan", "--out", "plan.json")
    assert json.loads((offline.path / "plan.json").read_text())["version"] == 2
    assert "is for the stack prod, not staging" in offline.run("apply", "--stack", "staging", "plan.json").err
    change(offline)

    result = offline.run("apply", "plan.json")

    assert result.code == 1
    assert message in result.err


def test_a_base_is_read_in_a_subfolder_whatever_git_would_export(offline):
    (offline.path / "fleet").mkdir()
    (offline.path / "stacks").rename(offline.path / "fleet/stacks")
    offline.write(".gitattributes", "fleet export-ignore\n")
    offline.commit()

    options = ["--snapshot", offline.path / "snapshot", "--now", NOW.isoformat(), "--base", "HEAD"]
    report = offline.run("plan", "-C", offline.path / "fleet", *options).out

    assert "  Caused by this change: no changes\n" in report
    assert subprocess.run(["git", "status", "--porcelain"], capture_output=True).stdout == b""


@pytest.mark.parametrize(
    "env",
    [
        [f"PASSWORD={SECRET}"],
        f"PASSWORD={SECRET}",
        {"PASSWORD": SECRET},
        [{"name": "PASSWORD", "value": [SECRET]}],
        [{"name": "PASSWORD", "valueFrom": SECRET}],
    ],
)
def test_a_malformed_environment_is_an_error_that_shows_no_value(offline, env):
    offline.declare(workloads=web(1, env=env))

    result = offline.on_snapshot("plan")

    assert (result.code, SECRET in result.err) == (1, False)
    assert "web.yaml:" in result.err
