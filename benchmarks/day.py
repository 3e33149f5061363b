"""A compressed day under `watch`: what is lent, against hindsight and a backtest, and what that costs online pods."""

import argparse
import contextlib
import json
import math
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.measuring import compare
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.pods import PODS
from slackwater.sandbox import Cluster, Sandbox
from testkit.history import history_csv
from testkit.project import Project, pool_manifest
from testkit.tide_cluster import TideCluster
from testkit.watching import Watch

_NODES, _PODS_ON_A_NODE = 20, 4
# Online replicas for each hour from midnight. The shape is made up: a quiet night, a morning ramp and two peaks.
_DEMAND = (18, 14, 12, 10, 10, 12, 18, 30, 46, 56, 60, 62, 64, 60, 58, 56, 56, 60, 66, 68, 60, 46, 34, 24)


class _Ledger:
    """Follows every pod through a watch."""

    def __init__(self, client: Client) -> None:
        self.waits: dict[str, float] = {}
        self.evicted: dict[str, set[str]] = {"web": set(), "batch": set()}
        self._born: dict[str, float] = {}
        threading.Thread(target=self._follow, args=[client], daemon=True).start()

    def _follow(self, client: Client) -> None:
        with contextlib.suppress(ClusterError):  # the sandbox ends the watch when it goes
            for event in map(json.loads, client.watch(PODS.path(), seconds=24 * 3600)):
                self._note(event["object"])

    def _note(self, pod: dict) -> None:
        metadata, is_bound = pod["metadata"], "nodeName" in pod["spec"]
        uid, app = metadata["uid"], metadata["labels"]["app"]
        if app == "web" and uid not in self.waits:
            born = self._born.setdefault(uid, time.monotonic())
            if is_bound:
                self.waits[uid] = time.monotonic() - born
        disrupted = any(each["type"] == "DisruptionTarget" for each in pod["status"].get("conditions", ()))
        if is_bound and (disrupted or (app == "batch" and "deletionTimestamp" in metadata)):
            self.evicted[app].add(uid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hour", type=float, default=20, help="seconds that an hour lasts")
    hour = parser.parse_args().hour
    # The default guard rails, with the cooldown of ten minutes compressed like the day.
    declared = {"clusters": {"east": {"manifests": ["pools.yaml"]}}, "tide": {"cooldown": f"{hour / 6:.0f}s"}}
    with tempfile.TemporaryDirectory() as folder, Sandbox([Cluster("east")]) as sandbox:
        project = Project(Path(folder), sandbox, {"fleet.yaml": declared, "pools.yaml": pool_manifest(online=1)})
        east = TideCluster(sandbox)
        online = _nodes_for(_DEMAND[-1]) + 1
        east.reset(*["online"] * online, *["offline"] * (_NODES - online))
        east.run("web", _DEMAND[-1], cpu=2)
        east.protect("web")
        east.run("batch", _NODES, cpu=8, side="offline")
        watch = Watch(project, Path(folder, "watch.log"), "--period=1s")
        try:
            watch.wait_for_a_reconcile()
            project.slackwater("snapshot", "snapshot")
            ledger = _Ledger(east.client)
            lent = sum(_mean_lent(east, replicas, seconds=hour) for replicas in _DEMAND)
        finally:
            watch.stop()
        predicted = _backtest(project)
    most = sum(_NODES - _nodes_for(replicas) for replicas in _DEMAND)
    waits = [seconds for seconds in ledger.waits.values() if seconds > 1]
    print(f"node-hours lent: {lent:.0f}; the most that hindsight allows: {most}; {lent / most:.0%}")
    print(
        f"online pods that waited over a second: {len(waits)} of {len(ledger.waits)}; "
        f"{sum(waits):.0f} s in all, {max(waits, default=0):.1f} s at most"
    )
    print(f"evictions: {len(ledger.evicted['web'])} online pods, {len(ledger.evicted['batch'])} offline pods")
    print(
        f"its backtest: {predicted['nodeHoursLent']:.0f} node-hours; {predicted['onlineEvictions']} online pods evicted"
    )
    error = abs(predicted["nodeHoursLent"] / lent - 1) * 100
    compare("the backtest's error", error, "the target", 5, unit="%", at_most=1)


def _backtest(project: Project) -> dict:
    """The same day at its true speed. The sandbox's offline pods stop at once."""
    counts = [replicas for replicas in _DEMAND for _ in range(60)]
    (project.path / "history.csv").write_text(history_csv({"web": counts}, namespace="default"))
    project.write("fleet.yaml", {"clusters": {"east": {"manifests": ["pools.yaml"]}}})
    options = "--snapshot=snapshot", "--history=history.csv", "--delay=0s", "--format=json"
    return json.loads(project.slackwater("backtest", *options).stdout)["pools"]["east/general"]


def _nodes_for(replicas: int) -> int:
    """With perfect packing, no headroom and no delay."""
    return math.ceil(replicas / _PODS_ON_A_NODE)


def _mean_lent(east: TideCluster, replicas: int, *, seconds: float) -> float:
    end, samples = time.monotonic() + seconds, []
    east.run("web", replicas, cpu=2, settle=False)
    while time.monotonic() < end:
        samples.append(len(east.lent()))
        time.sleep(0.25)
    return sum(samples) / len(samples)


if __name__ == "__main__":
    main()
