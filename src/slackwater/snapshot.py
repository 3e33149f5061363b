"""Reads a stack's snapshot, from its clusters or from a folder, and saves one."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.federation.members.member import member_kinds
from slackwater.federation.model.kinds import HOST_KINDS
from slackwater.kube.api.client import Client, ClientFactory
from slackwater.kube.api.read import Reader, read_cluster, read_state
from slackwater.kube.files import load_state, save_state
from slackwater.kube.objects import Kind
from slackwater.kube.state import ClusterState, Snapshot, Unreachable, if_healthy
from slackwater.kube.tide_pools import TIDE_POOL_CRDS
from slackwater.mid.planner import MID_KINDS
from slackwater.tide.planner import TIDE_KINDS

_HOST_FILE = "_host.json"
CONCURRENT_READS = 64


def read_live(declaration: Declaration, *, reader: Reader = read_state, clients: ClientFactory = Client) -> Snapshot:
    """Read all clusters at once. One that fails is recorded as unreachable; if all do, that is an error."""
    read = partial(read_cluster, health_timeout=declaration.health_timeout, reader=reader, clients=clients)
    with ThreadPoolExecutor(CONCURRENT_READS) as threads:
        host = declaration.host_context
        host_read = threads.submit(read, host, HOST_KINDS) if host else None
        reads = {
            each.name: threads.submit(read, each.context, kinds_to_read(declaration, each))
            for each in declaration.clusters
        }
    clusters = {name: future.result() for name, future in reads.items()}
    snapshot = Snapshot(clusters=clusters, host=if_healthy(host_read.result()) if host_read else None)
    if not snapshot.reachable:
        causes = (f"{name}: {fault.cause}" for name, fault in snapshot.unreachable.items())
        raise SlackwaterError("no cluster is reachable\n  " + "\n  ".join(causes))
    return snapshot


def load_snapshot(declaration: Declaration, folder: Path) -> Snapshot:
    def load(subject: str, file: str, kinds: Sequence[Kind[Any]]) -> ClusterState | Unreachable:
        if not (folder / file).is_file():
            raise SlackwaterError(f"the snapshot has no file for {subject}: {folder / file} is missing")
        return load_state(folder / file, kinds)

    clusters = {
        cluster.name: load(f"the cluster {cluster.name}", f"{cluster.name}.json", kinds_to_read(declaration, cluster))
        for cluster in declaration.clusters
    }
    host = load("the host", _HOST_FILE, HOST_KINDS) if declaration.host_context else None
    return Snapshot(clusters=clusters, host=host)


def locate(value: object, folder: Path) -> str:
    """Find a value's `file:line` in a snapshot. Quantities are parsed lazily, so their errors have no position."""
    written = json.dumps(value, ensure_ascii=False).encode()
    for file in sorted(folder.glob("*.json")):
        before, found, _ = file.read_bytes().partition(written)
        if found:
            return f"{file}:{len(before.splitlines())}"
    return str(folder)


def save_snapshot(snapshot: Snapshot, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, state in snapshot.clusters.items():
        save_state(folder / f"{name}.json", state)
    if snapshot.host is not None:
        save_state(folder / _HOST_FILE, snapshot.host)


def kinds_to_read(declaration: Declaration, cluster: Cluster) -> tuple[Kind[Any], ...]:
    # Read tide's and Mid's kinds even where neither is declared. A snapshot may be planned with a later declaration,
    # which would take a missing kind to mean that there are no PodDisruptionBudgets.
    return tuple(dict.fromkeys([*TIDE_KINDS, TIDE_POOL_CRDS, *MID_KINDS, *member_kinds(declaration, cluster)]))
