"""Checks one cluster for due reclaims, and writes them directly if Pulumi has not acted in time."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.declaration.model import Cluster, Declaration
from slackwater.engine.handoff import Handoff
from slackwater.errors import SlackwaterError
from slackwater.kube.api.read import Reader, read_cluster, read_state
from slackwater.kube.state import ClusterState, Snapshot, Unreachable
from slackwater.kube.tide_pools import TIDE_POOL_CRDS
from slackwater.mid.node_metrics import NODE_METRICS
from slackwater.plan.model import ClusterPlan
from slackwater.plan.reclaim_only import narrowed, plan_reclaim_only, reclaim_lines, was_applied_to
from slackwater.tide.drain_check import has_demand
from slackwater.tide.planner import LOAN_KINDS, OPTIONAL_KINDS, TIDE_KINDS
from slackwater.tide.state.pools import read_pool_state
from slackwater.watch import metrics
from slackwater.watch.cache import PodCache, listen_for_demand
from slackwater.watch.dependencies import Dependencies
from slackwater.watch.log import LogReporter, logging_errors
from slackwater.writers.controls import write_reclaim_only

PATIENCE = 30.0
"""Seconds that Pulumi is given. A copy that does not lead waits twice as long, in case the leader is stuck."""
_SECONDS_BETWEEN_CHECKS = 2.0
# Pods are refused in bursts, and one reclaim should serve them all.
_SECONDS_FOR_A_BURST = 0.3
_SECONDS_FOR_EXTRAS = 3
_SECONDS_FRESH = 2
# Only what a reclaim needs, so that a fault in any other kind cannot keep a node lent.
_KINDS = (*(kind for kind in TIDE_KINDS if kind not in (*LOAN_KINDS, *OPTIONAL_KINDS)), TIDE_POOL_CRDS)

log = logging.getLogger(__name__)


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
        deps: Dependencies,
    ) -> None:
        self._deps, self._clock = deps, deps.clock
        self.due_since: float | None = None
        self.last_check: ReclaimCheck | None = None
        self._cluster, self._declaration, self._is_leader, self._period = cluster, declaration, is_leader, period
        self._alarm, self._hurry, self._went_direct = alarm, hurry, went_direct
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._served_at, self._pods_wait, self._long_waits = 0.0, False, set[str]()
        self.reader = PodCache(cluster.context, self._stopped, deps).read
        metrics.DUE.labels(cluster.name).set_function(self._seconds_due)
        metrics.DIRECT.labels(cluster.name)
        deps.start_thread(self._loop)
        deps.start_thread(partial(listen_for_demand, cluster.context, self.wake, self._stopped, deps))

    def wake(self) -> None:
        self._woken.set()

    def served(self) -> None:
        """Note that Pulumi has applied the reclaim that was due."""
        self._served_at, self.due_since, self.last_check = self._clock.monotonic(), None, None

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        metrics.forget_cluster(self._cluster.name)

    def _seconds_due(self) -> float:
        return self._clock.monotonic() - since if (since := self.due_since) else 0

    def _loop(self) -> None:
        pause = self._period
        while True:
            woken = self._clock.wait(self._woken, pause)
            if self._clock.wait(self._stopped, _SECONDS_FOR_A_BURST):
                return
            self._woken.clear()
            began = self._clock.monotonic()
            if woken or self.due_since or self._is_leader():
                with logging_errors():
                    self.check()
            else:
                metrics.WAITING.remove_by_labels({"cluster": self._cluster.name})
            # Demand that had a place at the first check may have lost it since, so check again soon.
            soon = max(_SECONDS_BETWEEN_CHECKS, self._clock.monotonic() - began)
            pause = min(soon, self._period) if woken or self.due_since else self._period
            if self._pods_wait:  # a refusal or a grace period may run out, and no watch tells of that
                pause = min(pause, 5 * soon)

    def check(self) -> None:
        began, name = self._clock.monotonic(), self._cluster.name
        try:
            check = check_for_reclaims(self._declaration(), {name: self.reader}, self._deps)
        except SlackwaterError:
            metrics.REACHABLE.labels(name).set(0)
            self.due_since = None
            raise
        reclaim_only = check.reclaim_only.plan
        metrics.REACHABLE.labels(name).set(1)
        metrics.record_cluster(name, reclaim_only, check.snapshot)
        self._pods_wait = has_demand(check.snapshot.reachable[name])
        for long_wait in sorted((waits := set(reclaim_only.long_waits())) - self._long_waits):
            log.warning(long_wait)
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
        elif (waited := self._seconds_due()) >= PATIENCE * (1 if self._is_leader() else 2):
            _require_marks(check, name)
            for line in lines:
                log.info(f"without Pulumi, which has had {waited:.0f}s: {line}")
            self._reclaim_directly(reclaim_only.clusters[name])

    def _reclaim_directly(self, reclaim_only: ClusterPlan) -> None:
        metrics.DIRECT.labels(self._cluster.name).inc()
        self._went_direct.set()
        pools = [pool.goal for pool in reclaim_only.pools.values()]
        mid = reclaim_only.mid.goal if reclaim_only.mid else None
        write_reclaim_only(self._deps.new_client(self._cluster.context), pools, mid, LogReporter())


class ReclaimCheck(NamedTuple):
    reclaim_only: Handoff
    snapshot: Snapshot
    ended: float

    def is_fresh(self, now: float) -> bool:
        return now - self.ended < _SECONDS_FRESH


def check_for_reclaims(declaration: Declaration, readers: Mapping[str, Reader], deps: Dependencies) -> ReclaimCheck:
    """Plan reclaims for the clusters in `readers`. One whose NodeMetrics cannot be read, or come late, keeps its Mid.

    A reclaim likewise goes ahead without the kinds that only make it more precise.
    """
    declaration = narrowed(declaration, readers)
    threads = ThreadPoolExecutor()
    read_metrics = partial(
        read_cluster, health_timeout=declaration.health_timeout, ask_health=False, clients=deps.new_client
    )
    clusters = declaration.clusters
    reads = {
        each.name: threads.submit(read_metrics, each.context, [NODE_METRICS]) for each in clusters if each.colocation
    }
    optional = {each.name: threads.submit(_read_optional_kinds, each.context, deps) for each in clusters if each.pools}
    threads.shutdown(wait=False)
    states = dict(deps.read_live(declaration, kinds=_KINDS, readers=readers, ask_health=False).clusters)
    done = wait([*reads.values(), *optional.values()], _SECONDS_FOR_EXTRAS).done

    def merge(name: str, read: Future[ClusterState | Unreachable] | None) -> bool:
        state, extra = states[name], read.result() if read in done else None
        if isinstance(state, ClusterState) and isinstance(extra, ClusterState):
            states[name] = ClusterState({**state.objects, **extra.objects})
            return True
        return False

    kept = []
    for cluster in clusters:
        merge(cluster.name, optional.get(cluster.name))
        has_metrics = merge(cluster.name, reads.get(cluster.name))
        kept.append(cluster if has_metrics else replace(cluster, colocation=None))
    declaration, snapshot = replace(declaration, clusters=tuple(kept)), Snapshot(clusters=states)
    plan = plan_reclaim_only(declaration, snapshot, deps.clock.now())
    return ReclaimCheck(Handoff(declaration, plan), snapshot, deps.clock.monotonic())


def _read_optional_kinds(context: str, deps: Dependencies) -> ClusterState | Unreachable:
    try:
        return read_state(deps.shared_client(context), OPTIONAL_KINDS)
    except SlackwaterError as error:
        return Unreachable(str(error))


def _require_marks(check: ReclaimCheck, name: str) -> None:
    """Pulumi may have failed because the context now leads to another cluster."""
    state, stack = check.snapshot.reachable[name], check.reclaim_only.plan.stack
    if not was_applied_to(state, stack=stack):
        raise SlackwaterError(
            f"cluster {name} has no mark of the stack {stack}, so nothing is written there without Pulumi; "
            "check the kubeconfig, or run `slackwater reclaim --all`"
        )


def _pods_wait_for_a_join(check: ReclaimCheck, name: str) -> bool:
    """Whether pods wait while a pool has a node without a role, such as an autoscaler's. Only a full run gives one."""
    (declaration, plan), state = check.reclaim_only, check.snapshot.reachable[name]
    if not has_demand(state):
        return False
    pools = (pool for cluster in declaration.clusters for pool in cluster.pools)
    states = (read_pool_state(pool, state.nodes, stack=plan.stack, now=plan.now) for pool in pools)
    return any(node.was is None for each in states for node in each.pool_nodes)
