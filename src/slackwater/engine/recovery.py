"""The locks on a stack. Those of Pulumi's file and bucket backends name their holder, and never expire.

Mends Pulumi's file backend after a kill.

A state file is replaced atomically, but the `.attrs` file beside it is written in place. If that is left empty, every
Pulumi command fails, `pulumi cancel` too. It holds only a content type and a checksum, and may be absent.
"""

import re
import socket
from dataclasses import dataclass

import psutil

from slackwater.engine.backend import Backend

_LOCKED = "the stack is currently locked"
# The first line is the service's, and the second is what the CLI adds when an update cannot start for a conflict.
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
        """Only where that is certain: nothing tells whether a process on another host has ended."""
        if self.host != socket.gethostname():
            return False
        try:
            return self.pid > 0 and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


def is_locked(messages: str) -> bool:
    return _LOCKED in messages or bool(_CLOUD_CONFLICT.search(messages))


def read_locks(messages: str) -> list[Lock]:
    """The locks that Pulumi's error names."""
    holders = _HOLDER.finditer(messages.partition(_LOCKED)[2])
    return [Lock(each["user"], each["host"], int(each["pid"]), each["since"]) for each in holders]


TORN = "failed to load checkpoint: EOF"


def remove_torn_attributes(backend: Backend) -> bool:
    """Says whether there were any."""
    files = backend.folder.glob(".pulumi/stacks/**/*.attrs") if backend.folder else ()
    torn = [file for file in files if not file.stat().st_size]
    for file in torn:
        file.unlink(missing_ok=True)
    return bool(torn)
