"""Runs a real Prometheus that holds a made-up history of replica counts.

One PromQL formula gives a workload's count at any time. Prometheus evaluates it over the past, which is written back
by remote write, and a recording rule goes on from there.
"""

import json
import socket
import sys
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import urllib3

from slackwater.kube.usage import MEMORY_SERIES
from slackwater.sandbox.description import Prometheus
from slackwater.sandbox.processes import Servers
from slackwater.sandbox.remote_write import TIMEOUT, Series, call, write
from slackwater.toolchain import prometheus_program

_METRIC = "kube_deployment_spec_replicas"
_DAY = 86_400
_DAYS = 15
_STEP = 120  # so that 15 days fit into one query


def start_all(wanted: Iterable[Prometheus], servers: Servers, *, run: Path) -> dict[str, str]:
    """Start one server for each declared URL. Return where each one listens, by that URL."""
    formulas: dict[str, dict[tuple[tuple[str, str], ...], str]] = {}
    for each in wanted:
        own = formulas.setdefault(each.url, {})
        for key, replicas in each.workloads.items():
            namespace, name = key.split("/")
            labels = {"namespace": namespace, "deployment": name, "job": "kube-state-metrics", **each.labels}
            own[tuple(labels.items())] = _formula(key, replicas)
    addresses = {}
    for number, (url, own) in enumerate(formulas.items(), 1):
        if address := _address(url):
            series = [(dict(labels), formula) for labels, formula in own.items()]
            _start(f"prometheus-{number}", address, series, servers, run=run)
            addresses[url] = address
        else:
            print(f"warning: the port of {url} is in use, so the sandbox starts no Prometheus there", file=sys.stderr)
    return addresses


def is_ready(url: str) -> bool:
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"{url}/-/ready", retries=False, timeout=TIMEOUT).status == 200
    return False


def has_usage(url: str) -> bool:
    answer = call("GET", f"{url}/api/v1/query", fields={"query": f"count({MEMORY_SERIES})"})
    return bool(json.loads(answer)["data"]["result"])


def free_port(port: int = 0) -> int | None:
    """Return this loopback port if it is free, or for 0 any free one."""
    with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
        return int(probe.getsockname()[1])
    return None


def _address(url: str) -> str | None:
    """A loopback URL is served as it is, so that it also works in a shell that has not sourced `env`."""
    parts = urlsplit(url)
    if parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1") and parts.port:
        return f"http://127.0.0.1:{parts.port}{parts.path}" if free_port(parts.port) else None
    return f"http://127.0.0.1:{free_port()}"


def _formula(key: str, replicas: int) -> str:
    """The declared count at about 02:00 UTC, and four times that at 14:00. The ripple makes the days differ."""
    shift = zlib.crc32(key.encode()) % 3600
    rhythm = f"(1 - cos(vector(2 * pi() * (time() - {5400 + shift}) / {_DAY}))) / 2"
    ripple = f"1 + 0.08 * sin(vector((time() + {shift}) / 1700))"
    return f"round({replicas} * (1 + 3 * {rhythm} * ({ripple})))"


def _start(name: str, url: str, series: Sequence[tuple[dict[str, str], str]], servers: Servers, *, run: Path) -> None:
    rules = [{"record": _METRIC, "expr": formula, "labels": labels} for labels, formula in series]
    group = {"name": "kube-state-metrics", "interval": "15s", "rules": rules}
    (run / f"{name}-rules.json").write_text(json.dumps({"groups": [group]}, ensure_ascii=False), "utf-8")
    (run / f"{name}.json").write_text("{}")
    flags = [
        f"--config.file={name}.json",
        f"--storage.tsdb.path={name}",
        f"--web.listen-address={urlsplit(url).netloc}",
        f"--web.external-url={url}",
        "--web.enable-remote-write-receiver",
        "--web.enable-lifecycle",
        # Prometheus takes no sample that is more than half a block older than its newest.
        f"--storage.tsdb.min-block-duration={3 * _DAYS}d",
        f"--storage.tsdb.max-block-duration={3 * _DAYS}d",
    ]
    servers.start(name, [prometheus_program(), *flags])
    servers.wait_until(lambda: is_ready(url), what=f"Prometheus at {url}")
    now = int(time.time()) // 60 * 60
    for labels, formula in series:
        fields = {"query": formula, "start": str(now - _DAYS * _DAY), "end": str(now), "step": str(_STEP)}
        (result,) = json.loads(call("GET", f"{url}/api/v1/query_range", fields=fields))["data"]["result"]
        write(url, [Series({"__name__": _METRIC, **labels}, *np.array(result["values"], float).T)])
    # The rules start only now, since a series takes its samples in order.
    (run / f"{name}.json").write_text(json.dumps({"rule_files": [f"{name}-rules.json"]}))
    call("POST", f"{url}/-/reload")
