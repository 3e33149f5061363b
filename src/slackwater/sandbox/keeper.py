"""The sandbox's one Python process. It runs the agents, and cleans up if the sandbox is abandoned.

Its standard input is a pipe from the process that started the sandbox. The pipe closes however that process ends, even
by SIGKILL. The keeper then removes the sandbox, unless it was told to stay.
"""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.informer import Informer
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind, ObjectT
from slackwater.kube.pods import PODS
from slackwater.sandbox import processes
from slackwater.sandbox.agents.kubelet import Kubelet
from slackwater.sandbox.agents.metrics import Reporter, reports
from slackwater.sandbox.folder import Folder, remove

_WATCH_SECONDS = 300


def main(root: str, *contexts: str) -> None:
    folder = Folder(Path(root))
    for context in contexts:
        _start_agents(Client(context, kubeconfig=str(folder.kubeconfig)))
    told_to_stay = sys.stdin.read()
    if not told_to_stay:
        remove(folder.root)
        return
    # Deleting the folder, as `git clean -xd` does, deletes the pid files that `down` would need.
    servers = processes.running(folder.run)
    while folder.run.is_dir() and folder.run.samefile("."):
        time.sleep(1)
    processes.end(servers)


def _start_agents(client: Client) -> None:
    wake_kubelet, wake_reporter = threading.Event(), threading.Event()
    pods = _Follower(client, PODS, wakes=[wake_kubelet, wake_reporter])
    nodes = _Follower(client, NODES, wakes=[wake_reporter])
    kubelet, reporter = Kubelet(client), Reporter(client)
    for job in (
        pods.follow,
        nodes.follow,
        partial(_repeat, lambda: kubelet.step(pods.objects()), wake=wake_kubelet, rest=0.05),
        partial(_repeat, lambda: reporter.step(reports(nodes.objects(), pods.objects())), wake=wake_reporter, rest=0.2),
    ):
        threading.Thread(target=job, daemon=True).start()


def _repeat(step: Callable[[], float], *, wake: threading.Event, rest: float) -> None:
    """Call `step` on each event, and after the pause that it returns. `rest` merges a burst of events into one step."""
    while True:
        wake.clear()
        try:
            pause = step()
        except Exception:  # such as a stopped API server
            traceback.print_exc()
            pause = 1
        time.sleep(rest)
        wake.wait(min(pause, 3600))


class _Follower(Generic[ObjectT]):
    """Runs an informer for one kind, and wakes the agents that depend on it."""

    def __init__(self, client: Client, kind: Kind[ObjectT], *, wakes: list[threading.Event]) -> None:
        self._client, self._kind, self._wakes = client, kind, wakes
        self._informer: Informer[ObjectT] | None = None

    def objects(self) -> list[ObjectT]:
        return self._informer.objects() if self._informer else []

    def follow(self) -> None:
        """Never returns. It lists again after any break, and so survives an API server's restart."""
        while True:
            with suppress(ClusterError):
                self._informer = Informer(self._client, self._kind)
                self._wake()
                self._informer.follow(seconds=_WATCH_SECONDS, changed=self._wake)
            time.sleep(0.25)

    def _wake(self) -> None:
        for event in self._wakes:
            event.set()


if __name__ == "__main__":
    main(*sys.argv[1:])
