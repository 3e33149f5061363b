"""The leader's full run: it plans the whole stack from the caches, and applies the plan through Pulumi."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace

from msgspec import structs

from slackwater.changes import Cause, Target
from slackwater.declaration.model import Declaration, Part
from slackwater.engine.handoff import Handoff
from slackwater.engine.runner import Engine, LockedError, NamesakePreview, StoppedError
from slackwater.errors import SlackwaterError
from slackwater.plan.model import Plan
from slackwater.plan.planner import plan
from slackwater.report.messages import describe_violation, plan_errors
from slackwater.report.preview import Preview
from slackwater.report.review import Review
from slackwater.watch import metrics
from slackwater.watch.back_off import FIRST_BACK_OFF, LONGEST_BACK_OFF, back_off, has_drains, next_failure
from slackwater.watch.clusters import Clusters
from slackwater.watch.dependencies import Dependencies
from slackwater.watch.election import Election
from slackwater.watch.log import log_error, logging_errors
from slackwater.watch.served import ServedReleases
from slackwater.watch.source import Revision, Source
from slackwater.watch.status import RunStatus
from slackwater.writers.delegation import serving_drains

_SECONDS_BETWEEN_CHECKS = 0.1

log = logging.getLogger(__name__)


class RejectedError(SlackwaterError):
    """The newest declaration may not be applied. Only a change in git, or the end of a freeze, will help."""


class NamesakeError(RejectedError):
    """Another repository has a stack of this name, and needs the same Lease."""


class PreviewError(SlackwaterError):
    """Pulumi's preview failed, so an update would too."""


