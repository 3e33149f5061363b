"""The processes of one sandbox, as their starter sees them."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import ClusterError
from slackwater.sandbox import processes
from slackwater.sandbox.folder import Folder

_KEEPER = "agents"
_PATIENCE_SECONDS = 180


class Servers:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: Sequence[str | Path]) -> None:
        if name not in self._children:
            self._children[name] = processes.spawn(name, command, run=self._folder.run)

    def stop(self, name: str) -> None:
        if child := self._children.pop(name, None):
            with child:  # closes its pipe and waits for it
                child.kill()

    def stop_all(self) -> None:
        # The keeper is the first in, so it is the last out, and finishes the job if this is interrupted.
        for name in reversed(list(self._children)):
            self.stop(name)

    def start_keeper(self, contexts: Sequence[str]) -> None:
        command = [sys.executable, "-m", "slackwater.sandbox.keeper", str(self._folder.root), *contexts]
        self._children[_KEEPER] = processes.spawn(_KEEPER, command, run=self._folder.run, stdin=subprocess.PIPE)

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
                log = processes.log_path(name, run=self._folder.run).read_text(errors="replace")
                last_lines = "\n".join(log.splitlines()[-5:])
                raise SlackwaterError(f"the sandbox's {name} exited with status {child.returncode}:\n{last_lines}")
