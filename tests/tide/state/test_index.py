"""A reclaim that is planned over the index, however that came to be, is the one that all the pods would give."""

from datetime import timedelta
from random import Random

import pytest
from msgspec.structs import replace

from slackwater.declaration.model import Cluster
from slackwater.kube.pods import DO_NOT_DISRUPT, PODS
from slackwater.tide.reclaim_only import plan_reclaims
from slackwater.tide.state.index import ClusterIndex
from testkit.objects import (
    NO_EXECUTE,
    NOW,
    ZONE,
    ago,
    controller,
    node,
    pod,
    pod_affinity,
    refused,
    spread,
    state_of,
    with_status,
)
from testkit.tide import STACK, pool
from tests.scheduling import random_clusters
from tests.tide.random_fleets import name, random_fleet


class Follower:
    """Plans both ways, with one index that gets each state's differences from the last."""

    def __init__(self):
        self.index, self.pods = ClusterIndex(), {}

    def plan(self, items, declared, *, now=NOW):
        state, cluster = state_of(items), Cluster(name="east", context="east", pools=(declared,))
        pods = state.by_key(PODS)
        for key in sorted({*self.pods, *pods}):
            if self.pods.get(key) != pods.get(key):
                self.index.update(key, self.pods.get(key), pods.get(key))
        self.pods = pods
        indexed = plan_reclaims(cluster, self.index.state(state.objects), stack=STACK, now=now, index=self.index)
        whole = plan_reclaims(cluster, state, stack=STACK, now=now)
        assert indexed == whole
        return whole["general"]


def batch_pod(chance, called, on):
    made = pod(
        called,
        on,
        side="offline",
        cpu=chance.choice([1, 2, 4]),
        priority=chance.choice([0, 0, 5]),
        terminating=chance.choice([False] * 6 + [20, 130, 3000]),
        annotations=chance.choice([{}] * 5 + [{DO_NOT_DISRUPT: "true"}, {DO_NOT_DISRUPT: "10m"}]),
    )
    return with_status(made, startTime=ago(chance.randrange(10, 900)))


@pytest.mark.parametrize("seed", range(60))
def test_it_agrees_as_pods_come_and_go_and_time_passes(seed):
    items, settings, _ = random_fleet(seed)
    chance, follower = Random(seed), Follower()
    declared = pool(**settings, **({"keys": NO_EXECUTE} if seed % 5 == 0 else {}))
    nodes = [name(each) for each in items if each["kind"] == "Node"]
    items.append(controller("DaemonSet", "log", template=pod("log-0", side=None)["spec"]))
    for step in range(4):
        items += [batch_pod(chance, f"job{step}x{number}-0", chance.choice(nodes)) for number in range(len(nodes))]
        app = f"app{chance.randrange(3)}"
        rules = chance.choice(
            [{}, {"affinity": pod_affinity(app, anti=True)}, {"topologySpreadConstraints": spread(app)}]
        )
        cpu, seconds = chance.choice([1, 4, 7]), chance.choice([1, 60, 400])
        items += [refused(f"{app}-{100 * step + 100 + n}", seconds=seconds, cpu=cpu, **rules) for n in range(3)]
        follower.plan(items, declared, now=NOW + timedelta(seconds=50 * step))
        items = [each for each in items if each["kind"] != "Pod" or chance.random() < 0.8]


@pytest.mark.parametrize("seed", range(60))
def test_it_agrees_on_every_rule_of_the_scheduler(seed):
    chance, names = Random(seed), [f"n{number}" for number in range(8)]
    nodes = [random_clusters.random_node(chance, each) for each in names]
    for each in nodes:
        role = node("any", chance.choice(["online", "offline", "offline"]))
        each["metadata"]["labels"] = role["metadata"]["labels"] | each["metadata"]["labels"]
        each["spec"]["taints"] += role["spec"]["taints"]
    bound = [random_clusters.random_tenant(chance, f"bound-{number}", chance.choice(names)) for number in range(20)]
    probes = (random_clusters.random_probe(chance, f"new-{n}", nodes=names, to=chance.choice(names)) for n in range(8))
    waiting = [each | {"status": pod("any")["status"]} for each in probes]

    Follower().plan([*nodes, *bound, *waiting], pool())


