"""The CPU time of each command on clusters of many shapes, against a plain cluster with as many nodes."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.large.files import CLUSTER
from benchmarks.live.server import api_server, create_all
from benchmarks.measuring import SLACKWATER, compare, compile_sources, run
from benchmarks.shaped import typical
from benchmarks.shaped.cluster import STACK, Shaped, name_of
from benchmarks.shaped.generated import SHAPES, plain
from slackwater.gc_tuning import reduce_gc
from slackwater.kube.kinds import BUDGETS
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.pods import PODS
from slackwater.sandbox import Sandbox
from testkit.objects import NOW
from testkit.project import Project

_OFFLINE = {"plan": ["plan", "--format", "json"], "explain": ["explain", name_of(0)], "drift": ["drift"]}
_TYPICAL = {
    "typical": {"maxDrainsPerRun": "100%"},
    "typical, all evictable": {"maxDrainsPerRun": "100%", "evictable": [{"namespaces": ["*"]}]},
}

_Timings = Iterator[tuple[str, float]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 500, 2000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), metavar="SHAPE")
    parser.add_argument("--commands", nargs="+", choices=_OFFLINE, default=list(_OFFLINE), help="those for a snapshot")
    parser.add_argument("--live", action="store_true", help="time doctor and pulumi preview, on an API server")
    arguments = parser.parse_args()
    reduce_gc()
    compile_sources()
    with ExitStack() as stack:
        measure: Callable[[Shaped], _Timings] = partial(_on_snapshot, commands=arguments.commands)
        if arguments.live:
            measure = partial(_on_server, sandbox=stack.enter_context(api_server()))
        else:
            _time_typical()
        for size in arguments.nodes:
            yardsticks = dict(measure(plain(size)))
            for shape in arguments.shapes:
                for command, seconds in measure(SHAPES[shape](size)):
                    work = f"{command}, {size:,} nodes, {shape}"
                    compare(work, seconds, "plain", yardsticks[command], unit="s", at_most=4)


def _time_typical() -> None:
    if not typical.FILE.exists():
        print(f"The typical cluster is skipped, as {typical.FILE} is absent")
        return
    for name, rails in _TYPICAL.items():
        for command, seconds in _on_snapshot(typical.typical(rails), commands=["plan"]):
            compare(f"{command}, {name}", seconds, "the limit", 1, unit="s", at_most=1)


def _on_snapshot(shaped: Shaped, *, commands: Sequence[str]) -> _Timings:
    with tempfile.TemporaryDirectory() as folder:
        shaped.write(Path(folder))
        for name in commands:
            command = [SLACKWATER, *_OFFLINE[name], "--snapshot", "snapshot", "--now", NOW.isoformat()]
            yield name, _cpu_seconds(command, cwd=folder, allowed=(0, 2))


def _on_server(shaped: Shaped, *, sandbox: Sandbox) -> _Timings:
    client = sandbox.client(CLUSTER)
    existing = {each.name for each in client.list(NAMESPACES)}
    for namespace in existing:
        for kind in (PODS, BUDGETS):
            client.request("DELETE", kind.path(namespace=namespace), body={"gracePeriodSeconds": 0})
    client.request("DELETE", NODES.path())
    missing = {item["metadata"].get("namespace", "default") for item in shaped.items} - existing
    create_all(client, ({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in missing))
    create_all(client, shaped.items)
    with tempfile.TemporaryDirectory() as folder:
        shaped.write(Path(folder))
        Project(Path(folder), sandbox, stack=STACK)
        yield "doctor", _cpu_seconds([SLACKWATER, "doctor"], cwd=folder, env=sandbox.environment)
        # Pulumi's CPU time leaves out that of the program, so this goes by the clock.
        yield (
            "pulumi preview",
            run("pulumi", "preview", "--non-interactive", cwd=folder, env=sandbox.environment).seconds,
        )


def _cpu_seconds(command: Sequence[object], *, allowed: Sequence[int] = (0,), **options) -> float:
    """`allowed` are the exit codes of a finished run, as `drift` has one for finding some."""
    before = os.times()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    after = os.times()
    if result.returncode not in allowed:
        sys.exit(f"{' '.join(result.args)} failed\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return after.children_user + after.children_system - before.children_user - before.children_system


if __name__ == "__main__":
    main()
