"""The objects that a new cluster starts with."""

from collections.abc import Mapping
from typing import Any

from slackwater.kube.client import Client
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind
from slackwater.kube.pool_crd import POOL_CRD
from slackwater.sandbox.crds import CNR_CRD, CRDS, FEDERATED_CLUSTER_CRD, FEDERATED_CLUSTERS, NODE_METRIC_CRD
from slackwater.sandbox.description import KATALYST_AGENT, KOORDLET, Cluster

_MANAGER = "sandbox"
"""Not Slackwater's own field manager: these objects stand for ones that others made."""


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
