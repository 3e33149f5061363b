"""What makes a saved plan stale. tests/e2e/test_workflows.py applies one."""

import json
from pathlib import Path

import pytest

from slackwater.changes import Target
from slackwater.declaration.project import load_declaration
from slackwater.engine.saved_plan import load_plan
from slackwater.engine.staleness import stale_moves
from slackwater.observe.snapshot import load_snapshot
from slackwater.report.messages import plan_errors
from slackwater.tide.model.plan import Action
from testkit.objects import KEYS, NOW, budget, node, pod
from tests.support.offline import SECRET, marked, node_metric, web


def cluster():
    """The plan drains n2 onto n1, and publishes Mid on n1."""
    return {
        "n1": marked(node("n1", "online")),
        "n2": marked(node("n2", "online")),
        "n3": marked(node("n3", "offline")),
        "bare": pod("bare", "n1", owner=None),
        "api": pod("api-1", "n2"),
        "metric": node_metric("n1"),
    }


def relabelled(item, key, value):
    item["metadata"]["labels"][key] = value
    return item


@pytest.fixture
def reasons(offline):
    offline.declare(mid={"midCPUThresholdPercent": 50}, workloads=web(2))
    offline.snapshot(list(cluster().values()))
    assert "1 node lent, 1 pod evicted" in offline.on_snapshot("plan", "--out", "plan.json").out

    def reasons(changes):
        offline.snapshot([item for item in (cluster() | changes).values() if item])
        declaration = load_declaration(Path(), "prod")
        snapshot = load_snapshot(declaration, Path("snapshot"))
        return "\n".join(stale_moves(load_plan(Path("plan.json")).plan, declaration, snapshot, NOW))

    return reasons


@pytest.mark.parametrize(
    "churn",
    [
        {},
        {"api": pod("api-2", "n2"), "more": pod("api-3", "n2")},
        {"api": None},
        {"batch": pod("batch-1", "n3", side="offline")},
        {"metric": node_metric("n1", reclaimable_cpu="3")},
        {"n4": node("n4")},
        {"n1": relabelled(cluster()["n1"], "team", "shop")},
    ],
)
def test_churn_leaves_a_plan_good(reasons, churn):
    assert reasons(churn) == ""


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"n3": marked(node("n3", "online"))}, "n3 is now online, and was offline"),
        ({"n2": relabelled(cluster()["n2"], KEYS.online_label.key, "offline")}, "node-type is now offline"),
        ({"n1": relabelled(cluster()["n1"], KEYS.online_label.key, "offline")}, "n1 has been edited"),
        ({"n2": relabelled(cluster()["n2"], "pool", "other")}, "n2 is no longer selected"),
        ({"n3": cluster()["n3"] | {"spec": {}}}, "online-not-used is now gone"),
        ({"n2": None, "api": None}, "n2 has gone"),
        ({"db": pod("db", "n2", owner=None)}, "shop/db"),
        ({"budget": budget("api", allowed=0)}, "n2 can no longer be lent"),
        ({"big": pod("big-1", "n1", cpu=7)}, "n2 can no longer be lent"),
        ({"metric": node_metric("n1", minutes_old=60)}, "n1 should now advertise none"),
    ],
)
def test_a_change_that_bears_on_it_is_named(reasons, change, reason):
    assert reason in reasons(change)


@pytest.mark.usefixtures("reasons")
def test_the_file_holds_no_environment_value():
    assert SECRET not in Path("plan.json").read_text()


def test_a_plan_saved_by_the_first_release_still_opens():
    """Never regenerate the file. A field that is added to a plan needs a default."""
    saved = load_plan(Path(__file__).with_name("saved_plan_v1.json"))
    plan = saved.plan

    east = plan.clusters["east"]
    assert [(step.node, step.action) for step in east.pools["general"].goal.pending] == [("n2", Action.DRAIN)]
    assert east.pools["general"].moves[0].evicts == {"shop/api-1": "n1"}
    assert [(write.node, write.mark.values.cpu) for write in east.mid.goal.pending] == [("n1", 2000)]
    assert saved.reviewed["Deployment default/web"].replicas == {"east": 2}
    assert plan.facts["pool east/general"].loans == {"n2": {}}


@pytest.mark.parametrize(
    ("field", "target", "key"),
    [
        ("label tide.katalyst.kubewharf.io/reserve", Target.LABEL, "tide.katalyst.kubewharf.io/reserve"),
        ("taint slackwater.dev/fence", Target.TAINT, "slackwater.dev/fence"),
        ("annotation slackwater.dev/fence", Target.ANNOTATION, "slackwater.dev/fence"),
        ("pod shop/web-1", Target.POD, "shop/web-1"),
        ("mark", Target.MARK, ""),
        ("status.tideNodes.nodes", Target.STATUS, "tideNodes.nodes"),
        ("kubernetes.io/mid-cpu", Target.MID, "kubernetes.io/mid-cpu"),
        ("kubernetes.io/mid-cpu in capacity", Target.MID_CAPACITY, "kubernetes.io/mid-cpu"),
        ("kubernetes.io/mid-memory in allocatable", Target.MID_ALLOCATABLE, "kubernetes.io/mid-memory"),
        ("replicas", Target.REPLICAS, ""),
        ("replicas, as others become available", Target.MIGRATED_REPLICAS, ""),
        ("owner", Target.OWNER, ""),
        ("recorded split", Target.SPLIT, ""),
        ("spec.template.spec.containers[web].image", Target.FIELD, "spec.template.spec.containers[web].image"),
    ],
)
def test_what_the_first_release_saved_as_text_opens_as_typed_values(tmp_path, field, target, key):
    saved = json.loads(Path(__file__).with_name("saved_plan_v1.json").read_text())
    (cluster,) = saved["plan"]["clusters"].values()
    cluster["pools"]["general"]["changes"][0]["field"] = field
    cluster["pools"]["general"]["refusal"] = "Katalyst runs it"
    saved["plan"]["violations"] = [{"rule": "mid-ceiling", "subject": "Mid", "message": "is high", "mandatory": False}]
    (tmp_path / "plan.json").write_text(json.dumps(saved))

    plan = load_plan(tmp_path / "plan.json").plan

    _, change = next(plan.changes())
    assert (change.target, change.key) == (target, key)
    assert plan_errors(plan)[0].endswith("pool general: Katalyst runs it")
