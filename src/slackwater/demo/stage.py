"""Runs the demo's commands, and shows what the cluster really looks like after them."""

import shlex
import subprocess
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from slackwater.declaration.pools import TIDE
from slackwater.errors import SlackwaterError
from slackwater.kube.api.read import read_state
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.pods import PODS
from slackwater.kube.quantity import amounts, format_amount
from slackwater.kube.state import ClusterState
from slackwater.sandbox import Sandbox

_WIDTH = 110


@dataclass(frozen=True)
class Stage:
    sandbox: Sandbox
    project: Path
    context: str
    """The cluster whose nodes are shown."""

    def heading(self, title: str, narration: str) -> None:
        print(f"\n== {title} ".ljust(_WIDTH, "="), textwrap.fill(narration, _WIDTH), sep="\n", flush=True)

    def run(self, command: str, *, succeeds: bool = True) -> str:
        """Show a command, run it on the sandbox, and return what it printed."""
        print(f"\n$ {command}", flush=True)
        result = subprocess.run(
            shlex.split(command),
            cwd=self.project,
            env=self.sandbox.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (result.returncode == 0) != succeeds:
            raise SlackwaterError(f"`{command}` exited {result.returncode}:\n{result.stdout}")
        return result.stdout

    def show(self, output: str) -> None:
        print(textwrap.indent(output.rstrip(), "  "), flush=True)

    def up(self) -> None:
        output = self.run("pulumi up --yes --skip-preview")
        counts = output.rpartition("Resources:")[2].partition("Duration:")[0]
        self.show("Resources: " + ", ".join(line.strip(" +-~") for line in counts.strip().splitlines()))

    def settled(self) -> ClusterState:
        self.sandbox.settle(self.context)
        return read_state(self.sandbox.client(self.context), [NODES, PODS])

    def show_nodes(self, state: ClusterState) -> None:
        rows = [("NODE", "ROLE", "MID CPU", "PODS")]
        rows += [(node.name, role_of(node), _mid_cpu(node), _pods(state, node.name)) for node in state.nodes]
        if state.pods_on(""):
            rows.append(("(waiting)", "", "", _pods(state, "")))
        self.show("\n" + "\n".join(f"{node:<11}{role:<17}{mid:<9}{pods}" for node, role, mid, pods in rows))

    def expect(self, held: bool, claim: str) -> None:
        if not held:
            raise SlackwaterError(f"the demo expected this, and it did not hold: {claim}")
        print(f"  ok: {claim}", flush=True)


def role_of(node: Node) -> str:
    labels = node.metadata.labels
    return ("reserve-" if labels.get(f"{TIDE}reserve") == "true" else "") + labels.get(f"{TIDE}node-type", "-")


def _mid_cpu(node: Node) -> str:
    millicores = amounts(node.status.allocatable).get("kubernetes.io/mid-cpu")
    return "-" if millicores is None else format_amount("cpu", millicores)


def _pods(state: ClusterState, node: str) -> str:
    apps = Counter(pod.metadata.labels.get("app", pod.name) for pod in state.pods_on(node))
    return ", ".join(f"{count} {app}" for app, count in sorted(apps.items())) or "-"
