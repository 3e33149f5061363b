"""How many replicas each workload of a cluster asked for, over time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

MINUTE = 60
UNKNOWN = -1

Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Series:
    """A count holds from its time until the next. Times are Unix seconds, in ascending order."""

    times: Integers
    counts: Integers

    @classmethod
    def of(cls, samples: Iterable[tuple[int, int]]) -> Self:
        """Keep only the changes. Of two samples at one time, the larger holds."""
        times, counts = np.array(sorted(samples), dtype=np.int64).reshape(-1, 2).T
        is_last = np.append(times[1:] != times[:-1], True)[: len(times)]
        times, counts = times[is_last], counts[is_last]
        is_change = np.diff(counts, prepend=UNKNOWN) != 0
        return cls(times[is_change], counts[is_change])

    def at(self, times: Integers) -> Integers:
        """Return the count at each time, or `UNKNOWN` before the first sample."""
        return np.append(self.counts, UNKNOWN)[np.searchsorted(self.times, times, side="right") - 1]


@dataclass(frozen=True, eq=False)
class History:
    series: Mapping[str, Series]
    """By `namespace/name`."""
    start: int
    end: int
    """The times of the first and the last sample, which need not be changes."""
