"""Reads a stack's snapshot, from its clusters or from a folder, and saves one."""

import json
import re
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.yaml.documents import read_text
from slackwater.errors import SlackwaterError
from slackwater.federation.members.inventory import declared_scopes
from slackwater.federation.members.member import id_of, member_kinds
from slackwater.federation.members.roster import membership
from slackwater.federation.model.kinds import HOST_KINDS
from slackwater.federation.model.plan import Address
from slackwater.history.csv_file import read_csv, write_csv
from slackwater.history.reader import HistoryReader, UsageReader
from slackwater.history.usage_file import read_usage, write_usage
from slackwater.kube.api.client import Client, ClientFactory
from slackwater.kube.api.discovery import Discovery
from slackwater.kube.api.read import Reader, concurrently, read_cluster, read_state
from slackwater.kube.files import load_state, save_state
from slackwater.kube.history import History
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.kube.listings import LISTINGS
from slackwater.kube.objects import Kind, Time
from slackwater.kube.quotas import QUOTAS
from slackwater.kube.state import ClusterState, Snapshot, Unreachable, if_healthy
from slackwater.kube.tide_pools import TIDE_POOL_CRDS
from slackwater.kube.usage import Usage
from slackwater.mid.planner import MID_KINDS
from slackwater.observe.digests import with_declared_digests, with_public_digests
from slackwater.observe.listings import Discoveries, with_listings, with_saved_listings
from slackwater.tide.drain_check import has_demand
from slackwater.tide.model.leases import watch_lease
from slackwater.tide.planner import TIDE_KINDS

_HOST_FILE, _HEADER_FILE, _HISTORY_FILE, _USAGE_FILE = "_host.json", "_snapshot.json", "_history.csv", "_usage.json"
CONCURRENT_READS = 64

DueCheck = Callable[[Declaration, Snapshot, datetime], bool]


class _Header(msgspec.Struct):
    time: Time
    faults: dict[str, str] = {}
    """Why a cluster's history could not be read."""


def read_live(
    declaration: Declaration,
    *,
    reader: Reader = read_state,
    clients: ClientFactory = Client,
    discoveries: Discoveries = Discovery,
    history: HistoryReader | None = None,
    usage: UsageReader | None = None,
    is_reclaim_due: DueCheck = lambda *_: False,
    forgotten: Collection[str] = (),
) -> Snapshot:
    """Read all clusters at once. One that fails is recorded as unreachable; if all do, that is an error.

    Pass readers of Prometheus to keep what they have read from one call to the next. A caller that will make reclaims
    passes `is_reclaim_due`, so that none waits for Prometheus. The `forgotten` members are not contacted.
    """
    history = history or HistoryReader()
    usage = usage or UsageReader()
    for cluster in declaration.clusters:
        history.start(cluster)
        usage.start(cluster)
    while True:
        began = time.monotonic()
        snapshot = _read_clusters(declaration, reader, clients, discoveries, forgotten)
        # A large cluster's week takes minutes. Reading the clusters again keeps the plan fresh, and shows new demand.
        if whole := _with_what_prometheus_has(declaration, snapshot, history, usage, is_reclaim_due, since=began):
            return whole


def _with_what_prometheus_has(
    declaration: Declaration,
    snapshot: Snapshot,
    history: HistoryReader,
    usage: UsageReader,
    is_reclaim_due: DueCheck,
    *,
    since: float,
) -> Snapshot | None:
    """Wait for half a minute at most, and not if a reclaim is due. Return `None` if it is worth waiting once more."""
    states = snapshot.reachable
    # A pod that no reclaim serves may wait for days, so demand alone must not cut short the read that Mid needs.
    is_due = cache(lambda: is_reclaim_due(declaration, snapshot, datetime.now(UTC)))
    is_urgent = cache(lambda: any(map(has_demand, states.values())) or is_due())
    is_complete = True
    clusters = dict(snapshot.clusters)
    for cluster in declaration.clusters:
        if state := states.get(cluster.name):
            past = history.latest(cluster.name, since=since, is_urgent=is_urgent)
            is_complete &= usage.wait(cluster, since=since, is_urgent=is_due)
            measured = _with_heartbeat(usage.latest(cluster), state, stack=declaration.stack)
            clusters[cluster.name] = state.observed(history=past, usage=measured)
    return replace(snapshot, clusters=clusters) if is_complete else None


def _with_heartbeat(usage: Usage | None, state: ClusterState, *, stack: str) -> Usage | None:
    lease = state.by_key(LEASES).get(f"{OUR_NAMESPACE}/{watch_lease(stack)}")
    return msgspec.structs.replace(usage, watched_at=lease.spec.renew_time) if usage and lease else usage


def _read_clusters(
    declaration: Declaration,
    reader: Reader,
    clients: ClientFactory,
    discoveries: Discoveries,
    forgotten: Collection[str],
) -> Snapshot:
    read = partial(read_cluster, health_timeout=declaration.health_timeout, reader=reader, clients=clients)
    read_member = with_listings(reader, declaration, discoveries)
    with ThreadPoolExecutor(CONCURRENT_READS) as threads:
        host = declaration.host_context
        host_read = threads.submit(read, host, HOST_KINDS) if host else None
        reads = {
            each.name: threads.submit(read, each.context, kinds_to_read(declaration, each), reader=read_member)
            for each in declaration.clusters
        }
    clusters = {name: future.result() for name, future in reads.items()}
    snapshot = Snapshot(clusters=clusters, host=if_healthy(host_read.result()) if host_read else None)
    if not snapshot.reachable:
        causes = (f"{name}: {fault.cause}" for name, fault in snapshot.unreachable.items())
        raise SlackwaterError("no cluster is reachable\n  " + "\n  ".join(causes))

    def read_departed(name: str, address: Address) -> ClusterState | Unreachable:
        kinds = member_kinds(declaration, Cluster(name=name, context=address.context))
        return _if_same_cluster(if_healthy(read(address.context, kinds, reader=read_member)), address)

    former = membership(declaration, snapshot.reachable).departed
    names = sorted(former.keys() - forgotten)
    states = concurrently(lambda name: read_departed(name, former[name]), names)
    return replace(snapshot, departed=dict(zip(names, states, strict=True))) if names else snapshot


