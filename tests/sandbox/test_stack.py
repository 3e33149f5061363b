from collections import Counter

from slackwater.declaration import model
from slackwater.declaration.colocation import Colocation
from slackwater.declaration.pools import Pool
from slackwater.sandbox import Host, describe

EAST = model.Cluster(
    name="east",
    context="prod-east",
    resource_plugins=("node.katalyst.kubewharf.io",),
    pools=(Pool(name="general", node_selector={"pool": "general"}), Pool(name="gpu", node_selector={"pool": "gpu"})),
)
WEST = model.Cluster(name="west", context="prod-west", colocation=Colocation())


def test_each_pool_gets_six_nodes_over_two_zones() -> None:
    (east,), _ = describe(model.Declaration(clusters=(EAST,)))
    labels = [node["metadata"]["labels"] for node in east.nodes]
    spread = Counter((each["pool"], each["topology.kubernetes.io/zone"]) for each in labels)
    assert spread == {(pool, zone): 3 for pool in ("general", "gpu") for zone in ("zone-a", "zone-b")}
    assert len({each["kubernetes.io/hostname"] for each in labels}) == 12


def test_a_cluster_without_a_pool_gets_three_nodes() -> None:
    (west,), host = describe(model.Declaration(clusters=(WEST,)))
    assert [node["metadata"]["name"] for node in west.nodes] == ["west-1", "west-2", "west-3"]
    assert host is None


def test_a_cluster_gets_only_the_agents_that_it_declares() -> None:
    clusters, host = describe(model.Declaration(clusters=(EAST, WEST), host_context="hub"))
    assert [(each.cnrs, each.node_metrics, each.pool_crd) for each in clusters] == [
        (True, False, False),
        (False, True, False),
    ]
    assert host == Host("hub", {"east": "prod-east", "west": "prod-west"})
