"""Turns kube-state-metrics' raw series into one count for each workload, through outages and doubled scrapes.

A series ends both when its workload is deleted and when its scrape target fails. The target's other series tell the two
apart: a target is up while it has any series at all.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from slackwater.kube.history import MINUTE, History, Series

ABSENT = -1
# A series that ends without a staleness marker still answers queries for this long.
_LOOKBACK = 5 * MINUTE
_LONGEST_DISAGREEMENT = 30 * MINUTE

Labels = Mapping[str, str]
_Target = tuple[str, str]


class DisagreementError(Exception):
    """Series of one workload differ for longer than scrapes of one cluster can."""

    def __init__(self, labels: Sequence[Labels]) -> None:
        super().__init__()
        self.labels = labels


@dataclass(frozen=True)
class Scraped:
    """One series, as Prometheus holds it."""

    kind: str
    """The label that holds the workload's name."""
    labels: Labels
    changes: dict[int, int] = field(default_factory=dict)
    """The count from each time on, or `ABSENT`."""

    @property
    def workload(self) -> str:
        return workload_key(self.labels, self.kind)

    @property
    def target(self) -> _Target:
        return self.labels.get("job", ""), self.labels.get("instance", "")


def workload_key(labels: Labels, kind: str) -> str:
    """Without `honor_labels`, `namespace` is that of kube-state-metrics itself."""
    return f"{labels.get('exported_namespace') or labels.get('namespace', '')}/{labels.get(kind, '')}"


def merge(scraped: Sequence[Scraped], *, last: int) -> History | None:
    """Return the history from the first to the last minute at which anything was scraped, if there is one."""
    targets = _Targets(scraped)
    if not targets.starts:
        return None
    start, end = targets.starts[0], targets.last_up(last)
    copies: defaultdict[tuple[str, str], list[Scraped]] = defaultdict(list)
    for each in scraped:
        copies[each.workload, each.kind].append(each)
    series: dict[str, Series] = {}
    for (key, _), same in sorted(copies.items()):
        counts = Series.of([(start, 0), *_counts(same, targets, last=last)])
        series[key] = _sum(series[key], counts) if key in series else counts
    return History(series, start, end)


class _Targets:
    """When each scrape target was up."""

    def __init__(self, scraped: Iterable[Scraped]) -> None:
        steps: defaultdict[_Target, Counter[int]] = defaultdict(Counter)
        for each in scraped:
            was_there, own = False, steps[each.target]
            for time, count in sorted(each.changes.items()):
                if (count != ABSENT) != was_there:
                    was_there = not was_there
                    own[time] += 1 if was_there else -1
        self._flips = {target: list(_flips(own)) for target, own in steps.items()}
        self.starts = sorted({time for flips in self._flips.values() for time in flips[::2]})

    def is_up(self, target: _Target, time: int) -> bool:
        return bisect_right(self._flips[target], time) % 2 == 1

    def last_up(self, last: int) -> int:
        return max(last if len(flips) % 2 else flips[-1] - MINUTE for flips in self._flips.values() if flips)

    def proof_of_deletion(self, own: Iterable[_Target], time: int) -> int | None:
        """When a workload that no series has shown since `time` would have been seen, had it still existed."""
        if any(self.is_up(target, time) for target in own):
            return time
        # A target that has just started may be the replacement of the one that has ended.
        for start in self.starts[bisect_left(self.starts, time - _LOOKBACK) :]:
            if any(self.is_up(target, max(start, time)) for target, flips in self._flips.items() if start in flips):
                return max(start, time)
        return None


def _flips(steps: Mapping[int, int]) -> Iterator[int]:
    """Yield the times at which a running total leaves zero and returns to it, in turn."""
    total = 0
    for time, step in sorted(steps.items()):
        if (total == 0) != (total + step == 0):
            yield time
        total += step


def _counts(copies: Sequence[Scraped], targets: _Targets, *, last: int) -> Iterator[tuple[int, int]]:
    """Yield the largest of one workload's copies at each change."""
    changes: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for index, copy in enumerate(copies):
        for time, count in copy.changes.items():
            changes[time][index] = count
    current: dict[int, int] = {}
    for time, until in pairwise([*sorted(changes), last + MINUTE]):
        current |= changes[time]
        if present := set(current.values()) - {ABSENT}:
            if len(present) > 1 and until - time > _LONGEST_DISAGREEMENT:
                raise DisagreementError([copies[index].labels for index in current if current[index] != ABSENT])
            yield time, max(present)
        elif (gone := targets.proof_of_deletion({copies[each].target for each in current}, time)) and gone < until:
            yield gone, 0


def _sum(first: Series, second: Series) -> Series:
    """A Deployment and a StatefulSet may have one name."""
    times = np.union1d(first.times, second.times)
    return Series.of(zip(times.tolist(), (first.at(times) + second.at(times)).tolist(), strict=True))
