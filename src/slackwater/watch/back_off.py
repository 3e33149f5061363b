"""When to try a failed full run again. Only what has failed waits: a new commit, or any new change, goes ahead."""

from dataclasses import dataclass, replace

import msgspec

from slackwater.plan.model import Plan
from slackwater.watch.source import Revision

FIRST_BACK_OFF = 5.0
LONGEST_BACK_OFF = 300.0


def back_off(failures: int) -> float:
    return min(FIRST_BACK_OFF * 2.0 ** min(failures - 1, 16), LONGEST_BACK_OFF)


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Full runs that have failed in a row, on one revision and for one cause."""

    revision: Revision
    cause: type[Exception]
    count: int
    retry_at: float
    """On the monotonic clock."""
    changes: frozenset[bytes] | None
    """What the last one was to write, and has been due ever since. `None` if it got no plan."""

    def holds_back(self, planned: Plan, *, now: float) -> bool:
        """Whether it is too early for this plan, which would only repeat what has failed."""
        if now >= self.retry_at or self.changes is None:
            return False
        # A drain's change stays the same from run to run, and its nodes are fenced meanwhile.
        return not has_drains(planned) and _changes(planned) <= self.changes

    def narrowed(self, planned: Plan) -> "Failure":
        """Forget the changes that were written after all, so that they are new if they fall due again."""
        return self if self.changes is None else replace(self, changes=self.changes & _changes(planned))


def next_failure(
    earlier: Failure | None, error: Exception, revision: Revision, planned: Plan | None, *, now: float
) -> Failure:
    count = 1
    if earlier and (earlier.revision, earlier.cause) == (revision, type(error)):
        count += earlier.count
    changes = _changes(planned) if planned else None
    return Failure(revision=revision, cause=type(error), count=count, retry_at=now + back_off(count), changes=changes)


def has_drains(planned: Plan) -> bool:
    return any(pool.goal.drains for pool in planned.written.pools().values())


def _changes(planned: Plan) -> frozenset[bytes]:
    return frozenset(map(msgspec.json.encode, planned.changes()))
