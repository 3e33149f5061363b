"""The sandbox's one Python process. It runs the agents, and cleans up if the sandbox is abandoned.

Its standard input is a pipe from the process that started the sandbox. The pipe closes however that process ends, even
by SIGKILL. The keeper then removes the sandbox, unless it was told to stay.
"""

import json
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from slackwater.kube.api.client import Client
from slackwater.kube.api.informer import Informer
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import ObjectT
from slackwater.kube.pods import PODS
from slackwater.sandbox import processes
from slackwater.sandbox.agents.cadvisor import Cadvisor
from slackwater.sandbox.agents.exits import JOBS, hook_uids
from slackwater.sandbox.agents.kubelet import Kubelet
from slackwater.sandbox.agents.metrics import Reporter, reports
from slackwater.sandbox.agents.metrics_api import MetricsApi
from slackwater.sandbox.agents.metrics_server import MetricsServer
from slackwater.sandbox.agents.usage import WORKLOAD_KINDS, Usage
from slackwater.sandbox.folder import Folder, remove

_WATCH_SECONDS = 300


def main(root: str, keys: str) -> None:
    folder = Folder(Path(root))
    for context, name in json.loads(keys).items():
        _start_agents(Client(context, kubeconfig=str(folder.kubeconfig)), folder.run, keys=folder.run / name)
    told_to_stay = sys.stdin.read()
    if not told_to_stay:
        remove(folder.root)
        return
    # Deleting the folder, as `git clean -xd` does, deletes the pid files that `down` would need.
    servers = processes.running(folder.run)
    while folder.run.is_dir() and folder.run.samefile("."):
        time.sleep(1)
    processes.end(servers)


def _start_agents(client: Client, run: Path, *, keys: Path) -> None:
    wake_kubelet, wake_reporter, wake_cadvisor = threading.Event(), threading.Event(), threading.Event()
    pods = Informer(client, PODS, partial(_wake, [wake_kubelet, wake_reporter, wake_cadvisor]), seconds=_WATCH_SECONDS)
    nodes = Informer(client, NODES, partial(_wake, [wake_reporter, wake_cadvisor]), seconds=_WATCH_SECONDS)
    jobs = Informer(client, JOBS, partial(_wake, [wake_kubelet]), seconds=_WATCH_SECONDS)
    workloads = [Informer(client, kind, partial(_wake, []), seconds=_WATCH_SECONDS) for kind in WORKLOAD_KINDS]

    def usage() -> Usage:
        return Usage(_copy(pods), (workload for informer in workloads for workload in _copy(informer)))

    metrics_server = MetricsServer(MetricsApi(client, usage), keys=keys)
    kubelet, reporter, cadvisor = Kubelet(client), Reporter(client), Cadvisor(client.context, run)
    tasks: list[Callable[[], None]] = [
        pods.run,
        nodes.run,
        jobs.run,
        *(informer.run for informer in workloads),
        partial(metrics_server.run, client),
        partial(_repeat, lambda: kubelet.step(_copy(pods), hook_uids(_copy(jobs))), wake=wake_kubelet, rest=0.05),
        partial(_repeat, lambda: reporter.step(reports(_copy(nodes), _copy(pods))), wake=wake_reporter, rest=0.2),
        partial(_repeat, lambda: cadvisor.step(_copy(nodes), usage), wake=wake_cadvisor, rest=0.5),
    ]
    for task in tasks:
        threading.Thread(target=task, daemon=True).start()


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


def _copy(informer: Informer[ObjectT]) -> list[ObjectT]:
    return list(informer.objects.values())


def _wake(events: Iterable[threading.Event], *_: object) -> None:
    for event in events:
        event.set()


if __name__ == "__main__":
    main(*sys.argv[1:])
