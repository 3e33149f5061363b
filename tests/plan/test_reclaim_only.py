import msgspec
import pytest

from slackwater.declaration.project import load_declaration
from slackwater.observe.snapshot import load_snapshot
from slackwater.plan.reclaim_only import marked_stacks, plan_reclaim_only, reclaim_lines
from slackwater.tide.model.marks import FENCE_TAINT
from testkit.objects import LENT_TAINT, NOW, node, pod, state_of
from testkit.project import TIDE, pool_manifest
from tests.support.offline import marked, node_metric

MID = {"kubernetes.io/mid-cpu": "1000", "kubernetes.io/mid-memory": "1Gi"}
FENCED = [msgspec.to_builtins(FENCE_TAINT)]


@pytest.fixture
def reclaim_only(offline):
    def plan(*items):
        offline.snapshot(items)
        declaration = load_declaration(offline.path, None)
        return plan_reclaim_only(declaration, load_snapshot(declaration, offline.path / "snapshot"), NOW)

    return plan


def steps(plan):
    return {step.node: step.action for pool in plan.clusters["east"].pools.values() for step in pool.goal.pending}


def test_a_plan_that_only_lends_has_no_reclaim_only_part(reclaim_only):
    plan = reclaim_only(node("n1", "online"), node("n2", "online"), node("n3"))

    assert list(reclaim_lines(plan)) == []
    assert plan.clusters["east"].pools["general"].goal.roles == {"n1": "online", "n2": "online"}


def test_a_reclaim_is_kept_with_its_reason(reclaim_only):
    plan = reclaim_only(node("n1", "online"), node("n2", "offline"), pod("web-1", "n1", cpu=8), pod("web-2", cpu=8))

    assert steps(plan) == {"n2": "reclaim"}
    assert list(reclaim_lines(plan)) == ["east: reclaim n2: it has room for the waiting shop/web-2"]


@pytest.mark.parametrize(("cpu", "expected"), [(8, {"n2": "unfence"}), (64, {})])
def test_a_fence_comes_off_only_for_demand_that_it_is_in_the_way_of(reclaim_only, cpu, expected):
    nodes = [node("n1", "online"), node("n2", "online", taints=FENCED)]

    assert steps(reclaim_only(*nodes, pod("web-1", "n1", cpu=8), pod("web-2", cpu=cpu))) == expected


@pytest.mark.parametrize("reserve", [0, "34%"])
def test_a_node_that_is_yet_to_join_is_not_counted_on(offline, reclaim_only, reserve):
    offline.write("stacks/prod/east.yaml", pool_manifest(online=reserve))
    nodes = [node("n1", "reserve-online" if reserve else "online"), node("n2", "offline"), node("n3")]

    plan = reclaim_only(*nodes, pod("web-1", "n1", cpu=8), pod("web-2", cpu=8))

    assert steps(plan) == {"n2": "reclaim"}
    assert plan.clusters["east"].pools["general"].goal.roles["n2"] == "online"


def test_a_node_that_is_yet_to_join_causes_no_reclaim_by_raising_the_reserve(offline, reclaim_only):
    offline.write("stacks/prod/east.yaml", pool_manifest(online="33%"))

    assert (
        steps(reclaim_only(node("n1", "reserve-online"), node("n2", "online"), node("n3", "offline"), node("n4"))) == {}
    )


def test_a_lent_node_is_reclaimed_sooner_than_kept_for_a_short_offline_reserve(offline, reclaim_only):
    offline.write("stacks/prod/east.yaml", pool_manifest(offline=1))

    plan = reclaim_only(node("n1", "online"), node("n2", "offline"), pod("web-1", "n1", cpu=8), pod("web-2", cpu=8))

    assert steps(plan) == {"n2": "reclaim"}


@pytest.mark.parametrize("edit", [{"labels": {f"{TIDE}node-type": "offline"}}, {"taints": [LENT_TAINT]}])
def test_an_online_node_that_was_edited_is_restored_once_pods_wait_for_it(reclaim_only, edit):
    edited = node("n2", "online", **edit)
    edited["metadata"]["annotations"] = marked(node("n2", "online"))["metadata"]["annotations"]
    items = [node("n1", "online"), edited, node("n3", "offline"), pod("web-1", "n1", cpu=8)]

    plan = reclaim_only(*items, pod("web-2", cpu=8))

    assert steps(plan) == {"n2": "write"}
    assert list(reclaim_lines(plan)) == ["east: restore the labels and taints of n2: online pods need room"]
    assert steps(reclaim_only(*items)) == {}


def test_mid_is_withdrawn_and_never_raised(offline, reclaim_only):
    offline.declare(pool=False, mid={"degradeTimeMinutes": 15})
    nodes = [marked(node(name, resources=MID), mid={"degradeTimeMinutes": 15}) for name in ("fresh", "stale")]

    plan = reclaim_only(
        *nodes, node("new"), node_metric("fresh"), node_metric("new"), node_metric("stale", minutes_old=20)
    )

    goal = plan.clusters["east"].mid.goal
    assert [write.node for write in goal.pending] == ["stale"]
    assert {name: values.cpu for name, values in goal.nodes.items()} == {"fresh": 1000}


def test_a_node_that_two_pools_select_does_not_keep_the_others_lent(offline, reclaim_only):
    offline.write(
        "stacks/prod/east.yaml",
        {"kind": "List", "items": [pool_manifest(), pool_manifest("gpu", selector={"gpu": "yes"})]},
    )

    plan = reclaim_only(node("n1", "offline"), node("n2", labels={"gpu": "yes"}), pod("web-1"))

    assert steps(plan) == {"n1": "reclaim"}


def test_an_observed_pool_is_reclaimed_in_only_where_the_stack_has_lent(offline, reclaim_only):
    offline.write(
        "stacks/prod/fleet.yaml", {"clusters": {"east": {"manifests": ["east.yaml"]}}, "observeOnly": ["tide"]}
    )

    assert steps(reclaim_only(node("n1", "offline"), pod("web-1"))) == {}
    assert steps(reclaim_only(marked(node("n1", "offline")), pod("web-1"))) == {"n1": "reclaim"}


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (node("n1", "offline"), False),
        (marked(node("n1", "offline"), stack="other"), False),
        (marked(node("n1", "offline")), True),
        (marked(node("n1", resources=MID), mid={"enable": True}), True),
    ],
)
def test_only_the_stacks_own_marks_show_that_it_was_applied_to_a_cluster(item, expected):
    assert ("prod" in marked_stacks(state_of([item]))) is expected
