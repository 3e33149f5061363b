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

        nothing, ours = _up(sandbox, empty), _up(sandbox, project)
        before = _node_requests(client)
        idle = _up(sandbox, project)
        asked = _node_requests(client) - before
        patches = [patch for node in client.list(NODES) for patch in _patches(node)]
        client.request("DELETE", NODES.path(), timeout=600, retry=False)
        create_all(client, fresh_nodes)
        loop = bare.patch(connect(files.CLUSTER, kubeconfig=str(sandbox.kubeconfig), connections=CONNECTIONS), patches)

    print(f"       {before['PATCH']:,} patches by the provider; {len(patches):,} bare ones: {loop:.3g} s")
    print(f"       an empty `pulumi up`: {nothing:.3g} s")
    compare("`pulumi up`, less an empty one", ours - nothing, "the bare patches", loop, unit="s", at_most=1.5)
    verdict = "met" if set(asked) == {"LIST"} else "MISSED"
    print(
        f"{verdict:7}`pulumi up` with nothing to do: {idle:.3g} s; requests for nodes: {dict(asked)}, target lists only"
    )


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
    """The two patches that bring a fresh node to where `pulumi up` left this one."""
    labels = {key: value for key, value in node.metadata.labels.items() if key.startswith(TIDE)}
    annotations = dict(node.metadata.annotations)
    mark, mid = {MARK: annotations.pop(MARK)}, {key: node.status.allocatable[key] for key in (MID_CPU, MID_MEMORY)}
    role = {"metadata": {"labels": labels, "annotations": annotations}, "spec": msgspec.to_builtins(node.spec)}
    status = {"metadata": {"annotations": mark}, "status": {"capacity": mid, "allocatable": mid}}
    return [(NODES.path(node.name), role), (NODES.path(node.name, subresource="status"), status)]


if __name__ == "__main__":
    main()
