"""Starts processes so that any later command can find and end exactly those."""

import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

# The child writes its own pid file, so no interrupt can fall between starting it and recording it.
_RECORD_THEN_RUN = 'echo $$ > "$0" && exec "$@"'


def spawn(
    name: str, command: Sequence[str | Path], *, run: Path, stdin: int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    with log_path(name, run=run).open("ab") as log:
        return subprocess.Popen(
            ["/bin/sh", "-c", _RECORD_THEN_RUN, run / f"{name}.pid", *command],
            cwd=run,
            # etcd takes any flag from the environment, and a proxy has no place on loopback.
            env={key: value for key, value in os.environ.items() if not _is_foreign_setting(key)},
            stdin=stdin,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def log_path(name: str, *, run: Path) -> Path:
    return run / f"{name}.log"


def running(run: Path) -> list[psutil.Process]:
    """The recorded processes that still work in `run`. One that works elsewhere has a recycled pid."""
    found = []
    for pid_file in run.glob("*.pid"):
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int(pid_file.read_text()))
            if process.pid != os.getpid() and run.samefile(process.cwd()):
                found.append(process)
    return found


def end_all(run: Path) -> None:
    # After the rename, a child that is just starting cannot write its pid file, and exits.
    closed = run.with_suffix(".closed")
    with suppress(FileNotFoundError):
        run.rename(closed)
    end(running(closed))


def end(doomed: Sequence[psutil.Process]) -> None:
    """Kill at once: their data is about to be deleted, and a graceful API server waits a minute for its watches."""
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    while any(map(is_alive, doomed)):
        time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


def _is_foreign_setting(variable: str) -> bool:
    return variable.startswith("ETCD_") or variable.upper().endswith("_PROXY")
