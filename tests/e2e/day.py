"""A cluster of ordinary workloads, some of which are scaled down at night and up in the morning."""

import json

from slackwater.kube.pods import PODS
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.sandbox import START_AFTER
from testkit.project import eventually, nodes_of_type
from tests.support import charts
from tests.support.upstream import SHARED

TYPICAL = SHARED / "typical-cluster.json"
ADD_ONS = [
    *charts.ADD_ONS,
    "argocd",
    "cert-manager",
    "emojivoto",
    "ingress-nginx",
    "istio-system",
    "logging",
    "monitoring",
]
NIGHT, PEAK = 2, 13


def objects_of(cluster):
    if cluster == "small":
        return charts.small_cluster()
    items = json.loads(TYPICAL.read_text())["items"]
    # A pod that starts at once would hide that its Service had no endpoint meanwhile.
    for item in (item for item in items if item["kind"] == "Deployment"):
        item["spec"]["template"]["metadata"].setdefault("annotations", {})[START_AFTER] = "2"
    return items


class Day:
    def __init__(self, project):
        self.project, self.client = project, project.sandbox.client("east")

    def create(self, items):
        self.project.kubectl(
            "east", "create", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        )
        self.settle()

    def scale(self, replicas):
        self.start_scaling(replicas)
        self.settle()

    def start_scaling(self, replicas):
        for each in self.client.list(DEPLOYMENTS, label_selector="scaled=true"):
            path = DEPLOYMENTS.path(each.name, namespace=each.metadata.namespace)
            self.client.merge_patch(path, {"spec": {"replicas": replicas}})

    def settle(self):
        def is_running(item):
            status = item["status"]
            wanted = status.get("desiredNumberScheduled", item["spec"].get("replicas"))
            return (
                status.get("observedGeneration") and status.get("numberReady", status.get("readyReplicas", 0)) >= wanted
            )

        for kind in ("daemonsets", "statefulsets"):
            eventually(
                lambda kind=kind: all(map(is_running, self.client.get_json(f"/apis/apps/v1/{kind}")["items"])),
                seconds=180,
            )
        self.project.sandbox.settle()

    def declare(self, **tide):
        self.project.write("fleet.yaml", {"clusters": {"east": {"manifests": ["pools.yaml"]}}, "tide": tide})

    def lent(self):
        return nodes_of_type(self.client, "offline")

    def waiting(self):
        return [
            pod.key
            for pod in self.client.list(PODS, field_selector="spec.nodeName=")
            if pod.metadata.labels.get("app") != "batch"
        ]
