"""Our verdict on whether a pod fits a node, against kube-scheduler's. SLACKWATER_VERDICTS=2000 asks for more."""

import json
import os
import random
import time
from collections import Counter
from functools import partial

import msgspec
from msgspec.structs import replace

from slackwater.kube.api.read import read_state
from slackwater.kube.kinds import CLAIMS, CSI_NODES, STORAGE_CLASSES, VOLUMES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.sandbox import START_AFTER, Cluster, Sandbox, node
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import mask_of
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.pod_index import PodIndex
from slackwater.scheduling.volumes import ATTACHMENTS
from slackwater.tide.planner import TIDE_KINDS
from testkit.objects import ZONE, pod
from testkit.project import eventually
from tests.scheduling import random_clusters as clusters
from tests.support import storage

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


def test_it_agrees_on_storage_classes_ephemeral_volumes_attach_limits_and_resizes():
    """Each probe has a node of its own, since one whose volume is never provisioned keeps its room for minutes."""
    verdicts, disagreements = Counter(), []
    with Sandbox([Cluster("east")]) as sandbox:
        client = sandbox.client("east")
        client.create(NAMESPACES.path(), {"metadata": {"name": "shop"}})
        topology = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "c"]}]}]
        client.create(STORAGE_CLASSES.path(), storage.storage_class("zonal", allowedTopologies=topology))
        probes = {f"n{seed}": prepare_node(client, random.Random(seed), f"n{seed}") for seed in range(VERDICTS // 8)}
        bound = (each for each in client.list(CLAIMS) if each.spec.volume_name)
        for path in [CLAIMS.path(each.name, namespace="shop") for each in bound]:
            eventually(lambda path=path: client.get_json(path)["status"]["phase"] == "Bound", seconds=600)
        state = read_state(client, TIDE_KINDS)
        for name, probe in probes.items():
            created = create(client, probe)
            verdicts[ours := our_verdict(with_pod(state, created), created, name)] += 1
            if eventually(partial(storage_verdict, client, created)) != ("fits" if ours == "fits" else "refused"):
                disagreements.append(f"we say {ours!r} of {json.dumps(probe)}")
    print(verdicts.total(), "verdicts:", dict(verdicts.most_common()))

    assert not disagreements, "\n".join(disagreements)
    assert verdicts.keys() == {
        "fits",
        "not enough cpu",
        "its volume's node affinity",
        f"not enough {ATTACHMENTS}{storage.DRIVER}",
    }


def prepare_node(client, chance, name):
    """A node of 8 CPUs with one pod, which has a volume and is being resized. Returns a probe for it."""
    client.create(CSI_NODES.path(), storage.csi_node(name, chance.choice([1, 2, 2, 3])))
    client.create(NODES.path(), node(name, cpu="8", zone=chance.choice("abc"), resources={clusters.pin(name): "1"}))
    claim, volume = storage.bound_claim(f"{name}-own")
    client.create(VOLUMES.path(), volume)
    client.create(CLAIMS.path(namespace="shop"), claim)
    options = {"side": None, "owner": None, "annotations": {START_AFTER: "never"}}
    shaped_pod = create(
        client, pod(f"{name}-tenant", name, cpu=chance.choice([2, 6]), **options, **storage.mounting(f"{name}-own"))
    )
    held = {"cpu": str(chance.choice([2, 2, 6])), "memory": "1Gi"}
    running = {
        "name": "main",
        "image": "example",
        "imageID": "",
        "resources": {"requests": held},
        "allocatedResources": held,
    }
    pending = {"type": "PodResizePending", "status": "True", "reason": chance.choice(["Deferred", "Infeasible"])}
    client.merge_patch(
        f"{path_of(shaped_pod)}/status", {"status": {"containerStatuses": [running], "conditions": [pending]}}
    )

    new = storage.claim(f"{name}-new", storageClassName="zonal")
    client.create(CLAIMS.path(namespace="shop"), new)
    ephemeral = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": new["spec"]}}}
    volumes = chance.sample([ephemeral, *storage.mounting(f"{name}-new")["volumes"]], chance.randint(0, 2))
    probe = pod(f"{name}-probe", cpu=chance.choice([1, 4]), volumes=volumes, **options)
    probe["spec"]["containers"][0]["resources"]["limits"] = {clusters.pin(name): "1"}
    return probe


def storage_verdict(client, probe):
    """The scheduler asks for a new volume on the node that it has chosen, and binds the pod only once that exists."""
    live = client.get(PODS, probe.name, namespace="shop")
    names = (f"{probe.name}-scratch", *live.spec.claim_names)
    claims = filter(None, (client.get(CLAIMS, name, namespace="shop") for name in names))
    if live.spec.node_name or any("volume.kubernetes.io/selected-node" in each.metadata.annotations for each in claims):
        return "fits"
    return "refused" if live.refusal and "ephemeral volume controller" not in live.refusal.message else None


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
            if "operator" in requirement:
                terms = [{"matchExpressions": [requirement]}]
                volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
            else:
                volume["metadata"]["labels"] = requirement
            client.create(VOLUMES.path(), volume)
            spec = modes | {"volumeName": name, "resources": {"requests": size}}
            client.create(CLAIMS.path(namespace=namespace), {"metadata": {"name": claim}, "spec": spec})
    eventually(lambda: all(each["status"]["phase"] == "Bound" for each in client.get_json(CLAIMS.path())["items"]))


def probe_cluster(client, seed):
    """Each probe, our verdict, and whether the scheduler bound it. One that is bound stays on its node."""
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
        shaped_pod = create(client, clusters.random_tenant(chance, f"s{seed}-tenant-{number}", chance.choice(names)))
        if (fate := chance.random()) < 0.12:
            client.delete(path_of(shaped_pod))
        elif fate < 0.24:
            client.merge_patch(f"{path_of(shaped_pod)}/status", {"status": {"phase": "Succeeded"}})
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
    pod_index = PodIndex(state)
    allocation, index = Allocation.of(pod_index, NodeTable(state.nodes)), pod_index.node_index[target]
    (shape,) = (group.shape for group in pod_index.groups if probe in group.pods)
    if allocation.fits(shape)[index]:
        return "fits"
    return allocation.why_not(shape, mask_of([index], len(state.nodes))).removesuffix(" (1 node)")
