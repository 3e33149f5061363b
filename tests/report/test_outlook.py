"""What `plan` and `explain` say of the workloads that hold idle nodes."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from testkit.objects import daemon, node, pod, refused

DISK = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
FLEET = Path("stacks/prod/fleet.yaml")


def crowded(size=30):
    """A new pool. `cache` holds three nodes alone, `db` one, and each of eight sole replicas shares one with a Job."""
    items = [node(f"n{number:02}") for number in range(size)]
    items += [daemon(f"log-{number}", f"n{number:02}", tolerations=[], cpu="10m") for number in range(size)]
    items += [pod(f"web-{number}", f"n{number:02}", side=None, cpu="100m") for number in range(size)]
    items += [pod(f"cache-{n}", f"n0{n}", side=None, owner="StatefulSet", namespace="no", **DISK) for n in range(3)]
    items += [pod("db-7d-x", "n03", side=None, labels={"pod-template-hash": "7d", "app": "db"})]
    for number in range(8):
        items += [pod(f"tool{number}-0", f"n1{number}", side=None, cpu="10m", namespace="ops")]
        items += [pod(f"report{number}-0", f"n1{number}", side=None, cpu="10m", owner="Job")]
    return items


@pytest.fixture
def project(offline):
    offline.declare(rails={"evictSoleReplicas": False})
    offline.snapshot(crowded())
    return offline


def pool_of(project):
    return project.on_snapshot("plan", "--format", "json").json["clusters"]["east"]["pools"]["general"]


def test_the_plan_leads_with_idle_nodes_and_the_workloads_that_would_free_the_most(project):
    lines = project.on_snapshot("plan").out.splitlines()

    assert lines[2] == "Pool east/general: 28 nodes idle, 18 can be lent"
    assert lines[4].startswith("    StatefulSet no/cache holds 3 nodes, 3 alone: its pod has an emptyDir on disk")
    assert lines[5].startswith(
        "    Deployment shop/db holds 1 node, 1 alone: its pod is the only pod of its Deployment"
    )
    assert "and 13 more, in ops, shop" in lines[9]


def test_the_lines_that_it_offers_free_the_nodes_that_it_says(project):
    text = project.on_snapshot("plan").out
    offer, _, rest = text.partition("frees up to ")[2].partition("\n")
    fleet = json.loads(FLEET.read_text())
    fleet["tide"] |= YAML(typ="safe").load(rest.partition("\n\n")[0])["tide"]
    FLEET.write_text(json.dumps(fleet))

    assert offer == "4 more nodes:"
    assert pool_of(project)["outlook"]["lendable"] == 22


def test_detail_is_behind_a_flag_and_json_is_whole(project):
    short, long = project.on_snapshot("plan").out, project.on_snapshot("plan", "--detail").out
    blockers = pool_of(project)["outlook"]["blockers"]

    assert len(short) < 3500
    assert short.count("operator: Exists") == 1
    assert long.count("evicts shop/web-") == 18
    assert len(blockers) == 18
    assert all(each["workload"] in long for each in blockers)
    assert not any(each["evictable"] for each in blockers if each["workload"].startswith("Job"))


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_the_other_formats_have_the_outlook_and_the_holds_of_a_first_plan(project, form):
    output = project.on_snapshot("plan", "--format", form).out

    assert "28 nodes idle, 18 can be lent" in output
    assert "StatefulSet no/cache holds 3 nodes" in output
    assert "no/cache-0 has an emptyDir on disk" in output


def test_observe_only_shows_the_whole_goal(project):
    fleet = json.loads(FLEET.read_text())
    fleet["tide"]["maxDrainsPerRun"] = 1
    loans = []
    for observed in ([], ["tide"]):
        FLEET.write_text(json.dumps(fleet | {"observeOnly": observed}))
        loans.append(sum(move["to"] == "offline" for move in pool_of(project)["moves"]))

    assert loans == [1, 18]


@pytest.mark.parametrize(
    ("subject", "phrases"),
    [
        ("no/cache", ["StatefulSet no/cache", "Online:", "has an emptyDir", "It holds n00, n01, n02", 'app: "cache"']),
        ("shop/db", ["Deployment shop/db", "db-7d-x: on n03", "only pod"]),
        (
            "shop/web",
            ["web-0: on n00 (online after this plan); stays", "web-29: on n29 (offline after this plan); is evicted"],
        ),
        ("shop/report1-0", ["Job shop/report1", "runs to completion"]),
        ("shop/log", ["DaemonSet shop/log", "never evicted"]),
        ("shop/train", ["Offline:", "waits for a node; the scheduler says: no lent node"]),
    ],
)
def test_explain_knows_any_workload(project, subject, phrases):
    project.snapshot([*crowded(), refused("train-0", seconds=5, side="offline", message="no lent node")])
    output = project.on_snapshot("explain", subject).out

    assert [phrase for phrase in phrases if phrase not in output] == []


def test_explain_suggests_a_workload_that_has_pods(project):
    result = project.on_snapshot("explain", "shop/wbe")

    assert (result.code, "shop/web" in result.err) == (1, True)
