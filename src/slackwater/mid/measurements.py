"""Turns what Prometheus measured into what koordlet would report of a node, or says why that cannot be done."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
from msgspec import structs

from slackwater.declaration.colocation import Strategy
from slackwater.kube.nodes import Node
from slackwater.kube.pods import Pod
from slackwater.kube.quantity import Amounts
from slackwater.kube.usage import HOURS, OWNER_SERIES, WHOLE_NODE, Sample, Usage, history_key, moved_on
from slackwater.mid.formula import NoOffer, capacity_of, if_stale
from slackwater.mid.node_metrics import RESOURCES, Reading, cpu_and_memory
from slackwater.mid.pods import MidPods
from slackwater.mid.possible import possible_hours, possible_samples
from slackwater.mid.prediction import Numbers, Prediction, doubt, filled, has_history, predict

RELIEF_PERCENT = 5
"""Evictions go on, and offers stop, this many points under the threshold."""
# A scrape, and then a second one for the CPU's rate.
_TIME_TO_BE_MEASURED = timedelta(minutes=5)
_SECONDS_PEAKS_LAST = 900
_SECONDS_BETWEEN_SCRAPES = 120


@dataclass(frozen=True, kw_only=True)
class Load:
    """A node's pods, with those of their samples that are not stale."""

    node: Node
    time: datetime
    production: Sequence[Pod]
    mid: Sequence[Pod]
    samples: Mapping[str, Sample]

    @cached_property
    def capacity(self) -> Amounts:
        return capacity_of(self.node)

    def of(self, pods: Iterable[Pod]) -> Amounts:
        found = [sample for pod in pods if (sample := self.samples.get(pod.key))]
        return {"cpu": sum(each.cpu for each in found), "memory": sum(each.memory for each in found)}

    def with_system(self, pods: Iterable[Pod]) -> Amounts:
        """Add the kubelet's reservation, which stands for what runs outside pods and is not theirs to use."""
        allocatable = cpu_and_memory(self.node.status.allocatable)
        used = self.of(pods)
        return {name: used[name] + max(0, self.capacity[name] - allocatable.get(name, 0)) for name in RESOURCES}

    def total(self) -> Amounts:
        """The root cgroup counts where it shows more. Helm's kube-prometheus-stack drops its series."""
        used, root = self.with_system([*self.production, *self.mid]), self.samples.get(WHOLE_NODE, Sample(0, 0, 0))
        return {"cpu": max(used["cpu"], root.cpu), "memory": max(used["memory"], root.memory)}

    def without_ended(self) -> "Load":
        """A pod that the last scrapes have not found runs no container, though its last sample is not stale yet."""
        oldest = self.time.timestamp() - _SECONDS_BETWEEN_SCRAPES
        ended = {key: Sample(each.time, 0, 0) for key, each in self.samples.items() if each.time < oldest}
        return replace(self, samples={**self.samples, **ended})

    def memory_at(self, percent: int) -> int:
        return self.capacity["memory"] * percent // 100


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What a node's production pods request, and are expected to use."""

    requests: Amounts
    prediction: Prediction
    """For the pods whose workloads have a history."""
    unknown: Amounts
    """For the others: their requests, or their usage if that is more."""
    doubted: Mapping[str, float]
    """The share of the room that is held back for new revisions."""

    def peak(self) -> Amounts:
        return dict(zip(RESOURCES, map(math.ceil, self.prediction.peak().round(3)), strict=True))

    def room(self) -> Amounts:
        return {name: max(0, self.requests[name] - peak - self.unknown[name]) for name, peak in self.peak().items()}

    def reclaimable(self) -> Amounts:
        return {name: room - round(room * self.doubted[name]) for name, room in self.room().items()}


