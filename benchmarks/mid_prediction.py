"""What Mid from Prometheus offers and how often that is too much, beside a model of koordlet, on real usage.

Each series is a workload of one pod, packed at random with others onto a machine. The first week is only learnt from.
The margin, and the share that a new revision holds back, are chosen on every other series. The rest show whether they
hold on data that they were not fitted to.
"""

import csv
import gzip
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.measuring import compare
from slackwater.kube.usage import HOUR, HOURS
from slackwater.mid.prediction import MARGIN_PERCENT, NEW_REVISION_PERCENT, Prediction, doubt, filled, predict

_DATA = Path(__file__).parents[2] / "shared/usage"
_NAMES = ("bitbrains_cpu", "bitbrains_memory", "google2011_cpu", "google2011_memory")
_HOUR = 12  # steps
_DAY = 24 * _HOUR
_WEEK = 7 * _DAY
_PODS_ON_A_MACHINE, _PACKINGS = 12, 8
# Google's usage is a percentage of a request. Koordlet's buckets need a size: 4 cores and 8 GiB.
_GOOGLE_REQUEST = {True: 4000, False: 8192}
# The least offer and the most violations, as multiples of koordlet's.
_TARGETS = {"steady": (1, 2 / 3), "rolled together": (1.5, 1), "rolled apart": (1.5, 1)}


