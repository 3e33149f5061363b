"""Keeps watch over one cluster, and reclaims there by itself when Pulumi has not.

Reads no more than a retreat needs, so that a fault in any other kind cannot keep a node lent.
"""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.declaration.model import Cluster, Declaration
from slackwater.engine.handoff import Handoff
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client, client_for
from slackwater.kube.api.read import Reader, read_cluster, read_state
from slackwater.kube.state import ClusterState, Snapshot, Unreachable
from slackwater.kube.tide_pools import TIDE_POOL_CRDS
from slackwater.mid.node_metrics import NODE_METRICS
from slackwater.plan.model import ClusterPlan
from slackwater.plan.reclaim_only import narrowed, plan_reclaim_only, reclaim_lines, was_applied_to
from slackwater.snapshot import read_live
from slackwater.tide.drain_check import has_demand
from slackwater.tide.planner import LOAN_KINDS, OPTIONAL_KINDS, TIDE_KINDS
from slackwater.tide.state.pools import read_pool_state
from slackwater.watch import metrics
from slackwater.watch.cache import PodCache, listen_for_demand
from slackwater.watch.log import LogReporter, log, surviving
from slackwater.writers.controls import write_reclaim_only

_KINDS = (*(kind for kind in TIDE_KINDS if kind not in (*LOAN_KINDS, *OPTIONAL_KINDS)), TIDE_POOL_CRDS)
_SECONDS_FOR_EXTRAS = 3
_SECONDS_FRESH = 2


class ReclaimCheck(NamedTuple):
    reclaim_only: Handoff
    snapshot: Snapshot
    ended: float

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.ended < _SECONDS_FRESH


def check_for_reclaims(declaration: Declaration, readers: Mapping[str, Reader]) -> ReclaimCheck:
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
    return ReclaimCheck(
        Handoff(declaration, plan_reclaim_only(declaration, snapshot, datetime.now(UTC))), snapshot, time.monotonic()
    )


def _read_for_precision(context: str) -> ClusterState | Unreachable:
    try:
        return read_state(client_for(context), OPTIONAL_KINDS)
    except SlackwaterError as error:
        return Unreachable(str(error))


PATIENCE = 30.0
"""Seconds that Pulumi is given. A copy that does not lead waits twice as long, in case the leader is stuck."""
_SECONDS_BETWEEN_LOOKS = 2.0
# Pods are refused in bursts, and one reclaim should serve them all.
_SECONDS_FOR_A_BURST = 0.3


class Reclaimer:
    """It has threads of its own, so no other cluster, no git remote and no Pulumi run can hold it up."""

    def __init__(
        self,
        cluster: Cluster,
        *,
        declaration: Callable[[], Declaration],
        is_leader: Callable[[], bool],
        period: float,
        alarm: threading.Event,
        hurry: Callable[[], None],
        went_direct: threading.Event,
    ) -> None:
        self.due_since: float | None = None
        self.last_check: ReclaimCheck | None = None
        self._cluster, self._declaration, self._is_leader, self._period = cluster, declaration, is_leader, period
        self._alarm, self._hurry, self._went_direct = alarm, hurry, went_direct
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._served_at, self._pods_wait, self._long_waits = 0.0, False, set[str]()
        self.reader = PodCache(cluster.context, self._stopped).read
        metrics.DUE.labels(cluster.name).set_function(lambda: time.monotonic() - (self.due_since or time.monotonic()))
        metrics.DIRECT.labels(cluster.name)
        threading.Thread(target=self._keep_watch, daemon=True).start()
        threading.Thread(
            target=listen_for_demand, args=[cluster.context, self.wake, self._stopped], daemon=True
        ).start()

    def wake(self) -> None:
        self._woken.set()

    def served(self) -> None:
        """What was due has been done."""
        self._served_at, self.due_since, self.last_check = time.monotonic(), None, None

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        metrics.forget_cluster(self._cluster.name)

    def _keep_watch(self) -> None:
        rest = self._period
        while True:
            woken = self._woken.wait(rest)
            if self._stopped.wait(_SECONDS_FOR_A_BURST):
                return
            self._woken.clear()
            began = time.monotonic()
            if woken or self.due_since or self._is_leader():
                with surviving():
                    self._check()
            else:
                metrics.WAITING.remove_by_labels({"cluster": self._cluster.name})
            # Demand that had a place at the first look may have lost it since, so a second look follows.
            soon = max(_SECONDS_BETWEEN_LOOKS, time.monotonic() - began)
            rest = min(soon, self._period) if woken or self.due_since else self._period
            if self._pods_wait:  # a refusal or a grace period may run out, and no watch tells of that
                rest = min(rest, 5 * soon)

    def _check(self) -> None:
        began, name = time.monotonic(), self._cluster.name
        try:
            check = check_for_reclaims(self._declaration(), {name: self.reader})
        except SlackwaterError:
            metrics.REACHABLE.labels(name).set(0)
            self.due_since = None
            raise
        reclaim_only = check.reclaim_only.plan
        metrics.REACHABLE.labels(name).set(1)
        metrics.record_cluster(name, reclaim_only, check.snapshot)
        self._pods_wait = has_demand(check.snapshot.reachable[name])
        for long_wait in sorted((waits := set(reclaim_only.long_waits())) - self._long_waits):
            log(f"warning: {long_wait}")
        self._long_waits = waits
        lines = list(reclaim_lines(reclaim_only))
        self.last_check = check if began > self._served_at else None
        if not lines:
            self.due_since = None
            if _pods_wait_for_a_join(check, name):
                self._hurry()
        elif self.due_since is None and began > self._served_at:
            self.due_since = began
            self._alarm.set()
        elif (since := self.due_since) and time.monotonic() - since >= PATIENCE * (1 if self._is_leader() else 2):
            _refuse_a_stranger(check, name)
            for line in lines:
                log(f"without Pulumi, which has had {time.monotonic() - since:.0f}s: {line}")
            self._go_direct(reclaim_only.clusters[name])

    def _go_direct(self, reclaim_only: ClusterPlan) -> None:
        metrics.DIRECT.labels(self._cluster.name).inc()
        self._went_direct.set()
        pools = [pool.goal for pool in reclaim_only.pools.values()]
        write_reclaim_only(
            Client(self._cluster.context), pools, reclaim_only.mid.goal if reclaim_only.mid else None, LogReporter()
        )


def _refuse_a_stranger(check: ReclaimCheck, name: str) -> None:
    """Pulumi may have failed because the context now leads to another cluster."""
    state, stack = check.snapshot.reachable[name], check.reclaim_only.plan.stack
    if not was_applied_to(state, stack=stack):
        raise SlackwaterError(
            f"cluster {name} has no mark of the stack {stack}, so nothing is written there without Pulumi; "
            "check the kubeconfig, or run `slackwater reclaim --all`"
        )


def _pods_wait_for_a_join(check: ReclaimCheck, name: str) -> bool:
    """As when an autoscaler has added a node for them. Only a full run gives it a role."""
    (declaration, plan), state = check.reclaim_only, check.snapshot.reachable[name]
    if not has_demand(state):
        return False
    pools = (pool for cluster in declaration.clusters for pool in cluster.pools)
    drafts = (read_pool_state(pool, state.nodes, stack=plan.stack, now=plan.now) for pool in pools)
    return any(member.was is None for draft in drafts for member in draft.pool_nodes)
