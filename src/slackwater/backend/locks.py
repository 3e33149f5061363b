"""The locks on a stack. Those of Pulumi's file and bucket backends name their holder, and never expire."""

import re
import socket
from dataclasses import dataclass

import psutil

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
