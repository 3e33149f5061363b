"""What Mid from Prometheus offers and how often that is too much, beside a model of koordlet, on real usage.

Each series is a workload of one pod, packed at random with others onto a machine. The first week is only learnt from.
The margin is chosen on every other series, so the rest show whether it holds on data that it was not fitted to.
"""

import csv
import gzip
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.measuring import compare
from slackwater.kube.usage import HOURS
from slackwater.mid.prediction import MARGIN_PERCENT, Prediction, filled, predict

_DATA = Path(__file__).parents[2] / "shared/usage"
_NAMES = ("bitbrains_cpu", "bitbrains_memory", "google2011_cpu", "google2011_memory")
_HOUR = 12  # steps
_DAY = 24 * _HOUR
_WEEK = 7 * _DAY
_PODS_ON_A_MACHINE, _PACKINGS = 12, 8
# Google's usage is a percentage of a request. Koordlet's buckets need a size: 4 cores and 8 GiB.
_GOOGLE_REQUEST = {True: 4000, False: 8192}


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
    predictions, theirs = [_ours(each) for each in traces], [_koordlet(each, random) for each in traces]

    def ours(margin: int, found: list[Prediction] = predictions) -> list[np.ndarray]:
        return [trace.offer(each.peak(margin)) for trace, each in zip(traces, found, strict=True)]

    def scores(offers: list[np.ndarray], *, tuning: bool | None = None) -> np.ndarray:
        parts = (slice(None) if tuning is None else each.is_tuning == tuning for each in traces)
        return np.array([trace.score(*each) for trace, *each in zip(traces, offers, parts, strict=True)])

    steady = [each["steady"] for each in theirs]
    offer, violations = scores(steady, tuning=True).mean(axis=0)
    tried = {margin: scores(ours(margin), tuning=True).mean(axis=0) for margin in range(21)}
    fit = [margin for margin, own in tried.items() if own[0] >= offer and own[1] <= violations * 2 / 3]
    print(f"On the tuning half, margins of {fit} percent meet the target. The margin is {MARGIN_PERCENT}.")
    rows = {
        "Slackwater": scores(ours(MARGIN_PERCENT)),
        "koordlet": scores(steady),
        "Slackwater, other half": scores(ours(MARGIN_PERCENT), tuning=False),
        "koordlet, other half": scores(steady, tuning=False),
        "Slackwater, one day kept": scores(ours(MARGIN_PERCENT, [_ours(each, kept=25) for each in traces])),
        **{
            f"koordlet, {name}": scores([each[name] for each in theirs]) for name in ("rolled together", "rolled apart")
        },
    }
    print(f"{'% offered / % violated':27}", *(f"{name:>18}" for name in (*_NAMES, "mean")))
    for name, row in rows.items():
        print(f"{name:27}", *(f"{f'{offer:.1f} / {violated:.2f}':>18}" for offer, violated in (*row, row.mean(axis=0))))
    for own, other, least, most in (
        ("Slackwater", "koordlet", 1, 2 / 3),
        ("Slackwater, other half", "koordlet, other half", 1, 2 / 3),
        # The traces have no pods, so a rollout changes nothing for a history that is kept by workload.
        ("Slackwater", "koordlet, rolled together", 1.5, 1),
        ("Slackwater", "koordlet, rolled apart", 1.5, 1),
    ):
        (offer, violations), (their_offer, their_violations) = rows[own].mean(axis=0), rows[other].mean(axis=0)
        compare(f"Offered by {own}", offer, other, their_offer, unit="%", at_least=least)
        compare(f"Violated by {own}", violations, other, their_violations, unit="%", at_most=most)
    offer, violations = rows["koordlet, rolled apart"].mean(axis=0)
    margin = next(each for each in count(MARGIN_PERCENT) if scores(ours(each)).mean(axis=0)[1] <= violations)
    print(f"That last one takes a margin of {margin}%, which offers {scores(ours(margin)).mean(axis=0)[0]:.1f}%.")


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


def _koordlet(trace: Trace, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The lesser of what its pods' histograms and the machine's leave. A pod under a day old leaves nothing.

    Every workload is rolled out every other day: a machine's all together, or each at a time of its own.
    """
    steps, machines = np.arange(trace.used.shape[1]), trace.machines
    by_machine = trace.offer(_histogram_peaks(machines @ trace.used, trace.is_cpu, ages=None))

    def slack(ages: np.ndarray | None) -> np.ndarray:
        left = np.maximum(trace.requests[:, None] - _histogram_peaks(trace.used, trace.is_cpu, ages), 0)
        return left if ages is None else left * (ages[:, _WEEK:] > _DAY)

    def ages_from(phases: np.ndarray) -> np.ndarray:
        return (steps + phases[:, None]) % (2 * _DAY)

    together = np.zeros_like(by_machine)
    for quarter in range(4):  # of the machines, so that as many are young as old at any time
        together[quarter::4] = machines[quarter::4] @ slack(ages_from(np.full(len(trace.used), quarter * _DAY // 2)))
    apart = machines @ slack(ages_from(random.integers(2 * _DAY, size=len(trace.used))))
    by_pod = {"steady": machines @ slack(None), "rolled together": together, "rolled apart": apart}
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
