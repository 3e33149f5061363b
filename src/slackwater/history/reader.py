"""Reads histories and usage in the background, so that a slow Prometheus delays no reclaim and fails no plan."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from slackwater.changes import digest
from slackwater.declaration.model import Cluster
from slackwater.declaration.prometheus import Prometheus
from slackwater.errors import SlackwaterError
from slackwater.kube.history import MINUTE, History
from slackwater.kube.usage import HOUR, Peaks, Usage

SECONDS_KEPT = 15 * 86400
"""Prometheus's default retention."""
SECONDS_TO_READ = 1800
# Scrapes arrive late, so each read goes over the last minutes again.
_OVERLAP = 10 * MINUTE
_FIRST_PATIENCE, _LATER_PATIENCE = 30.0, 1.0
_SECONDS_FOR_CURRENT_USAGE = 120
_SECONDS_BETWEEN_PEAKS = 120
# Samples are kept beyond degradeTimeMinutes, so that `drift` can tell since when a withdrawal has been due.
_MINUTES_BEYOND_STALE = 10


@dataclass
class _Source:
    settings: Prometheus
    history: History | None = None
    fault: str = "Prometheus has not answered yet"
    reads: int = 0
    asked_at: float = -math.inf
    thread: threading.Thread = field(default_factory=threading.Thread)

    def begin_read(self) -> None:
        self.asked_at = time.monotonic()
        self.thread = _running(self.thread, self.read)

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
        self._lock = threading.Lock()
        # By settings too, since a commit that is rejected may name another server than the one in force.
        self._sources: dict[tuple[str, str], _Source] = {}
        self._started: dict[str, _Source | None] = {}

    def start(self, cluster: Cluster) -> None:
        """Begin to read, if the cluster has a use for its history and no read is under way."""
        with self._lock:
            source = self._started[cluster.name] = self._source(cluster)
            if source:
                source.reads += 1
                source.begin_read()

    def known(self, cluster: Cluster) -> History | str | None:
        """Return what has been read for these settings, with no wait. Begin a read if none has begun for a minute."""
        with self._lock:
            if not (source := self._source(cluster)):
                return None
            if source.asked_at < time.monotonic() - MINUTE:
                source.begin_read()
            return source.history or source.fault

    def _source(self, cluster: Cluster) -> _Source | None:
        if not (cluster.prometheus and any(pool.rails.may_forecast for pool in cluster.pools)):
            return None
        long_ago = time.monotonic() - 24 * HOUR
        self._sources = {key: source for key, source in self._sources.items() if source.asked_at > long_ago}
        return self._sources.setdefault(_key(cluster), _Source(cluster.prometheus))

    def latest(self, cluster: str, *, since: float, is_urgent: Callable[[], bool]) -> History | str | None:
        """Return the newest history for the settings last passed to `start`, or why there is none.

        Waiting is counted from `since`, on the monotonic clock.
        """
        if not (source := self._started.get(cluster)):
            return None
        _wait([source.thread], since=since, is_hurried=lambda: source.reads > 1 or is_urgent())
        return source.history or source.fault

    def whole(self, cluster: Cluster) -> History | str | None:
        """Read it, and wait for as long as a plan would."""
        self.start(cluster)
        return self.latest(cluster.name, since=time.monotonic(), is_urgent=lambda: False)


class NoHistory(HistoryReader):
    """For a command that has no use for the forecast."""

    def _source(self, cluster: Cluster) -> None:
        return None


class _UsageSource:
    """The week's peaks may take minutes, so they have a thread of their own, and evictions do not wait for them."""

    def __init__(self, settings: Prometheus) -> None:
        self._settings = settings
        self.created, self.asked_at, self.kept_seconds = datetime.now(UTC), 0.0, 0
        self.current, self.current_thread = Usage(), threading.Thread()
        self.has_answered = self.has_caught_up = False
        self.peaks: Peaks | None = None
        self.peaks_fault, self.peaks_thread = "", threading.Thread()

    def catch_up(self) -> None:
        """Read what came while the week was read, or all that a long read gives would be stale."""
        self.has_caught_up = True
        self.current_thread = _running(self.current_thread, self.read_current)
        if not self.peaks_fault:
            self.peaks_thread = _running(self.peaks_thread, self.read_peaks)

    def read_current(self) -> None:
        from slackwater.history.prometheus_api import Api
        from slackwater.history.usage import read_current

        now, known = int(time.time()), self.current
        try:
            with closing(Api(self._settings, timeout=_SECONDS_FOR_CURRENT_USAGE, subject="the usage")) as api:
                if not self.has_answered:
                    api.at("vector(1)", now)  # tells a server that hangs from one that has much to do
                    self.has_answered = True
                new = read_current(api, now=now, look_back=self.kept_seconds if known.samples is None else 0)
        except SlackwaterError as error:
            self.current = replace(known, fault=str(error))
            return
        # A pod that one scrape has missed keeps its last sample.
        for node, pods in (known.samples or {}).items():
            if recent := {pod: each for pod, each in pods.items() if each.time > now - self.kept_seconds}:
                new.samples[node] = recent | new.samples.get(node, {})
        self.current = Usage(samples=new.samples, owners_at=max(new.owners_at, known.owners_at), missing=new.missing)

    def read_peaks(self) -> None:
        from slackwater.history.prometheus_api import Api
        from slackwater.history.usage import read_peaks

        try:
            with closing(Api(self._settings, timeout=SECONDS_TO_READ, subject="the usage")) as api:
                for peaks in read_peaks(api, self.peaks, now=int(time.time())):
                    self.peaks = peaks
            self.peaks_fault = ""
        except SlackwaterError as error:
            self.peaks_fault = str(error)


