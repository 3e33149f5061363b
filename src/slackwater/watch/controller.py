"""Starts the watcher's tasks, and schedules its full runs."""

import gc
import logging
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from slackwater.declaration.model import Declaration
from slackwater.engine.runner import Engine
from slackwater.errors import SlackwaterError
from slackwater.watch import metrics
from slackwater.watch.clusters import Clusters, Identities
from slackwater.watch.dependencies import REAL, Dependencies
from slackwater.watch.election import Election, lease_contexts
from slackwater.watch.log import log_to_stderr, logging_errors
from slackwater.watch.reclaimer import Reclaimer, Shared
from slackwater.watch.reconciler import Reconciler
from slackwater.watch.source import Source
from slackwater.watch.status import Status
from slackwater.watch.work_queue import WorkQueue

_SECONDS_UNTIL_STALLED = 120
_HOUSEKEEPING_SECONDS = 60
_SECONDS_BETWEEN_EARLY_RUNS = 5
_SECONDS_FOR_AN_UPDATE_TO_END = 10
_SECONDS_BEYOND_A_DRAIN = 1800
_SECONDS_TO_END_A_RUN = 120

log = logging.getLogger(__name__)


class Watcher:
    def __init__(self, source: Source, *, period: float, organization: str = "", deps: Dependencies = REAL) -> None:
        log_to_stderr()
        source.fetch()
        self.queue = WorkQueue(deps.clock)
        self._period = period
        self._organization = organization
        self._deps = deps
        self._clock = deps.clock
        self._election = Election(source.stack, period=period, clock=deps.clock, clients=deps.shared_client)
        self._clusters = Clusters(deps, self._election.hear)
        first = source.newest_readable(self._clusters.can_open)
        self._reconciler = Reconciler(source, self._election, first, self._clusters, organization, deps)
        self._identities = Identities(source.stack, self._engine, deps.clock)
        self._shared = Shared(
            queue=self.queue,
            clusters=self._clusters,
            identities=self._identities,
            clock=deps.clock,
            period=period,
            declaration=self._declaration,
            is_leader=lambda: self._election.is_leader,
            run_early=self._run_early,
            drain_progressed=lambda: self.queue.add(self._carry_on_drains),
            wrote=self._reconciler.state_is_behind.set,
        )
        self._reclaimers: dict[tuple[str, str], Reclaimer] = {}
        self._expiries: dict[str, datetime] = {}
        self._stopping = threading.Event()
        self._done = threading.Event()
        self._running = threading.Lock()
        self._run_began = self._clock.monotonic()
        self._last_run = self._clock.monotonic()
        self._last_round = self._clock.monotonic()
        self._led = False
        metrics.GAUGES.status = self.status

    def status(self) -> Status:
        """It takes no lock, so it answers whatever is stuck."""
        return Status(
            is_leader=self._election.is_leader,
            runs=self._reconciler.status,
            clusters={name: reclaimer.status() for (name, _), reclaimer in self._reclaimers.copy().items()},
            credential_expiries=self._expiries,
        )

    def is_healthy(self) -> bool:
        """Whether the election loop runs. Failed runs do not count: a restart fixes none and interrupts reclaims."""
        return self._clock.monotonic() - self._last_round < _SECONDS_UNTIL_STALLED

    def stop(self) -> None:
        self._stopping.set()
        self.queue.close()

    def start(self) -> None:
        """Queue the first tasks."""
        log.info(f"watching the stack {self._declaration().stack} as {self._election.identity}")
        self.hold_round()
        self._start_reclaimers()
        self.queue.add(self._keep_house)
        self.queue.add(self._collect_garbage, after=_HOUSEKEEPING_SECONDS)
        self.queue.add(self._full_run)

    def run(self) -> None:
        self.start()
        elector = threading.Thread(target=self._election_loop, daemon=True)
        elector.start()
        try:
            self.queue.run(self._deps.start_thread)
        finally:
            self._stopping.set()
            for reclaimer in list(self._reclaimers.values()):
                reclaimer.record_events()
            if not self._running.acquire(timeout=_SECONDS_TO_END_A_RUN):  # a drain needs the caches to end
                log.warning("the full run has not ended; the next one tidies up after it")
            self._clusters.keep_only(())
            self._done.set()
            self._election.woken.set()
            elector.join(_SECONDS_UNTIL_STALLED)
            self._election.resign(self._contexts())
            log.info("stopped")

    def hold_round(self) -> None:
        with logging_errors():
            self._election.hold_round(self._contexts())
        self._last_round = self._clock.monotonic()
        if self._election.is_leader != self._led:
            self._led = not self._led
            log.info("leading" if self._led else "standing by")
            self.queue.add(self._full_run)

    def _election_loop(self) -> None:
        """Not a task, since the Lease must be held until the last task has ended."""
        election = self._election
        while True:
            self._clock.wait(election.woken, election.next_round - self._clock.monotonic())
            election.woken.clear()
            if self._done.is_set():
                return
            self.hold_round()

    def _full_run(self) -> None:
        self._run_began = self._clock.monotonic()
        retry_seconds = None
        try:
            with logging_errors():
                self._reconciler.follow()
            self._start_reclaimers()
            if self._election.is_leader and not self._stopping.is_set():
                retry_seconds = self._reconcile()
            self._start_reclaimers()
        finally:
            self._last_run = self._clock.monotonic()
            # A back-off holds back only what has failed, so each period still looks for a new commit or change.
            self.queue.add(
                self._full_run, after=min(self._period, math.inf if retry_seconds is None else retry_seconds)
            )
            self._carry_on_drains()

    def _reconcile(self) -> float | None:
        drains = (pool.rails.drain_timeout for cluster in self._declaration().clusters for pool in cluster.pools)
        deadline = self._clock.monotonic() + max(drains, default=0) + _SECONDS_BEYOND_A_DRAIN
        with self._running:
            return self._reconciler.reconcile(lambda: self._must_stop(deadline))

    def _run_early(self) -> None:
        """Bring the next full run forward, unless it would only be rejected again."""
        if not self._reconciler.status.rejection:
            self.queue.add(self._full_run, after=self._last_run + _SECONDS_BETWEEN_EARLY_RUNS - self._clock.monotonic())

    def _carry_on_drains(self) -> None:
        """A drain that is running sees its replacements itself, unless they become ready just as it ends."""
        since = max(self._last_run - _SECONDS_FOR_AN_UPDATE_TO_END, self._run_began)
        reclaimers = self._reclaimers.copy().values()
        if not self._running.locked() and any(reclaimer.drains.can_go_on(since=since) for reclaimer in reclaimers):
            self._run_early()

    def _must_stop(self, deadline: float) -> bool:
        return self._stopping.is_set() or not self._election.is_leader or self._clock.monotonic() > deadline

    def _keep_house(self) -> None:
        self.queue.add(self._keep_house, after=min(self._period, _HOUSEKEEPING_SECONDS))
        clusters = self._declaration().clusters
        self._identities.refresh(unless_known=[each.name for each in clusters if each.pools or each.colocation])
        with logging_errors():
            self._expiries = self._read_expiries()
        self._reconciler.prune_history()

    def _read_expiries(self) -> dict[str, datetime]:
        expiries = {}
        for context in self._all_contexts():
            with suppress(SlackwaterError):  # the reads report a context that cannot be used
                if expiry := self._deps.new_client(context).credential_expiry:
                    expiries[context] = expiry
        return expiries

    def _collect_garbage(self) -> None:
        """The collector is tuned to run seldom, and each failed request leaves a cycle that holds its buffers."""
        self.queue.add(self._collect_garbage, after=_HOUSEKEEPING_SECONDS)
        gc.collect()

    def _start_reclaimers(self) -> None:
        clusters = self._declaration().clusters
        wanted = {(cluster.name, cluster.context) for cluster in clusters if cluster.pools or cluster.colocation}
        for key in self._reclaimers.keys() - wanted:
            self._reclaimers.pop(key).stop()
        for key in wanted - self._reclaimers.keys():
            self._reclaimers[key] = Reclaimer(*key, self._shared)
        # Only the leader reads the other clusters.
        self._clusters.keep_only(self._all_contexts() if self._led else [context for _, context in wanted])

    def _engine(self, should_stop: Callable[[], bool]) -> Engine:
        return self._deps.engine(self._reconciler.good.project, self._organization, should_stop)

    def _declaration(self) -> Declaration:
        return self._reconciler.good.declaration

    def _all_contexts(self) -> list[str]:
        declaration = self._declaration()
        return [each for each in (declaration.host_context, *(each.context for each in declaration.clusters)) if each]

    def _contexts(self) -> list[str]:
        return lease_contexts(self._declaration())
