from slackwater.report.explain.federation import explain_workload
from testkit.manifests import placed
from testkit.objects import pod
from tests.federation.world import World, nodes


def test_it_shows_each_filters_verdict_the_weights_and_the_rounding():
    busy = [*nodes(), pod("api-1", "n0", side=None, cpu=80)]
    world = World(east=nodes(), north=nodes(), west=busy).declare(7, placed(east={"maxReplicas": 6}, west=None))
    world.down = {"north"}
    world.apply()
    passes = "PlacementFilter, ClusterAffinity, TaintToleration, ClusterReady, ClusterTerminating"
    assert explain_workload(world.web()) == [
        "Filters",
        "  east: chosen",
        f"    passes {passes}, KatalystResourcesExist",
        "  north: removed by PlacementFilter",
        "    fails PlacementFilter: the policy's placement does not list it",
        "    fails ClusterReady: it is unreachable: connection refused",
        "    passes ClusterAffinity, TaintToleration, ClusterTerminating, KatalystResourcesExist",
        "  west: chosen",
        f"    passes {passes}, KatalystResourcesExist",
        "Weights, by cpu",
        "  east: 807",
        "    min(1000 x 100/120 available, 1400 x 100/200 allocatable) = min(833, 700) = 700",
        "    scaled by 1000/867 to 807.38, rounded",
        "  west: 193",
        "    min(1000 x 20/120 available, 1400 x 100/200 allocatable) = min(167, 700) = 167",
        "    scaled by 1000/867 to 192.62, rounded",
        "Replicas",
        "  7 declared; the split last applied stays, however the weights have moved",
        "  east: 6 (exact share 5.65, had 6, maximum 6)",
        "  west: 1 (exact share 1.35, had 1)",
    ]


def test_it_names_the_member_that_takes_the_rounding_error():
    lines = explain_workload(World(a=nodes(), b=nodes(), c=nodes()).declare().web())
    assert sum("takes the rounding error of +1" in line for line in lines) == 1


def test_it_explains_a_workload_with_no_member_and_one_that_has_left_git():
    world = World().declare(10, {"maxClusters": 0})
    assert "Errors" in explain_workload(world.web())
    world.declare().apply()
    world.documents = []
    assert explain_workload(world.web())[1:] == [
        "Changes",
        "  east: replicas: 5 -> none",
        "  west: replicas: 5 -> none",
    ]
