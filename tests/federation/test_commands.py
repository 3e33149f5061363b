"""Mid and federation through the commands, on snapshots built by hand."""

import json
import re

import pytest

from slackwater.federation.katalyst import RECLAIMED_CPU
from slackwater.federation.plugins import KATALYST
from testkit.manifests import cnr, deployment, manifest, mounts, placed, policy, service, workload
from testkit.objects import NOW, node
from tests.federation.world import nodes
from tests.support.offline import SECRET, colocation, node_metric


def declare(offline, members, *, workloads=(), mid=None, plugins=(KATALYST,), **fleet):
    """`members` are each one's objects. Every member lists the same plugins and Mid settings."""
    settings = {"resourcePlugins": plugins, "manifests": [] if mid is None else ["mid.yaml"]}
    fleet = {"clusters": dict.fromkeys(members, settings), "workloads": ["shop.yaml"], **fleet}
    offline.write("stacks/prod/fleet.yaml", fleet)
    offline.write("stacks/prod/mid.yaml", colocation(mid or {}))
    offline.write("stacks/prod/shop.yaml", {"kind": "List", "items": workloads} if workloads else "# none\n")
    for name, items in members.items():
        offline.write(f"snapshot/{name}.json", {"apiVersion": "v1", "kind": "List", "items": items})


def plan(offline, *arguments, now=NOW):
    result = offline.on_snapshot("plan", "--format", "json", *arguments, now=now)
    assert result.code == 0, result.err
    return result.json


def test_the_summary_and_the_room_count_the_mid_values_of_the_same_plan(offline):
    members = {"east": [*nodes(), node_metric("n0", reclaimable_cpu="4")], "west": nodes()}
    declare(offline, members, mid={}, workloads=workload(replicas=4, requests={"kubernetes.io/mid-cpu": "1k"}))
    planned = plan(offline)
    assert planned["clusters"]["east"]["resources"]["available"]["kubernetes.io/mid-cpu"] == "4000"
    assert planned["workloads"]["shop/web"]["replicas"] == {"east": 4}


def test_the_flag_turns_the_plugin_its_filter_and_its_weights_off(offline):
    members = {"east": [*nodes(), cnr("n0", {RECLAIMED_CPU: "8k"})], "west": nodes()}
    declare(offline, members, workloads=workload(requests={RECLAIMED_CPU: "1"}))
    on, off = (plan(offline, f"--enable-katalyst-support={flag}") for flag in ("true", "false"))
    assert on["workloads"]["shop/web"]["filtered"] == {"west": "KatalystResourcesExist"}
    assert (off["workloads"]["shop/web"]["splitBy"], off["workloads"]["shop/web"]["filtered"]) == ("cpu", {})
    assert RECLAIMED_CPU not in off["clusters"]["east"]["resources"]["allocatable"]


def test_a_workload_with_no_member_fails_the_run_and_the_rest_is_still_planned(offline):
    lost = workload("lost", rules={"clusterSelector": {"region": "moon"}})
    declare(offline, {"east": nodes(), "west": nodes()}, workloads=[*workload(), *lost])
    result = offline.on_snapshot("plan", "--format", "json")
    assert result.code == 1
    assert re.search("shop/lost.*east: ClusterAffinity.*west: ClusterAffinity", result.err)
    assert result.json["workloads"]["shop/web"]["replicas"] == {"east": 5, "west": 5}


def test_explain_gives_a_nodes_formula_and_a_workloads_verdicts(offline):
    members = {"east": [*nodes(), node_metric("n0")], "west": nodes(prefix="w")}
    declare(offline, members, mid={"midCPUThresholdPercent": 1}, workloads=workload(rules=placed(east=None)))
    node, split = (offline.on_snapshot("explain", subject).out for subject in ("n0", "shop/web"))
    assert "min(offer 2000, cap 1000) = 1000" in node
    assert "decided by the cap, midCPUThresholdPercent" in node
    assert "west: removed by PlacementFilter" in split
    assert "east: 10 (exact share 10.00)" in split


@pytest.mark.parametrize(
    ("fault", "file", "on_the_line"),
    [
        ({"clusterHealthCheckPeriod": "14s"}, "fleet.yaml", "14s"),
        ({"plugins": ["node.katalyst.io"]}, "fleet.yaml", "node.katalyst.io"),
        ({"workloads": workload(rules=placed(north=1))}, "shop.yaml", "north"),
        ({"workloads": [deployment(), policy("other")]}, "shop.yaml", "propagation-policy-name"),
        ({"workloads": workload(rules={"schedulingProfile": "a"})}, "shop.yaml", "schedulingProfile"),
        ({"mid": {"midCPUThresholdPercent": 101}}, "mid.yaml", "101"),
        ({"mid": {"midCpuThresholdPercent": 50}}, "mid.yaml", "midCpuThresholdPercent"),
        ({"mid": {"resourceDiffThreshold": float("nan")}}, "mid.yaml", "NaN"),
    ],
)
def test_a_fault_in_the_declaration_is_an_error_with_its_file_and_line(offline, fault, file, on_the_line):
    declare(offline, {"east": nodes()}, **fault)
    result = offline.run("validate")
    found = re.match(rf"error: (stacks/prod/{file}):(\d+): ", result.err)
    assert (result.code, bool(found)) == (1, True), result.err
    assert on_the_line in (offline.path / found[1]).read_text().splitlines()[int(found[2]) - 1]


def test_an_object_is_planned_explained_and_reported_from_a_snapshot_that_kubectl_made(offline):
    web = workload(volumes=mounts(configMap="settings", secret="token"))
    offline.declare(
        pool=False, workloads=[*web, manifest("Secret", "token", stringData={"a": SECRET}), service(policy="web")]
    )
    offline.snapshot([node("n1", pool=None)])
    assert "the ConfigMap settings is neither declared nor in east" in offline.on_snapshot("plan").err

    offline.snapshot([node("n1", pool=None), manifest("ConfigMap", "settings")])
    reports = {form: offline.on_snapshot("plan", "--format", form).out for form in ("text", "markdown", "html", "json")}

    assert all("Secret shop/token: create in east" in reports[form] for form in ("text", "markdown", "html"))
    assert json.loads(reports["json"])["objects"]["Secret shop/token"]["follows"] == ["Deployment shop/web"]
    assert not any(SECRET in each for each in reports.values())
    assert "It follows Deployment shop/web" in offline.on_snapshot("explain", "shop/token").out
    assert offline.on_snapshot("drift").code == 2


def test_a_freeze_window_blocks_a_new_object(offline):
    offline.declare(pool=False, workloads=[service(policy="web"), policy()])
    offline.write(
        "policy/prod.yaml",
        {"freezeWindows": [{"name": "always", "from": "2020-01-01", "until": "2040-01-01", "timeZone": "UTC"}]},
    )
    result = offline.on_snapshot("plan")
    assert (result.code, "Service shop/web would roll out a change during the freeze" in result.err) == (1, True)
