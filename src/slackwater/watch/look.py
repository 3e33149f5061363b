"""Reads no more than a retreat needs, so that a fault in any other kind cannot keep a node lent."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from slackwater import tide
from slackwater.declaration.model import Declaration
from slackwater.handoff import Handoff
from slackwater.kube.client import Client, ClusterError
from slackwater.kube.live import Reader, read_if_healthy
from slackwater.kube.objects import Kind
from slackwater.kube.state import ClusterState, Snapshot, Unreachable
from slackwater.kube.tide_pools import TIDE_POOL_CRDS
from slackwater.mid import NODE_METRICS
from slackwater.reading import read_live
from slackwater.retreat import narrowed, plan_retreat

_KINDS = (*(kind for kind in tide.KINDS if kind not in tide.FOR_LOANS), TIDE_POOL_CRDS)
_SECONDS_FOR_METRICS = 3
_SECONDS_FRESH = 2


class Look(NamedTuple):
    retreat: Handoff
    snapshot: Snapshot
    ended: float

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.ended < _SECONDS_FRESH


def take_look(declaration: Declaration, readers: Mapping[str, Reader]) -> Look:
    """At the clusters that `readers` names. One whose NodeMetrics cannot be read, or come late, keeps its Mid."""
    declaration = narrowed(declaration, readers)
    threads = ThreadPoolExecutor()
    reads: dict[str, Future[ClusterState | Unreachable]] = {
        each.name: threads.submit(
            read_if_healthy, each.context, [NODE_METRICS], health_timeout=declaration.health_timeout
        )
        for each in declaration.clusters
        if each.colocation
    }
    threads.shutdown(wait=False)
    states = dict(
        read_live(declaration, kinds=_KINDS, readers={name: _lenient(read) for name, read in readers.items()}).clusters
    )
    done = wait(reads.values(), _SECONDS_FOR_METRICS).done
    kept = []
    for cluster in declaration.clusters:
        state, read = states[cluster.name], reads.get(cluster.name)
        if read in done and isinstance(state, ClusterState) and isinstance(metrics := read.result(), ClusterState):
            states[cluster.name] = ClusterState({**state.objects, **metrics.objects})
            kept.append(cluster)
        else:
            kept.append(replace(cluster, colocation=None))
    declaration, snapshot = replace(declaration, clusters=tuple(kept)), Snapshot(clusters=states)
    return Look(
        Handoff(declaration, plan_retreat(declaration, snapshot, datetime.now(UTC))), snapshot, time.monotonic()
    )


def _lenient(read: Reader) -> Reader:
    def lenient(client: Client, kind: Kind[Any]) -> Sequence[Any] | None:
        try:
            return read(client, kind)
        except ClusterError:
            if kind not in tide.FOR_PRECISION:
                raise
            return None

    return lenient
