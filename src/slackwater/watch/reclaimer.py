"""Plans one cluster's reclaims and Mid withdrawals from its cache, and writes them at once.

It uses the provider's own writers and no Pulumi, so neither git, the state backend nor a lock can delay a reclaim. The
next update records what was written.
"""

import dataclasses
import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from slackwater.declaration.model import Cluster, Declaration, Part
from slackwater.errors import SlackwaterError
from slackwater.kube.api.clock import Clock
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES, Kind
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.mid.node_metrics import NODE_METRICS
from slackwater.mid.plan import MidPlan
from slackwater.mid.planner import own_shortages, plan_mid
from slackwater.mid.shortage import Lack
from slackwater.observe.live import RECLAIM_KINDS, LiveCluster, is_new_demand
from slackwater.plan.planner import due_reclaims, withdrawals_of
from slackwater.plan.reclaim_only import due_lines
from slackwater.tide.drain_check import has_demand
from slackwater.tide.model.leases import describe_pause
from slackwater.tide.model.marks import selects_any
from slackwater.tide.model.plan import Action, PoolPlan
from slackwater.tide.model.pods import is_admitted
from slackwater.tide.state.index import ClusterIndex
from slackwater.watch import metrics
from slackwater.watch.clusters import Clusters, Identities
from slackwater.watch.drains import OpenDrains
from slackwater.watch.log import LogReporter
from slackwater.watch.mid_guard import SECONDS_BETWEEN_READS, MidGuard
from slackwater.watch.savings import Savings
from slackwater.watch.status import ClusterStatus, pool_statuses
from slackwater.watch.work_queue import Task, WorkQueue
from slackwater.writers.controls import write_reclaim_only
from slackwater.writers.progress import NodeEvent, record_events

STANDBY_PATIENCE = 5.0
"""The seconds for which a copy that does not lead leaves a reclaim to the leader."""
# A refusal or a grace period may run out while a pod waits, and no event tells of that.
_RECHECK_SECONDS = 5.0
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 10.0
_SECONDS_TO_SEE_A_WRITE = 0.5
# Events would compete with the rest of a burst's reclaims, and with the scheduler's bindings.
_SECONDS_BEFORE_EVENTS = 2.0
# After other events than a new waiting pod, a check waits at least so many seconds, and so many times its own cost.
_REST_WHILE_PODS_WAIT, _REST_OTHERWISE = (0.05, 1), (2.0, 20)
# A check that is this late counts as a reclaim that is due, since nothing says that none is.
_SECONDS_UNTIL_LATE = 5.0
# The forecast looks only minutes ahead, so a longer period would miss a rise.
_SECONDS_BETWEEN_FORECASTS = 60.0
_MID_KINDS = (NODES, LEASES, NAMESPACES)

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shared:
    """What all reclaimers have from the watcher."""

    queue: WorkQueue
    clusters: Clusters
    identities: Identities
    clock: Clock
    period: float
    declaration: Callable[[], Declaration]
    is_leader: Callable[[], bool]
    run_early: Task
    """Brings the next full run forward."""
    drain_progressed: Task
    wrote: Task
    """Has the next full run record a write."""


