"""An API server with no controllers or agents, which would take CPU from what is measured."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

import grpc
import msgspec
from google.protobuf import any_pb2

from benchmarks.large.files import CLUSTER, items
from benchmarks.large.layout import App, Machine
from slackwater.federation.katalyst import CNRS
from slackwater.kube.api.client import Client
from slackwater.kube.api.read import concurrently
from slackwater.kube.kinds import BUDGETS
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.pods import PODS
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.mid.node_metrics import NODE_METRICS
from slackwater.sandbox import Cluster, Host, Sandbox, objects

_KINDS = {kind.name: kind for kind in (NAMESPACES, NODES, PODS, BUDGETS, DEPLOYMENTS, NODE_METRICS, CNRS)}
_SET_BY_THE_SERVER = ("uid", "resourceVersion", "creationTimestamp", "managedFields")


@contextmanager
def api_server() -> Iterator[Sandbox]:
    with Sandbox([], host=Host(CLUSTER, members={})) as sandbox:
        client = sandbox.client(CLUSTER)
        objects.install_crds(client, cluster=Cluster(CLUSTER, cnrs=True, node_metrics=True), is_host=False)
        while not objects.serves_its_crds(client):
            pass
        yield sandbox


def populate(client: Client, machines: list[Machine], apps: list[App]) -> None:
    print(f"Creating {len(machines):,} nodes and {sum(len(app.hosts) for app in apps):,} pods", flush=True)
    _create_namespaces(client, {app.namespace for app in apps})
    create_all(client, items(machines, apps))


def load_into_etcd(sandbox: Sandbox, items: Iterable[dict]) -> None:
    """Store the objects while the API server is stopped, which is many times quicker than creating them."""
    sandbox.stop_api_server(CLUSTER)
    namespaces, items = set(), iter(items)
    with grpc.insecure_channel(f"unix:{next(sandbox.directory.glob('*/*-etcd:0'))}") as channel:
        # A PutRequest begins with two fields of bytes, as this well-known message does.
        put = channel.unary_unary("/etcdserverpb.KV/Put", request_serializer=any_pb2.Any.SerializeToString)
        while batch := list(islice(items, 500)):
            namespaces.update(item["metadata"].get("namespace", "default") for item in batch)
            requests = (any_pb2.Any(type_url=_etcd_key(item), value=msgspec.json.encode(item)) for item in batch)
            for answer in [put.future(request) for request in requests]:
                answer.result()
    sandbox.start_api_server(CLUSTER)
    _create_namespaces(sandbox.client(CLUSTER), namespaces)


def _etcd_key(item: dict) -> str:
    kind, metadata = _KINDS[item["kind"]], item["metadata"]
    folder = {NODES: "minions", NODE_METRICS: f"{kind.group}/{kind.plural}", CNRS: f"{kind.group}/{kind.plural}"}
    return "/".join(
        filter(None, ["/registry", folder.get(kind, kind.plural), metadata.get("namespace"), metadata["name"]])
    )


def _create_namespaces(client: Client, names: set[str]) -> None:
    new = names - {"kube-system", "default"}
    create_all(client, ({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in new))


def create_all(client: Client, objects: Iterable[dict]) -> None:
    objects = iter(objects)
    while batch := list(islice(objects, 1000)):
        concurrently(lambda item: _create(client, item), batch)


def _create(client: Client, item: dict) -> None:
    kind, namespace = _KINDS[item["kind"]], item["metadata"].get("namespace", "")
    metadata = {key: value for key, value in item["metadata"].items() if key not in _SET_BY_THE_SERVER}
    body = item | {"metadata": metadata}
    client.request("POST", kind.path(namespace=namespace), query={"fieldManager": "benchmark"}, body=body)
    # Only a node's status is kept when it is created.
    if "status" in item and kind is not NODES:
        path = kind.path(metadata["name"], namespace=namespace, subresource="status")
        client.merge_patch(path, {"status": item["status"]}, manager="benchmark-status")
