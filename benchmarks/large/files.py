"""The large cluster as a stack and a snapshot, kept in the cache folder."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import platformdirs
from filelock import FileLock
from ruamel.yaml import YAML

from benchmarks.large import nodes, pods
from benchmarks.large.layout import App, Machine, lay_out
from benchmarks.large.metadata import NOW

STACK = "large"
CLUSTER = "east"

_RAILS_OFF = {
    "minOnlineNodes": 0,
    "headroom": "0%",
    "surviveNodeLoss": False,
    "evictSoleReplicas": True,
    "cooldown": "0s",
    "maxDrainsPerRun": "100%",
}
_POOL = {
    "apiVersion": "tide.katalyst.kubewharf.io/v1alpha1",
    "kind": "TideNodePool",
    "metadata": {"name": "general"},
    "spec": {"nodeConfigs": {"nodeSelector": {"pool": "general"}}},
}
_COLOCATION = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "slo-controller-config", "namespace": "koordinator-system"},
    "data": {"colocation-config": '{"enable": true, "degradeTimeMinutes": 600}'},
}
_POLICY = {
    "apiVersion": "core.kubeadmiral.io/v1alpha1",
    "kind": "ClusterPropagationPolicy",
    "metadata": {"name": "by-capacity"},
    "spec": {"schedulingMode": "Divide"},
}


def project(size: int, *, managed_fields: bool = True) -> Path:
    """A folder with `stacks/` and `snapshot/`, for a cluster of `size` nodes. It is made once."""
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    name = f"{size}{'' if managed_fields else '-unmanaged'}-{hashlib.sha256(sources).hexdigest()[:8]}"
    folder = platformdirs.user_cache_path("slackwater") / "benchmarks" / name
    (folder / "snapshot").mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not snapshot_file(folder).exists():
            machines, apps = lay_out(size)
            write_stack(folder, federated=declared(apps))
            _write_list(folder / "partial", items(machines, apps), managed_fields=managed_fields)
            (folder / "partial").rename(snapshot_file(folder))
    return folder


def snapshot_file(folder: Path) -> Path:
    return folder / "snapshot" / f"{CLUSTER}.json"


def declared(apps: list[App]) -> list[App]:
    """The tenth of the Deployments that the stack declares too, so that the third planner has work."""
    return [app for app in apps if app.kind == "Deployment"][::10]


def items(machines: list[Machine], apps: list[App], *, now: str = NOW) -> Iterator[dict]:
    yield from map(nodes.node, machines)
    yield from (pods.pod(app, index) for app in apps for index in range(len(app.hosts)))
    yield from (pods.budget(app) for app in apps if app.budget)
    yield from (pods.running_deployment(app) for app in apps if app.kind == "Deployment")
    yield from (nodes.node_metric(machine, now=now) for machine in machines)
    yield from map(nodes.cnr, machines)


def write_stack(folder: Path, *, federated: Sequence[App] = (), **rails: object) -> None:
    """One cluster with a pool of all its nodes, Mid and Katalyst's plugin, and the guard rails off."""
    cluster = {"manifests": ["cluster.yaml"], "resourcePlugins": ["node.katalyst.kubewharf.io"]}
    fleet = {"clusters": {CLUSTER: cluster}, "workloads": ["workloads.yaml"], "tide": _RAILS_OFF | rails}
    deployments = [pods.deployment(app) for app in federated]
    for deployment in deployments:
        deployment["metadata"]["labels"] = {"kubeadmiral.io/cluster-propagation-policy-name": "by-capacity"}
    files = {
        "fleet.yaml": [fleet | {"adopt": [f"{app.namespace}/{app.name}" for app in federated]}],
        "cluster.yaml": [_POOL, _COLOCATION],
        "workloads.yaml": [_POLICY, *deployments],
    }
    (folder / "stacks" / STACK).mkdir(parents=True, exist_ok=True)
    for name, documents in files.items():
        YAML().dump_all(documents, folder / "stacks" / STACK / name)


def _write_list(path: Path, objects: Iterator[dict], *, managed_fields: bool) -> None:
    """With kubectl's order of keys, but not its indentation, which would treble the file and flatter our memory."""
    with path.open("wb") as file:
        file.write(b'{"apiVersion":"v1","items":[')
        for index, item in enumerate(objects):
            if not managed_fields:
                item["metadata"].pop("managedFields", None)
            file.write(b",\n" if index else b"\n")
            file.write(msgspec.json.encode(item, order="sorted"))
        file.write(b'\n],"kind":"List","metadata":{"resourceVersion":""}}\n')
