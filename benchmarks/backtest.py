"""Seconds for `slackwater backtest` to replay a week, with the default guard rails and the forecast."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import SLACKWATER, compare, compile_sources, run
from testkit.history import DAY, START, rhythm, write_project

_CORES, _WORKLOADS, _SIZES = 16, 20, (1, 1, 2, 0.5)
_DAYS_BEFORE, _TARGET_SECONDS = 7, 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 1000])
    compile_sources()
    for nodes in parser.parse_args().nodes:
        with tempfile.TemporaryDirectory() as folder:
            write_week(Path(folder), nodes)
            options = "--snapshot=snapshot", "--history=history.csv", "--format=json"
            timed = run(
                SLACKWATER, "backtest", *options, f"--from={(START + _DAYS_BEFORE * DAY).isoformat()}", cwd=folder
            )
        work = f"a week of {nodes:,} nodes ({json.loads(timed.output)['headline']})"
        compare(work, timed.seconds, "the target", _TARGET_SECONDS * nodes / 100, unit="s", at_most=1)


def write_week(folder: Path, nodes: int) -> None:
    """Each workload has a daily rhythm and noise of its own. Like an autoscaler, it is slow to scale down."""
    chance, workloads = np.random.default_rng(nodes), {}
    for number in range(_WORKLOADS):
        cores = _SIZES[number % len(_SIZES)]
        load = rhythm(_DAYS_BEFORE + 7, chance) * 0.8 * nodes * _CORES / _WORKLOADS / cores
        held = np.lib.stride_tricks.sliding_window_view(np.pad(load, (4, 0), mode="edge"), 5).max(axis=1)
        workloads[f"service{number}"] = cores, np.ceil(held).astype(int)
    write_project(folder, nodes=nodes, cores=_CORES, workloads=workloads)


if __name__ == "__main__":
    main()
