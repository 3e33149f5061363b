"""Reads what pods and nodes use from cAdvisor's series, and whose pods they are from kube-state-metrics'.

The queries name raw series and few labels, since kube-prometheus and its Helm chart keep different cAdvisor series, and
their recording rules have been renamed twice. Prometheus adds up containers and reduces pods to workloads.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from slackwater.history.prometheus_api import Api, Result, TooLargeError
from slackwater.kube.usage import (
    CPU_SERIES,
    HOUR,
    HOURS,
    LEAST_HOURS,
    MEMORY_SERIES,
    OWNER_SERIES,
    WHOLE_NODE,
    WORKLOAD_PATTERN,
    Peaks,
    Sample,
    moved_on,
)

# CPU is a mean over this time. A query holds one sample for each container and step, so it cannot be much shorter.
_CPU_SECONDS = 600
# Not `rate`, which takes a counter that steps back for a restart, and so adds all that it has ever counted. A container
# that does restart has a new series.
_CPU_SECONDS_USED = f"delta({{}}[{_CPU_SECONDS}s])"
_HOURS_IN_A_QUERY = 24
# Scrapes arrive late, so each read goes over the last minutes again.
_OVERLAP = 120
_LONGEST_LOOK_BACK, _STEPS_BACK = 2 * HOUR, 10
# Without a container's name, a series is the sum of a pod or of a slice.
_CONTAINERS = ('container!=""', 'container!="POD"', 'pod!=""')
# Each cluster made its kube-system at another time.
_KUBE_SYSTEM = ('namespace="kube-system"', 'exported_namespace=""')
_SCALES = {"cpu": 1000, "memory": 1}


class Current(NamedTuple):
    samples: dict[str, dict[str, Sample]]
    owners_at: float
    missing: tuple[str, ...]


def read_current(api: Api, *, now: int, look_back: int = 0) -> Current:
    """Send one query. With `look_back`, a series that has ended within so many seconds gives its last values."""
    seconds = min(look_back, _LONGEST_LOOK_BACK)

    def latest(query: str, otherwise: str = "") -> str:
        # Only a subquery can tell when a series ended. It is slow, so it takes few steps.
        otherwise = otherwise or f"last_over_time(({query})[{seconds}s:{seconds // _STEPS_BACK}s])"
        return f"{query} or {otherwise}" if seconds else query

    def used(metric: str, form: str, last: str) -> str:
        return latest(*(_by_pod(api, metric, each, total="sum") for each in (form, f"{last}({{}}[{seconds}s])")))

    # The older of the two times counts, or a metric that has ended would hide behind the other.
    times = {each: latest(_by_pod(api, each, "timestamp({})", total="max")) for each in (CPU_SERIES, MEMORY_SERIES)}
    parts = {
        "cpu": used(CPU_SERIES, f"clamp_min({_CPU_SECONDS_USED}, 0) / {_CPU_SECONDS}", "irate"),
        "memory": used(MEMORY_SERIES, "{}", "last_over_time"),
        "time": f"min by (node, namespace, pod) ({_either(times)})",
        "owners": latest(f"max(timestamp({api.select(OWNER_SERIES)}))"),
        "clusters": f'count(count_values("created", {api.select("kube_namespace_created", *_KUBE_SYSTEM)}))',
    }
    found: dict[str, dict[tuple[str, str], float]] = {name: {} for name in parts}
    for each in api.at(_either(parts), now):
        labels = each.metric
        pod = f"{labels.get('namespace')}/{labels['pod']}" if "pod" in labels else WHOLE_NODE
        if labels.get("part") in found and (value := _number(each.value[1])) is not None:
            found[labels["part"]][labels.get("node", ""), pod] = value
    # Another cluster's full node would otherwise cost its namesake here its Mid pods.
    if any(count > 1 for count in found["clusters"].values()):
        raise api.error("it holds several clusters; choose one with `prometheus.selector` in fleet.yaml")
    samples: dict[str, dict[str, Sample]] = {}
    for key in found["cpu"].keys() & found["memory"].keys() & found["time"].keys():
        cpu, memory = (math.ceil(round(found[name][key] * scale, 3)) for name, scale in _SCALES.items())
        samples.setdefault(key[0], {})[key[1]] = Sample(min(found["time"][key], now), cpu, memory)
    series = {CPU_SERIES: found["cpu"], MEMORY_SERIES: found["memory"], OWNER_SERIES: found["owners"]}
    owners_at = min(max(found["owners"].values(), default=0), now)
    return Current(samples, owners_at, tuple(name for name, own in series.items() if not own))


def read_peaks(api: Api, known: Peaks | None, *, now: int) -> Iterator[Peaks]:
    """Read what `known` lacks, oldest first, and yield the whole after each query, so that a failure loses nothing.

    That takes one query for each day, and one for the running hour.
    """
    running, hours = now // HOUR, _HOURS_IN_A_QUERY
    start = max(int(known.end) - _OVERLAP if known else 0, (running - HOURS + 1) * HOUR)
    first = start // HOUR
    while first < running:
        after = min(first + hours, running)
        try:
            results = api.each(HOUR, _peaks(api, HOUR), (first + 1) * HOUR, after * HOUR)
        except TooLargeError:
            if not (hours := (after - first) // 2):
                raise
            continue
        points = ((each, [(int(time) // HOUR - 1, value) for time, value in each.values]) for each in results)
        yield (known := _extended(known, points, end=after * HOUR))
        first = after
    results = api.at(_peaks(api, max(now - max(start, running * HOUR), _CPU_SECONDS)), now)
    yield _extended(known, ((each, [(running, each.value[1])]) for each in results), end=now)


def _extended(known: Peaks | None, points: Iterable[tuple[Result, list[tuple[int, str]]]], *, end: int) -> Peaks:
    """Add each result's values, which come with their hours. `known` stays as it is, since a plan may be using it."""
    before, end = (known.end, max(end, int(known.end))) if known else (end, end)
    workloads = {key: moved_on(each, since=before, until=end) for key, each in known.workloads.items()} if known else {}
    rows, oldest = list(_SCALES), end // HOUR - HOURS + 1
    for result, values in points:
        if (resource := result.metric.get("part", "")) in _SCALES:
            new = np.full((2, HOURS), np.nan, np.float32)
            for hour, text in values:
                if 0 <= hour - oldest < HOURS and (value := _number(text)) is not None:
                    new[rows.index(resource), hour - oldest] = math.ceil(round(value * _SCALES[resource], 3))
            key = f"{result.metric.get('namespace')}/{result.metric.get('workload')}"
            workloads[key] = np.fmax(workloads.get(key, new), new)
    # One-off Jobs and bare pods would otherwise fill the memory.
    measured = {key: ~np.isnan(each[1]) for key, each in workloads.items()}
    kept = (key for key, hours in measured.items() if hours[-25:].any() or hours.sum() >= LEAST_HOURS)
    return Peaks(end=end, workloads={key: workloads[key] for key in kept})