class Reconciler:
    def __init__(
        self,
        source: Source,
        election: Election,
        first: Revision,
        clusters: Clusters,
        organization: str,
        deps: Dependencies,
    ) -> None:
        self.good = first
        """The last revision that passed every check. Reclaims use it."""
        self.status = RunStatus()
        self.state_is_behind = threading.Event()
        """Pulumi's state lacks something that was done, so the next update runs even if the plan is empty."""
        self._source = source
        self._election = election
        self._organization = organization
        self._deps = deps
        self._clusters = clusters
        self._history_has_grown = threading.Event()
        self._checked: Revision | None = None
        self._served = ServedReleases()
        self._idle_at: Revision | None = None
        """The revision of the last run, if that had nothing to write."""

    def follow(self) -> None:
        """Fetch, and adopt the last commit applied. Without one, a standby adopts the newest readable revision."""
        self._source.fetch()
        with suppress(SlackwaterError):
            if self._source.follows_ref and (applied := self._election.applied):
                self.good = self._source.at(applied.commit)
            elif not self._election.is_leader:
                newest = self._source.newest()
                if newest == self.good or self._clusters.can_open(newest.declaration):
                    self.good = newest
        self._source.keep_only(self.good)

    def reconcile(self, should_stop: Callable[[], bool]) -> float | None:
        """Make a full run. If it is to be tried again, return in how many seconds."""
        revision = self.good
        planned = None
        if applied := self._election.applied:
            self._served.learn(applied.behind, self._source.at)
        try:
            revision = self._newest()
            planned = self._plan_to_apply(revision, should_stop)
            if self._fail_over_as_served(revision, should_stop):
                planned = self._plan_to_apply(revision, should_stop)
            if planned:
                self._apply(revision, planned, should_stop)
        except StoppedError as error:
            log.info(str(error))
            return FIRST_BACK_OFF
        except RejectedError as error:
            self._reject(error)
            if not isinstance(error, NamesakeError):
                with logging_errors():
                    self._fail_over(should_stop)
        except Exception as error:
            failure = next_failure(self.status.failure, error, revision, planned, now=self._deps.clock.monotonic())
            self.status = replace(self.status, failure=failure)
            if planned:
                self._served.note(revision, planned, has_failed=True)
            # The plan's own errors may be the cause, and they name the remedy.
            for cause in plan_errors(planned) if planned else ():
                log.error(cause)
            log_error(error)
            log.info(f"trying again in {back_off(failure.count):g}s")
        finally:
            self._election.note_behind(self._served.commits)
        return self.status.failure.retry_at - self._deps.clock.monotonic() if self.status.failure else None

    def prune_history(self) -> None:
        if self._history_has_grown.is_set():
            self._history_has_grown.clear()
            self._deps.engine(self.good.project).prune_history(self._source.stack)

    def _newest(self) -> Revision:
        applied = self._election.applied
        with _rejecting():
            return self._source.newest(applied=applied.commit if applied else None)

    def _plan_to_apply(self, revision: Revision, should_stop: Callable[[], bool]) -> Plan | None:
        """Return `None` if Pulumi is not to run. Proving the caches costs requests, so an idle run does without."""
        may_be_idle = revision == self._idle_at and (self.status.failure or not self.state_is_behind.is_set())
        self._idle_at = revision
        if may_be_idle and not self._needs_pulumi(revision, self._plan(revision, should_stop, proven=False)):
            return None
        planned = self._plan(revision, should_stop, proven=True)
        if not self._needs_pulumi(revision, planned):
            return None
        self._idle_at = None
        return planned

    def _needs_pulumi(self, revision: Revision, planned: Plan) -> bool:
        """Raise if policy forbids the plan. If there is nothing to write, record the run's success."""
        if planned.forbidden:
            violations = (violation for violation in planned.violations if violation.mandatory)
            raise RejectedError("; ".join(f"policy {describe_violation(violation)}" for violation in violations))
        failure = self.status.failure
        if failure and failure.revision == revision:
            self.status = replace(self.status, failure=failure.narrowed(planned))
            if failure.holds_back(planned, now=self._deps.clock.monotonic()):
                return False
        if revision != self._checked or planned.changed or has_drains(planned) or self.state_is_behind.is_set():
            return True
        self._accept(revision)
        self._finish(planned)
        return False

    def _apply(self, revision: Revision, planned: Plan, should_stop: Callable[[], bool]) -> None:
        engine = self._deps.engine(revision.project, self._organization, should_stop)
        handoff = Handoff(revision.declaration, planned)
        preview = None
        if revision != self._checked:
            preview = self._check(engine, handoff)
            self.good = self._checked = revision
            if revision.commit:
                log.info(f"now at {revision.commit.sha[:12]}")
        self._accept(revision)
        review = Review(planned.written, preview=preview)
        for line in (f"applying: {review.headline}", *review.removals()):
            log.info(line)
        self.state_is_behind.clear()
        with self._recording(), serving_drains(self._clusters.get) as environment:
            engine.update(handoff, environment)
        self._served.note(revision, planned, is_applied=True)
        self._finish(planned)

    def _fail_over(self, should_stop: Callable[[], bool]) -> None:
        """A member's replicas cannot wait for git to be mended, so they move by the last good declaration."""
        good, applied = self.good, self._election.applied
        is_superseded = self._source.follows_ref and applied and applied.commit != good.commit
        if is_superseded or not good.declaration.objects:
            return
        self._fail_over_as_served(good, should_stop)
        declaration = _for_applications(good.declaration)
        # This also keeps the metric of reachable members true.
        planned = self._read_and_plan(declaration, should_stop, proven=False)
        if not (declaration.can_fail_over and _is_failover_due(planned)):
            return
        planned = self._read_and_plan(declaration, should_stop, proven=True)
        # What git has not had applied may be the very thing that was refused, unless it has passed every check.
        has_passed = good == self._checked and not planned.forbidden
        from_git = (change for _, change in planned.changes() if change.cause is Cause.DECLARATION)
        unapplied = [change.name for change in from_git if change.target is not Target.HOOK]
        if unapplied and not has_passed:
            raise SlackwaterError(f"nothing fails over, since {unapplied[0]} differs from the last good declaration")
        engine = self._deps.engine(good.project, self._organization, should_stop)
        self._update_applications(engine, Handoff(declaration, planned), by="the last good declaration")

    def _fail_over_as_served(self, revision: Revision, should_stop: Callable[[], bool]) -> bool:
        """Move the replicas of releases that git has broken, in the versions that run. Return whether any may have."""
        try:
            if not self._plan_as_served(revision, should_stop, proven=False):
                return False
            if not (handoff := self._plan_as_served(revision, should_stop, proven=True)):
                return False
            engine = self._deps.engine(revision.project, self._organization, should_stop)
            if revision != self._checked:
                self._check(engine, handoff)
            self._update_applications(engine, handoff, by="the versions that run")
        except StoppedError:
            raise
        except SlackwaterError as error:
            # An older version's trouble must not hold up the newest.
            log_error(error)
        return True

    def _plan_as_served(self, revision: Revision, should_stop: Callable[[], bool], *, proven: bool) -> Handoff | None:
        while as_served := self._served.as_served(revision.declaration):
            declaration = _for_applications(as_served)
            planned = self._read_and_plan(declaration, should_stop, proven=proven)
            if self._served.confirm(revision.declaration, planned):
                is_due = self._served.has_moves(planned) and not planned.forbidden
                return Handoff(declaration, planned) if is_due else None
        return None

    def _update_applications(self, engine: Engine, handoff: Handoff, *, by: str) -> None:
        review = Review(handoff.plan.written)
        for line in (f"applying by {by}: {review.headline}", *review.removals()):
            log.info(line)
        with self._recording():
            engine.update(handoff)

    def _accept(self, revision: Revision) -> None:
        if revision.commit:
            self._election.note_applied(revision.commit)
        self.status = replace(self.status, rejection="")

    def _finish(self, planned: Plan) -> None:
        errors = plan_errors(planned)
        for error in errors:
            log.error(error)
        last_success = self.status.last_success if errors else self._deps.clock.now()
        self.status = replace(self.status, failure=None, last_success=last_success)

    def _reject(self, error: RejectedError) -> None:
        if isinstance(error, NamesakeError):
            self._election.abstain(LONGEST_BACK_OFF)
        if str(error) != self.status.rejection:
            log.error(f"only reclaims, Mid withdrawals and failover go on, by the last good declaration: {error}")
        self.status = replace(self.status, rejection=str(error), failure=None)

    def _plan(self, revision: Revision, should_stop: Callable[[], bool], *, proven: bool) -> Plan:
        try:
            planned = self._read_and_plan(revision.declaration, should_stop, proven=proven)
            self._served.note(revision, planned)
            return planned
        finally:
            applied = self._election.applied
            if applied and applied.commit != revision.commit and self._source.follows_ref:
                self._newest()  # raises if the caches have just told of a later commit that someone applied

    def _read_and_plan(self, declaration: Declaration, should_stop: Callable[[], bool], *, proven: bool) -> Plan:
        """Plan on another thread, so that a member that hangs cannot keep the watcher from stopping."""
        planning: Future[Plan] = Future()

        def read_and_plan() -> None:
            try:
                snapshot = self._clusters.read(declaration, proven=proven)
                with _rejecting():
                    planning.set_result(plan(declaration, snapshot, self._deps.clock.now(), is_unattended=True))
            except Exception as error:
                planning.set_exception(error)

        self._deps.start_thread(read_and_plan)
        while not wait([planning], _SECONDS_BETWEEN_CHECKS).done:
            if should_stop():
                raise StoppedError("the run was cancelled")
        planned = planning.result()
        self._note(planned)
        return planned

    def _note(self, planned: Plan) -> None:
        held = tuple(key for key, found in planned.written.objects.items() if found.held)
        for key in (key for key in held if key not in self.status.held):
            log.warning(f"{key}: {planned.objects[key].warnings[-1]}")
        reachable = {name: cluster.unreachable is None for name, cluster in planned.clusters.items()}
        self.status = replace(self.status, held=held, reachable=reachable)

    def _check(self, engine: Engine, handoff: Handoff) -> Preview:
        """Preview first: during `up`, a policy pack blocks only the resource at fault, and the rest is written."""
        preview = engine.preview(handoff)
        if violations := [describe_violation(each) for each in preview.violations if each.mandatory]:
            raise RejectedError("; ".join(f"policy {each}" for each in violations))
        if isinstance(preview, NamesakePreview):
            raise NamesakeError("; ".join(preview.faults))
        if preview.errors:
            raise PreviewError(f"Pulumi's preview failed: {'; '.join(preview.errors)}")
        return preview

    @contextmanager
    def _recording(self) -> Iterator[None]:
        result = "ok"
        try:
            yield
        except Exception as error:
            result = {LockedError: "locked", StoppedError: "cancelled"}.get(type(error), "failed")
            self.state_is_behind.set()
            raise
        finally:
            self._history_has_grown.set()
            metrics.RUNS.labels("full", result).inc()
            self.status = replace(self.status, is_locked=result == "locked")


def _for_applications(declaration: Declaration) -> Declaration:
    observed = (*declaration.observe_only, Part.TIDE, Part.MID, Part.MEMBERS)
    return structs.replace(declaration, observe_only=tuple(dict.fromkeys(observed)))


def _is_failover_due(planned: Plan) -> bool:
    """Whether an outage is to be recorded, or replicas are to move for one or after one."""
    written = planned.written
    moves = (shared.change for workload in written.workloads.values() for shared in workload.shared_changes)
    return any(change.cause is Cause.DEMAND for change in (*moves, *written.inventory.changes))


@contextmanager
def _rejecting() -> Iterator[None]:
    try:
        yield
    except SlackwaterError as error:
        raise RejectedError(str(error)) from error
