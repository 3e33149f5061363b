"""What a backtest found, minute by minute and in sum."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from slackwater.kube.history import Integers
from slackwater.scheduling.arrays import Numbers


class Wait(NamedTuple):
    """Minutes in a row in which online pods waited."""

    start: datetime
    minutes: int
    most_pods: int
    pod_minutes: int
    longest: int
    """The minutes that any one pod waited, at most."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolResult:
    """Each array has an entry for each minute, once its plan is applied."""

    start: datetime
    nodes: int
    lent: Integers
    possible: Integers
    """The nodes that could be lent with perfect packing and no guard rails."""
    waiting: Integers
    longest_wait: Integers
    """For how many minutes the first of those pods has waited, this one included."""
    demand: Numbers
    """What the online pods request, in average nodes of the pool."""
    online_evictions: int
    offline_evictions: int

    @property
    def node_hours_lent(self) -> float:
        return float(self.lent.sum() / 60)

    @property
    def node_hours_possible(self) -> float:
        return float(self.possible.sum() / 60)

    @property
    def pod_minutes_waited(self) -> int:
        return int(self.waiting.sum())

    def time(self, minute: int) -> datetime:
        return self.start + timedelta(minutes=minute)

    def waits(self) -> list[Wait]:
        """The worst first."""
        edges = np.flatnonzero(np.diff(self.waiting > 0, prepend=False, append=False)).reshape(-1, 2).tolist()
        return sorted((self._wait(*each) for each in edges), key=lambda wait: -wait.pod_minutes)

    def _wait(self, first: int, last: int) -> Wait:
        pods, longest = self.waiting[first:last], self.longest_wait[first:last].max()
        return Wait(self.time(first), len(pods), int(pods.max()), int(pods.sum()), int(longest))


@dataclass(frozen=True, kw_only=True)
class Backtest:
    stack: str
    pools: dict[str, PoolResult]
    """By `cluster/pool`."""
    base: dict[str, PoolResult] | None = None
    """The same for the declaration that this one is compared with."""
    delay: float
    price: float | None = None
    """Of a node-hour."""
    warnings: tuple[str, ...] = ()