@dataclass
class Trace:
    is_cpu: bool
    used: np.ndarray
    """Millicores or MiB, by pod and step."""
    requests: np.ndarray
    machines: np.ndarray
    """1 where a machine has a pod."""
    is_tuning: np.ndarray

    def score(self, offer: np.ndarray, machines: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The offer in percent of the requests, and the percentage of steps whose next hour needs some of it back."""
        placed, offer = self.machines[machines], offer[machines, :-_HOUR]
        requests = (placed @ self.requests)[:, None]
        coming = sliding_window_view((placed @ self.used)[:, _WEEK + 1 :], _HOUR, axis=1).max(axis=2)
        return 100 * np.array(
            [offer.mean(axis=1).sum() / requests.sum(), ((coming > requests - offer) & (offer > 0)).mean()]
        )

    def offer(self, peak: np.ndarray) -> np.ndarray:
        return np.maximum((self.machines @ self.requests)[:, None] - peak, 0)


def main() -> None:
    if not _DATA.exists():
        print("skipped: there is no copy of the reference data beside the checkout")
        return
    random = np.random.default_rng(0)
    traces = [_load(name, random) for name in _NAMES]
    apart = [random.integers(2 * _DAY, size=len(each.used)) for each in traces]
    predictions, theirs = [_ours(each) for each in traces], list(map(_koordlet, traces, apart))

    def ours(margin: int, found: list[Prediction] = predictions) -> list[np.ndarray]:
        return [trace.offer(each.peak(margin)) for trace, each in zip(traces, found, strict=True)]

    def scores(offers: list[np.ndarray], *, tuning: bool | None = None) -> np.ndarray:
        parts = (slice(None) if tuning is None else each.is_tuning == tuning for each in traces)
        return np.array([trace.score(*each) for trace, *each in zip(traces, offers, parts, strict=True)])

    def rolled(name: str, percent: int = NEW_REVISION_PERCENT) -> list[np.ndarray]:
        each = zip(ours(MARGIN_PERCENT), traces, apart, strict=True)
        return [offer * (1 - _doubted(trace, phases, percent)[name]) for offer, trace, phases in each]

    def fitting(name: str, tried: dict[int, list[np.ndarray]]) -> list[int]:
        least, most = scores([each[name] for each in theirs], tuning=True).mean(axis=0) * _TARGETS[name]
        means = {value: scores(offers, tuning=True).mean(axis=0) for value, offers in tried.items()}
        return [value for value, (offer, violations) in means.items() if offer >= least and violations <= most]

    margins = fitting("steady", {margin: ours(margin) for margin in range(21)})
    print(f"On the tuning half, margins of {margins} percent meet the target. The margin is {MARGIN_PERCENT}.")
    shares = fitting("rolled apart", {percent: rolled("rolled apart", percent) for percent in range(0, 51, 5)})
    print(f"There, a new revision may hold back {shares} percent. It holds back {NEW_REVISION_PERCENT}.")
    offers = {
        name: (ours(MARGIN_PERCENT) if name == "steady" else rolled(name), [each[name] for each in theirs])
        for name in _TARGETS
    }
    rows = {
        f"{side}, {name}": own
        for name, both in offers.items()
        for side, own in zip(("Slackwater", "koordlet"), both, strict=True)
    }
    rows["Slackwater, one day kept"] = ours(MARGIN_PERCENT, [_ours(each, kept=25) for each in traces])
    print(f"{'% offered / % violated':28}", *(f"{name:>18}" for name in (*_NAMES, "mean")))
    for name, row in zip(rows, map(scores, rows.values()), strict=True):
        print(f"{name:28}", *(f"{f'{offer:.1f} / {violated:.2f}':>18}" for offer, violated in (*row, row.mean(axis=0))))
    for name, (least, most) in _TARGETS.items():
        for part, tuning in (("all series", None), ("tuning half", True), ("other half", False)):
            own, other = (scores(each, tuning=tuning).mean(axis=0) for each in offers[name])
            compare(f"Offered, {name}, {part}", own[0], "koordlet", other[0], unit="%", at_least=least)
            compare(f"Violated, {name}, {part}", own[1], "koordlet", other[1], unit="%", at_most=most)


def _load(name: str, random: np.random.Generator) -> Trace:
    series, is_cpu = defaultdict(list), name.endswith("cpu")
    with gzip.open(_DATA / f"{name}.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            series[row["series"]].append(float(row["value"]))
    used = np.array(list(series.values()))
    if name.startswith("google"):
        requests = np.full(len(used), _GOOGLE_REQUEST[is_cpu])
        used *= _GOOGLE_REQUEST[is_cpu] / 100
    else:
        with (_DATA / "bitbrains_sizes.csv").open() as file:
            sizes = {row["series"]: row["cpu_millicores" if is_cpu else "memory_mib"] for row in csv.DictReader(file)}
        requests = np.array([float(sizes[each]) for each in series])
    pods = np.arange(len(used))
    halves = [half for half in (pods[::2], pods[1::2]) for _ in range(_PACKINGS)]
    groups = [
        each for half in halves for each in np.array_split(random.permutation(half), len(half) // _PODS_ON_A_MACHINE)
    ]
    machines = np.array([np.isin(pods, each) for each in groups], float)
    return Trace(is_cpu, used, requests, machines, np.array([each[0] % 2 == 0 for each in groups]))


def _ours(trace: Trace, *, kept: int = HOURS) -> Prediction:
    """Give the predictor what the queries would: CPU is a mean of ten minutes, and its peaks are taken every ten."""
    current = seen = trace.used
    if trace.is_cpu:
        current = (trace.used + np.roll(trace.used, 1, axis=1)) / 2
        seen = current * (np.arange(current.shape[1]) % 2)
    by_hour = seen.reshape(len(seen), -1, _HOUR)
    peaks, so_far = by_hour.max(axis=2), np.maximum.accumulate(by_hour, axis=2)
    steps = []
    for hour in range(HOURS - 1, peaks.shape[1]):
        week = peaks[:, hour + 1 - HOURS : hour + 1].copy()
        week[:, : HOURS - kept], week[:, -1] = np.nan, np.nan
        summed = trace.machines @ filled(week)
        for step in range(_HOUR):
            summed[:, -1] = trace.machines @ so_far[:, hour, step]
            steps.append(predict(summed, trace.machines @ current[:, hour * _HOUR + step]))
    return Prediction(*np.moveaxis(np.array(steps), 0, -1))


def _rolled(trace: Trace, apart: np.ndarray, by_pod: Callable[[np.ndarray], np.ndarray]) -> dict[str, np.ndarray]:
    """Add up a function of the pods' ages by machine, with every workload rolled out every other day.

    A machine's workloads roll out all together, or each at its own time in `apart`.
    """

    def summed(machines: np.ndarray, phases: np.ndarray) -> np.ndarray:
        return machines @ by_pod((np.arange(trace.used.shape[1]) + phases[:, None]) % (2 * _DAY))

    each_alone = summed(trace.machines, apart)
    together = np.zeros_like(each_alone)
    for quarter in range(4):  # of the machines, so that as many are young as old at any time
        together[quarter::4] = summed(trace.machines[quarter::4], np.full_like(apart, quarter * _DAY // 2))
    return {"rolled together": together, "rolled apart": each_alone}


def _doubted(trace: Trace, apart: np.ndarray, percent: int) -> dict[str, np.ndarray]:
    requests = trace.requests[:, None]
    held = _rolled(trace, apart, lambda ages: requests * doubt(ages[:, _WEEK:] * HOUR / _HOUR, percent))
    return {name: each / (trace.machines @ requests) for name, each in held.items()}


def _koordlet(trace: Trace, apart: np.ndarray) -> dict[str, np.ndarray]:
    """The lesser of what its pods' histograms and the machine's leave. A pod under a day old leaves nothing."""
    by_machine = trace.offer(_histogram_peaks(trace.machines @ trace.used, trace.is_cpu, ages=None))

    def slack(ages: np.ndarray | None) -> np.ndarray:
        left = np.maximum(trace.requests[:, None] - _histogram_peaks(trace.used, trace.is_cpu, ages), 0)
        return left if ages is None else left * (ages[:, _WEEK:] > _DAY)

    by_pod = {"steady": trace.machines @ slack(None), **_rolled(trace, apart, slack)}
    return {name: np.minimum(each, by_machine) for name, each in by_pod.items()}


def _histogram_peaks(used: np.ndarray, is_cpu: bool, ages: np.ndarray | None) -> np.ndarray:
    """The end of a percentile's bucket, plus 10%. Buckets grow by 5%, and samples lose half their weight in a time."""
    first_bucket, percentile, half_life = (25, 0.95, _DAY / 2) if is_cpu else (5, 0.98, _DAY)
    buckets = np.log1p(used * 0.05 / first_bucket) // np.log(1.05)
    ends = first_bucket * (1.05 ** np.arange(1, buckets.max() + 2) - 1) / 0.05
    at_most, peaks = np.zeros((len(used), len(ends))), []  # cumulative weights
    for step in range(used.shape[1]):
        at_most *= 0.5 ** (1 / half_life)
        if ages is not None:
            at_most[ages[:, step] == 0] = 0
        at_most += np.arange(len(ends)) >= buckets[:, step, None]
        if step >= _WEEK:
            peaks.append(ends[(at_most < percentile * at_most[:, -1:]).sum(axis=1)])
    return 1.1 * np.array(peaks).T


if __name__ == "__main__":
    main()
