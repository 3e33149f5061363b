"""Applies the packing benchmark's plans with `pulumi up`, and lets the real scheduler place the evicted pods."""

import argparse
import json
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.measuring import compare
from slackwater.kube.api.client import Client
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.pods import PODS
from slackwater.sandbox import Cluster, Sandbox
from testkit import trace_pools
from testkit.project import NO_GUARD_RAILS, Project, nodes_of_type, pool_manifest

_STACK = {
    "fleet.yaml": {"clusters": {"east": {"manifests": ["pool.yaml"]}}, "tide": NO_GUARD_RAILS | {"minOnlineNodes": 0}},
    "pool.yaml": pool_manifest(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    trace_pools.add_trace_option(parser)
    parser.add_argument("--load", type=float, nargs="+", default=trace_pools.LOADS)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(trace_pools.describe(arguments.traces), flush=True)
    for load in arguments.load:
        fleet = trace_pools.build(arguments.traces, load=load, seed=arguments.seed)
        _apply(fleet.items(), f"pool {arguments.seed} at {load:.0%}")


def _apply(items: list[dict], work: str) -> None:
    nodes, pods = ([item for item in items if item["kind"] == kind] for kind in ("Node", "Pod"))
    with Sandbox([Cluster("east", nodes=nodes)]) as sandbox, tempfile.TemporaryDirectory() as folder:
        client = sandbox.client("east")
        _start(client, pods)
        sandbox.settle()
        project = Project(Path(folder), sandbox, _STACK)
        moves = project.plan()["clusters"]["east"]["pools"]["general"]["moves"]
        started = time.perf_counter()
        output = project.up().output
        seconds = time.perf_counter() - started
        lent = {move["node"] for move in moves}.intersection(nodes_of_type(client, "offline"))
        compare(f"{work}, lent in {seconds:.0f} s", len(lent), "planned", len(moves), unit="nodes", at_least=0.98)
        refused, replaced = _replacements(client)
        compare(f"{work}, placed at once", replaced - refused, "all", replaced, unit="replacements", at_least=1)
        for warning in dict.fromkeys(re.findall(r"warning: (.* not lent: .*)", output)):
            print(f"{'':7}{warning}")


def _start(client: Client, pods: list[dict]) -> None:
    """Bind the pods where the fleet has them, and let a ReplicaSet adopt those of each workload."""
    client.create(NAMESPACES.path(), {"metadata": {"name": "shop"}})
    templates, replicas = {}, Counter()
    for pod in pods:
        name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        client.create(PODS.path(namespace="shop"), {"metadata": {"name": name, "labels": labels}, "spec": pod["spec"]})
        templates[labels["app"]] = {"metadata": {"labels": labels}, "spec": pod["spec"] | {"nodeName": ""}}
        replicas[labels["app"]] += 1
    for app, template in templates.items():
        spec = {"replicas": replicas[app], "selector": {"matchLabels": {"app": app}}, "template": template}
        client.create("/apis/apps/v1/namespaces/shop/replicasets", {"metadata": {"name": app}, "spec": spec})


def _replacements(client: Client) -> tuple[int, int]:
    """How many pods the scheduler ever refused, and how many it was given, by its own events."""
    events = json.loads(client.request("GET", "/api/v1/namespaces/shop/events"))["items"]
    refused, placed = (
        {event["involvedObject"]["uid"] for event in events if event["reason"] == reason}
        for reason in ("FailedScheduling", "Scheduled")
    )
    return len(refused), len(refused | placed)


if __name__ == "__main__":
    main()
