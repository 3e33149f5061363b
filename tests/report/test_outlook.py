"""What `plan` and `explain` say of the workloads that hold idle nodes."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from slackwater.declaration.project import load_declaration
from slackwater.doctor.run import pool_outlooks
from slackwater.kube.pods import SAFE_TO_EVICT
from slackwater.kube.state import Snapshot
from slackwater.observe.snapshot import load_snapshot
from slackwater.plan import advice
from slackwater.plan.planner import plan
from slackwater.report.outlook import outlooks_of
from slackwater.tide.lend.fingerprint import Fingerprints
from slackwater.tide.planner import plan_tide
from testkit.objects import HOSTNAME, NOW, anchor, daemon, deployed, deployment, node, pod, refused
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

    @pytest.mark.parametrize(("ceiling", "is_named"), [(4, True), (5, False)])
    def test_advice_that_the_policy_would_refuse_says_so(self, project, ceiling, is_named):
        project.write("policy/prod.yaml", f"maxLentShare: {ceiling * 100 // 7 + 1}%\n")

        assert ("Raise the policy's maxLentShare too" in project.on_snapshot("plan").out) == is_named

    def test_a_large_cluster_gets_advice_only_on_request(self, project):
        project.declare(rails=DEFAULTS | {"headroom": "0%"})
        project.snapshot(gpu_pool(100))

        assert "`slackwater plan --detail` works out" in project.on_snapshot("plan").out
        assert " costs " in project.on_snapshot("plan", "--detail").out


def test_a_workload_that_an_entry_would_take_down_is_named(offline):
    offline.declare(rails={"evictSoleReplicas": False})
    offline.snapshot([node("n0"), anchor("n0"), node("n1"), pod("db-0", "n1", side=None, owner="StatefulSet")])

    assert "will be down while their pod is replaced: StatefulSet shop/db" in offline.on_snapshot("plan").out


def sole(name, on, **options):
    return pod(f"{name}-0", on, **{"side": None, "owner": "StatefulSet"} | options)


def remedies_for(offline, items, **rails):
    """By setting. An anchor holds n0."""
    offline.declare(rails={"evictSoleReplicas": False} | rails)
    offline.snapshot([node("n0"), anchor("n0"), *items])
    planned = offline.on_snapshot("plan", "--format", "json", "--detail").json
    remedies = planned["clusters"]["east"]["pools"]["general"]["outlook"]["remedies"]
    return {remedy["setting"]: remedy for remedy in remedies}


def selectors_in(remedy):
    return [entry["selector"] for entry in YAML(typ="safe").load("\n".join(remedy["lines"]))["evictable"]]


class TestTheEvictableEntries:
    @pytest.mark.parametrize(
        "useless",
        [
            pytest.param([sole("tool", "n2"), pod("report-0", "n2", side=None, owner="Job")], id="beside a Job"),
            pytest.param([sole("tool", "n2", nodeSelector={HOSTNAME: "n2"})], id="with nowhere to go"),
            pytest.param([sole("tool", "n0")], id="on a node that must stay"),
        ],
    )
    def test_leave_out_a_workload_that_frees_nothing(self, offline, useless):
        items = [node("n1"), node("n2"), sole("db", "n1"), *useless]

        remedy = remedies_for(offline, items)["evictable"]

        assert (selectors_in(remedy), remedy["frees"]) == ([{"app": "db"}], 1)
        assert remedy["willBeDown"] == ["StatefulSet shop/db"]

    def test_have_both_workloads_that_hold_one_node(self, offline):
        remedy = remedies_for(offline, [node("n1"), sole("db", "n1"), sole("queue", "n1")])["evictable"]

        assert (selectors_in(remedy), remedy["frees"]) == ([{"app": "db"}, {"app": "queue"}], 1)

    def test_have_one_of_two_workloads_where_only_one_node_can_go(self, offline):
        items = [node("n1"), node("n2"), sole("db", "n1"), sole("queue", "n2")]

        remedy = remedies_for(offline, items, minOnlineNodes=2)["evictable"]

        assert (selectors_in(remedy), remedy["frees"]) == ([{"app": "db"}], 1)

    def test_tell_two_releases_of_one_chart_apart(self, offline):
        first = sole("first", "n1", labels={"app": "redis", "release": "first"})
        second = sole("second", "n0", labels={"app": "redis", "release": "second"})

        remedy = remedies_for(offline, [node("n1"), first, second])["evictable"]

        assert selectors_in(remedy) == [{"app": "redis", "release": "first"}]
        assert remedy["willBeDown"] == ["StatefulSet shop/first"]

    def test_name_every_workload_that_they_would_take_down(self, offline):
        covered = sole("metrics", "n0", labels={"app": "db", "component": "metrics"})

        remedy = remedies_for(offline, [node("n1"), sole("db", "n1"), covered])["evictable"]

        assert remedy["willBeDown"] == ["StatefulSet shop/db", "StatefulSet shop/metrics"]

    def test_get_no_credit_for_what_any_edit_would_free_in_a_settled_pool(self, offline, monkeypatch):
        def is_unedited(fingerprints, _):
            return not any(pool.rails.evictable for pool in fingerprints._context.pools)

        monkeypatch.setattr(Fingerprints, "is_at_rest", is_unedited)
        stuck = sole("tool", "n2", nodeSelector={HOSTNAME: "n2"})

        assert "evictable" not in remedies_for(
            offline, [node("n1"), node("n2"), pod("web-0", "n1", side=None), pod("web-1", "n1", side=None), stuck]
        )

    def test_take_no_further_plan_in_a_large_cluster(self, offline, monkeypatch):
        plans = []
        monkeypatch.setattr(
            advice, "plan_tide", lambda *args, **options: plans.append(1) or plan_tide(*args, **options)
        )
        nodes = [node(f"n{number}") for number in range(1, 1000)]

        remedies = remedies_for(offline, [*nodes, *(sole(f"db{number}", f"n{number}") for number in range(1, 30))])

        assert len(plans) == len(remedies) == 2
        assert (len(selectors_in(remedies["evictable"])), remedies["evictable"]["frees"]) == (1, 1)


def test_the_advice_to_evict_sole_replicas_names_the_workloads_that_will_be_down(offline):
    surging = [deployment("web", 1), deployed("web-1", "n1")]
    recreated = [deployment("cron", 1, strategy={"type": "Recreate"}), deployed("cron-1", "n1")]
    still_held = sole("cache", "n0", **DISK)
    evictable_already = sole("tool", "n0", annotations={SAFE_TO_EVICT: "true"})
    outside = [node("other", pool=None), sole("vault", "other")]
    items = [node("n1"), sole("db", "n1"), *surging, *recreated, still_held, evictable_already, *outside]

    remedy = remedies_for(offline, items)["evictSoleReplicas"]

    assert remedy["willBeDown"] == ["Deployment shop/cron", "StatefulSet shop/db"]
    assert (
        "`evictSoleReplicas: true`\n      With that, these will be down while their pod is replaced: "
        "Deployment shop/cron, StatefulSet shop/db\n"
    ) in offline.on_snapshot("plan").out


def test_a_workload_that_no_entry_can_help_is_not_said_to_free_a_node(offline):
    offline.snapshot([node("n0"), anchor("n0"), node("n1"), pod("bare", "n1", side=None, owner=None)])

    assert [(blocker["alone"], blocker["frees"]) for blocker in pool_of(offline)["outlook"]["blockers"]] == [(1, 0)] * 2


@pytest.mark.parametrize("observed", [[], ["tide"]])
@pytest.mark.parametrize("drains", [0, 1])
def test_doctor_gives_the_outlook_and_advice_that_a_plan_does(project, observed, drains):
    fleet = json.loads(FLEET.read_text())
    fleet["tide"]["maxDrainsPerRun"] = drains
    FLEET.write_text(json.dumps(fleet | {"observeOnly": observed}))
    declaration = load_declaration(Path(), "prod")
    snapshot = load_snapshot(declaration, Path("snapshot"))

    outlooks = pool_outlooks(declaration, snapshot, NOW)

    assert outlooks == outlooks_of(advice.advised(plan(declaration, snapshot, NOW), declaration, snapshot))
    assert [remedy.frees for remedy in outlooks["east/general"].remedies] == [4, 1]


def test_doctor_promises_nothing_of_an_unhealthy_cluster(project):
    declaration = load_declaration(Path(), "prod")
    state = load_snapshot(declaration, Path("snapshot")).reachable["east"]

    assert (
        pool_outlooks(declaration, Snapshot(clusters={"east": state.observed(unhealthy="etcd")}, host=None), NOW) == {}
    )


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
        promised = before["lendable"] + remedy["frees"]
        assert outlook(DEFAULTS | written)["lendable"] == promised
        for entry in written.get("evictable", ()):
            others = [other for other in written["evictable"] if other != entry]
            assert outlook(DEFAULTS | {"evictable": others})["lendable"] < promised
    for blocker in (blocker for blocker in before["blockers"] if blocker["evictable"]):
        written = {"evictable": [YAML(typ="safe").load(blocker["evictable"])]}
        assert outlook(DEFAULTS | written)["lendable"] >= before["lendable"] + blocker["frees"]
