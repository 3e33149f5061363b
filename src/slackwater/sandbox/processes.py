"""Starts a sandbox's processes, and records them so that any later command can find and end exactly those."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import ClusterError

# The child writes its own pid file, so no interrupt can fall between starting it and recording it.
_RECORD_THEN_RUN = 'echo $$ > "$0" && exec "$@"'
_KEEPER = "agents"
_PATIENCE_SECONDS = 180


class Servers:
    """The children of the process that started the sandbox. They all work in the folder `run`."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: Sequence[str | Path], *, stdin: int = subprocess.DEVNULL) -> None:
        if name not in self._children:
            self._children[name] = spawn(name, command, run=self._run, stdin=stdin)

    def stop(self, name: str) -> None:
        if child := self._children.pop(name, None):
            with child:  # closes its pipe and waits for it
                child.kill()

    def stop_all(self) -> None:
        # The keeper started first and so stops last. It finishes the job if this is interrupted.
        for name in reversed(list(self._children)):
            self.stop(name)

    def start_keeper(self, root: Path, keys: Mapping[str, str]) -> None:
        """`keys` has each cluster's context, and the folder in `run` that holds its keys."""
        command: list[str | Path] = [sys.executable, "-m", "slackwater.sandbox.keeper", root, json.dumps(keys)]
        self.start(_KEEPER, command, stdin=subprocess.PIPE)

    def leave_running(self) -> None:
        pipe = self._children[_KEEPER].stdin
        assert pipe
        with pipe:
            pipe.write(b"stay")

    def wait_until(self, condition: Callable[[], object], *, what: str) -> None:
        """Poll through failed requests, but give up as soon as a process has died."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self._check_alive()
            with suppress(ClusterError):
                if condition():
                    return
            time.sleep(0.1)
        raise SlackwaterError(f"the sandbox waited {_PATIENCE_SECONDS} s in vain for {what}")

    def _check_alive(self) -> None:
        for name, child in self._children.items():
            if child.poll() is not None:
                log = (self._run / f"{name}.log").read_text(errors="replace")
                last_lines = "\n".join(log.splitlines()[-5:])
                raise SlackwaterError(f"the sandbox's {name} exited with status {child.returncode}:\n{last_lines}")


def spawn(
    name: str, command: Sequence[str | Path], *, run: Path, stdin: int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    with (run / f"{name}.log").open("ab") as log:
        return subprocess.Popen(
            ["/bin/sh", "-c", _RECORD_THEN_RUN, run / f"{name}.pid", *command],
            cwd=run,
            env={key: value for key, value in os.environ.items() if not _is_foreign_setting(key)},
            stdin=stdin,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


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


def end(processes: Sequence[psutil.Process]) -> None:
    """Use SIGKILL: the data is about to be deleted, and after SIGTERM an API server waits a minute for its watches."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    while any(map(_is_alive, processes)):
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


def _is_foreign_setting(variable: str) -> bool:
    """etcd takes any flag from the environment, and loopback needs no proxy."""
    return variable.startswith("ETCD_") or variable.upper().endswith("_PROXY")
