import pytest

from slackwater.federation.katalyst import RECLAIMED_CPU
from slackwater.federation.plugins import KATALYST
from slackwater.kube.state import Unreachable
from testkit.manifests import cnr, federated_cluster, placed
from tests.federation.world import World, nodes

NO_SCHEDULE = {"key": "maintenance", "value": "yes", "effect": "NoSchedule"}
NO_EXECUTE = NO_SCHEDULE | {"effect": "NoExecute"}


def hosted(world, **west):
    world.host = [federated_cluster("east", labels={"region": "eu", "size": "3"}), federated_cluster("west", **west)]
    return world


def affinity(*terms, field="matchExpressions"):
    return {"clusterAffinity": [{field: [{"key": key, "operator": op, "values": values}]} for key, op, values in terms]}


@pytest.mark.parametrize(
    ("rules", "west", "name"),
    [
        (placed(east=None), {}, "PlacementFilter"),
        (placed(east=None), {"taints": [NO_EXECUTE]}, "PlacementFilter"),
        ({"clusterSelector": {"region": "eu"}}, {}, "ClusterAffinity"),
        (affinity(("region", "In", ["ap"]), ("size", "Gt", ["2"])), {}, "ClusterAffinity"),
        (affinity(("metadata.name", "NotIn", ["west"]), field="matchFields"), {}, "ClusterAffinity"),
        ({}, {"taints": [NO_SCHEDULE]}, "TaintToleration"),
        ({"tolerations": [NO_SCHEDULE]}, {"taints": [NO_EXECUTE]}, "TaintToleration"),
        ({}, {"deletionTimestamp": "2026-01-01T00:00:00Z"}, "ClusterTerminating"),
    ],
)
def test_a_member_is_removed_under_the_first_filter_that_it_fails(rules, west, name):
    plan = hosted(World(), **west).declare(10, rules).web()
    assert (plan.filtered, plan.weights, plan.replicas) == ({"west": name}, {"east": 1000}, {"east": 10})


def test_a_tolerated_taint_and_a_preference_remove_nobody():
    taints = [NO_EXECUTE, {"key": "x", "effect": "PreferNoSchedule"}]
    rules = {"tolerations": [{"key": "maintenance", "operator": "Exists"}]}
    assert hosted(World(), taints=taints).declare(10, rules).web().replicas == {"east": 5, "west": 5}


def test_declared_labels_select_without_a_host_and_before_they_are_applied():
    world = World().declare(10, {"clusterSelector": {"region": "us"}})
    world.settings["west"] = {"labels": {"region": "us"}}
    assert world.web().replicas == hosted(world, labels={"region": "old"}).web().replicas == {"west": 10}


def test_an_unreachable_member_gets_nothing_of_a_new_workload():
    world = World().declare()
    world.down = {"west"}
    assert (world.web().filtered, world.web().replicas) == ({"west": "ClusterReady"}, {"east": 10})


def katalyst_world():
    world = World(east=[*nodes(), cnr("n0", {RECLAIMED_CPU: "9k"})], west=[*nodes(), cnr("n0", {RECLAIMED_CPU: "9k"})])
    world.settings = {name: {"resource_plugins": (KATALYST,)} for name in world.settings}
    return world


def test_a_workload_that_asks_for_any_katalyst_resource_skips_members_with_none():
    world = katalyst_world().declare(requests={"resource.katalyst.kubewharf.io/net_bandwidth": "1"})
    world.settings["west"] = {}
    assert (world.web().filtered, world.web().split_by) == ({"west": "KatalystResourcesExist"}, "cpu")
    world.fleet["enable_katalyst_support"] = False
    assert world.web().filtered == {}


@pytest.mark.parametrize(
    "mishap",
    [
        pytest.param(lambda world: world.down.add("west"), id="ClusterReady"),
        pytest.param(lambda world: world.objects["west"].pop(), id="KatalystResourcesExist"),
        pytest.param(lambda world: hosted(world, taints=[NO_SCHEDULE]), id="NoSchedule"),
    ],
)
def test_a_member_that_runs_it_keeps_what_it_has_and_gets_no_more(mishap):
    world = katalyst_world().declare(10, requests={RECLAIMED_CPU: "100"})
    world.apply()
    mishap(world)
    assert (world.web().filtered, world.web().changes) == ({}, ())
    assert world.web(rebalance=True).replicas == {"east": 5, "west": 5}
    plan = world.declare(16, requests={RECLAIMED_CPU: "100"}).web()
    assert plan.replicas == {"east": 11, "west": 5}
    assert "west keeps its 5 replicas" in plan.warnings[0]


@pytest.mark.parametrize("west", [{"taints": [NO_EXECUTE]}, {"deletionTimestamp": "2026-01-01T00:00:00Z"}])
def test_a_member_that_the_host_turns_out_gives_up_its_replicas(west):
    world = World().declare()
    world.apply()
    assert {change.cause for change in hosted(world, **west).web().changes} == {"demand"}
    assert world.settle() == {"east": 10}


@pytest.mark.parametrize("rules", [{"clusterSelector": {"region": "eu"}}, {"schedulingMode": "Duplicate"}])
def test_an_unreachable_host_moves_nothing(rules):
    world = hosted(World(), taints=[NO_EXECUTE]).declare(10, rules)
    assert world.settle() == {"east": 10}
    world.host = Unreachable("timeout")
    assert (world.web().changes, world.web().errors, world.web().replicas) == ((), (), {"east": 10})


def three_sizes():
    return World(large=nodes(cpu=300), medium=nodes(cpu=200), small=nodes(cpu=100))


def test_max_clusters_takes_the_heaviest_and_then_stays_with_them():
    world = three_sizes().declare(10, {"maxClusters": 2})
    plan = world.apply()
    assert (plan.filtered, plan.replicas) == ({"small": "MaxCluster"}, {"large": 6, "medium": 4})
    world.objects["small"] = nodes(cpu=900)
    assert world.web().changes == ()
    assert world.web(rebalance=True).filtered == {"medium": "MaxCluster"}


def test_max_clusters_prefers_priority_and_then_a_member_that_can_take_the_replicas():
    prioritised = placed(large=None, small={"priority": 1})
    assert three_sizes().declare(10, prioritised | {"maxClusters": 1}).web().replicas == {"small": 10}
    bounded = placed(large={"maxReplicas": 2}, small=None)
    assert three_sizes().declare(10, bounded | {"maxClusters": 1}).web().replicas == {"small": 10}


def test_duplicate_gives_each_chosen_member_the_full_count():
    rules = {"schedulingMode": "Duplicate", "maxClusters": 2}
    assert three_sizes().declare(7, rules).web().replicas == {"large": 7, "medium": 7}


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (placed(east={"maxReplicas": 3}), ["7 of its 10", "east: maxReplicas is 3", "west: PlacementFilter"]),
        ({"clusterSelector": {"a": "b"}, "schedulingMode": "Duplicate"}, ["10 of its 10", "east: ClusterAffinity"]),
        (placed(east=0, west={"weight": 1, "maxReplicas": 9}), ["1 of its 10", "east: the policy gives it no weight"]),
        ({"maxClusters": 0}, ["west: MaxCluster"]),
    ],
)
def test_replicas_with_no_member_are_an_error_and_the_workload_keeps_what_it_has(rules, words):
    world = World().declare(4)
    world.apply()
    plan = world.declare(10, rules).web()
    assert all(each in plan.errors[0] for each in words), plan.errors
    assert (plan.replicas, plan.changes, plan.written) == ({"east": 2, "west": 2}, (), ())
