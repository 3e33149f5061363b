"""Stands in for the Prometheus that has the past replica counts."""

import time

from slackwater.kube.history import History, Series
from tests.simulation.histories.model import DailyPeak
from tests.simulation.runtime.kernel import EPOCH

_DAY = 86_400
_DAYS_KEPT = 3


def read_history(peak: DailyPeak, settings: object, *, start: int, end: int, timeout: float) -> History:
    time.sleep(0.05)
    start = max(start - start % 60, EPOCH - _DAYS_KEPT * _DAY)
    end -= end % 60
    counts = [(start - _DAYS_KEPT * _DAY - _DAY, peak.usual)]
    for day in range(-_DAYS_KEPT, 1):
        rise = EPOCH + day * _DAY + peak.at
        counts += [(rise, peak.replicas), (rise + peak.seconds, peak.usual)]
    first = max(count for count in counts if count[0] <= start)[1]
    series = Series.of([(start, first), *(count for count in counts if start < count[0] <= end)])
    return History({f"{peak.workload}/{peak.workload}": series}, start, end)
