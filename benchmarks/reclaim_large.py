"""Seconds from the scheduler's refusal of a pod until `watch` has brought a node back, in a large cluster."""

import argparse
import statistics
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.large import files, nodes
from benchmarks.large.layout import lay_out
from benchmarks.live.server import api_server, create_all, populate
from benchmarks.measuring import compare, compile_sources
from slackwater.kube.api.client import Client
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.mid.node_metrics import NODE_METRICS
from testkit import objects
from testkit.project import TIDE, Project, eventually
from testkit.watching import Watch

_TRIALS = 5
_TARGET_SECONDS = 10
_LARGER_THAN_ANY_ONLINE_NODE = 96


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="each has 30 pods")
    machines, apps = lay_out(parser.parse_args().nodes)
    compile_sources()
    with api_server() as sandbox, tempfile.TemporaryDirectory() as folder:
        client = sandbox.client(files.CLUSTER)
        populate(client, machines, apps)
        client.request("DELETE", NODE_METRICS.path(), timeout=600, retry=False)
        create_all(client, (nodes.node_metric(each, now=f"{datetime.now(UTC):%FT%TZ}") for each in machines))
        lent = [f"lent-{number}" for number in range(_TRIALS)]
        create_all(client, (objects.node(name, "offline", cpu=_LARGER_THAN_ANY_ONLINE_NODE) for name in lent))
        files.write_stack(Path(folder))
        project = Project(Path(folder), sandbox, stack=files.STACK)
        # No controller would replace an evicted pod.
        project.slackwater("pause")
        project.up()
        watch = Watch(project, Path(folder, "watch.log"))
        try:
            watch.wait_for_a_reconcile()
            seconds = [_seconds_to_reclaim(client, name) for name in lent]
        finally:
            watch.stop()
    work = f"reclaim, slowest of {_TRIALS} (median {statistics.median(seconds):.1f} s)"
    compare(work, max(seconds), "the target", _TARGET_SECONDS, unit="s", at_most=1)


def _seconds_to_reclaim(client: Client, node: str) -> float:
    """There is no scheduler, so this refuses the pod and later binds it."""
    name = f"needs-{node}"
    pod = objects.pod(name, cpu=_LARGER_THAN_ANY_ONLINE_NODE, namespace="team-00")
    pod["spec"]["nodeSelector"][objects.HOSTNAME] = node
    create_all(client, [pod])
    began = time.monotonic()
    eventually(lambda: client.get(NODES, node).metadata.labels[f"{TIDE}node-type"] == "online")
    seconds = time.monotonic() - began
    binding = {"metadata": {"name": name}, "target": {"name": node}}
    client.create(PODS.path(name, namespace="team-00", subresource="binding"), binding)
    # Long enough for the update to end and for the sentry's second look.
    time.sleep(2 * seconds)
    return seconds


if __name__ == "__main__":
    main()
