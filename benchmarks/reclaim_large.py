"""`watch` on a large cluster: how soon it reclaims and stops a drain, its memory, and its lists while idle."""

import argparse
import contextlib
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.large import files
from benchmarks.large.layout import lay_out
from benchmarks.live.server import api_server, create_all, load_into_etcd
from benchmarks.measuring import compare, compile_sources
from slackwater.kube.api.client import Client
from slackwater.kube.api.events import WatchEvent
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.pods import PODS
from slackwater.tide.model.marks import is_fenced
from slackwater.writers.progress import EVENTS
from testkit import objects
from testkit.project import TIDE, Project, eventually
from testkit.watching import Watch

_RECLAIMS, _DRAINS = 5, 2
_PERIOD = 20
_LARGER_THAN_ANY_ONLINE_NODE = 96
_LISTED = {"nodes", "pods", "poddisruptionbudgets", "deployments", "nodemetrics", "customnoderesources", EVENTS.plural}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="each has 30 pods")
    size = parser.parse_args().nodes
    compile_sources()
    with api_server() as sandbox, tempfile.TemporaryDirectory() as folder:
        client = sandbox.client(files.CLUSTER)
        load_into_etcd(sandbox, files.items(*lay_out(size), now=f"{datetime.now(UTC):%FT%TZ}"))
        lent = [f"lent-{number}" for number in range(_RECLAIMS)]
        create_all(client, (objects.node(name, "offline", cpu=_LARGER_THAN_ANY_ONLINE_NODE) for name in lent))
        files.write_stack(Path(folder), maxDrainsPerRun=1)
        project = Project(Path(folder), sandbox, stack=files.STACK)
        project.slackwater("pause")
        watch = Watch(project, Path(folder, "watch.log"), f"--period={_PERIOD}s")
        try:
            _measure(project, client, watch, lent)
        except BaseException:
            print(watch.log)
            raise
        finally:
            watch.stop()


def _measure(project: Project, client: Client, watch: Watch, lent: list[str]) -> None:
    memory = _Memory(process := psutil.Process(watch.process.pid))
    for _ in range(2):
        watch.wait_for_a_reconcile(seconds=900)
    lists, spent, began = _lists(client), sum(process.cpu_times()[:2]), time.monotonic()
    watch.wait_for_a_reconcile()
    cores = (sum(process.cpu_times()[:2]) - spent) / (time.monotonic() - began)
    lists = _lists(client) - lists
    print(f"{'MISSED' if lists else 'met':7}an idle period with its full run: {lists:g} lists, {cores:.2f} cores")

    def is_online(node: Node) -> bool:
        return node.metadata.labels[f"{TIDE}node-type"] == "online"

    _report("a node is relabelled", [_seconds_to_serve(client, [name], is_online) for name in lent])
    project.slackwater("resume")
    drains: list[float] = []
    for count in range(1, _DRAINS + 1):
        # No controller replaces an evicted pod, so the drain lasts until it is stopped.
        eventually(
            lambda count=count: watch.log.count("fencing") == count and _is_draining(watch), seconds=600, every=1
        )
        fenced = [node.name for node in client.list(NODES) if is_fenced(node)]
        drains.append(_seconds_to_serve(client, fenced, lambda node: not is_fenced(node)))
    _report(f"a drain takes off the first of its {len(fenced):,} fences", drains)
    compare("peak memory of the watcher", memory.own, "the target", 1024, unit="MiB", at_most=1)
    compare(
        f"with Pulumi and its plugins, {memory.parts} MiB each", memory.total, "the target", 1024, unit="MiB", at_most=1
    )


def _is_draining(watch: Watch) -> bool:
    return "draining" in watch.log.rpartition("fencing")[2]


def _seconds_to_serve(client: Client, nodes: list[str], is_served: Callable[[Node], bool]) -> float:
    """There is no scheduler, so this refuses a pod that only the first node suits, and later binds it."""
    name = f"needs-{nodes[0]}-{int(time.time())}"
    pod = objects.pod(name, cpu="100m", namespace="team-00")
    pod["spec"]["nodeSelector"][objects.HOSTNAME] = nodes[0]
    version = client.get_json(f"{NODES.path()}?limit=1")["metadata"]["resourceVersion"]
    create_all(client, [pod])
    began, events = time.monotonic(), client.watch(NODES.path(), query={"resourceVersion": version}, seconds=120)
    changed = (msgspec.json.decode(msgspec.json.decode(line, type=WatchEvent).object, type=Node) for line in events)
    next(node for node in changed if node.name in nodes and is_served(node))
    seconds = time.monotonic() - began
    events.close()
    eventually(lambda: is_served(client.get(NODES, nodes[0])), seconds=120)
    binding = {"metadata": {"name": name}, "target": {"name": nodes[0]}}
    client.create(PODS.path(name, namespace="team-00", subresource="binding"), binding)
    time.sleep(3)
    return seconds


def _report(work: str, seconds: list[float]) -> None:
    work = f"{work}, slowest of {len(seconds)} (median {statistics.median(seconds):.2f} s)"
    compare(work, max(seconds), "the target", 1, unit="s", at_most=1)


def _lists(client: Client) -> float:
    """Count the lists that the API server has answered, of the kinds that grow with the cluster."""
    families = text_string_to_metric_families(client.request("GET", "/metrics").decode())
    samples = next(family.samples for family in families if family.name == "apiserver_request")
    return sum(each.value for each in samples if each.labels["verb"] == "LIST" and each.labels["resource"] in _LISTED)


class _Memory:
    """The most MiB that a process held alone, and with its children. Mapped program files are not counted."""

    def __init__(self, process: psutil.Process) -> None:
        self.own = self.total = 0.0
        self.parts: list[int] = []
        threading.Thread(target=self._sample, args=[process], daemon=True).start()

    def _sample(self, process: psutil.Process) -> None:
        while process.is_running():
            with contextlib.suppress(psutil.Error):
                usage = (each.memory_info() for each in (process, *process.children(recursive=True)))
                sizes = [(each.rss - each.shared) / 2**20 for each in usage]
                if sum(sizes) > self.total:
                    self.parts = [round(each) for each in sizes]
                self.own, self.total = max(self.own, sizes[0]), max(self.total, sum(sizes))
            time.sleep(0.25)


if __name__ == "__main__":
    main()
