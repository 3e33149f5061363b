"""Seconds from an online pod's creation until `watch` has brought a node back for it."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import compare
from slackwater.sandbox import Cluster, Sandbox
from testkit.project import Project, eventually, pool_manifest
from testkit.tide_cluster import TideCluster, fleet
from testkit.watching import Watch

_TRIALS = 5
_TARGET_SECONDS = 10


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Sandbox([Cluster("east")]) as sandbox:
        project = Project(Path(folder), sandbox, {"fleet.yaml": fleet(cooldown="1h"), "pools.yaml": pool_manifest()})
        east = TideCluster(sandbox)
        east.reset("online", *["offline"] * (_TRIALS + 1))
        east.run("web", 1, cpu=8)
        east.run("batch", _TRIALS + 1, cpu=7, side="offline")
        project.up()
        began = time.monotonic()
        project.up()
        print(f"an empty pulumi up: {time.monotonic() - began:.1f} s")
        watch = Watch(project, Path(folder, "watch.log"))
        try:
            watch.wait_for_a_reconcile()
            seconds = [_seconds_to_reclaim(east, replicas) for replicas in range(2, _TRIALS + 2)]
            _report(f"reclaim, slowest of {_TRIALS} (median {statistics.median(seconds):.1f} s)", max(seconds))
        finally:
            watch.stop()
        _report("reclaim during a drain that holds the lock", _during_a_drain(project, east))


def _seconds_to_reclaim(east: TideCluster, replicas: int) -> float:
    """Each replica fills a node."""
    lent, began = len(east.lent()), time.monotonic()
    east.run("web", replicas, cpu=8, settle=False)
    eventually(lambda: len(east.lent()) < lent)
    seconds = time.monotonic() - began
    east.sandbox.settle()
    return seconds


def _during_a_drain(project: Project, east: TideCluster) -> float:
    east.reset("online", "online", "offline")
    east.run("slow", 4)
    east.protect("slow")
    east.run("slow", 4, start_after="never")
    watch = Watch(project, project.path / "watch.log")
    try:
        eventually(lambda: east.starting("slow"))
        return _seconds_to_reclaim(east, 1)
    finally:
        watch.stop()


def _report(work: str, seconds: float) -> None:
    compare(work, seconds, "the target", _TARGET_SECONDS, unit="s", at_most=1)


if __name__ == "__main__":
    main()
