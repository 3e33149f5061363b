"""Runs histories. Importing this module replaces the process's clock and threads."""

import gc
import signal
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from tests.simulation.runtime.install import install

install()

from tests.simulation.applications.world import World as FleetWorld  # noqa: E402
from tests.simulation.checks.findings import Finding  # noqa: E402
from tests.simulation.histories.model import History  # noqa: E402
from tests.simulation.runtime.kernel import KERNEL  # noqa: E402
from tests.simulation.world import World  # noqa: E402

_MOST_CPU_SECONDS = 60
_WORLDS = {"lending": World, "applications": FleetWorld}

gc.freeze()
gc.set_threshold(50_000)


class SpinError(BaseException):
    """A history has used so much CPU time that a thread must be running in circles."""


@dataclass(frozen=True)
class Result:
    seed: int
    findings: list[Finding]
    counts: Counter[str]
    cpu_seconds: float


def play(history: History, scratch: Path) -> World:
    def stop(*_: object) -> None:
        raise SpinError

    world = _WORLDS[history.subject](history, scratch)
    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_SECONDS)
    try:
        world.run()
    except SpinError:
        world.audit.findings["a thread spins"] = Finding(5, "a thread spins", KERNEL.now, "time stood still")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return world


def run(history: History, scratch: Path) -> Result:
    began = time.process_time()
    try:
        audit = play(history, scratch).audit
    except Exception as error:
        error.add_note(f"in the history of seed {history.seed}")
        raise
    counts = audit.counts + Counter(seconds=history.seconds)
    return Result(history.seed, list(audit.findings.values()), counts, time.process_time() - began)


def shrink(history: History, kind: str, scratch: Path) -> History:
    """Drop each event and workload without which the history still has a finding of this kind."""

    def kept(smaller: History) -> History:
        return smaller if kind in play(smaller, scratch).audit.findings else history

    for event in history.events:
        history = kept(replace(history, events=tuple(other for other in history.events if other is not event)))
    for workload in history.workloads[1:]:
        if not any(event.arguments.get("workload") == workload.name for event in history.events):
            history = kept(
                replace(history, workloads=tuple(other for other in history.workloads if other is not workload))
            )
    return history
