"""`pulumi up` that sets roles and Mid on every node, against the bare patches and an empty `pulumi up`."""

import argparse
import re
import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from benchmarks.large import files, nodes
from benchmarks.large.layout import Machine, lay_out
from benchmarks.live import bare
from benchmarks.live.server import api_server, create_all
from benchmarks.measuring import compare, compile_sources, run
from slackwater import scaffold
from slackwater.declaration.pools import TIDE
from slackwater.kube.api.client import CONNECTIONS, Client
from slackwater.kube.api.kubeconfig import connect
from slackwater.kube.nodes import NODES, Node
from slackwater.mid.marks import MARK, MID_CPU, MID_MEMORY
from slackwater.sandbox import Sandbox
from slackwater.tide.model.marks import FENCE, FENCE_TAINT, Fence
from slackwater.tide.model.roles import Role
from slackwater.writers.progress import EVENT_NAMESPACE, EVENTS, NodeEvent, event_body

_NODE_REQUESTS = re.compile(rb'^apiserver_request_total\{.*resource="nodes".*verb="(\w+)".*\} (\S+)$', re.MULTILINE)


@dataclass(frozen=True)
class _Updates:
    empty: float
    full: float
    idle: float
    sent: Counter[str]
    sent_when_idle: Counter[str]
    nodes: list[Node]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    machines, _ = lay_out(arguments.nodes)
    compile_sources()
    rounds = []
    for _ in range(arguments.rounds):
        updates = _updates(machines)
        fencing, setting, events = _bare_patches(machines, updates.nodes)
        rounds.append((updates.full - updates.empty, fencing + setting + events))
        print(
            f"       `pulumi up`: {updates.full:.3g} s, an empty one: {updates.empty:.3g} s; "
            f"bare fences: {fencing:.3g} s, bare roles and Mid: {setting:.3g} s, bare Events: {events:.3g} s; "
            f"it sent {dict(updates.sent)}",
            flush=True,
        )
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    compare("`pulumi up`, less an empty one", ours, "the bare requests", theirs, unit="s", at_most=1.5)
    verdict = "met" if set(asked := updates.sent_when_idle) == {"LIST"} else "MISSED"
    print(f"{verdict:7}`pulumi up` with nothing to do: {updates.idle:.3g} s; for nodes it sent {dict(asked)}")


@contextmanager
def _fresh_cluster(machines: list[Machine]) -> Iterator[Sandbox]:
    """One for each measurement, so that neither inherits the other's history in etcd."""
    with api_server() as sandbox:
        client = sandbox.client(files.CLUSTER)
        create_all(client, (nodes.node(machine, joined=False) for machine in machines))
        create_all(client, (nodes.node_metric(each, now=f"{datetime.now(UTC):%FT%TZ}") for each in machines))
        yield sandbox


def _updates(machines: list[Machine]) -> _Updates:
    with _fresh_cluster(machines) as sandbox, tempfile.TemporaryDirectory() as folder:
        client, project, blank = sandbox.client(files.CLUSTER), Path(folder, "large"), Path(folder, "empty")
        files.write_stack(project)
        scaffold.write_program(project)
        blank.mkdir()
        (blank / "Pulumi.yaml").write_text("name: empty\nruntime: python\n")
        (blank / "__main__.py").write_text("import pulumi\n")

        before = _node_requests(client)
        empty, full = _up(sandbox, blank), _up(sandbox, project)
        sent = _node_requests(client) - before
        idle = _up(sandbox, project)
        return _Updates(empty, full, idle, sent, _node_requests(client) - before - sent, client.list(NODES))


def _bare_patches(machines: list[Machine], written: list[Node]) -> tuple[float, float, float]:
    """Seconds for the fences, for the roles and Mid, and for the Events."""
    patches = [_patches(node) for node in written]
    fences, others = [each[0] for each in patches], [patch for each in patches for patch in each[1:]]
    with _fresh_cluster(machines) as sandbox:
        connection = connect(files.CLUSTER, kubeconfig=str(sandbox.kubeconfig), connections=CONNECTIONS)
        events = [
            (EVENTS.path(namespace=EVENT_NAMESPACE), event_body(NodeEvent(node, "Lent", "it has no online work")))
            for node in written
        ]
        return bare.patch(connection, fences), bare.patch(connection, others), bare.create(connection, events)


def _up(sandbox: Sandbox, project: Path) -> float:
    sandbox.select_stack(files.STACK, project_dir=project)
    return run(
        "pulumi", "up", "--yes", "--skip-preview", "--non-interactive", cwd=project, env=sandbox.environment
    ).seconds


def _node_requests(client: Client) -> Counter[str]:
    """By verb, as the API server has counted them."""
    counts: Counter[str] = Counter()
    for verb, count in _NODE_REQUESTS.findall(client.request("GET", "/metrics")):
        counts[verb.decode()] += int(float(count))
    return counts


def _patches(node: Node) -> list[tuple[str, dict]]:
    """The patches by which `pulumi up` brought a fresh node to this: its fence, its role and any Mid."""
    labels = {key: value for key, value in node.metadata.labels.items() if key.startswith(TIDE)}
    annotations = dict(node.metadata.annotations)
    mark = annotations.pop(MARK, None)
    role = {"metadata": {"labels": labels, "annotations": annotations}, "spec": msgspec.to_builtins(node.spec)}
    role["metadata"]["annotations"][FENCE] = None
    note = Fence(stack=files.STACK, pool="general", to_role=Role.OFFLINE, since=datetime.now(UTC)).encode()
    fence = {"metadata": {"annotations": {FENCE: note}}, "spec": {"taints": [msgspec.to_builtins(FENCE_TAINT)]}}
    patches = [(NODES.path(node.name), fence), (NODES.path(node.name), role)]
    if mark:
        mid = {key: node.status.allocatable[key] for key in (MID_CPU, MID_MEMORY) if key in node.status.allocatable}
        status = {"metadata": {"annotations": {MARK: mark}}, "status": {"capacity": mid, "allocatable": mid}}
        patches.append((NODES.path(node.name, subresource="status"), status))
    return patches


if __name__ == "__main__":
    main()
