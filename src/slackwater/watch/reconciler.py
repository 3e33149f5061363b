"""The leader's full run: it plans the whole stack from the caches, and applies the plan through Pulumi."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress

from slackwater.declaration.model import Declaration
from slackwater.engine.handoff import Handoff
from slackwater.engine.runner import Engine, LockedError, StoppedError
from slackwater.errors import SlackwaterError
from slackwater.plan.model import Plan
from slackwater.plan.namesakes import NAMESAKE
from slackwater.plan.planner import plan
from slackwater.report.messages import describe_violation, plan_errors
from slackwater.report.preview import Preview
from slackwater.report.review import Review
from slackwater.watch import metrics
from slackwater.watch.clusters import Clusters
from slackwater.watch.dependencies import Dependencies
from slackwater.watch.election import Election
from slackwater.watch.source import Revision, Source
from slackwater.writers.delegation import serving_drains

_SECONDS_BETWEEN_CHECKS = 0.1

log = logging.getLogger(__name__)


class RejectedError(SlackwaterError):
    """The newest declaration may not be applied. Only a change in git, or the end of a freeze, will help."""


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
        self.state_is_behind = threading.Event()
        """Pulumi's state lacks something that was done, so the next update runs even if the plan is empty."""
        self._source, self._election, self._organization, self._deps = source, election, organization, deps
        self._clusters = clusters
        self._history_has_grown = threading.Event()
        self._checked: Revision | None = None

    def follow(self) -> None:
        """Fetch, and adopt the last commit applied. Without one, a standby adopts the newest readable revision."""
        self._source.fetch()
        with suppress(SlackwaterError):
            if self._source.follows_ref and (applied := self._election.applied):
                self.good = self._source.at(applied.commit)
            elif not self._election.is_leader:
                self.good = self._source.newest()
        self._source.keep_only(self.good)

    def reconcile(self, should_stop: Callable[[], bool]) -> None:
        applied = self._election.applied
        with _rejecting():
            revision = self._source.newest(applied=applied.commit if applied else None)
        planned = self._plan(revision.declaration, should_stop)
        if planned.forbidden:
            raise RejectedError(
                "; ".join(f"policy {describe_violation(each)}" for each in planned.violations if each.mandatory)
            )
        engine = self._deps.engine(revision.project, self._organization, should_stop)
        handoff = Handoff(revision.declaration, planned)
        preview = None
        if revision != self._checked:
            preview = self._check(engine, handoff)
            self.good = self._checked = revision
            self.state_is_behind.set()
            if revision.commit:
                log.info(f"now at {revision.commit.sha[:12]}")
        if revision.commit:
            self._election.note_applied(revision.commit)
        metrics.REJECTED.set(0)
        if planned.changed or self.state_is_behind.is_set():
            review = Review(planned.written, preview=preview)
            for line in (f"applying: {review.headline}", *review.removals()):
                log.info(line)
            self.state_is_behind.clear()
            with self._recording(), serving_drains(self._clusters.get) as environment:
                engine.update(handoff, environment)
        for error in (errors := plan_errors(planned)):
            log.error(error)
        if not errors:
            metrics.LAST_SUCCESS.set(self._deps.clock.now().timestamp())

    def prune_history(self) -> None:
        if self._history_has_grown.is_set():
            self._history_has_grown.clear()
            self._deps.engine(self.good.project).prune_history(self._source.stack)

    def _plan(self, declaration: Declaration, should_stop: Callable[[], bool]) -> Plan:
        """Plan on another thread, so that a member that hangs cannot keep the watcher from stopping."""
        planning: Future[Plan] = Future()

        def read_and_plan() -> None:
            try:
                snapshot = self._clusters.read(declaration)
                with _rejecting():
                    planning.set_result(plan(declaration, snapshot, self._deps.clock.now()))
            except Exception as error:
                planning.set_exception(error)

        self._deps.start_thread(read_and_plan)
        while not wait([planning], _SECONDS_BETWEEN_CHECKS).done:
            if should_stop():
                raise StoppedError("the run was cancelled")
        return planning.result()

    def _check(self, engine: Engine, handoff: Handoff) -> Preview:
        """Preview first: during `up`, a policy pack blocks only the resource at fault, and the rest is written."""
        preview = engine.preview(handoff)
        if violations := [describe_violation(each) for each in preview.violations if each.mandatory]:
            raise RejectedError("; ".join(f"policy {each}" for each in violations))
        if namesakes := [each for each in preview.errors if NAMESAKE in each]:
            raise RejectedError(namesakes[0])
        if preview.errors:
            raise SlackwaterError(f"Pulumi's preview failed: {'; '.join(preview.errors)}")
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
            metrics.LOCKED.set(result == "locked")


@contextmanager
def _rejecting() -> Iterator[None]:
    try:
        yield
    except SlackwaterError as error:
        raise RejectedError(str(error)) from error