def _if_same_cluster(state: ClusterState | Unreachable, address: Address) -> ClusterState | Unreachable:
    if isinstance(state, ClusterState) and address.cluster_id not in ("", id_of(state)):
        return Unreachable(f"its context {address.context} now leads to another cluster")
    return state


def load_snapshot(declaration: Declaration, folder: Path, *, base: Declaration | None = None) -> Snapshot:
    """The secret values of `base` are taken to be the ones that were applied."""

    def load(subject: str, file: str, kinds: Sequence[Kind[Any]]) -> ClusterState | Unreachable:
        if not (folder / file).is_file():
            raise SlackwaterError(f"the snapshot has no file for {subject}: {folder / file} is missing")
        return load_state(folder / file, kinds)

    clusters = {
        cluster.name: load(
            f"the cluster {cluster.name}",
            f"{cluster.name}.json",
            (*kinds_to_read(declaration, cluster), QUOTAS, LISTINGS),
        )
        for cluster in declaration.clusters
    }
    host = load("the host", _HOST_FILE, HOST_KINDS) if declaration.host_context else None
    header = _load_header(folder / _HEADER_FILE)
    faults = header.faults if header else {}
    history_file = folder / _HISTORY_FILE
    histories = read_csv(history_file, list(clusters), may_lack_them=True).clusters if history_file.is_file() else {}
    usages = read_usage(folder / _USAGE_FILE) if (folder / _USAGE_FILE).is_file() else {}
    scopes = declared_scopes(declaration)
    for name, state in clusters.items():
        if isinstance(state, ClusterState):
            listed = with_saved_listings(folder / f"{name}.json", state, scopes, declaration)
            clusters[name] = listed.observed(history=histories.get(name) or faults.get(name), usage=usages.get(name))
    snapshot = Snapshot(clusters=clusters, host=host, taken_at=header.time if header else None)

    departed: dict[str, ClusterState | Unreachable] = {}
    for name, address in membership(declaration, snapshot.reachable).departed.items():
        if _is_file_name(name) and (file := folder / f"{name}.json").is_file():
            kinds = (*member_kinds(declaration, Cluster(name=name, context=address.context)), LISTINGS)
            departed[name] = _if_same_cluster(load_state(file, kinds), address)
    return with_declared_digests(replace(snapshot, departed=departed), declaration, *([base] if base else []))


def _is_file_name(member: str) -> bool:
    """A departed member's name comes from a cluster, and not from fleet.yaml."""
    return re.fullmatch(r"[a-zA-Z0-9][-\w.]*", member) is not None


def _load_header(path: Path) -> _Header | None:
    """A snapshot that kubectl or an earlier release made has none."""
    try:
        return msgspec.json.decode(read_text(path, str(path)), type=_Header) if path.is_file() else None
    except msgspec.DecodeError as error:
        raise SlackwaterError(f"{path}:1: {error}") from error


def locate(value: object, folder: Path) -> str:
    """Find a value's `file:line` in a snapshot. Quantities are parsed lazily, so their errors have no position."""
    written = json.dumps(value, ensure_ascii=False).encode()
    for file in sorted(folder.glob("*.json")):
        before, found, _ = file.read_bytes().partition(written)
        if found:
            return f"{file}:{len(before.splitlines())}"
    return str(folder)


def save_snapshot(snapshot: Snapshot, declaration: Declaration, folder: Path, *, now: datetime) -> None:
    snapshot = with_public_digests(snapshot, declaration)
    folder.mkdir(parents=True, exist_ok=True)
    departed = {name: state for name, state in snapshot.departed.items() if _is_file_name(name)}
    for name, state in (*snapshot.clusters.items(), *departed.items()):
        save_state(folder / f"{name}.json", state)
    if snapshot.host is not None:
        save_state(folder / _HOST_FILE, snapshot.host)
    read = {name: state.history for name, state in snapshot.reachable.items()}
    faults = {name: fault for name, fault in read.items() if isinstance(fault, str)}
    (folder / _HEADER_FILE).write_bytes(msgspec.json.encode(_Header(now, faults)) + b"\n")
    (folder / _HISTORY_FILE).unlink(missing_ok=True)
    if histories := {name: history for name, history in read.items() if isinstance(history, History)}:
        write_csv(folder / _HISTORY_FILE, histories)
    (folder / _USAGE_FILE).unlink(missing_ok=True)
    if usages := {name: state.usage for name, state in snapshot.reachable.items() if state.usage}:
        write_usage(folder / _USAGE_FILE, usages)


def kinds_to_read(declaration: Declaration, cluster: Cluster) -> tuple[Kind[Any], ...]:
    # Read tide's and Mid's kinds even where neither is declared. A snapshot may be planned with a later declaration,
    # which would take a missing kind to mean that there are no PodDisruptionBudgets.
    return tuple(dict.fromkeys([*TIDE_KINDS, TIDE_POOL_CRDS, *MID_KINDS, *member_kinds(declaration, cluster)]))
