"""Recovers from a killed Pulumi run: abandoned locks, torn state files and orphaned plugins.

Locks in file and bucket backends name their holder, and never expire.
"""

import os
import re
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from slackwater.engine.backend import Backend

TORN = "failed to load checkpoint: EOF"
_SECONDS_TO_TIDY_UP = 5
_LOCKED = "the stack is currently locked"
# Pulumi Cloud's own message, or the line that the CLI adds when a conflict keeps an update from starting.
_CLOUD_CONFLICT = re.compile(r"\[409\] (Conflict: Another update|.*\s+To learn more about possible reasons)")
_HOLDER = re.compile(r"created by (?P<user>.*)@(?P<host>\S+) \(pid (?P<pid>\d+)\) at (?P<since>\S+)")


@dataclass(frozen=True)
class Lock:
    user: str
    host: str
    pid: int
    since: str

    def __str__(self) -> str:
        return f"{self.user}@{self.host} (pid {self.pid}, since {self.since})"

    def is_abandoned(self) -> bool:
        """True only if the holder has certainly ended, which cannot be known of another host."""
        if self.host != socket.gethostname():
            return False
        try:
            return self.pid > 0 and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


def is_locked(messages: str) -> bool:
    return _LOCKED in messages or bool(_CLOUD_CONFLICT.search(messages))


def read_locks(messages: str) -> list[Lock]:
    holders = _HOLDER.finditer(messages.partition(_LOCKED)[2])
    return [Lock(each["user"], each["host"], int(each["pid"]), each["since"]) for each in holders]


class Plugins:
    """The descendants of an engine that has no session of its own. They cannot be found once it has gone."""

    def __init__(self, engine: int) -> None:
        self._engine = psutil.Process(engine)
        self._seen: set[psutil.Process] = set()

    def look(self) -> None:
        with suppress(psutil.Error):
            self._seen.update(self._engine.children(recursive=True))

    def end(self) -> None:
        """Interrupt them, so that Slackwater's provider can end its drains, and kill those that stay."""
        self._signal(signal.SIGINT)
        deadline = time.monotonic() + _SECONDS_TO_TIDY_UP
        while time.monotonic() < deadline and any(map(_is_alive, self._seen)):
            time.sleep(0.05)
        self._signal(signal.SIGKILL)
        self._seen.clear()

    def _signal(self, number: int) -> None:
        for process in self._seen:
            with suppress(psutil.Error):  # psutil also refuses an ID that another process has taken since
                process.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def end_session(leader: int) -> None:
    """Kill what is left of the session that an engine led.

    An engine that is killed does not stop its plugins, and most never notice. Each has a process group of its own.
    """
    for pid in psutil.pids():
        with suppress(OSError):
            if os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


def remove_torn_attributes(backend: Backend) -> bool:
    """Delete empty `.attrs` files from a file backend, and return whether there were any.

    Pulumi writes this file in place, and every command fails while it is empty, even `pulumi cancel`. It holds only a
    content type and a checksum, and may be absent.
    """
    files = backend.folder.glob(".pulumi/stacks/**/*.attrs") if backend.folder else ()
    torn = [file for file in files if not file.stat().st_size]
    for file in torn:
        file.unlink(missing_ok=True)
    return bool(torn)
