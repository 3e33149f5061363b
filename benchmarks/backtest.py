"""CPU seconds for `slackwater backtest` to replay a week, with the default guard rails and the forecast."""

import argparse
import json
import tempfile
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import SLACKWATER, compare, compile_sources, run
from benchmarks.shaped import typical
from testkit import objects
from testkit.history import DAY, START, history_csv, rhythm, write_project
from testkit.objects import Json

_CORES, _WORKLOADS, _SIZES = 16, 20, (1, 1, 2, 0.5)
_DAYS_BEFORE, _TARGET_SECONDS = 7, 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="*", default=[100, 1000])
    compile_sources()
    for nodes in parser.parse_args().nodes:
        _time(f"{nodes:,} nodes", partial(write_week, nodes=nodes), target=_TARGET_SECONDS * nodes / 100)
    if typical.FILE.exists():
        _time("the typical cluster, four times as large", write_typical_week, target=_TARGET_SECONDS)


def _time(what: str, write: Callable[[Path], None], *, target: float) -> None:
    options = "--snapshot=snapshot", "--history=history.csv", "--format=json"
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        timed = run(SLACKWATER, "backtest", *options, f"--from={(START + _DAYS_BEFORE * DAY).isoformat()}", cwd=folder)
    work = f"a week of {what} ({json.loads(timed.output)['headline']})"
    compare(work, timed.cpu_seconds, "the target", target, unit="s", at_most=1)


def write_week(folder: Path, nodes: int) -> None:
    chance, workloads = np.random.default_rng(nodes), {}
    for number in range(_WORKLOADS):
        cores = _SIZES[number % len(_SIZES)]
        workloads[f"service{number}"] = cores, _replicas(0.8 * nodes * _CORES / _WORKLOADS / cores, chance)
    write_project(folder, nodes=nodes, cores=_CORES, workloads=workloads)


def write_typical_week(folder: Path) -> None:
    """Public charts with their spread and affinity, beside a queue of offline pods."""
    cluster, chance, files = typical.typical({}), np.random.default_rng(0), []
    for item in list(cluster.items):
        metadata = item["metadata"]
        if item["kind"] == "Node" or any(each["kind"] == "DaemonSet" for each in metadata.get("ownerReferences", ())):
            cluster.items += (_copy(item, suffix) for suffix in ("-x", "-y", "-z"))
        elif item["kind"] == "Deployment" and metadata.get("labels", {}).get("scaled"):
            files.append(history_csv({metadata["name"]: _replicas(4 * 13, chance)}, namespace=metadata["namespace"]))
    cluster.items += (objects.pod(f"batch-{number}", side="offline") for number in range(300))
    cluster.write(folder)
    (folder / "history.csv").write_text("".join(files))


def _copy(node_or_pod: Json, suffix: str) -> Json:
    item = deepcopy(node_or_pod)
    item["metadata"]["name"] += suffix
    if item["kind"] == "Node":
        item["metadata"]["labels"][objects.HOSTNAME] += suffix
    else:
        item["spec"]["nodeName"] += suffix
    return item


def _replicas(peak: float, chance: np.random.Generator) -> np.ndarray:
    """A daily rhythm, with noise of its own. Like an autoscaler, it is slow to scale down."""
    load = rhythm(_DAYS_BEFORE + 7, chance) * peak
    held = np.lib.stride_tricks.sliding_window_view(np.pad(load, (4, 0), mode="edge"), 5).max(axis=1)
    return np.ceil(held).astype(int)


if __name__ == "__main__":
    main()
