"""The watcher's main loop. A due reclaim always goes first, and cancels a full run that is in its way."""

import logging
import threading
from collections.abc import Collection

from slackwater.declaration.model import Declaration
from slackwater.engine.runner import LockedError, StoppedError
from slackwater.plan.namesakes import NAMESAKE
from slackwater.watch import metrics
from slackwater.watch.dependencies import REAL, Dependencies
from slackwater.watch.election import SECONDS_BETWEEN_ROUNDS, Election
from slackwater.watch.log import log_error, log_to_stderr, logging_errors
from slackwater.watch.reclaimer import PATIENCE, ReclaimCheck, Reclaimer, check_for_reclaims
from slackwater.watch.reconciler import Reconciler, RejectedError
from slackwater.watch.source import Source

_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 5.0, 300.0
_SECONDS_TO_TRY_THE_LOCK = 0.5
_SECONDS_UNTIL_STALLED = 120
_HOUSEKEEPING_SECONDS = 60
_SECONDS_BEYOND_A_DRAIN = 1800

log = logging.getLogger(__name__)


def back_off(failures: int) -> float:
    return min(_FIRST_BACK_OFF * 2.0 ** min(failures - 1, 16), _LONGEST_BACK_OFF)


class Watcher:
    def __init__(self, source: Source, *, period: float, organization: str = "", deps: Dependencies = REAL) -> None:
        log_to_stderr()
        source.fetch()
        self._period, self._deps, self._clock = period, deps, deps.clock
        self._election = Election(source.stack, clock=deps.clock, clients=deps.shared_client)
        self._reconciler = Reconciler(source, self._election, source.newest_readable(), organization, deps)
        self.reclaimers: dict[tuple[str, str], Reclaimer] = {}
        self._left_to_reclaimer: dict[str, float] = {}
        self._woken, self._stopping, self._done = threading.Event(), threading.Event(), threading.Event()
        self._next_run, self._failures, self._rejection = 0.0, 0, ""
        self._last_round, self._led = self._clock.monotonic(), False
        metrics.LEADER.set_function(lambda: self._election.is_leader)

    def is_healthy(self) -> bool:
        """Whether the election loop runs. Failed runs do not count: a restart fixes none and interrupts reclaims."""
        return self._clock.monotonic() - self._last_round < _SECONDS_UNTIL_STALLED

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def run(self) -> None:
        log.info(f"watching the stack {self._declaration().stack} as {self._election.identity}")
        self.hold_round()
        elector = threading.Thread(target=self._election_loop)
        elector.start()
        self._deps.start_thread(self._housekeeping_loop)
        try:
            while not self._stopping.is_set():
                self._clock.wait(self._woken, self.step())
                self._woken.clear()
        finally:
            for reclaimer in self.reclaimers.values():
                reclaimer.stop()
            self._done.set()
            elector.join()
            self._election.resign(self._contexts())
            log.info("stopped")

    def step(self) -> float:
        """Do what is most urgent, and return the seconds until there may be more."""
        if self._election.is_leader and (due := self._due()):
            return self._reclaim_only(due)
        if self._clock.monotonic() >= self._next_run:
            self._next_run = self._clock.monotonic() + self._period
            with logging_errors():
                self._reconciler.follow()
            self._start_reclaimers()
            if self._election.is_leader and not self._due():
                self._reconcile()
                self._start_reclaimers()
        return max(self._next_run - self._clock.monotonic(), 0)

    def _reclaim_only(self, due: dict[str, float]) -> float:
        deadline = self._clock.monotonic() + PATIENCE
        try:
            handoff = self._check_clusters(due).reclaim_only
            self._reconciler.reclaim_only(handoff, lambda: self._must_stop(deadline))
        except Exception as error:
            log_error(error)
            # Another run's drain sees the same demand, and lets go of the lock within moments.
            if isinstance(error, LockedError) and self._clock.monotonic() - max(due.values()) < PATIENCE:
                return _SECONDS_TO_TRY_THE_LOCK
            self._left_to_reclaimer |= due
        else:
            for (name, _), reclaimer in self.reclaimers.items():
                if name in due:
                    reclaimer.served()
        return 0

    def _check_clusters(self, clusters: Collection[str]) -> ReclaimCheck:
        """Reuse a reclaimer's check that has only just ended, since a large cluster takes seconds to read."""
        reclaimers = {name: reclaimer for (name, _), reclaimer in self.reclaimers.items() if name in clusters}
        checks = [reclaimer.last_check for reclaimer in reclaimers.values()]
        if len(checks) == 1 and checks[0] and checks[0].is_fresh(self._clock.monotonic()):
            return checks[0]
        readers = {name: reclaimer.reader for name, reclaimer in reclaimers.items()}
        return check_for_reclaims(self._declaration(), readers, self._deps)

    def _hurry(self) -> None:
        """Bring the next full run forward, unless it would only fail again."""
        if not (self._failures or self._rejection):
            self._next_run = 0
            self._woken.set()

    def _reconcile(self) -> None:
        drains = (pool.rails.drain_timeout for cluster in self._declaration().clusters for pool in cluster.pools)
        deadline = self._clock.monotonic() + max(drains, default=0) + _SECONDS_BEYOND_A_DRAIN
        earlier_rejection, self._rejection = self._rejection, ""
        try:
            self._reconciler.reconcile(lambda: self._must_stop(deadline) or bool(self._due()))
        except StoppedError as error:
            log.info(str(error))
            self._next_run = self._clock.monotonic() + min(self._period, _FIRST_BACK_OFF)
        except RejectedError as error:
            if NAMESAKE in str(error):  # another repository has a stack of this name, and needs the same Lease
                self._election.abstain(_LONGEST_BACK_OFF)
            metrics.REJECTED.set(1)
            if str(error) != earlier_rejection:
                log.error(f"only reclaims and Mid withdrawals go on, by the last good declaration: {error}")
            self._rejection = str(error)
        except Exception as error:
            self._failures += 1
            self._next_run = self._clock.monotonic() + back_off(self._failures)
            log_error(error)
            log.info(f"trying again in {back_off(self._failures):g}s")
        else:
            self._failures, self._next_run = 0, self._clock.monotonic() + self._period

    def _due(self) -> dict[str, float]:
        """By cluster, when each reclaim became due that Pulumi has not tried yet."""
        since = {name: reclaimer.due_since for (name, _), reclaimer in self.reclaimers.items()}
        return {name: at for name, at in since.items() if at and at != self._left_to_reclaimer.get(name)}

    def _must_stop(self, deadline: float) -> bool:
        return self._stopping.is_set() or not self._election.is_leader or self._clock.monotonic() > deadline

    def _declaration(self) -> Declaration:
        return self._reconciler.good.declaration

    def _contexts(self) -> list[str]:
        clusters = self._declaration().clusters
        return [each.context for each in clusters if each.pools] or [each.context for each in clusters]

    def _start_reclaimers(self) -> None:
        wanted = {
            (each.name, each.context): each for each in self._declaration().clusters if each.pools or each.colocation
        }
        for key in self.reclaimers.keys() - wanted.keys():
            self.reclaimers.pop(key).stop()
        for key in wanted.keys() - self.reclaimers.keys():
            self.reclaimers[key] = Reclaimer(
                wanted[key],
                declaration=self._declaration,
                is_leader=lambda: self._election.is_leader,
                period=self._period,
                alarm=self._woken,
                hurry=self._hurry,
                went_direct=self._reconciler.state_is_behind,
                deps=self._deps,
            )
            self.reclaimers[key].wake()

    def _election_loop(self) -> None:
        began = self._clock.monotonic()
        while not self._clock.wait(self._done, began + SECONDS_BETWEEN_ROUNDS - self._clock.monotonic()):
            began = self._clock.monotonic()
            self.hold_round()

    def _housekeeping_loop(self) -> None:
        """On a thread of its own, since a credential program or a bucket may be slow."""
        while True:
            declaration = self._declaration()
            with logging_errors():
                contexts = (declaration.host_context, *(each.context for each in declaration.clusters))
                metrics.record_expiries(filter(None, contexts), self._deps.new_client)
            with logging_errors():
                self._reconciler.prune_history()
            if self._clock.wait(self._stopping, min(self._period, _HOUSEKEEPING_SECONDS)):
                return

    def hold_round(self) -> None:
        with logging_errors():
            self._election.hold_round(self._contexts())
        self._last_round = self._clock.monotonic()
        if self._election.is_leader != self._led:
            self._led = not self._led
            log.info("leading" if self._led else "standing by")
            self._next_run = 0
            self._woken.set()
