"""The requests that a watcher with default settings sends to a cluster, while idle and during a drain."""

import argparse
import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from slackwater.sandbox import Cluster, Sandbox
from testkit.project import Project, eventually, pool_manifest
from testkit.proxy import Proxy
from testkit.tide_cluster import TideCluster, fleet
from testkit.watching import Watch

_PURPOSES = {
    "watches": r".*watch=true",
    "the Lease": r"\w+ .*/leases/slackwater",
    "health": r"GET /healthz",
    "other": "",
}
_SECONDS_TO_START_A_POD = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="the longest watches are renewed every 30")
    parser.add_argument("--beside", type=Path, help="another checkout, to measure at the same time")
    arguments = parser.parse_args()
    checkouts = {"east": Path(__file__).parent.parent} | ({"west": arguments.beside} if arguments.beside else {})
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox([Cluster(context) for context in checkouts]) as sandbox,
        ThreadPoolExecutor() as threads,
    ):
        runs = [
            threads.submit(_measure, sandbox, context, checkout.resolve(), Path(folder, context), arguments.minutes)
            for context, checkout in checkouts.items()
        ]
        for run in runs:
            print(run.result())


def _measure(sandbox: Sandbox, context: str, checkout: Path, folder: Path, minutes: float) -> str:
    """Four nodes with two pods each, of which the drain empties one."""
    folder.mkdir()
    files = {"fleet.yaml": fleet(context, minOnlineNodes=4), "pools.yaml": pool_manifest()}
    project = Project(folder, sandbox, files, stack=context)
    cluster = TideCluster(sandbox, context)
    cluster.reset(*["online"] * 4)
    cluster.run("web", 8, cpu=2)
    cluster.protect("web")
    cluster.run("web", 8, cpu=2, start_after=_SECONDS_TO_START_A_POD)
    with Proxy(sandbox, context, folder) as proxy:
        environment = {"KUBECONFIG": str(proxy.kubeconfig), "PYTHONPATH": f"{checkout}/src:{checkout}/components"}
        watch = Watch(project, folder / "watch.log", "--listen=127.0.0.1:0", env=environment)
        try:
            watch.wait_for_a_reconcile(seconds=300)
            watch.wait_for_a_reconcile(seconds=300)  # it checks what the first has written
            proxy.reset()
            time.sleep(minutes * 60)
            idle = list(proxy.requests)
            project.write("fleet.yaml", fleet(context, minOnlineNodes=3))
            eventually(cluster.fenced, seconds=300)
            proxy.reset()
            began = time.monotonic()
            eventually(cluster.lent, seconds=300)
            seconds = time.monotonic() - began
            drain = list(proxy.requests)
        finally:
            watch.stop()
    return (
        f"{checkout}\n"
        f"  idle: {len(idle) / minutes * 1440:,.0f} a day ({_by_purpose(idle)} in {minutes:g} minutes)\n"
        f"  a drain: {len(drain) / seconds:.1f} a second ({_by_purpose(drain)} in {seconds:.0f} s)"
    )


def _by_purpose(requests: Sequence[str]) -> str:
    counts = Counter(
        next(purpose for purpose, pattern in _PURPOSES.items() if re.match(pattern, request)) for request in requests
    )
    return ", ".join(f"{purpose} {counts[purpose]}" for purpose in _PURPOSES)


if __name__ == "__main__":
    main()
