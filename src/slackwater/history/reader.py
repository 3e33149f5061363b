"""Reads clusters' histories in the background, so that a slow Prometheus delays no reclaim and fails no plan."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from slackwater.declaration.model import Cluster
from slackwater.declaration.prometheus import Prometheus
from slackwater.errors import SlackwaterError
from slackwater.kube.history import MINUTE, History

SECONDS_KEPT = 15 * 86400
"""Prometheus's default retention."""
SECONDS_TO_READ = 1800
# Scrapes arrive late, so each read goes over the last minutes again.
_OVERLAP = 10 * MINUTE
_FIRST_PATIENCE, _LATER_PATIENCE = 30.0, 1.0


@dataclass
class _Source:
    settings: Prometheus
    history: History | None = None
    fault: str = "Prometheus has not answered yet"
    reads: int = 0
    thread: threading.Thread = field(default_factory=threading.Thread)

    def read(self) -> None:
        from slackwater.history.prometheus import extended, read_history

        end, known = int(time.time()), self.history
        try:
            start = max(end - SECONDS_KEPT, known.end - _OVERLAP if known else 0)
            newer = read_history(self.settings, start=start, end=end, timeout=SECONDS_TO_READ)
            self.history = extended(known, newer, keep=SECONDS_KEPT) if known else newer
        except SlackwaterError as error:
            self.fault = str(error)


class HistoryReader:
    """A reader that is used again asks only for what is new."""

    def __init__(self) -> None:
        self._sources: dict[str, _Source] = {}

    def start(self, cluster: Cluster) -> None:
        """Begin to read, if the cluster has a use for its history and no read is under way."""
        if not (cluster.prometheus and any(pool.rails.may_forecast for pool in cluster.pools)):
            self._sources.pop(cluster.name, None)
            return
        source = self._sources.get(cluster.name)
        if source is None or source.settings != cluster.prometheus:
            source = self._sources[cluster.name] = _Source(cluster.prometheus)
        source.reads += 1
        if not source.thread.is_alive():
            source.thread = threading.Thread(target=source.read, daemon=True)
            source.thread.start()

    def latest(self, cluster: str, *, since: float, is_urgent: Callable[[], bool]) -> History | str | None:
        """Return the newest history, or why there is none. Waiting is counted from `since`, on the monotonic clock."""
        if not (source := self._sources.get(cluster)):
            return None
        patience = _LATER_PATIENCE if source.reads > 1 or is_urgent() else _FIRST_PATIENCE
        source.thread.join(max(since + patience - time.monotonic(), 0))
        return source.history or source.fault
