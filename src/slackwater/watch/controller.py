"""Starts the watcher's tasks, and schedules its full runs."""

import gc
import logging
import threading
from collections.abc import Callable

from slackwater.declaration.model import Declaration
from slackwater.engine.runner import Engine, StoppedError
from slackwater.plan.namesakes import NAMESAKE
from slackwater.watch import metrics
from slackwater.watch.clusters import Clusters, Identities
from slackwater.watch.dependencies import REAL, Dependencies
from slackwater.watch.election import SECONDS_BETWEEN_ROUNDS, Election
from slackwater.watch.log import log_error, log_to_stderr, logging_errors
from slackwater.watch.reclaimer import Reclaimer, Shared
from slackwater.watch.reconciler import Reconciler, RejectedError
from slackwater.watch.source import Source
from slackwater.watch.work_queue import WorkQueue

_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 5.0, 300.0
_SECONDS_UNTIL_STALLED = 120
_HOUSEKEEPING_SECONDS = 60
_SECONDS_BETWEEN_HURRIED_RUNS = 5
_SECONDS_BEYOND_A_DRAIN = 1800

log = logging.getLogger(__name__)


def back_off(failures: int) -> float:
    return min(_FIRST_BACK_OFF * 2.0 ** min(failures - 1, 16), _LONGEST_BACK_OFF)


class Watcher:
    def __init__(self, source: Source, *, period: float, organization: str = "", deps: Dependencies = REAL) -> None:
        log_to_stderr()
        source.fetch()
        self._period, self._organization, self._deps, self._clock = period, organization, deps, deps.clock
        self.queue, self._clusters = WorkQueue(deps.clock), Clusters(deps)
        self._election = Election(source.stack, clock=deps.clock, clients=deps.shared_client)
        first = source.newest_readable()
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
            hurry=self._hurry,
            wrote=self._reconciler.state_is_behind.set,
        )
        self._reclaimers: dict[tuple[str, str], Reclaimer] = {}
        self._stopping, self._done, self._running = threading.Event(), threading.Event(), threading.Lock()
        self._failures, self._rejection, self._last_run = 0, "", self._clock.monotonic()
        self._last_round, self._led = self._clock.monotonic(), False
        metrics.LEADER.set_function(lambda: self._election.is_leader)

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
        elector = threading.Thread(target=self._election_loop)
        elector.start()
        try:
            self.queue.run(self._deps.start_thread)
        finally:
            self._stopping.set()
            for reclaimer in list(self._reclaimers.values()):
                reclaimer.record_events()
            with self._running:  # a drain needs the caches to take its fences off
                self._clusters.keep_only(())
            self._done.set()
            elector.join()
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
        began = self._clock.monotonic()
        while not self._clock.wait(self._done, began + SECONDS_BETWEEN_ROUNDS - self._clock.monotonic()):
            began = self._clock.monotonic()
            self.hold_round()

    def _full_run(self) -> None:
        pause = self._period
        try:
            with logging_errors():
                self._reconciler.follow()
            self._start_reclaimers()
            with self._running:
                if self._election.is_leader and not self._stopping.is_set():
                    pause = self._reconcile()
            self._start_reclaimers()
        finally:
            self._last_run = self._clock.monotonic()
            self.queue.add(self._full_run, after=pause)

    def _reconcile(self) -> float:
        """Return the seconds until the next run."""
        drains = (pool.rails.drain_timeout for cluster in self._declaration().clusters for pool in cluster.pools)
        deadline = self._clock.monotonic() + max(drains, default=0) + _SECONDS_BEYOND_A_DRAIN
        earlier_rejection, self._rejection = self._rejection, ""
        try:
            self._reconciler.reconcile(lambda: self._must_stop(deadline))
            self._failures = 0
        except StoppedError as error:
            log.info(str(error))
            return min(self._period, _FIRST_BACK_OFF)
        except RejectedError as error:
            if NAMESAKE in str(error):  # another repository has a stack of this name, and needs the same Lease
                self._election.abstain(_LONGEST_BACK_OFF)
            metrics.REJECTED.set(1)
            if str(error) != earlier_rejection:
                log.error(f"only reclaims and Mid withdrawals go on, by the last good declaration: {error}")
            self._rejection = str(error)
        except Exception as error:
            self._failures += 1
            log_error(error)
            log.info(f"trying again in {back_off(self._failures):g}s")
            return back_off(self._failures)
        return self._period

    def _hurry(self) -> None:
        """Bring the next full run forward, unless it would only fail again."""
        if not (self._failures or self._rejection):
            self.queue.add(
                self._full_run, after=self._last_run + _SECONDS_BETWEEN_HURRIED_RUNS - self._clock.monotonic()
            )

    def _must_stop(self, deadline: float) -> bool:
        return self._stopping.is_set() or not self._election.is_leader or self._clock.monotonic() > deadline

    def _keep_house(self) -> None:
        self.queue.add(self._keep_house, after=min(self._period, _HOUSEKEEPING_SECONDS))
        clusters = self._declaration().clusters
        self._identities.refresh(unless_known=[each.name for each in clusters if each.pools or each.colocation])
        with logging_errors():
            metrics.record_expiries(self._all_contexts(), self._deps.new_client)
        self._reconciler.prune_history()

    def _collect_garbage(self) -> None:
        """The collector is tuned to run seldom, and each failed request leaves a cycle that holds its buffers."""
        self.queue.add(self._collect_garbage, after=_HOUSEKEEPING_SECONDS)
        gc.collect()

    def _start_reclaimers(self) -> None:
        wanted = {(each.name, each.context) for each in self._declaration().clusters if each.pools or each.colocation}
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
        """The clusters that hold the Lease."""
        clusters = self._declaration().clusters
        lenders = [each.context for each in clusters if each.pools] or [each.context for each in clusters]
        # Mid's come last, so that a change of midSource does not change which cluster decides the election.
        return list(dict.fromkeys([*lenders, *(each.context for each in clusters if each.has_mid_from_prometheus)]))
