"""`pulumi up` that sets roles and Mid on every node, against the bare patches and an empty `pulumi up`."""

import argparse
import re
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from benchmarks.large import files, nodes
from benchmarks.large.layout import lay_out
from benchmarks.live import bare
from benchmarks.live.server import api_server, create_all
from benchmarks.measuring import compare, compile_sources, run
from slackwater import scaffold
from slackwater.declaration.pools import TIDE
from slackwater.kube.client import CONNECTIONS, Client
from slackwater.kube.connection import connect
from slackwater.kube.nodes import NODES, Node
from slackwater.mid import MID_CPU, MID_MEMORY
from slackwater.mid.marks import MARK
from slackwater.sandbox import Sandbox
from slackwater.tide import Role
from slackwater.tide.marks import FENCE, FENCE_TAINT, Fence

_NODE_REQUESTS = re.compile(rb'^apiserver_request_total\{.*resource="nodes".*verb="(\w+)".*\} (\S+)$', re.MULTILINE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    machines, _ = lay_out(parser.parse_args().nodes)
    compile_sources()
    with api_server() as sandbox, tempfile.TemporaryDirectory() as folder:
        print(f"Creating {len(machines):,} nodes", flush=True)
        client, project, empty = sandbox.client(files.CLUSTER), Path(folder, "large"), Path(folder, "empty")
        fresh_nodes = [nodes.node(machine, joined=False) for machine in machines]
        create_all(client, fresh_nodes)
        create_all(client, (nodes.node_metric(each, now=f"{datetime.now(UTC):%FT%TZ}") for each in machines))
        files.write_stack(project)
        scaffold.write_program(project)
        empty.mkdir()
        (empty / "Pulumi.yaml").write_text("name: empty\nruntime: python\n")
        (empty / "__main__.py").write_text("import pulumi\n")

        before = _node_requests(client)
        nothing, ours = _up(sandbox, empty), _up(sandbox, project)
        sent = _node_requests(client) - before
        idle = _up(sandbox, project)
        asked = _node_requests(client) - before - sent
        fences, roles, mid = zip(*map(_patches, client.list(NODES)), strict=True)
        client.request("DELETE", NODES.path(), timeout=600, retry=False)
        create_all(client, fresh_nodes)
        connection = connect(files.CLUSTER, kubeconfig=str(sandbox.kubeconfig), connections=CONNECTIONS)
        fencing, setting = bare.patch(connection, fences), bare.patch(connection, roles + mid)

    print(f"       requests for nodes by `pulumi up`: {dict(sent)}")
    print(f"       bare fences: {fencing:.3g} s; bare roles and Mid: {setting:.3g} s")
    print(f"       an empty `pulumi up`: {nothing:.3g} s")
    compare(
        "`pulumi up`, less an empty one", ours - nothing, "the bare patches", fencing + setting, unit="s", at_most=1.5
    )
    verdict = "met" if set(asked) == {"LIST"} else "MISSED"
    print(f"{verdict:7}`pulumi up` with nothing to do: {idle:.3g} s; for nodes it sent {dict(asked)}")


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
    """The three patches by which `pulumi up` brought a fresh node to this: its fence, its role and its Mid."""
    labels = {key: value for key, value in node.metadata.labels.items() if key.startswith(TIDE)}
    annotations = dict(node.metadata.annotations)
    mark, mid = {MARK: annotations.pop(MARK)}, {key: node.status.allocatable[key] for key in (MID_CPU, MID_MEMORY)}
    role = {"metadata": {"labels": labels, "annotations": annotations}, "spec": msgspec.to_builtins(node.spec)}
    status = {"metadata": {"annotations": mark}, "status": {"capacity": mid, "allocatable": mid}}
    role["metadata"]["annotations"][FENCE] = None
    note = Fence(stack=files.STACK, pool="general", to_role=Role.OFFLINE, since=datetime.now(UTC)).encode()
    fence = {"metadata": {"annotations": {FENCE: note}}, "spec": {"taints": [msgspec.to_builtins(FENCE_TAINT)]}}
    return [
        (NODES.path(node.name), fence),
        (NODES.path(node.name), role),
        (NODES.path(node.name, subresource="status"), status),
    ]


if __name__ == "__main__":
    main()
