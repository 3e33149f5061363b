"""Creates a new cluster's nodes, FederatedClusters and CRDs. The CRDs are minimal, and keep unknown fields."""

from collections.abc import Mapping
from typing import Any

from slackwater.kube.api.client import Client
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind, Object
from slackwater.kube.tide_pools import POOL_CRD
from slackwater.sandbox.description import KATALYST_AGENT, KOORDLET, Cluster

# Not Slackwater's own field manager, since these objects stand for ones that others made.
_MANAGER = "sandbox"
CRDS = Kind(
    api_version="apiextensions.k8s.io/v1",
    name="CustomResourceDefinition",
    plural="customresourcedefinitions",
    view=Object,
)


def _crd(kind: str, *, group: str, short_names: tuple[str, ...] = (), **properties: Any) -> dict[str, Any]:
    plural = f"{kind.lower()}s"
    version = {"name": "v1alpha1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.name,
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": list(short_names)},
            "versions": [version | {"schema": {"openAPIV3Schema": {"type": "object", "properties": properties}}}],
        },
    }


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": properties}
    return schema | ({"required": list(required)} if required else {})


def _kind(crd: dict[str, Any]) -> Kind[Object]:
    spec, names = crd["spec"], crd["spec"]["names"]
    return Kind(api_version=f"{spec['group']}/v1alpha1", name=names["kind"], plural=names["plural"], view=Object)


_TEXT = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}
_QUANTITIES = {"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": True}}
_USAGE = _object(resources=_QUANTITIES)
_CONDITION_FIELDS = dict.fromkeys(("type", "status", "reason", "message"), _TEXT) | dict.fromkeys(
    ("lastProbeTime", "lastTransitionTime"), _TIME
)

NODE_METRIC_CRD = _crd(
    "NodeMetric",
    group="slo.koordinator.sh",
    spec=_object(),
    status=_object(
        updateTime=_TIME,
        nodeMetric=_object(nodeUsage=_USAGE, systemUsage=_USAGE),
        prodReclaimableMetric=_object(resource=_USAGE),
    ),
)
CNR_CRD = _crd(
    "CustomNodeResource",
    group="node.katalyst.kubewharf.io",
    short_names=("kcnr",),
    spec=_object(),
    status=_object(resources=_object(allocatable=_QUANTITIES, capacity=_QUANTITIES)),
)
FEDERATED_CLUSTER_CRD = _crd(
    "FederatedCluster",
    group="core.kubeadmiral.io",
    short_names=("fcluster",),
    spec=_object("apiEndpoint", "secretRef", apiEndpoint=_TEXT, secretRef=_object("name", name=_TEXT)),
    status=_object(
        conditions={"type": "array", "items": _object(*_CONDITION_FIELDS, **_CONDITION_FIELDS)},
        resources=_object(
            schedulableNodes={"type": "integer", "format": "int64"}, allocatable=_QUANTITIES, available=_QUANTITIES
        ),
    ),
)

NODE_METRICS = _kind(NODE_METRIC_CRD)
CNRS = _kind(CNR_CRD)
FEDERATED_CLUSTERS = _kind(FEDERATED_CLUSTER_CRD)


def install_crds(client: Client, *, cluster: Cluster | None, is_host: bool) -> None:
    wanted = [
        (CNR_CRD, cluster and cluster.cnrs),
        (NODE_METRIC_CRD, cluster and cluster.node_metrics),
        (POOL_CRD, cluster and cluster.pool_crd),
        (FEDERATED_CLUSTER_CRD, is_host),
    ]
    for crd, is_wanted in wanted:
        if is_wanted:
            _create(client, CRDS, crd)


def serves_its_crds(client: Client) -> bool:
    crds = (client.get_json(CRDS.path()) or {})["items"]
    return all(
        client.get_json(f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}")
        for spec in (crd["spec"] for crd in crds)
    )


def create_nodes(client: Client, cluster: Cluster) -> None:
    agents = {agent: "true" for agent, on in ((KOORDLET, cluster.node_metrics), (KATALYST_AGENT, cluster.cnrs)) if on}
    for node in cluster.nodes:
        metadata = {**node["metadata"], "annotations": agents | node["metadata"].get("annotations", {})}
        _create(client, NODES, {**node, "metadata": metadata})


def federated_cluster(name: str, *, url: str) -> dict[str, Any]:
    return {
        "apiVersion": FEDERATED_CLUSTERS.api_version,
        "kind": FEDERATED_CLUSTERS.name,
        "metadata": {"name": name},
        "spec": {"apiEndpoint": url, "secretRef": {"name": name}},
    }


def join_member(client: Client, name: str, *, url: str) -> None:
    _create(client, FEDERATED_CLUSTERS, federated_cluster(name, url=url))


def _create(client: Client, kind: Kind[Any], body: Mapping[str, Any]) -> None:
    client.request("POST", kind.path(), query={"fieldManager": _MANAGER}, body=body)
