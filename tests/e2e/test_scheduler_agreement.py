"""Our verdict on whether a pod fits a node, against kube-scheduler's. SLACKWATER_VERDICTS=2000 asks for more."""

import json
import os
import random
import time
from collections import Counter

import msgspec
from msgspec.structs import replace

from slackwater.kube.live import read_state
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.volumes import CLAIMS, VOLUMES
from slackwater.sandbox import Cluster, Sandbox, node
from slackwater.scheduling import Census, Layout, NodeTable
from slackwater.scheduling.arrays import mask_of
from tests.e2e.harness import eventually
from tests.scheduling import random_clusters as clusters
from tests.support.objects import ZONE, pod

VERDICTS = int(os.environ.get("SLACKWATER_VERDICTS", 400))
PROBES_PER_CLUSTER = 20
CAUSES = {
    "cordoned or not ready",
    "its node selector or node affinity",
    "a taint that it does not tolerate",
    "its volume's node affinity",
    "not enough cpu",
    "not enough memory",
    f"not enough {clusters.GPU}",
    "too many pods",
    "host port 80 is taken",
    "its pod affinity",
    "its pod anti-affinity",
    "another pod's anti-affinity",
    f"its topology spread over {ZONE}",
}


def test_the_fit_model_agrees_with_kube_scheduler():
    verdicts, disagreements = Counter(), []
    with Sandbox([Cluster("east")]) as sandbox:
        client = sandbox.client("east")
        prepare(client)
        for seed in range(VERDICTS // PROBES_PER_CLUSTER):
            for probe, ours, fits in probe_cluster(client, seed):
                verdicts[ours] += 1
                if fits != (ours == "fits"):
                    disagreements.append(f"we say {ours!r} of {json.dumps(probe)}")
    print(verdicts.total(), "verdicts:", dict(verdicts.most_common()))

    assert not disagreements, "\n".join(disagreements)
    assert verdicts.keys() >= CAUSES
    assert verdicts["fits"] > VERDICTS / 5


def prepare(client):
    overhead = {"podFixed": {"cpu": "700m", "memory": "1Gi"}}
    heavy = {"metadata": {"name": "heavy"}, "handler": "heavy", "overhead": overhead}
    client.create("/apis/node.k8s.io/v1/runtimeclasses", heavy)
    modes, size = {"accessModes": ["ReadWriteMany"]}, {"storage": "1Gi"}
    for namespace, labels in clusters.NAMESPACES.items():
        client.create(NAMESPACES.path(), {"metadata": {"name": namespace, "labels": labels}})
        for claim, requirement in clusters.VOLUMES.items():
            name = f"{namespace}-{claim}"
            volume = {"metadata": {"name": name}, "spec": modes | {"capacity": size, "hostPath": {"path": "/data"}}}
            if requirement:
                terms = [{"matchExpressions": [requirement]}]
                volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
            else:
                volume["metadata"]["labels"] = {ZONE: "b__c"}
            client.create(VOLUMES.path(), volume)
            spec = modes | {"volumeName": name, "resources": {"requests": size}}
            client.create(CLAIMS.path(namespace=namespace), {"metadata": {"name": claim}, "spec": spec})
    eventually(lambda: all(each["status"]["phase"] == "Bound" for each in client.get_json(CLAIMS.path())["items"]))


def probe_cluster(client, seed):
    """Each probe, our verdict, and whether the scheduler bound it. One that is bound stays, as a tenant."""
    chance = random.Random(seed)
    names = [f"s{seed}-n{number}" for number in range(chance.randint(3, 7))]
    populate(client, chance, names, seed)
    state = read_state(client, (NODES, PODS, VOLUMES, CLAIMS, NAMESPACES))
    for number in range(PROBES_PER_CLUSTER):
        target = chance.choice(names)
        probe = clusters.random_probe(chance, f"s{seed}-probe-{number}", nodes=names, to=target)
        created = create(client, probe)
        ours = our_verdict(with_pod(state, created), created, target)
        if fits := is_bound(client, created):
            state = with_pod(state, replace(created, spec=replace(created.spec, node_name=target)))
        else:
            client.delete(path_of(created))
        yield probe, ours, fits
    for namespace in clusters.NAMESPACES:
        client.request("DELETE", PODS.path(namespace=namespace), body={"gracePeriodSeconds": 0})
    client.request("DELETE", NODES.path())


def populate(client, chance, names, seed):
    for name in names:
        client.create(NODES.path(), clusters.random_node(chance, name))
    for number in range(2 * len(names)):
        tenant = create(client, clusters.random_tenant(chance, f"s{seed}-tenant-{number}", chance.choice(names)))
        if (fate := chance.random()) < 0.12:
            client.delete(path_of(tenant))
        elif fate < 0.24:
            client.merge_patch(f"{path_of(tenant)}/status", {"status": {"phase": "Succeeded"}})
    # The scheduler hears of nodes and of pods in order, so once it has bound this pod it knows all of the above.
    last = node(f"s{seed}-last")
    del last["metadata"]["labels"][ZONE]
    client.create(NODES.path(), last)
    only_there = last["metadata"]["labels"]
    marker = create(client, pod(f"s{seed}-marker", side=None, owner=None, nodeSelector=only_there))
    eventually(lambda: is_bound(client, marker))


def create(client, item):
    created = client.create(PODS.path(namespace=item["metadata"]["namespace"]), item)
    return msgspec.json.decode(created, type=PODS.view)


def path_of(view):
    return PODS.path(view.name, namespace=view.metadata.namespace)


def is_bound(client, view):
    deadline = time.monotonic() + 60
    while not (live := client.get(PODS, view.name, namespace=view.metadata.namespace)).status.conditions:
        assert time.monotonic() < deadline, "the scheduler gave no verdict"
        time.sleep(0.005)
    assert live.spec.node_name or live.status.conditions[0].reason == "Unschedulable", live.status
    return bool(live.spec.node_name)


def with_pod(state, view):
    return ClusterState({**state.objects, PODS: [*state.all(PODS), view]})


def our_verdict(state, probe, target):
    census = Census(state)
    layout, index = Layout.of(census, NodeTable(state.nodes)), census.node_index[target]
    (shape,) = (family.shape for family in census.families if probe in family.pods)
    if layout.fits(shape)[index]:
        return "fits"
    return layout.why_not(shape, mask_of([index], len(state.nodes))).removesuffix(" (1 node)")
