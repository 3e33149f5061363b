"""Reads the replica counts that kube-state-metrics exported to a Prometheus, Thanos or Mimir.

For each kind of workload, one query gives the counts at the first minute, and range queries give only the minutes at
which a series changed, began or ended. The server aggregates nothing: `prometheus_scrapes` needs the raw series to tell
an outage from a deletion.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing

import numpy as np

from slackwater.declaration.prometheus import Prometheus
from slackwater.history.prometheus_api import Api, PrometheusError, TooLargeError, quoted
from slackwater.history.prometheus_scrapes import ABSENT, DisagreementError, Labels, Scraped, merge, workload_key
from slackwater.kube.history import MINUTE, History, Series

_METRICS = {
    "deployment": "kube_deployment_spec_replicas",
    "statefulset": "kube_statefulset_replicas",
    "replicaset": "kube_replicaset_spec_replicas",
}
_MOST_MINUTES = 10_080  # Prometheus refuses more than 11,000 points for a series
# Series times minutes. A query holds two or three times as many samples, and the default limit is 50 million.
_MOST_POINTS = 4_000_000
_NAMES_IN_A_QUERY = 500
_CLUSTER_LABEL = re.compile(r"(k8s_|kube_|kubernetes_)?cluster(_?name|_?id)?|(__)?tenant_id(__)?", re.IGNORECASE)
_NOT_OF_A_CLUSTER = {"__name__", "instance", "pod", "node", "namespace", "exported_namespace"}


def read_history(settings: Prometheus, *, start: int, end: int, timeout: float) -> History:
    """Read the whole minutes from `start` to `end`, in Unix seconds. Any failure raises a `SlackwaterError`.

    The history is shorter than asked if the server has no samples at either end.
    """
    api, result = Api(settings, timeout=timeout), Future[History]()

    def read() -> None:
        try:
            with closing(api):
                result.set_result(_Reader(api, first=start + -start % MINUTE, last=end - end % MINUTE).read())
        except Exception as error:
            result.set_exception(error)

    # A socket's timeout bounds neither a DNS lookup nor an answer that trickles in.
    threading.Thread(target=read, daemon=True).start()
    if not wait([result], timeout).done:
        raise api.too_slow
    return result.result()


def extended(history: History, newer: History, *, keep: int) -> History:
    """Join a later read to a history, and drop what is over `keep` seconds old. Where they overlap, `newer` holds."""
    start = max(min(history.start, newer.start), newer.end - keep)
    series = {}
    for key in sorted(history.series.keys() | newer.series.keys()):
        old = history.series.get(key) or Series.of([(history.start, 0)])
        new = newer.series.get(key) or Series.of([(newer.start, 0)])
        before = old.times < newer.start
        joined = Series(np.append(old.times[before], new.times), np.append(old.counts[before], new.counts))
        times = np.append(start, joined.times[joined.times > start])
        counts = joined.at(times)
        is_change = np.append(True, counts[1:] != counts[:-1])
        if key in newer.series or counts.any():
            series[key] = Series(times[is_change], counts[is_change])
    return History(series, start, newer.end)


class _Reader:
    def __init__(self, api: Api, *, first: int, last: int) -> None:
        self._api, self._first, self._last = api, first, last

    def read(self) -> History:
        if self._last < self._first:
            raise self._api.error("the time asked for holds no whole minute")
        self._check_cluster_ages()
        scraped = [*self._series("deployment"), *self._series("statefulset"), *self._bare_replica_sets()]
        self._check_cluster_labels([each.labels for each in scraped])
        try:
            history = merge(scraped, last=self._last)
        except DisagreementError as error:
            raise self._several_clusters(error.labels) from None
        if history is None:
            missing = self._api.select(_METRICS["deployment"])
            raise self._api.error(f"it has no {missing} for that time; does it scrape kube-state-metrics?")
        return history

    def _bare_replica_sets(self) -> Iterator[Scraped]:
        """Ask for them by name, because most ReplicaSets are old revisions of Deployments."""
        owners = self._api.select("kube_replicaset_owner", 'owner_kind!="Deployment"')
        seconds = self._last - self._first + 5 * MINUTE
        query = f"max by (namespace, exported_namespace, replicaset) (max_over_time({owners}[{seconds}s]))"
        keys = {workload_key(each.metric, "replicaset") for each in self._api.at(query, self._last)}
        names = sorted({re.escape(key.partition("/")[2]) for key in keys})
        for index in range(0, len(names), _NAMES_IN_A_QUERY):
            matcher = f"replicaset=~{quoted('|'.join(names[index : index + _NAMES_IN_A_QUERY]))}"
            yield from (each for each in self._series("replicaset", matcher) if each.workload in keys)

    def _series(self, kind: str, *matchers: str) -> list[Scraped]:
        selected = self._api.select(_METRICS[kind], *matchers)
        targets = self._api.at(f"count without (namespace, exported_namespace, {kind}) ({selected})", self._last)
        self._check_cluster_labels([each.metric for each in targets])
        found: dict[frozenset[tuple[str, str]], Scraped] = {}

        def note(labels: dict[str, str], samples: Sequence[tuple[float, str]]) -> None:
            labels.pop("__name__", None)  # arithmetic drops it from the samples that mark an end
            series = found.setdefault(frozenset(labels.items()), Scraped(kind, labels))
            series.changes.update((int(time), self._count(value)) for time, value in samples)

        for each in self._api.at(selected, self._first):
            note(each.metric, [(self._first, each.value[1])])
        width = max(1, len(found), sum(self._count(each.value[1]) for each in targets))
        minutes, first = max(1, min(_MOST_MINUTES, _MOST_POINTS // width)), self._first + MINUTE
        while first <= self._last:
            last = min(first + (minutes - 1) * MINUTE, self._last)
            try:
                changes = self._api.each_minute(_changes(selected), first, last)
            except TooLargeError:
                if not (minutes := (last - first + MINUTE) // MINUTE // 2):
                    raise
                continue
            for each in changes:
                note(each.metric, each.values)
            first = last + MINUTE
        return list(found.values())

    def _count(self, value: str) -> int:
        if not re.fullmatch(r"-1|[0-9]{1,10}(\.0*)?", value):
            raise self._api.error("it gave a replica count that is not a whole number")
        return int(float(value))

    def _check_cluster_ages(self) -> None:
        """Each cluster made its kube-system at another time. That tells them apart whatever their labels are called."""
        labels = ("namespace", "exported_namespace")
        own, exported = (self._api.select("kube_namespace_created", f'{label}="kube-system"') for label in labels)
        found = self._api.at(f"{own} or {exported}", self._last)
        ages = {each.value[1]: each.metric for each in found if workload_key(each.metric, "") == "kube-system/"}
        if len(ages) > 1:
            raise self._several_clusters(list(ages.values()))

    def _check_cluster_labels(self, series: Sequence[Labels]) -> None:
        for name in filter(_CLUSTER_LABEL.fullmatch, {name for labels in series for name in labels}):
            if len(values := {labels[name] for labels in series if name in labels}) > 1:
                raise self._several_clusters([{name: value} for value in values])

    def _several_clusters(self, series: Sequence[Labels]) -> PrometheusError:
        names = sorted({name for labels in series for name in labels} - _NOT_OF_A_CLUSTER)
        values = {name: sorted({labels.get(name, "") for labels in series}) for name in names}
        choices = [f"{name} ({', '.join(map(quoted, own[:5]))})" for name, own in values.items() if len(own) > 1]
        hint = f". Their series differ in {', '.join(choices)}" if choices else ""
        return self._api.error(f"it holds several clusters; choose one with `prometheus.selector` in fleet.yaml{hint}")


def _changes(now: str) -> str:
    before = f"{now} offset 1m"
    return f"({now} != {before}) or ({now} unless {before}) or (({before} unless {now}) * 0 + {ABSENT})"
