import pytest

from slackwater.federation.katalyst import RECLAIMED_CPU
from slackwater.federation.placement.weights import GPU, weigh
from slackwater.federation.plugins import KATALYST
from testkit.manifests import cnr, placed, workload
from testkit.objects import pod
from tests.federation.world import World, nodes
from tests.support.upstream import vectors


@pytest.mark.parametrize(
    ("figures", "weights"),
    [
        pytest.param([(30, 100), (10, 100)], [737, 263], id="allocatable caps a member at 1.4 times its share"),
        pytest.param([(1, 1), (1, 1), (1, 1)], [334, 333, 333], id="the largest takes the rounding error"),
        pytest.param([(1, 99), (15, 9901)], [15, 985], id="scaled after the cap"),
        pytest.param([(0, 9), (0, 1), (0, 5)], [333, 333, 333], id="nothing is available"),
        pytest.param([(0, 0)] * 16, [63] * 16, id="halves round up"),
    ],
)
def test_weights(figures, weights):
    assert list(weigh({f"m{index}": each for index, each in enumerate(figures)}).values()) == weights


@pytest.mark.parametrize(
    ("requests", "katalyst", "resource"),
    [
        ({GPU: "1", RECLAIMED_CPU: "1"}, True, GPU),
        ({"cpu": "1", RECLAIMED_CPU: "1"}, True, RECLAIMED_CPU),
        ({RECLAIMED_CPU: "1"}, False, "cpu"),
        ({GPU: "0", "memory": "1Gi"}, True, "cpu"),
    ],
)
def test_the_resource_is_gpu_then_reclaimed_cpu_then_cpu(requests, katalyst, resource):
    world = World().declare(requests=requests)
    world.fleet["enable_katalyst_support"] = katalyst
    assert world.web().split_by == resource


def test_a_policys_weights_are_taken_as_they_are():
    plan = World().declare(8, placed(east=3, west=1)).web()
    assert (plan.split_by, plan.weights, plan.replicas) == ("weight", {"east": 3, "west": 1}, {"east": 6, "west": 2})


def test_the_workloads_own_pods_count_as_available_and_others_do_not():
    def weights(name, **options):
        return (
            World(east=[*nodes(), pod(name, "n0", side=None, cpu=50, **options)], west=nodes()).declare().web().weights
        )

    assert weights("web-1") == {"east": 500, "west": 500}
    assert weights("api-1") == weights("web-1", namespace="other") == {"east": 333, "west": 667}


def test_figures_are_whole_units_rounded_up_and_never_negative():
    east = [*nodes(cpu=2), pod("api-1", "n0", side=None, cpu="1999m")]
    north = [*nodes(cpu=2), *(pod(f"api-{index}", None, side=None, cpu=2) for index in range(3))]
    plan = World(east=east, north=north, west=nodes(cpu=2)).declare().web()
    assert plan.reasoning.figures == {"east": (1, 2), "north": (0, 2), "west": (2, 2)}


def member_with(resource, allocatable, available):
    """One node, and one pod that leaves `available` of it."""
    size, left = (int(figure.removesuffix("m")) for figure in (allocatable, available))
    used = f"{size - left}m" if allocatable.endswith("m") else str(size - left)
    busy = pod("other-1", "n0", side=None, cpu=0, requests={resource: used})
    if resource == RECLAIMED_CPU:
        return [*nodes(), cnr("n0", {resource: allocatable}), busy]
    return [*nodes(resources={resource: allocatable}), busy]


def test_every_fleet_that_kubeadmiral_weighed_gets_its_weights(offline):
    for case in vectors("weights"):
        resource = case["resource"]
        clusters = {name: {"resourcePlugins": [KATALYST]} for name in reversed(case["members"])}
        offline.write("stacks/prod/fleet.yaml", {"clusters": clusters, "workloads": ["shop.yaml"]})
        offline.write("stacks/prod/shop.yaml", {"kind": "List", "items": workload(requests={resource: "1"})})
        for name, figures in case["members"].items():
            objects = member_with(resource, **figures)
            offline.write(f"snapshot/{name}.json", {"apiVersion": "v1", "kind": "List", "items": objects})

        result = offline.on_snapshot("plan", "--format", "json")

        assert result.code == 0, result.err
        got = result.json["workloads"]["shop/web"]
        assert (got["splitBy"], sum(got["replicas"].values())) == (resource, 10), case["name"]
        assert got["weights"] in case["wantOneOf"], case["name"]
