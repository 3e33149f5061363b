"""What a plan and the watcher ask of a real Prometheus for Mid, against its default limit of 50 million samples.

No query covers more than a day, so a day's data shows the most that any holds. Every pod has a sidecar, and is replaced
once in that day.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measuring import compare
from slackwater.declaration.prometheus import Prometheus
from slackwater.history.prometheus_api import Api
from slackwater.history.usage import read_current, read_peaks
from slackwater.kube.usage import CPU_SERIES, HOUR, MEMORY_SERIES, OWNER_SERIES
from slackwater.sandbox.processes import Servers, running
from slackwater.sandbox.prometheus import free_port, is_ready
from slackwater.sandbox.remote_write import Series, write
from slackwater.toolchain import prometheus_program

_LIMIT, _PODS_ON_A_NODE, _PODS_IN_A_WORKLOAD = 50_000_000, 30, 10


class CountingApi(Api):
    """Prometheus reports a query's samples from version 2.35 on."""

    samples: list[dict[str, int]]

    def _request(self, endpoint: str, fields: dict[str, str]) -> tuple[int, bytes]:
        status, body = super()._request(endpoint, fields | {"stats": "true"})
        stats = json.loads(body[body.rindex(b'"stats":') + 8 : -2]) if b'"stats":' in body else {}
        self.samples.append(stats.get("samples", {}))
        return status, body


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=30_000)
    parser.add_argument("--scrape", type=int, default=300, help="seconds between samples; kube-prometheus's is 30")
    parser.add_argument("--hours", type=int, default=26, help="of data")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        servers, address, now = Servers(run := Path(folder)), f"127.0.0.1:{free_port()}", int(time.time())
        (run / "config").write_text("{}")
        blocks = [f"--storage.tsdb.{end}-block-duration=45d" for end in ("min", "max")]
        flags = [
            "--config.file=config",
            "--storage.tsdb.path=data",
            f"--web.listen-address={address}",
            "--web.enable-remote-write-receiver",
            *blocks,
        ]
        try:
            servers.start("prometheus", [shutil.which("prometheus") or prometheus_program(), *flags])
            servers.wait_until(lambda: is_ready(f"http://{address}"), what="Prometheus")
            series = _series(arguments.pods, np.arange(now - arguments.hours * HOUR, now + 1, arguments.scrape))
            while batch := list(islice(series, 2_000_000 * arguments.scrape // (arguments.hours * HOUR))):
                write(f"http://{address}", batch)
            with closing(CountingApi(Prometheus(url=f"http://{address}"), timeout=3600)) as api:
                _measure(api, running(run)[0], pods=arguments.pods, now=now)
        finally:
            servers.stop_all()


def _measure(api: CountingApi, server: psutil.Process, *, pods: int, now: int) -> None:
    def measured(work: str, read):
        api.samples, theirs, ours = [], sum(server.cpu_times()[:2]), time.process_time()
        result = read()
        theirs, ours = sum(server.cpu_times()[:2]) - theirs, time.process_time() - ours
        loaded = sum(each.get("totalQueryableSamples", 0) for each in api.samples) / 1e6
        print(f"{work}: {len(api.samples)} queries, {loaded:,.1f} million samples read, "
              f"{theirs:.1f} s of Prometheus's CPU and {ours:.1f} s of ours")  # fmt: skip
        if peak := max(each.get("peakSamples", 0) for each in api.samples):
            compare("  the most held at once", peak / 1e6, "the limit", _LIMIT / 1e6, unit="million", at_most=1)
        return result

    current = measured("A plan's current usage", lambda: read_current(api, now=now, look_back=1500))
    *_, peaks = measured("A plan's week", lambda: list(read_peaks(api, None, now=now - 120)))
    measured("The watcher's current usage", lambda: read_current(api, now=now))
    measured("The watcher's new peaks", lambda: list(read_peaks(api, peaks, now=now)))
    assert sum(map(len, current.samples.values())) >= pods
    assert len(peaks.workloads) == pods // _PODS_IN_A_WORKLOAD


def _series(pods: int, times: np.ndarray) -> Iterator[Series]:
    random = np.random.default_rng(0)

    def cgroup(labels: dict[str, str], times: np.ndarray) -> Iterator[Series]:
        load = random.random(len(times))
        yield Series({"__name__": CPU_SERIES, **labels}, times, np.cumsum(load * np.diff(times, prepend=times[0])))
        yield Series({"__name__": MEMORY_SERIES, **labels}, times, (2**16 * (1 + load)).round() * 4096)

    for node in range(nodes := pods // _PODS_ON_A_NODE):
        yield from cgroup({"node": f"node-{node}", "id": "/"}, times)
    for pod in range(pods):
        workload, rollout = pod // _PODS_IN_A_WORKLOAD, random.integers(1, len(times) - 2)
        for revision, own in enumerate(np.split(times, [rollout])):
            owner = f"app-{workload}-{revision}"
            names = {"namespace": f"team-{workload % 50}", "pod": f"{owner}-{pod}"}
            yield Series({"__name__": OWNER_SERIES, "owner_kind": "ReplicaSet", "owner_name": owner, **names}, own, 1)
            for container in ("app", "proxy"):
                yield from cgroup({"node": f"node-{pod % nodes}", "container": container, **names}, own)


if __name__ == "__main__":
    main()
