"""What `plan` and `explain` say of the workloads that hold idle nodes."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from testkit.objects import anchor, daemon, node, pod, refused
from tests.tide.random_fleets import random_fleet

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


GPU = "nvidia.com/gpu"
TAINTED = {"cpu": 96, "resources": {GPU: "8"}, "taints": [{"key": GPU, "effect": "NoSchedule"}]}
DEFAULTS = {"headroom": "10%", "surviveNodeLoss": True, "evictSoleReplicas": False, "minOnlineNodes": 1}


def gpu_pool(size=7):
    """A sole replica fills n0, and each other node runs one of `small`."""

    def server(name, on, gpus, **options):
        tolerations = [{"key": GPU, "operator": "Exists"}]
        return pod(name, on, side=None, requests={GPU: str(gpus)}, tolerations=tolerations, **options)

    items = [node(f"n{number}", "online", **TAINTED) for number in range(size)]
    items += [server(f"small-{number}", f"n{number}", 1) for number in range(1, size)]
    return [*items, server("big-0", "n0", 8, owner="StatefulSet")]


class TestAPoolOfTaintedGpuNodes:
    @pytest.fixture
    def project(self, offline):
        offline.declare(rails=DEFAULTS)
        offline.snapshot(gpu_pool())
        return offline

    def test_its_nodes_and_gpus_are_counted(self, project):
        text = project.on_snapshot("plan").out

        assert "Pool east/general: 5 nodes idle, 4 can be lent (32 of their 40 GPUs)" in text
        assert "Cluster east: 7 nodes, 665 of 672 CPU free, 42 of 56 GPUs free" in text

    def test_an_entry_that_would_free_nothing_is_not_offered(self, project):
        (blocker,) = pool_of(project)["outlook"]["blockers"]

        assert (blocker["alone"], blocker["frees"]) == (1, 0)
        assert "evictable" not in project.on_snapshot("plan").out

    def test_the_guard_rail_that_holds_a_node_is_named_with_its_cost(self, project):
        text = project.on_snapshot("plan").out

        assert "surviveNodeLoss costs 1 node (8 GPUs): `surviveNodeLoss: false`" in text
        assert text.count(" costs ") == 1

    def test_a_large_cluster_gets_advice_only_on_request(self, project):
        project.declare(rails=DEFAULTS | {"headroom": "0%"})
        project.snapshot(gpu_pool(100))

        assert "`slackwater plan --detail` works out" in project.on_snapshot("plan").out
        assert " costs " in project.on_snapshot("plan", "--detail").out


def test_a_workload_that_an_entry_would_take_down_is_named(offline):
    offline.declare(rails={"evictSoleReplicas": False})
    offline.snapshot([node("n0"), anchor("n0"), node("n1"), pod("db-0", "n1", side=None, owner="StatefulSet")])

    assert "will be down while their pod is replaced: StatefulSet shop/db" in offline.on_snapshot("plan").out


def test_entries_are_to_be_added_where_the_pool_has_some(project):
    project.declare(rails={"evictSoleReplicas": False, "evictable": [{"namespaces": ["no"]}]})
    text = project.on_snapshot("plan").out

    assert "# Add these to the list that the pool has now" in text
    assert "frees up to 1 more node:" in text


def test_no_other_plan_is_made_where_every_idle_node_is_lent(offline, monkeypatch):
    monkeypatch.delattr("slackwater.plan.advice.plan_tide")
    offline.declare()
    offline.snapshot([node("n0"), node("n1"), pod("web-0", "n0", side=None)])

    assert "1 node idle, 1 can be lent" in offline.on_snapshot("plan").out


@pytest.mark.parametrize("seed", range(40))
def test_every_remedy_and_entry_frees_what_it_says_when_written_into_the_fleet(offline, seed):
    def outlook(tide, *arguments):
        offline.declare(rails=tide)
        planned = offline.on_snapshot("plan", "--format", "json", *arguments).json
        return planned["clusters"]["east"]["pools"]["general"]["outlook"]

    items = random_fleet(seed)[0]
    items += [pod(f"sole{number}-0", f"n{number:02}", side=None, cpu=0, memory="0") for number in (0, 1)]
    offline.declare(rails=DEFAULTS)
    offline.snapshot(items)
    before = outlook(DEFAULTS, "--detail")

    assert (before["remedies"] is None) == (before["idle"] == before["lendable"])
    for remedy in before["remedies"] or ():
        written = YAML(typ="safe").load("\n".join(remedy["lines"]))
        assert outlook(DEFAULTS | written)["lendable"] == before["lendable"] + remedy["frees"]
    for blocker in (blocker for blocker in before["blockers"] if blocker["evictable"]):
        written = {"evictable": [YAML(typ="safe").load(blocker["evictable"])]}
        assert outlook(DEFAULTS | written)["lendable"] >= before["lendable"] + blocker["frees"]
