"""Decides what runs when. A retreat always goes first, and cancels a run that is in its way."""

import threading
import time
from collections.abc import Collection

from slackwater.declaration.model import Declaration
from slackwater.engine.runner import LockedError, StoppedError
from slackwater.plan.namesakes import NAMESAKE
from slackwater.watch import metrics
from slackwater.watch.election import SECONDS_BETWEEN_ROUNDS, Election
from slackwater.watch.log import log, log_error, surviving
from slackwater.watch.reclaimer import PATIENCE, ReclaimCheck, Reclaimer, check_for_reclaims
from slackwater.watch.reconciler import Reconciler, RejectedError
from slackwater.watch.source import Source

_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 5.0, 300.0
_SECONDS_TO_TRY_THE_LOCK = 0.5
_SECONDS_UNTIL_STALLED = 120
_SECONDS_BETWEEN_CHORES = 60
_SECONDS_BEYOND_A_DRAIN = 1800


def back_off(failures: int) -> float:
    return min(_FIRST_BACK_OFF * 2.0 ** min(failures - 1, 16), _LONGEST_BACK_OFF)


class Watcher:
    def __init__(self, source: Source, *, period: float, organization: str = "") -> None:
        source.fetch()
        self._period = period
        self._election = Election(source.stack)
        self._reconciler = Reconciler(source, self._election, source.newest_readable(), organization)
        self._reclaimers: dict[tuple[str, str], Reclaimer] = {}
        self._left_to_reclaimer: dict[str, float] = {}
        self._woken, self._stopping, self._done = threading.Event(), threading.Event(), threading.Event()
        self._next_run, self._failures, self._rejection = 0.0, 0, ""
        self._last_round, self._led = time.monotonic(), False
        metrics.LEADER.set_function(lambda: self._election.is_leader)

    def is_healthy(self) -> bool:
        """Not whether runs succeed: a restart would mend none of their causes, and would interrupt the sentries."""
        return time.monotonic() - self._last_round < _SECONDS_UNTIL_STALLED

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def run(self) -> None:
        log(f"watching the stack {self._declaration().stack} as {self._election.identity}")
        self._hold_round()
        elector = threading.Thread(target=self._keep_electing)
        elector.start()
        threading.Thread(target=self._keep_house, daemon=True).start()
        try:
            while not self._stopping.is_set():
                self._woken.wait(self._step())
                self._woken.clear()
        finally:
            for reclaimer in self._reclaimers.values():
                reclaimer.stop()
            self._done.set()
            elector.join()
            self._election.resign(self._contexts())
            log("stopped")

    def _step(self) -> float:
        """Do what is most urgent, and return the seconds until there may be more."""
        if self._election.is_leader and (due := self._due()):
            return self._reclaim_only(due)
        if time.monotonic() >= self._next_run:
            self._next_run = time.monotonic() + self._period
            with surviving():
                self._reconciler.follow()
            self._start_reclaimers()
            if self._election.is_leader and not self._due():
                self._reconcile()
                self._start_reclaimers()
        return max(self._next_run - time.monotonic(), 0)

    def _reclaim_only(self, due: dict[str, float]) -> float:
        deadline = time.monotonic() + PATIENCE
        try:
            self._reconciler.reclaim_only(
                self._check_clusters(due).reclaim_only, lambda: self._must_yield() or time.monotonic() > deadline
            )
        except Exception as error:
            log_error(error)
            # Another run's drain sees the same demand, and lets go of the lock within moments.
            if isinstance(error, LockedError) and time.monotonic() - max(due.values()) < PATIENCE:
                return _SECONDS_TO_TRY_THE_LOCK
            self._left_to_reclaimer |= due
        else:
            for (name, _), reclaimer in self._reclaimers.items():
                if name in due:
                    reclaimer.served()
        return 0

    def _check_clusters(self, clusters: Collection[str]) -> ReclaimCheck:
        """A large cluster takes seconds to read, so a sentry's look that has only just ended is not repeated."""
        reclaimers = {name: reclaimer for (name, _), reclaimer in self._reclaimers.items() if name in clusters}
        checks = [reclaimer.last_check for reclaimer in reclaimers.values()]
        if len(checks) == 1 and checks[0] and checks[0].is_fresh:
            return checks[0]
        return check_for_reclaims(
            self._declaration(), {name: reclaimer.reader for name, reclaimer in reclaimers.items()}
        )

    def _hurry(self) -> None:
        """Bring the next full run forward, unless it would only fail again."""
        if not (self._failures or self._rejection):
            self._next_run = 0
            self._woken.set()

    def _reconcile(self) -> None:
        drains = (pool.rails.drain_timeout for cluster in self._declaration().clusters for pool in cluster.pools)
        deadline = time.monotonic() + max(drains, default=0) + _SECONDS_BEYOND_A_DRAIN
        earlier_rejection, self._rejection = self._rejection, ""
        try:
            self._reconciler.reconcile(lambda: self._must_yield() or bool(self._due()) or time.monotonic() > deadline)
        except StoppedError as error:
            log(str(error))
            self._next_run = time.monotonic() + min(self._period, _FIRST_BACK_OFF)
        except RejectedError as error:
            if NAMESAKE in str(error):  # the Lease is the other repository's too
                self._election.abstain(_LONGEST_BACK_OFF)
            metrics.REJECTED.set(1)
            if str(error) != earlier_rejection:
                log(f"error: only reclaims and Mid withdrawals go on, by the last good declaration: {error}")
            self._rejection = str(error)
        except Exception as error:
            self._failures += 1
            self._next_run = time.monotonic() + back_off(self._failures)
            log_error(error)
            log(f"trying again in {back_off(self._failures):g}s")
        else:
            self._failures, self._next_run = 0, time.monotonic() + self._period

    def _due(self) -> dict[str, float]:
        """Since when each cluster has waited for a retreat that Pulumi is yet to try."""
        since = {name: reclaimer.due_since for (name, _), reclaimer in self._reclaimers.items()}
        return {name: at for name, at in since.items() if at and at != self._left_to_reclaimer.get(name)}

    def _must_yield(self) -> bool:
        return self._stopping.is_set() or not self._election.is_leader

    def _declaration(self) -> Declaration:
        return self._reconciler.good.declaration

    def _contexts(self) -> list[str]:
        clusters = self._declaration().clusters
        return [each.context for each in clusters if each.pools] or [each.context for each in clusters]

    def _start_reclaimers(self) -> None:
        wanted = {
            (each.name, each.context): each for each in self._declaration().clusters if each.pools or each.colocation
        }
        for key in self._reclaimers.keys() - wanted.keys():
            self._reclaimers.pop(key).stop()
        for key in wanted.keys() - self._reclaimers.keys():
            self._reclaimers[key] = Reclaimer(
                wanted[key],
                declaration=self._declaration,
                is_leader=lambda: self._election.is_leader,
                period=self._period,
                alarm=self._woken,
                hurry=self._hurry,
                went_direct=self._reconciler.state_is_behind,
            )
            self._reclaimers[key].wake()

    def _keep_electing(self) -> None:
        began = time.monotonic()
        while not self._done.wait(began + SECONDS_BETWEEN_ROUNDS - time.monotonic()):
            began = time.monotonic()
            self._hold_round()

    def _keep_house(self) -> None:
        """On a thread of its own, since a credential program or a bucket may be slow."""
        while True:
            declaration = self._declaration()
            with surviving():
                metrics.record_expiries(
                    filter(None, (declaration.host_context, *(each.context for each in declaration.clusters)))
                )
            with surviving():
                self._reconciler.prune_history()
            if self._stopping.wait(min(self._period, _SECONDS_BETWEEN_CHORES)):
                return

    def _hold_round(self) -> None:
        with surviving():
            self._election.hold_round(self._contexts())
        self._last_round = time.monotonic()
        if self._election.is_leader != self._led:
            self._led = not self._led
            log("leading" if self._led else "standing by")
            self._next_run = 0
            self._woken.set()