def _by_pod(api: Api, metric: str, form: str, *, total: str) -> str:
    """Each pod's and each whole node's value. `form` is an expression with `{}` in place of the series."""
    pods = _containers(form.format(api.select(metric, *_CONTAINERS)), by="node, namespace, pod", total=total)
    root = form.format(api.select(metric, 'id="/"'))
    return f"{pods} or max by (node) ({root})"


def _containers(values: str, *, by: str, total: str = "sum") -> str:
    """A container has several series after a restart, and where two Prometheus replicas or jobs scrape it."""
    return f"{total} by ({by}) (max by ({by}, container) ({values}))"


def _peaks(api: Api, seconds: int) -> str:
    cpu = _containers(_CPU_SECONDS_USED.format(api.select(CPU_SERIES, *_CONTAINERS)), by="namespace, pod")
    memory = f"max_over_time({api.select(MEMORY_SERIES, *_CONTAINERS)}[{seconds}s])"
    pods = {
        "cpu": f"max_over_time(({cpu})[{seconds}s:{_CPU_SECONDS}s]) / {_CPU_SECONDS}",
        "memory": _containers(memory, by="namespace, pod"),
    }
    controllers = api.select(OWNER_SERIES, 'owner_is_controller!="false"')
    joined = f'label_join(max_over_time({controllers}[{seconds}s]), "workload", "/", "owner_kind", "owner_name", "pod")'
    named = f'label_replace({joined}, "workload", "$1$2$3$4", "workload", "{WORKLOAD_PATTERN}")'
    # A pod that changed hands has two owners, which would fail the join.
    owners = f"topk by (namespace, pod) (1, max by (namespace, pod, workload) ({named}))"
    return (
        f"max by (part, namespace, workload) (({_either(pods)}) * on (namespace, pod) group_left (workload) {owners})"
    )


def _either(parts: dict[str, str]) -> str:
    """Join several queries into one, whose results name theirs in the label `part`."""
    return " or ".join(f'label_replace({query}, "part", "{name}", "", "")' for name, query in parts.items())


def _number(text: str) -> float | None:
    """Return `None` for NaN, and for what no machine could use."""
    with suppress(ValueError):
        if 0 <= (value := float(text)) < 2**50:
            return value
    return None
