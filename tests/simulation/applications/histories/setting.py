"""What the clusters hold before Slackwater's first run."""

from collections.abc import Iterator
from dataclasses import replace

from tests.simulation.applications.histories.manifests import VERSIONS, workload
from tests.simulation.applications.histories.model import CLUSTERS, HOST, WITHOUT_SSD, History
from tests.simulation.cluster.objects import Json
from tests.simulation.cluster.patches import merged
from tests.simulation.histories.manifests import node_objects
from tests.simulation.histories.model import Node

NODE = "node"


def names_of(cluster: str) -> tuple[str, str]:
    """Return the two names, and contexts, that a cluster may have."""
    return cluster, f"{cluster}-2"


def plain(kind: str, name: str, *, version: str = "", **fields: object) -> Json:
    return {"apiVersion": version or VERSIONS[kind], "kind": kind, "metadata": {"name": name}, **fields}


def cluster_objects(cluster: str) -> Iterator[Json]:
    yield from (plain("Namespace", name) for name in ("default", "kube-system"))
    if cluster == HOST:
        yield _definition("federatedclusters.core.kubeadmiral.io")
        for name in (name for member in CLUSTERS for name in names_of(member)):
            yield plain("FederatedCluster", name, version="core.kubeadmiral.io/v1alpha1", spec={"taints": []})
        return
    yield _definition("databases.example.com")
    yield plain("StorageClass", "network", version="storage.k8s.io/v1", provisioner="disks.example.com")
    for node in node_objects(Node(NODE, cpu=32), has_mid=False):
        yield merged(node, {"metadata": {"labels": {"disk": "hdd" if cluster == WITHOUT_SSD else "ssd"}}})


def helm_releases(history: History) -> Iterator[Json]:
    """Yield the Deployments that the first cluster has from Helm."""
    for application in history.workloads:
        if application.is_adopted:
            installed = workload(replace(application, parts=(), needs_ssd=False, quirk=""))
            yield merged(installed, {"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}})


def _definition(name: str) -> Json:
    return plain("CustomResourceDefinition", name, version="apiextensions.k8s.io/v1")
