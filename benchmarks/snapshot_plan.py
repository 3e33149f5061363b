"""`plan --snapshot` on a large cluster, against `json.load` of the same file and against a tenth of the cluster."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.large import files
from benchmarks.large.layout import lay_out
from benchmarks.large.metadata import NOW
from benchmarks.measuring import SLACKWATER, compare, compile_sources, fastest, run

# It leaves at once, so that freeing the objects does not count against the yardstick.
_JSON_LOAD = "import json, os, sys; loaded = json.load(open(sys.argv[1])); os._exit(0)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="each has 30 pods")
    parser.add_argument("--no-managed-fields", action="store_true", help="a smaller file, so a harder yardstick")
    parser.add_argument("--profile", metavar="FILE", type=Path, help="only run the plan, under cProfile")
    arguments = parser.parse_args()
    compile_sources()
    nodes, managed_fields = arguments.nodes, not arguments.no_managed_fields
    folder = files.project(nodes, managed_fields=managed_fields)
    file = files.snapshot_file(folder)
    print(f"{nodes:,} nodes, {file.stat().st_size / 2**20:,.0f} MiB in {file}", flush=True)
    if arguments.profile:
        run(sys.executable, "-m", "cProfile", "-o", arguments.profile.resolve(), *_plan_command(folder))
        return

    ours, theirs = run(*_plan_command(folder)), run(sys.executable, "-c", _JSON_LOAD, file)
    compare("plan", ours.seconds, "json.load", theirs.seconds, unit="s", at_most=0.5)
    compare("plan's CPU time", ours.cpu_seconds, "json.load", theirs.cpu_seconds, unit="s", at_most=0.5)
    compare("plan's peak memory", ours.peak_mebibytes, "json.load", theirs.peak_mebibytes, unit="MiB", at_most=0.5)
    lent, spare = _lent_and_spare_cpus(nodes, json.loads(ours.output))
    compare("lent", lent, "allowed by the totals", spare, unit="CPUs", at_least=0.85)
    tenth = fastest(3, *_plan_command(files.project(nodes // 10, managed_fields=managed_fields)))
    compare("plan", ours.seconds, "a tenth of the cluster", tenth.seconds, unit="s", at_most=12)


def _plan_command(folder: Path) -> list[object]:
    return [SLACKWATER, "-C", folder, "plan", "--snapshot", "snapshot", "--now", NOW, "--format", "json"]


def _lent_and_spare_cpus(nodes: int, plan: dict) -> tuple[float, float]:
    machines, apps = lay_out(nodes)
    # DaemonSets stay on a lent node, so what they take is neither lent nor spare.
    staying = sum(app.millicores for app in apps if app.kind == "DaemonSet")
    roles = plan["clusters"][files.CLUSTER]["pools"]["general"]["nodes"]
    lent = sum(machine.millicores - staying for machine in machines if roles[machine.name] == "offline")
    return lent / 1000, sum(machine.millicores - machine.requested for machine in machines) / 1000


if __name__ == "__main__":
    main()
