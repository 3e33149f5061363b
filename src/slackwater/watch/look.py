"""Reads no more than a retreat needs, so that a fault in any other kind cannot keep a node lent."""

import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from slackwater import tide
from slackwater.declaration.model import Declaration
from slackwater.errors import SlackwaterError
from slackwater.handoff import Handoff
from slackwater.kube.live import Reader, read_cluster, read_state
from slackwater.kube.state import ClusterState, Snapshot, Unreachable
from slackwater.kube.tide_pools import TIDE_POOL_CRDS
from slackwater.mid import NODE_METRICS
from slackwater.reading import read_live
from slackwater.retreat import narrowed, plan_retreat
from slackwater.writers.member_clients import client_for

_KINDS = (*(kind for kind in tide.KINDS if kind not in (*tide.FOR_LOANS, *tide.FOR_PRECISION)), TIDE_POOL_CRDS)
_SECONDS_FOR_EXTRAS = 3
_SECONDS_FRESH = 2


class Look(NamedTuple):
    retreat: Handoff
    snapshot: Snapshot
    ended: float

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.ended < _SECONDS_FRESH


def take_look(declaration: Declaration, readers: Mapping[str, Reader]) -> Look:
    """At the clusters that `readers` names. One whose NodeMetrics cannot be read, or come late, keeps its Mid.

    A reclaim likewise goes ahead without the kinds that only make it more precise.
    """
    declaration = narrowed(declaration, readers)
    threads = ThreadPoolExecutor()
    reads: dict[str, Future[ClusterState | Unreachable]] = {
        each.name: threads.submit(
            read_cluster, each.context, [NODE_METRICS], health_timeout=declaration.health_timeout, ask_health=False
        )
        for each in declaration.clusters
        if each.colocation
    }
    precise = {
        each.name: threads.submit(_read_for_precision, each.context) for each in declaration.clusters if each.pools
    }
    threads.shutdown(wait=False)
    states = dict(read_live(declaration, kinds=_KINDS, readers=readers, ask_health=False).clusters)
    done = wait([*reads.values(), *precise.values()], _SECONDS_FOR_EXTRAS).done
    for name, extra in precise.items():
        if (
            extra in done
            and isinstance(state := states[name], ClusterState)
            and isinstance(more := extra.result(), ClusterState)
        ):
            states[name] = ClusterState({**state.objects, **more.objects})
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


def _read_for_precision(context: str) -> ClusterState | Unreachable:
    try:
        return read_state(client_for(context), tide.FOR_PRECISION)
    except SlackwaterError as error:
        return Unreachable(str(error))
