"""What the forecast saves in waiting and costs in lending, in backtests of the reference series of production load."""

import argparse
import csv
import gzip
import json
import math
import statistics
import tempfile
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import SLACKWATER, compare, compile_sources, run
from slackwater.tide.forecast.model import peak_bounds
from testkit.history import DAY, START, write_project

_SERIES = Path(__file__).parents[2] / "shared/demand/series.csv.gz"
_PERIODIC = ("crane1", "crane2", "crane8", "crane9", "crane11", "crane14")
_NODES, _CORES, _DAYS_BEFORE, _MOST_DAYS = 100, 8, 7, 16


class Score(NamedTuple):
    waited: int
    lent: float
    """In percent of the pool."""
    cpu_seconds_a_week: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", nargs="*", help="default: all")
    parser.add_argument(
        "--days", type=int, default=_MOST_DAYS, help="of each series, of which the first 7 are not scored"
    )
    arguments = parser.parse_args()
    if not _SERIES.exists():
        print("skipped: there is no copy of the reference data beside the checkout")
        return
    compile_sources()
    loads = {
        name: load[: arguments.days * 1440] for name, load in _loads().items() if name in (arguments.series or [name])
    }
    scores = {}
    for name, load in loads.items():
        scores[name] = _scores(load, is_periodic=name in _PERIODIC)
        found = (f"{kind}: {each.waited:,} and {each.lent:.1f}%" for kind, each in scores[name].items())
        print(
            f"{name}: pod-minutes waited and nodes lent {'; '.join(found)}; exceeded {_exceeded(load):.1%}", flush=True
        )
    _report(scores, [name for name in _PERIODIC if name in loads])
    exceeded = [100 * _exceeded(load) for load in loads.values()]
    compare("the bound is exceeded, at least", min(exceeded), "a point", 1, unit="%", at_least=3)
    compare("the bound is exceeded, at most", max(exceeded), "a point", 1, unit="%", at_most=7)
    for kind in ("without", "with", "lowered"):
        if times := [(each[kind].cpu_seconds_a_week, name) for name, each in scores.items() if kind in each]:
            slowest, name = max(times)
            compare(f"{kind}: the slowest week, of {name}", slowest, "the target", 30, unit="CPU s", at_most=1)


def _scores(load: np.ndarray, *, is_periodic: bool) -> dict[str, Score]:
    scores = {"without": _backtest(load, {"forecast": False}), "with": _backtest(load, {})}
    if is_periodic:
        scores["lowered"] = _backtest(load, {"headroom": "0%"})
        # Where the forecast lends less even with no headroom, equal lending takes more headroom without it.
        if (lost := scores["without"].lent - scores["lowered"].lent) > 0:
            headroom = 10 + math.ceil(110 * lost / (100 - scores["without"].lent))
            scores[f"without, at {headroom}%"] = _backtest(load, {"forecast": False, "headroom": f"{headroom}%"})
    return scores


def _report(scores: dict[str, dict[str, Score]], periodic: list[str]) -> None:
    def times_less(name: str, kind: str) -> float:
        return max(scores[name]["without"].waited, 1) / max(scores[name][kind].waited, 1)

    def points_lost(name: str, kind: str) -> float:
        return scores[name]["without"].lent - scores[name][kind].lent

    worst = min(times_less(name, "with") for name in scores)
    compare("times less waiting, for the worst series", worst, "no change", 1, unit="", at_least=1)
    for kind, least, most in (("with", 5, 3), ("lowered", 2, 0.25)) if periodic else ():
        gain, cost = (
            statistics.median(figure(name, kind) for name in periodic) for figure in (times_less, points_lost)
        )
        compare(f"{kind}: times less waiting, at the median", gain, "no change", 1, unit="", at_least=least)
        compare(f"{kind}: points of lending lost, at the median", cost, "a point", 1, unit="", at_most=most)


def _loads() -> dict[str, np.ndarray]:
    """Replicas for each minute, with the 99.5th percentile at 80 nodes."""
    samples = defaultdict(list)
    with gzip.open(_SERIES, "rt") as file:
        for row in csv.DictReader(file):
            time = row["timestamp"]
            samples[row["series"]].append(
                (int(time) if time.isdigit() else datetime.fromisoformat(time).timestamp(), float(row["value"]))
            )
    loads = {}
    for name, series in samples.items():
        times, values = np.array(sorted(series)).T
        load = values[np.searchsorted(times, np.arange(times[0], times[-1] + 1, 60), side="right") - 1][
            : _MOST_DAYS * 1440
        ]
        loads[name] = np.ceil(load / np.percentile(load, 99.5) * 0.8 * _NODES * _CORES).astype(int)
    return loads


def _backtest(load: np.ndarray, rails: dict) -> Score:
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), nodes=_NODES, cores=_CORES, workloads={"web": (1, load)}, rails=rails)
        options = "--snapshot=snapshot", "--history=history.csv", "--delay=5m", "--format=json"
        timed = run(SLACKWATER, "backtest", *options, f"--from={(START + _DAYS_BEFORE * DAY).isoformat()}", cwd=folder)
    pool = json.loads(timed.output)["pools"]["east/general"]
    # Pods beyond the whole pool would wait without Slackwater too.
    unavoidable = int(np.maximum(load[_DAYS_BEFORE * 1440 :] - _NODES * _CORES, 0).sum())
    minutes = len(pool["timeline"])
    lent = pool["nodeHoursLent"] * 60 / minutes / _NODES * 100
    return Score(pool["podMinutesWaited"] - unavoidable, lent, timed.cpu_seconds * 7 * 1440 / minutes)


def _exceeded(load: np.ndarray) -> float:
    bounds = peak_bounds(load.astype(float), first_minute=int(START.timestamp()) // 60, lead=5, confidence=0.95)
    peaks = np.lib.stride_tricks.sliding_window_view(load[1:], 5).max(axis=1)
    return float((peaks > bounds[: len(peaks)])[_DAYS_BEFORE * 1440 :].mean())


if __name__ == "__main__":
    main()
