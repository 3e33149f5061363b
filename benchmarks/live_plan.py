"""Reading a live cluster and planning it, against a bare download of the same lists and against kubectl."""

import argparse
import os
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.large import files
from benchmarks.large.layout import lay_out
from benchmarks.large.metadata import NOW
from benchmarks.live import bare
from benchmarks.live.server import api_server, populate
from benchmarks.measuring import SLACKWATER, compare, compile_sources, fastest, run
from slackwater.declaration.project import load_declaration
from slackwater.kube.api.kubeconfig import connect
from slackwater.observe.snapshot import read_live
from slackwater.plan.planner import plan

_ROUNDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="each has 30 pods")
    machines, apps = lay_out(parser.parse_args().nodes)
    compile_sources()
    with api_server() as sandbox, tempfile.TemporaryDirectory() as folder:
        populate(sandbox.client(files.CLUSTER), machines, apps)
        files.write_stack(Path(folder), federated=files.declared(apps))
        os.environ["KUBECONFIG"] = str(sandbox.kubeconfig)

        read, planned, download = map(min, zip(*(_round(Path(folder)) for _ in range(_ROUNDS)), strict=True))
        print(f"       the read alone: {read:.3g} s")
        compare("read and plan", planned, "a bare download", download, unit="s", at_most=1.5)
        command = fastest(_ROUNDS, SLACKWATER, "-C", folder, "plan", "--now", NOW, "--format", "json")
        compare("`plan` from start to exit", command.seconds, "a bare download", download, unit="s", at_most=1.5)
        kubectl = [sandbox.directory / "bin" / "kubectl", "--cache-dir", folder, "get", "pods", "-A", "-o", "json"]
        theirs = run(*kubectl, keep_output=False)
        compare(
            "`kubectl get pods`", theirs.seconds, "`plan` from start to exit", command.seconds, unit="s", at_least=5
        )


def _round(project: Path) -> tuple[float, float, float]:
    """Seconds to read, to read and plan, and to download."""
    declaration = load_declaration(project, None)
    started = time.perf_counter()
    snapshot = read_live(declaration)
    read = time.perf_counter() - started
    plan(declaration, snapshot, datetime.fromisoformat(NOW).astimezone(UTC))
    planned = time.perf_counter() - started
    kinds = snapshot.clusters[files.CLUSTER].objects
    return read, planned, bare.download(connect(files.CLUSTER, kubeconfig=None, connections=1), kinds)


if __name__ == "__main__":
    main()
