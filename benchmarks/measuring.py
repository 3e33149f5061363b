"""Times a program, and prints a figure beside its yardstick."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

SLACKWATER = Path(sys.executable).with_name("slackwater")


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_mebibytes: float
    output: bytes


def run(*command: object, keep_output: bool = True, **options) -> Run:
    """Run a program to its end, which must be a success."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, **options)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(process.args)} failed\n{output.read()[-4000:].decode(errors='replace')}")
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read() * keep_output)


def fastest(times: int, *command: object, **options) -> Run:
    """The least disturbed of several runs."""
    return min((run(*command, **options) for _ in range(times)), key=lambda each: each.seconds)


def compare(
    work: str, ours: float, yardstick: str, theirs: float, *, unit: str, at_most: float = 0, at_least: float = 0
) -> None:
    """Print `ours` as a multiple of `theirs`, and whether that meets the target."""
    ratio = ours / theirs
    met, target = (
        (ratio <= at_most, f"at most {at_most:g}") if at_most else (ratio >= at_least, f"at least {at_least:g}")
    )
    figures = f"{work}: {_figure(ours)} {unit}; {yardstick}: {_figure(theirs)} {unit}"
    print(f"{'met' if met else 'MISSED':7}{figures}; {ratio:.2f} times, target {target}", flush=True)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def compile_sources() -> None:
    """As installing a wheel does. An editable install may otherwise be compiled again at every start."""
    for package in ("slackwater", "pulumi_slackwater"):
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)