class Measurements:
    def __init__(self, usage: Usage | None, pods: MidPods, *, vouched_at: datetime | None, now: datetime) -> None:
        """`vouched_at` is when another command, or a watcher, last found the advertised values to be founded."""
        self._usage, self._pods, self._vouched_at, self._now = usage, pods, vouched_at, now
        self._hours: dict[tuple[str, bool, int, int], Numbers | None] = {}
        self._loads: dict[tuple[str, int], Load | NoOffer] = {}
        self._estimates: dict[tuple[str, int, bool], Estimate] = {}

    def load(self, node: Node, strategy: Strategy) -> Load | NoOffer:
        if (key := (node.name, strategy.degrade_minutes)) not in self._loads:
            self._loads[key] = self._load(node, strategy)
        return self._loads[key]

    def estimate(self, load: Load, strategy: Strategy, *, is_wary: bool = True) -> Estimate | NoOffer:
        """An offer is wary of gaps in the data and of new revisions. Neither is a reason to evict."""
        usage = self._usage
        if not (usage and usage.peaks and self._now.timestamp() - usage.peaks.end <= _SECONDS_PEAKS_LAST):
            return self._unread(strategy)
        if load.production and not usage.owners_at:
            return NoOffer(f"Prometheus has no {OWNER_SERIES}", unreadable=True)
        if load.production and (stale := if_stale(OWNER_SERIES, _time(usage.owners_at), strategy, self._now)):
            return stale
        if (key := (load.node.name, strategy.degrade_minutes, is_wary)) not in self._estimates:
            self._estimates[key] = self._estimate(load, is_wary=is_wary)
        return self._estimates[key]

    @cached_property
    def has_any_history(self) -> bool:
        peaks = self._usage.peaks if self._usage else None
        return peaks is not None and any(map(has_history, peaks.workloads.values()))

    def hours_of(self, pod: Pod, load: Load, *, is_wary: bool = True) -> Numbers | None:
        """Return `None` for a pod that counts at its request: it has no history, or is no longer measured."""
        if is_wary and pod.key not in load.samples and _should_be_measured(pod, load.time):
            return None
        workload = history_key(pod)
        key = (workload, is_wary, load.capacity["cpu"], load.capacity["memory"])
        if key not in self._hours:
            self._hours[key] = self._hours_on(load, workload, is_wary=is_wary)
        return self._hours[key]

    def _hours_on(self, load: Load, workload: str, *, is_wary: bool) -> Numbers | None:
        peaks = self._usage.peaks if self._usage else None
        if peaks is None or workload not in peaks.workloads:
            return None
        hourly = moved_on(peaks.workloads[workload], since=peaks.end, until=self._now.timestamp())
        hourly = possible_hours(hourly, load.capacity)
        if not has_history(hourly):
            return None
        return filled(hourly) if is_wary else np.nan_to_num(hourly)

    def revision_age(self, pod: Pod) -> float:
        return (self._now - (self._pods.revision_start(pod) or self._now)).total_seconds()

    def _load(self, node: Node, strategy: Strategy) -> Load | NoOffer:
        if not self._usage or self._usage.samples is None:
            return self._unread(strategy)
        if not (known := self._usage.samples.get(node.name)):
            lacking = [each for each in self._usage.missing if each != OWNER_SERIES]
            reason = f"Prometheus has no {' and no '.join(lacking) or 'recent CPU and memory usage for it'}"
            return NoOffer(self._usage.fault or reason, unreadable=True)
        newest = max(sample.time for sample in known.values())
        if stale := if_stale("its usage in Prometheus", _time(newest), strategy, self._now):
            return stale
        oldest = self._now.timestamp() - strategy.degrade_minutes * 60
        samples = {key: sample for key, sample in known.items() if sample.time >= oldest}
        if WHOLE_NODE in samples and samples[WHOLE_NODE].time < newest - _SECONDS_BETWEEN_SCRAPES:
            del samples[WHOLE_NODE]
        production, mid = self._pods.production_and_mid(node.name)
        current = {pod.key for pod in (*production, *mid)}
        samples = possible_samples(
            samples, capacity_of(node), together=current, since=newest - _SECONDS_BETWEEN_SCRAPES
        )
        expected = [pod for pod in (*production, *mid) if pod.key in known or _should_be_measured(pod, _time(newest))]
        if 2 * sum(pod.key not in samples for pod in expected) > len(expected):
            return NoOffer("Prometheus has no recent usage for most of its pods", unreadable=True)
        return Load(node=node, time=_time(newest), production=production, mid=mid, samples=samples)

    def _estimate(self, load: Load, *, is_wary: bool) -> Estimate:
        requests, unknown = dict.fromkeys(RESOURCES, 0), dict.fromkeys(RESOURCES, 0)
        hours, known = np.zeros((2, HOURS)), []
        for pod in load.production:
            own, asked = self.hours_of(pod, load, is_wary=is_wary), self._pods.requests(pod)
            for name in RESOURCES:
                requests[name] += asked.get(name, 0)
            if own is None:
                for name, used in load.of([pod]).items():
                    unknown[name] += max(asked.get(name, 0), used)
            else:
                hours += own
                known.append(pod)
        current = np.array(list(load.of(known).values()), np.float64)
        doubted = self._doubted(known if is_wary else ())
        return Estimate(requests=requests, prediction=predict(hours, current), unknown=unknown, doubted=doubted)

    def _doubted(self, pods: Sequence[Pod]) -> dict[str, float]:
        """The mean of the pods' `doubt`, weighted by their requests."""
        doubts = doubt(np.array([self.revision_age(pod) for pod in pods]))
        asked = {name: [self._pods.requests(pod).get(name, 0) for pod in pods] for name in RESOURCES}
        return {name: float(doubts @ each) / max(sum(each), 1) for name, each in asked.items()}

    def _unread(self, strategy: Strategy) -> NoOffer:
        """Prometheus has not answered. That is a blip until nobody has heard from it for degradeTimeMinutes."""
        if not (usage := self._usage):
            return NoOffer("the usage was not read from Prometheus", keeps_values=True)
        if usage.reading_since and usage.samples is not None and not usage.fault:
            return NoOffer("the watcher is still reading the week", keeps_values=True)
        since = self._vouched_at
        if usage.reading_since:
            since = max(usage.reading_since, _time(usage.peaks.end if usage.peaks else 0))
        reason = usage.fault or "Prometheus has not answered in full yet"
        if since is None:
            return NoOffer(reason, unreadable=True)
        if stale := if_stale("Prometheus's last answer", since, strategy, self._now):
            return replace(stale, reason=f"{stale.reason}, and {reason}", unreadable=True)
        return NoOffer(reason, keeps_values=True)