class Reclaimer:
    def __init__(self, name: str, context: str, shared: Shared) -> None:
        self._name = name
        self._context = context
        self._shared = shared
        self._clock = shared.clock
        self._status = ClusterStatus()
        self._live: LiveCluster | None = None
        self._due_since: dict[Task, float] = {}
        self._next_whole_check = self._clock.monotonic()
        """Until then, and while no pod waits, a check only ends drains."""
        self._last_check = self._clock.monotonic()
        """When a check last made its plan, or found that the cluster cannot be read."""
        self._unchecked_demand_at = math.inf
        self._unproven_demand_at = math.inf
        self._pods_wait = False
        self._cost = 0.0
        self._failures = 0
        self._long_waits: set[str] = set()
        self._news: set[str] = set()
        self._events: deque[NodeEvent] = deque()
        self._recording = threading.Lock()
        self._stopped = False
        self._listening = ExitStack()
        self._guard = MidGuard(name, shared.clock)
        self.drains = OpenDrains(shared.declaration().stack, shared.clock, shared.drain_progressed)
        metrics.DIRECT.labels(name)
        shared.queue.add(self.reclaim)
        shared.queue.add(self.withdraw)

    def status(self) -> ClusterStatus:
        return dataclasses.replace(
            self._status,
            seconds_due=self._seconds_due(),
            fences_overdue=self.drains.seconds_overdue(self._clock.now()),
            mid=self._guard.status,
        )

    def stop(self) -> None:
        self._stopped = True
        self.record_events()
        self._listening.close()
        metrics.forget_cluster(self._name)

    def reclaim(self) -> None:
        """Check the pools. Guard rails alone count once a period, so that a rollout's surge ends no offline work."""
        if cluster := self._declared():
            self._shared.queue.add(self.reclaim, after=self._shared.period)
            try:
                self._reclaim(cluster)
                self._failures = 0
            except Exception:
                self._failures = min(self._failures + 1, 16)
                self._shared.queue.add(self.reclaim, after=self._retry_seconds())
                raise

    def withdraw(self) -> None:
        """Withdraw Mid from the nodes whose measurements have gone stale, and evict where no koordlet would."""
        if not (cluster := self._declared()):
            return
        shared, is_guarded = self._shared, cluster.has_mid_from_prometheus
        shared.queue.add(self.withdraw, after=min(shared.period, SECONDS_BETWEEN_READS if is_guarded else math.inf))
        if not is_guarded:
            self._guard.rest()
        if not cluster.colocation:
            return
        # This task has its own thread, so no reclaim waits for Prometheus.
        usage = shared.clusters.usage.fresh(cluster)
        live = shared.clusters.get(self._context)
        declaration = shared.declaration()
        kinds = (*_MID_KINDS, PODS if is_guarded else NODE_METRICS)
        state = live.cache.glance(kinds).observed(usage=usage)
        mid = plan_mid(cluster, state, stack=declaration.stack, now=self._clock.now())
        if mid and _may_write(declaration, mid, state, is_guarded=is_guarded):
            # A cache that had fallen behind would make every NodeMetric look stale, and hide the last evictions.
            state = live.cache.read(kinds).observed(usage=usage)
            mid = plan_mid(cluster, state, stack=declaration.stack, now=self._clock.now())
        # A standby that cannot reach Prometheus must not undo the work of a leader that can.
        is_blind = usage and usage.fault and not shared.is_leader()
        try:
            self._write(self.withdraw, live, state, {}, None if is_blind else withdrawals_of(declaration, mid, state))
        finally:
            if mid and is_guarded:
                self._relieve(live, state, mid, is_observed=Part.MID in declaration.observe_only)

    def record_events(self) -> None:
        """Post the Events of the reclaims that have been written."""
        with self._recording:
            if self._live and self._events:
                events = [self._events.popleft() for _ in range(len(self._events))]
                record_events(self._live.client, events, LogReporter())

    def _relieve(self, live: LiveCluster, state: ClusterState, mid: MidPlan, *, is_observed: bool) -> None:
        shortages, patience = own_shortages(mid, state, only_marked=is_observed), 0.0
        if not self._shared.is_leader():
            # The leader may remember more history, and so predict otherwise. It also reads at other moments.
            shortages = {node: each for node, each in shortages.items() if each.lack is Lack.MEMORY}
            patience = SECONDS_BETWEEN_READS + STANDBY_PATIENCE
        cuts, due = self._guard.check(mid, shortages, state.usage, patience=patience)
        if cuts or due:
            self._shared.identities.require(self._name, state)
            if cuts:
                self._shared.wrote()
            self._guard.relieve(live.client, state, replace(mid.goal, pending=cuts), due)

    def _record_later(self, events: Iterable[NodeEvent]) -> None:
        self._events.extend(events)
        self._shared.queue.add(self.record_events, after=_SECONDS_BEFORE_EVENTS)

    def _reclaim(self, cluster: Cluster) -> None:
        began = self._clock.monotonic()
        try:
            live = self._shared.clusters.get(self._context)
            self._listen_to(live)
            state, pools = self._plan(live, cluster)
        except SlackwaterError:
            self._status = dataclasses.replace(self._status, is_reachable=False)
            self._last_check = self._clock.monotonic()
            raise
        self._last_check = self._clock.monotonic()
        is_whole = self._pods_wait or began >= self._next_whole_check
        due = pools if is_whole else {name: _only_drains_ending(pool) for name, pool in pools.items()}
        try:
            if is_whole:
                self._next_whole_check = began
            if self._write(self.reclaim, live, state, due, None):
                self._await_writes(live, state, due)
            if is_whole and self.reclaim not in self._due_since:
                longest = _SECONDS_BETWEEN_FORECASTS if cluster.prometheus else math.inf
                self._next_whole_check = began + min(self._shared.period, longest)
        finally:
            self._report(cluster, state, pools)
        if self._next_whole_check > began:
            self._shared.queue.add(self.reclaim, after=self._next_whole_check - self._clock.monotonic())
        if self._pods_wait:
            self._shared.queue.add(self.reclaim, after=max(_RECHECK_SECONDS, 5 * self._cost))
        self._check_the_watches(live)

    def _plan(self, live: LiveCluster, cluster: Cluster) -> tuple[ClusterState, dict[str, PoolPlan]]:
        declaration = self._shared.declaration()
        history = self._shared.clusters.histories.known(cluster)
        began = self._clock.monotonic()

        def plan(state: ClusterState, index: ClusterIndex) -> tuple[ClusterState, dict[str, PoolPlan]]:
            started = self._clock.monotonic()
            # Set first, so that an event during the planning is not taken for an unimportant one.
            self._pods_wait = has_demand(state)
            pools = due_reclaims(declaration, cluster, state.observed(history=history), self._clock.now(), index)
            self._cost = self._clock.monotonic() - started
            return state, pools

        planned = live.plan(plan)
        if self._unchecked_demand_at <= began:
            self._unchecked_demand_at = math.inf
        return planned

    def _check_the_watches(self, live: LiveCluster) -> None:
        """A pod that still waits may do so because a watch has died in silence, and the plan has missed a node."""
        if not self._pods_wait:
            self._unproven_demand_at = math.inf
        elif self._clock.monotonic() - self._unproven_demand_at >= _RECHECK_SECONDS:
            live.cache.request_proof(RECLAIM_KINDS, since=self._unproven_demand_at)
            self._unproven_demand_at = math.inf

    def _write(
        self, task: Task, live: LiveCluster, state: ClusterState, pools: Mapping[str, PoolPlan], mid: MidPlan | None
    ) -> bool:
        if not (lines := list(due_lines(self._name, pools.values(), mid))):
            self._due_since.pop(task, None)
            return False
        waited = self._clock.monotonic() - self._due_since.setdefault(task, self._clock.monotonic())
        if not self._shared.is_leader() and waited < STANDBY_PATIENCE:
            self._shared.queue.add(task, after=STANDBY_PATIENCE - waited)
            return False
        result = "failed"
        try:
            self._shared.identities.require(self._name, state)
            for line in lines:
                log.info(line)
            self._shared.wrote()
            write_reclaim_only(live.client, pools.values(), mid, LogReporter(), live, self._record_later)
            metrics.DIRECT.labels(self._name).inc()
            del self._due_since[task]
            result = "ok"
        finally:
            metrics.RUNS.labels("retreat", result).inc()  # the documented label
        return True

    def _await_writes(self, live: LiveCluster, state: ClusterState, pools: Mapping[str, PoolPlan]) -> None:
        """Wait for the cache to show what was written, or the next check would plan the same again."""
        nodes, pods = live.cache.informer(NODES).objects, live.cache.informer(PODS).objects
        before = state.by_key(NODES)
        steps = [step for pool in pools.values() for step in pool.goal.pending]
        written = [before[step.node] for step in steps if not (step.admits and step.action is Action.WRITE)]
        awaited = ((state.by_key(PODS)[key], step.node) for step in steps for key in step.admits)
        admitted = [pod for pod, node in awaited if not is_admitted(pod, node)]
        ended = [pod for pool in pools.values() for move in pool.moves for pod in move.evicts]

        def is_shown() -> bool:
            running = (pod for key in ended if (pod := pods.get(key)) and not pod.metadata.deletion_timestamp)
            unchanged = any(nodes.get(node.name) is node for node in written)
            unchanged |= any(pods.get(pod.key) is pod for pod in admitted)
            return not (unchanged or any(running))

        if not live.cache.wait_until(is_shown, _SECONDS_TO_SEE_A_WRITE):
            live.cache.confirm((NODES, PODS), since=self._clock.monotonic())

    def _report(self, cluster: Cluster, state: ClusterState, pools: Mapping[str, PoolPlan]) -> None:
        is_paused = describe_pause(state) is not None
        self._status = ClusterStatus(is_reachable=True, is_paused=is_paused, pools=pool_statuses(state, pools))
        waits = {f"{self._name}: pool {name}: {each}" for name, pool in pools.items() for each in pool.waiting}
        for long_wait in sorted(waits - self._long_waits):
            log.warning(long_wait)
        # Only a full run can make room for pods that no reclaim serves, or give a role to a node that an autoscaler has
        # added for them.
        known = {node for pool in pools.values() for node in pool.nodes}
        others = (node for node in state.nodes if node.name not in known) if self._pods_wait and pools else ()
        news = {node.name for node in others if any(selects_any(pool, [node]) for pool in cluster.pools)}
        news.update(warning for pool in pools.values() if self._pods_wait for warning in pool.warnings)
        if news - self._news:
            self._shared.run_early()
        self._long_waits = waits
        self._news = news

    def _hear(self, kind: Kind[Any], _: str, old: object, new: object) -> None:
        if kind is LEASES or not (kind in RECLAIM_KINDS or kind is DEPLOYMENTS):
            return
        least, factor = _REST_WHILE_PODS_WAIT if self._pods_wait else _REST_OTHERWISE
        rest = max(least, factor * self._cost)
        if is_new_demand(kind, old, new):
            rest = 0
            now = self._clock.monotonic()
            self._unchecked_demand_at = min(self._unchecked_demand_at, now)
            self._unproven_demand_at = min(self._unproven_demand_at, now)
        self._shared.queue.add(self.reclaim, after=max(rest, self._retry_seconds()))

    def _listen_to(self, live: LiveCluster) -> None:
        """A cluster gets a new cache when its context changes."""
        if live is not self._live:
            self._listening.close()
            self._listening.enter_context(live.listening(self._hear))
            self._listening.enter_context(live.listening(self._guard.hear))
            with live.cache.lock:
                self.drains.start_from(live.cache)
                self._listening.enter_context(live.listening(self.drains.hear))
            shared = self._shared
            savings = Savings(
                self._name,
                live,
                stack=shared.declaration().stack,
                queue=shared.queue,
                clock=self._clock,
                is_leader=shared.is_leader,
            )
            self._listening.callback(savings.close)
            self._live = live

    def _declared(self) -> Cluster | None:
        clusters = () if self._stopped else self._shared.declaration().clusters
        return next((each for each in clusters if (each.name, each.context) == (self._name, self._context)), None)

    def _retry_seconds(self) -> float:
        return min(_RETRY_SECONDS * 2.0 ** (self._failures - 1), _LONGEST_RETRY_SECONDS) if self._failures else 0

    def _seconds_due(self) -> float:
        """It depends on no check having ended, so it also rises while the reclaimer is stuck."""
        now = self._clock.monotonic()
        owed_since = min(self._unchecked_demand_at, self._last_check + self._shared.period)
        late = [owed_since] if now - owed_since > _SECONDS_UNTIL_LATE else []
        return now - min([*self._due_since.copy().values(), *late], default=now)


def _only_drains_ending(pool: PoolPlan) -> PoolPlan:
    """Keep the steps that take off a fence or put back a surged pod, which end no offline work."""
    steps = tuple(step for step in pool.goal.pending if step.action is Action.UNFENCE)
    return replace(pool, moves=(), goal=replace(pool.goal, pending=steps))


def _may_write(declaration: Declaration, mid: MidPlan, state: ClusterState, *, is_guarded: bool) -> bool:
    due = withdrawals_of(declaration, mid, state)
    if due and due.goal.pending:
        return True
    return is_guarded and bool(own_shortages(mid, state, only_marked=Part.MID in declaration.observe_only))
