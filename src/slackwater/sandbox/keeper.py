"""The sandbox's one Python process. It runs the agents, and ends the sandbox when nobody else is left to.

Its standard input is a pipe from whoever started the sandbox. The pipe closes however that process ends, even by
SIGKILL, and the sandbox then goes too, unless it was told to stay.

Runs one cluster's agents, which sleep until something changes.
"""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from slackwater.kube.api.client import Client
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.sandbox import processes
from slackwater.sandbox.agents.follower import RETRY_SECONDS, Follower
from slackwater.sandbox.agents.kubelet import Kubelet
from slackwater.sandbox.agents.metrics import Reporter, reports
from slackwater.sandbox.folder import Folder, remove


def start_agents(client: Client) -> None:
    wake_kubelet, wake_reporter = threading.Event(), threading.Event()
    pods = Follower(client, PODS, wakes=[wake_kubelet, wake_reporter])
    nodes = Follower(client, NODES, wakes=[wake_reporter])
    kubelet, reporter = Kubelet(client), Reporter(client)
    for job in (
        pods.follow,
        nodes.follow,
        partial(_repeat, lambda: kubelet.step(pods.objects()), wake=wake_kubelet, rest=0.05),
        partial(_repeat, lambda: reporter.step(reports(nodes.objects(), pods.objects())), wake=wake_reporter, rest=0.2),
    ):
        threading.Thread(target=job, daemon=True).start()


def _repeat(step: Callable[[], float], *, wake: threading.Event, rest: float) -> None:
    """Call `step` when woken or when it asked to be called. The rest turns a burst of events into one step."""
    while True:
        wake.clear()
        try:
            pause = step()
        except Exception:  # the API server may be stopped; whatever it is, the log has it and the agent goes on
            traceback.print_exc()
            pause = RETRY_SECONDS * 4
        time.sleep(rest)
        wake.wait(min(pause, 3600))


def main(root: str, *contexts: str) -> None:
    folder = Folder(Path(root))
    for context in contexts:
        start_agents(Client(context, kubeconfig=str(folder.kubeconfig)))
    told_to_stay = sys.stdin.read()
    if not told_to_stay:
        remove(folder.root)
        return
    # Deleting the folder, as `git clean -xd` does, deletes the pid files that `down` would need.
    servers = processes.running(folder.run)
    while folder.run.is_dir() and folder.run.samefile("."):
        time.sleep(1)
    processes.end(servers)


if __name__ == "__main__":
    main(*sys.argv[1:])
