import msgspec
import pytest

from slackwater.declaration.pools import Pool
from slackwater.federation.katalyst import RECLAIMED_CPU
from slackwater.federation.plugins import KATALYST
from slackwater.kube.objects import PREFIX
from testkit.manifests import cnr
from testkit.objects import LENT_TAINT, RECLAIMED_TAINT, node, pod
from tests.federation.world import World

MID_CPU, MID_MEMORY = "kubernetes.io/mid-cpu", "kubernetes.io/mid-memory"
POOL = Pool(name="general", node_selector={"pool": "general"})


def member(*objects, katalyst=True, mid=None, **settings):
    world = World(east=list(objects))
    world.settings["east"] = settings
    world.fleet["enable_katalyst_support"] = katalyst
    return world.plan(mid={"east": mid or {}}).members["east"]


def test_available_is_allocatable_less_unfinished_pods_bound_or_not():
    pods = [pod("a-1", "n1", cpu="1500m"), pod("b-1", None, cpu=2), pod("c-1", "n1", cpu=4, phase="Succeeded")]
    assert msgspec.to_builtins(member(node("n1"), node("n2"), *pods).resources) == {
        "schedulableNodes": 2,
        "allocatable": {"cpu": "16", "memory": "64Gi"},
        "available": {"cpu": "12500m", "memory": "62Gi"},
    }


@pytest.mark.parametrize(
    "fault",
    [
        {"cordoned": True},
        {"ready": False},
        {"taints": [{"key": "x", "effect": "NoSchedule"}]},
        {"taints": [{"key": "x", "effect": "NoExecute"}]},
        {"cpu": "lots"},
    ],
)
def test_a_dropped_node_takes_its_pods_with_it(fault):
    resources = member(node("n1"), node("n2", **fault), pod("a-1", "n2", cpu=7)).resources
    assert (resources.schedulable_nodes, resources.available["cpu"]) == (1, "8")


@pytest.mark.parametrize("taint", [LENT_TAINT, RECLAIMED_TAINT, {"key": f"{PREFIX}draining", "effect": "NoSchedule"}])
def test_a_declared_pools_own_taints_drop_no_node(taint):
    assert member(node("n1", taints=[taint]), pools=(POOL,)).resources.schedulable_nodes == 1


def test_the_taint_of_a_pool_that_is_not_declared_drops_a_node_and_a_preference_does_not():
    nodes = node("n1", taints=[LENT_TAINT]), node("n2", taints=[{"key": "x", "effect": "PreferNoSchedule"}])
    assert member(*nodes).resources.schedulable_nodes == 1


def test_a_sidecar_adds_to_the_containers():
    sidecar = {"name": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "2"}}}
    assert member(node("n1"), pod("a-1", "n1", cpu=3, initContainers=[sidecar])).resources.available["cpu"] == "3"


def test_the_plans_mid_values_replace_the_live_ones_where_it_decides_them():
    nodes = [node(name, resources={MID_CPU: "1000"}) for name in ("raised", "withdrawn", "untouched")]
    resources = member(*nodes, mid={"raised": {MID_CPU: 4000, MID_MEMORY: 2**30}, "withdrawn": {}}).resources
    assert (resources.allocatable[MID_CPU], resources.allocatable[MID_MEMORY]) == ("5000", "1Gi")


def test_cnrs_of_counted_nodes_replace_the_nodes_figure():
    nodes = [node("n1", resources={RECLAIMED_CPU: "9"}), node("n2", resources={RECLAIMED_CPU: "9"})]
    cnrs = [cnr(name, {RECLAIMED_CPU: "4k"}) for name in ("n1", "cordoned", "gone")]
    batch = pod("batch-1", "n1", requests={RECLAIMED_CPU: "500"})
    plan = member(*nodes, node("cordoned", cordoned=True), *cnrs, batch, resource_plugins=(KATALYST,))
    assert (plan.resources.allocatable[RECLAIMED_CPU], plan.resources.available[RECLAIMED_CPU]) == ("4000", "3500")
    assert plan.plugins == {KATALYST: {RECLAIMED_CPU: "4000"}}


@pytest.mark.parametrize(("katalyst", "plugins"), [(False, (KATALYST,)), (True, ())])
def test_the_plugin_needs_both_katalyst_support_and_the_members_word(katalyst, plugins):
    plan = member(node("n1"), cnr("n1", {RECLAIMED_CPU: "4k"}), katalyst=katalyst, resource_plugins=plugins)
    assert RECLAIMED_CPU not in plan.resources.allocatable


@pytest.mark.parametrize(
    "status",
    ["broken", {"resources": [1]}]
    + [{"resources": {"allocatable": each}} for each in (7, {RECLAIMED_CPU: "lots"}, {RECLAIMED_CPU: {}}, {"x": "-1"})],
)
def test_an_unreadable_cnr_costs_only_its_own_node_and_the_plan_says_so(status):
    cnrs = cnr("n1", {RECLAIMED_CPU: 4000}), cnr("n2", None) | {"status": status}
    plan = member(node("n1"), node("n2"), *cnrs, resource_plugins=(KATALYST,))
    assert (plan.resources.schedulable_nodes, plan.resources.allocatable[RECLAIMED_CPU]) == (2, "4000")
    assert [warning.split(":")[0] for warning in plan.warnings] == ["node n2"]
