"""The typical cluster at night. Its file holds only manifests, so this stands in for the controllers and scheduler."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.shaped.cluster import Shaped
from slackwater.kube.kinds import BUDGETS
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.placement import NOWHERE
from slackwater.scheduling.pod_index import PodIndex
from slackwater.scheduling.simulate import Siblings
from testkit import objects
from testkit.objects import Json

FILE = Path(__file__).resolve().parents[3] / "shared" / "typical-cluster.json"

_HASH = "5d8f7c"


def typical(rails: Json) -> Shaped:
    items = json.loads(FILE.read_text(encoding="utf-8"))["items"]
    nodes = [item["metadata"]["name"] for item in items if item["kind"] == "Node"]
    items += [made for item in items for made in _made_by_controller(item, nodes)]
    state = objects.state_of(items)
    index = PodIndex(state)
    unbound = [group for group in index.groups if not group.pods[0].spec.node_name]
    placed = Siblings(index).simulate(Allocation.of(index, NodeTable(state.nodes)), unbound)
    places = {pod.key: index.node_names[target] for _, pod, _, target in placed.landings() if target != NOWHERE}
    for item in items:
        key = "{}/{}".format(item["metadata"].get("namespace"), item["metadata"]["name"])
        if item["kind"] == "Pod" and "nodeName" not in item["spec"]:
            item["spec"]["nodeName"] = places[key]
        elif item["kind"] == BUDGETS.name:
            item["status"] = {"disruptionsAllowed": 1}
    return Shaped(items, rails=rails)


def _made_by_controller(item: Json, nodes: list[str]) -> Iterator[Json]:
    kind, name, spec = item["kind"], item["metadata"]["name"], item.get("spec", {})
    if "template" not in spec:
        return
    namespace, template = item["metadata"]["namespace"], spec["template"]
    labels = template["metadata"]["labels"]
    if kind == "Deployment":
        kind, name, labels = "ReplicaSet", f"{name}-{_HASH}", labels | {"pod-template-hash": _HASH}
    for number in range(len(nodes) if kind == "DaemonSet" else spec.get("replicas", 1)):
        pod = objects.pod(f"{name}-{number}", nodes[0], side=None, owner=kind, namespace=namespace)
        pod["metadata"] |= {"labels": labels, "annotations": template["metadata"].get("annotations", {})}
        pod["spec"] = template["spec"] | ({"nodeName": nodes[number]} if kind == "DaemonSet" else {})
        for claim in spec.get("volumeClaimTemplates", ()):
            metadata = {"name": f"{claim['metadata']['name']}-{name}-{number}", "namespace": namespace}
            mount = {"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": metadata["name"]}}
            pod["spec"]["volumes"] = [*pod["spec"].get("volumes", ()), mount]
            bound = claim["spec"] | {"volumeName": f"pv-{number}"}
            yield {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": bound}
        yield pod