def offer_reading(load: Load, estimate: Estimate, eviction_percent: int) -> Reading:
    """The node as it is, with its Mid pods at work. Above the threshold it has no room for another."""
    total, mid, production = load.total(), load.of(load.mid), load.of(load.production)
    others = total["memory"] - mid["memory"]
    room = {"memory": max(0, load.memory_at(eviction_percent - RELIEF_PERCENT) - others)}
    return Reading(
        updated=load.time,
        reclaimable=estimate.reclaimable(),
        node_usage=total,
        system_usage={name: total[name] - mid[name] - production[name] for name in RESOURCES},
        room=dict.fromkeys(RESOURCES, 0) if total["memory"] > load.memory_at(eviction_percent) else room,
    )


def spare_reading(load: Load, estimate: Estimate, eviction_percent: int) -> Reading:
    """The node without its Mid pods, since what they use themselves is no reason to evict them.

    The root cgroup is left out too: its CPU rate holds an evicted pod's share for minutes. What no pod requests can be
    spared as well, so a production pod that leaves lowers the offer, and evicts nobody.
    """
    samples = {pod.key: load.samples[pod.key] for pod in load.production if pod.key in load.samples}
    bare = Load(node=load.node, time=load.time, production=load.production, mid=(), samples=samples)
    needed = {name: peak + estimate.unknown[name] for name, peak in estimate.peak().items()}
    return structs.replace(offer_reading(bare, estimate, eviction_percent), production_peak=needed)


def _should_be_measured(pod: Pod, scraped: datetime) -> bool:
    started = pod.status.start_time
    is_running = pod.status.phase == "Running" and not pod.metadata.deletion_timestamp
    return is_running and started is not None and started < scraped - _TIME_TO_BE_MEASURED


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