class UsageReader:
    """A `lasting` reader is the watcher's. It asks only for what is new, and waits a second at most for it."""

    def __init__(self, *, lasting: bool = False) -> None:
        self._lasting, self._lock = lasting, threading.Lock()
        # By settings too, since a commit that is rejected may name another server than the one in force.
        self._sources: dict[tuple[str, str], _UsageSource] = {}

    def start(self, cluster: Cluster) -> None:
        """Begin to read, if the cluster's Mid comes from Prometheus and no read is under way."""
        if not (cluster.has_mid_from_prometheus and cluster.colocation and cluster.prometheus):
            return
        strategies = (cluster.colocation.strategy, *(each.strategy for each in cluster.colocation.node_configs))
        with self._lock:
            now = time.monotonic()
            self._sources = {key: each for key, each in self._sources.items() if each.asked_at > now - 24 * HOUR}
            source = self._sources.setdefault(_key(cluster), _UsageSource(cluster.prometheus))
            source.asked_at = now
            source.kept_seconds = (max(each.degrade_minutes for each in strategies) + _MINUTES_BEYOND_STALE) * MINUTE
            source.current_thread = _running(source.current_thread, source.read_current)
            if not source.peaks or source.peaks.end < time.time() - _SECONDS_BETWEEN_PEAKS:
                source.peaks_thread = _running(source.peaks_thread, source.read_peaks)

    def wait(self, cluster: Cluster, *, since: float, is_urgent: Callable[[], bool]) -> bool:
        """Wait as `HistoryReader` does. Return false if Prometheus answers, and is worth waiting for once more."""
        if not (source := self._source(cluster)):
            return True
        threads = [source.current_thread, source.peaks_thread]
        have_ended = _wait(threads, since=since, is_hurried=lambda: self._lasting or is_urgent())
        waited = time.monotonic() - source.asked_at
        if self._lasting or (have_ended and (source.has_caught_up or waited < _SECONDS_BETWEEN_PEAKS)):
            return True
        if have_ended:
            source.catch_up()
            return False
        if is_urgent():
            del self._sources[_key(cluster)]  # a read that is cut short says nothing of Prometheus's health
            return True
        return not source.has_answered or waited > 2 * SECONDS_TO_READ

    def latest(self, cluster: Cluster) -> Usage | None:
        if not (source := self._source(cluster)):
            return None
        fault, since = source.current.fault or source.peaks_fault, source.created if self._lasting else None
        return replace(source.current, peaks=source.peaks, fault=fault, reading_since=since)

    def fresh(self, cluster: Cluster) -> Usage | None:
        """Read, and wait for the current usage but not for the peaks."""
        self.start(cluster)
        if source := self._source(cluster):
            source.current_thread.join(_FIRST_PATIENCE)
        return self.latest(cluster)

    def whole(self, cluster: Cluster) -> Usage | None:
        """Read, and wait for as long as Prometheus answers."""
        self.start(cluster)
        while not self.wait(cluster, since=time.monotonic(), is_urgent=lambda: False):
            pass
        return self.latest(cluster)

    def _source(self, cluster: Cluster) -> _UsageSource | None:
        return self._sources.get(_key(cluster)) if cluster.has_mid_from_prometheus else None


class NoUsage(UsageReader):
    """For a command that leaves Mid as it is."""

    def start(self, cluster: Cluster) -> None:
        pass


def _key(cluster: Cluster) -> tuple[str, str]:
    return cluster.name, digest(cluster.prometheus)


def _running(thread: threading.Thread, read: Callable[[], None]) -> threading.Thread:
    if not thread.is_alive():
        thread = threading.Thread(target=read, daemon=True)
        thread.start()
    return thread


def _wait(threads: list[threading.Thread], *, since: float, is_hurried: Callable[[], bool]) -> bool:
    """Return whether all have ended. `is_hurried` may be costly, so it is asked only if the reads are slow."""

    def have_ended(patience: float) -> bool:
        for thread in threads:
            thread.join(max(since + patience - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in threads)

    return have_ended(_LATER_PATIENCE) or (not is_hurried() and have_ended(_FIRST_PATIENCE))