def test_a_node_that_changes_sides_is_summed_up_again():
    follower, batch = Follower(), pod("batch-1", "n2", side="offline", cpu=8)
    items = [node("n1", "online"), pod("web-1", "n1", cpu=8), batch, pod("web-2", cpu=8)]

    assert follower.plan([*items, node("n2", "offline")], pool()).moves[0].evicts == {"shop/batch-1": None}
    assert follower.plan([*items, node("n2", pool=None)], pool()).moves == ()


def test_attachments_count_though_the_pods_that_hold_them_are_only_summed():
    def claim(called):
        metadata = {"name": called, "namespace": "shop"}
        yield {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"volumeName": called}}
        yield {"kind": "PersistentVolume", "metadata": {"name": called}, "spec": {"csi": {"driver": "disks"}}}

    def mounting(called, *on):
        return [*claim(called), pod(f"{called}-0", *on, volumes=[{"persistentVolumeClaim": {"claimName": called}}])]

    limit = {"drivers": [{"name": "disks", "allocatable": {"count": 1}}]}
    items = [
        node("n1", "online"),
        node("n2", "offline"),
        {"kind": "CSINode", "metadata": {"name": "n1"}, "spec": limit},
    ]
    items += [pod("zzz-0", "n1"), *mounting("db", "n1"), *mounting("queue")]

    assert [move.node for move in Follower().plan(items, pool()).moves] == ["n2"]


def test_a_drain_and_the_reclaimer_share_its_summaries(monkeypatch):
    follower, declared, items = Follower(), pool(), [node("n1", "online"), pod("web-1", "n1")]
    follower.plan(items, declared)
    monkeypatch.delattr("slackwater.tide.state.index._summarise_node")

    as_the_provider_has_it = replace(declared, manifest={"kind": "other"})

    assert follower.plan(items, as_the_provider_has_it).nodes == {"n1": "online"}


@pytest.mark.parametrize(("terminating", "moves"), [(False, []), (20, ["n2"])])
def test_no_node_is_reclaimed_for_a_pod_whose_exclusive_claim_is_in_use(terminating, moves):
    spec = {"volumeName": "data", "accessModes": ["ReadWriteOncePod"]}
    mounts = [{"persistentVolumeClaim": {"claimName": "data"}}]
    items = [
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "data", "namespace": "shop"}, "spec": spec},
        {"kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": {}},
        *(node("n1", "online"), node("n2", "offline"), pod("web-1", "n1", cpu=4)),
        pod("db-1", "n1", volumes=mounts, terminating=terminating),
        pod("db-2", cpu=7, volumes=mounts),
    ]

    planned = Follower().plan(items, pool())

    assert [move.node for move in planned.moves] == moves
    assert any("db-1 is using it" in warning for warning in planned.warnings) != bool(moves)


def test_a_pod_that_batch_work_repels_from_a_zone_gets_all_of_that_zones_nodes_and_no_other():
    items = [node("n1", "online", zone="a"), node("n4", "offline", zone="a")]
    for called in ("n2", "n3"):
        items += [node(called, "offline", zone="a"), pod(f"batch-{called}", called, side="offline")]
    items += [pod("other-1", "n4", side="offline", cpu=8, priority=5)]
    items.append(refused("web-1", seconds=400, affinity=pod_affinity("batch", ZONE, anti=True)))

    planned = Follower().plan(items, pool())

    assert [move.node for move in planned.moves] == ["n2", "n3"]
    assert [waiting.pods for waiting in planned.waiting] == [("shop/web-1",)]


def test_replicas_that_share_an_exclusive_claim_get_one_node():
    spec = {"volumeName": "data", "accessModes": ["ReadWriteOncePod"]}
    items = [
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "data", "namespace": "shop"}, "spec": spec},
        {"kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": {}},
        *(node(f"n{number}", "offline") for number in range(3)),
        *(
            pod(f"db-{number}", cpu=7, volumes=[{"persistentVolumeClaim": {"claimName": "data"}}])
            for number in range(3)
        ),
    ]

    assert len(Follower().plan(items, pool()).moves) == 1


@pytest.mark.parametrize(("seconds", "moves"), [(20, []), (3000, ["n2"])])
def test_a_pod_does_not_wait_long_for_the_pod_that_it_has_preempted(seconds, moves):
    victim = pod("train-1", "n1", side="offline", cpu=7, nodeSelector={}, terminating=seconds)
    waiting = with_status(refused("api-1", seconds=5, cpu=4, priority=1000), nominatedNodeName="n1")

    planned = Follower().plan([node("n1", "online"), node("n2", "offline"), victim, waiting], pool())

    assert [move.node for move in planned.moves] == moves
