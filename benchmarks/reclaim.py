"""Seconds from online pods' creation to their binding on reclaimed nodes, beside the bare requests for the same."""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.live import bare
from benchmarks.measuring import compare, compile_sources
from slackwater.kube.api.kubeconfig import connect
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.sandbox import Cluster, Sandbox
from testkit import objects
from testkit.project import Project, pool_manifest
from testkit.tide_cluster import TideCluster, fleet
from testkit.watching import Watch

_NODES = 100
# How many pods come at once: the number of trials, and the target.
_CASES = {1: (9, 3), 20: (4, 1.5)}
_ROUNDS = 2
_CORES = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grace", type=int, default=30, help="of offline pods; at 0 they go without the kubelet")
    grace = parser.parse_args().grace
    compile_sources()
    with tempfile.TemporaryDirectory() as folder, Sandbox([Cluster("east")]) as sandbox:
        project = Project(Path(folder), sandbox, {"fleet.yaml": fleet(cooldown="1h"), "pools.yaml": pool_manifest()})
        east = _LentCluster(sandbox)
        floor, ours = defaultdict(list), defaultdict(list)
        for _ in range(_ROUNDS):  # in turns, since a shared machine's speed drifts
            east.lend_all(grace)
            east.trials(east.bare_reclaim, floor)
            east.lend_all(grace)
            watch = Watch(project, Path(folder, "watch.log"), "--period=1h")
            try:
                watch.wait_for_a_reconcile()
                east.trials(lambda _: [], ours)
            finally:
                watch.stop()
    for count, (_, target) in _CASES.items():
        work = f"{count} at once, median of {len(ours[count])} (at most {max(ours[count]):.2f} s)"
        medians = statistics.median(ours[count]), statistics.median(floor[count])
        compare(work, medians[0], "the bare requests", medians[1], unit="s", at_most=target)


class _LentCluster(TideCluster):
    """One online node, which is full, and lent nodes with one offline pod each."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self._connection = connect(self.context, kubeconfig=str(sandbox.kubeconfig), connections=64)
        self._send = partial(bare.send, self._connection)
        self._created = 0

    def lend_all(self, grace: int) -> None:
        self.reset("online", *["offline"] * (_NODES - 1))
        self.run("web", 1, cpu=_CORES)
        self.run("batch", _NODES - 1, cpu=_CORES - 1, side="offline", terminationGracePeriodSeconds=grace)

    def trials(self, reclaim: Callable[[int], list[Callable[[], None]]], seconds: dict[int, list[float]]) -> None:
        for count, (trials, _) in _CASES.items():
            seconds[count] += [self._seconds_to_bind(count, reclaim(count)) for _ in range(trials)]

    def bare_reclaim(self, count: int) -> list[Callable[[], None]]:
        """One patch for each node and one deletion for each offline pod, with nothing read or checked."""
        online = objects.node("any", "online")["metadata"]["labels"]
        labels = {key: value for key, value in online.items() if key != objects.HOSTNAME}
        patch = {"metadata": {"labels": labels}, "spec": {"taints": None}}
        requests = []
        for pod in self.running("batch")[:count]:
            relabel = partial(self._send, "PATCH", NODES.path(pod.spec.node_name), patch)
            delete = partial(self._send, "DELETE", PODS.path(pod.name, namespace="default"), {})
            # With no grace period, the pod's replacement could take the node before it is relabelled.
            is_slow = pod.spec.termination_grace_period_seconds > 0
            requests += [relabel, delete] if is_slow else [partial(_in_turn, relabel, delete)]
        return requests

    def _seconds_to_bind(self, count: int, others: Sequence[Callable[[], None]]) -> float:
        self._created += 1
        app, path = f"rush{self._created}", PODS.path(namespace="default")
        pods = [objects.pod(f"{app}-{n}", cpu=_CORES, namespace="default", owner=None) for n in range(count)]
        requests = [*(partial(self._send, "POST", path, pod) for pod in pods), *others]
        with ThreadPoolExecutor(len(requests) + 1) as threads:
            bound = threads.submit(_until_bound, self._events(app), count)
            time.sleep(0.5)
            began = time.perf_counter()
            for sent in [threads.submit(request) for request in requests]:
                sent.result()
            seconds = bound.result() - began
        self.sandbox.settle()
        return seconds

    def _events(self, app: str) -> Iterator[dict]:
        query = {"labelSelector": f"app={app}", "resourceVersion": "0"}
        return (json.loads(line)["object"] for line in self.client.watch(PODS.path(), query=query, seconds=20))


def _in_turn(*requests: Callable[[], None]) -> None:
    for request in requests:
        request()


def _until_bound(pods: Iterator[dict], count: int) -> float:
    bound = set()
    for pod in pods:
        if "nodeName" in pod["spec"]:
            bound.add(pod["metadata"]["name"])
        if len(bound) == count:
            return time.perf_counter()
    raise TimeoutError(f"only {len(bound)} of {count} pods were bound")


if __name__ == "__main__":
    main()
