"""A fleet of many members and workloads against a tenth of both, and a live read of members against one at a time."""

import argparse
import json
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import yaml
from msgspec.structs import replace

from benchmarks.distant_members import ROUND_TRIP_SECONDS, serving
from benchmarks.measuring import SLACKWATER, Run, compare, fastest
from slackwater.declaration.model import Declaration
from slackwater.declaration.project import load_declaration
from slackwater.federation.katalyst import RECLAIMED_CPU
from slackwater.federation.placement.weights import GPU
from slackwater.federation.plugins import KATALYST
from slackwater.observe.snapshot import read_live
from testkit.manifests import cnr, federated_cluster, placed, workload
from testkit.objects import NOW, node, pod, pod_affinity, spread

USUAL_REPLICAS = (1, 2, 3, 5, 10, 20, 50, 100)
_NODES = 50
_PODS_ON_A_NODE = 10
_WORKLOADS_FOR_A_MEMBER = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=100, help="each has 50 nodes, and adds 10 workloads")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="write the fleets here, and leave them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root, members = arguments.keep or Path(temporary), arguments.members
        _compare_with_a_tenth(root / "usual", members, replicas=USUAL_REPLICAS)
        # The worst case: nearly every workload goes to every member, so the plan itself is a hundred times as long.
        _compare_with_a_tenth(root / "wide", members, replicas=(100, 200))
        _compare_live_reads(root / "usual" / str(members))


def _compare_with_a_tenth(root: Path, members: int, *, replicas: Sequence[int]) -> None:
    whole, tenth = (plan_snapshot(write_fleet(root / str(size), size, replicas)) for size in (members, members // 10))
    workloads = f"{members * _WORKLOADS_FOR_A_MEMBER:,} workloads of {replicas[0]} to {replicas[-1]} replicas"
    compare(f"plan of {members} members, {workloads}", whole.seconds, "a tenth", tenth.seconds, unit="s", at_most=12)
    compare("its CPU time", whole.cpu_seconds, "a tenth", tenth.cpu_seconds, unit="s", at_most=12)


def plan_snapshot(folder: Path) -> Run:
    options = ("--snapshot", "snapshot", "--now", NOW.isoformat(), "--format", "json")
    return fastest(3, SLACKWATER, "-C", folder, "plan", *options)


def _compare_live_reads(folder: Path) -> None:
    fleet = load_declaration(folder, None)
    with serving(folder / "snapshot") as kubeconfig:
        os.environ["KUBECONFIG"] = str(kubeconfig)
        _seconds_to_read(fleet)
        together = _seconds_to_read(fleet)
        in_turn = sum(_seconds_to_read(replace(fleet, clusters=(each,), host_context=None)) for each in fleet.clusters)
    work = f"live read of {len(fleet.clusters)} members, {ROUND_TRIP_SECONDS * 1000:g} ms away"
    compare(work, together, "one after another", in_turn, unit="s", at_most=0.2)


def _seconds_to_read(fleet: Declaration) -> float:
    started = time.perf_counter()
    assert all(len(state.nodes) == _NODES for state in read_live(fleet).clusters.values())
    return time.perf_counter() - started


def write_fleet(
    folder: Path, size: int, replicas: Sequence[int], expand: Callable[[list[dict]], list[dict]] = list
) -> Path:
    """`expand` takes each Deployment with its policy, and returns the manifests to declare."""
    chance = random.Random(size)
    members = [f"member-{index:03}" for index in range(size)]
    clusters = {
        name: {"labels": {"region": f"region-{index % 2}"}, "resourcePlugins": [KATALYST]}
        for index, name in enumerate(members)
    }
    fleet = {"host": {"context": "host"}, "clusters": clusters, "workloads": ["workloads.yaml"]}
    names = (f"workload-{index}" for index in range(size * _WORKLOADS_FOR_A_MEMBER))
    documents = [each for name in names for each in expand(_workload(name, chance.choice(replicas), members, chance))]
    for part in ("stacks/fleet", "snapshot"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for name, content in {"fleet": [fleet], "workloads": documents}.items():
        (folder / f"stacks/fleet/{name}.yaml").write_text(yaml.dump_all(content, Dumper=yaml.CSafeDumper))
    lists = {name: list(_member(chance)) for name in members} | {"_host": list(map(federated_cluster, members))}
    for name, items in lists.items():
        (folder / "snapshot" / f"{name}.json").write_text(json.dumps({"kind": "List", "items": items}))
    return folder


def _member(chance: random.Random) -> Iterator[dict]:
    cores, gpus = chance.choice((16, 32, 64)), chance.choice((0, 4, 8))
    for index in range(_NODES):
        name, resources = f"node-{index}", {GPU: str(gpus)} if gpus and index % 5 == 0 else {}
        yield node(name, cpu=cores, memory=f"{4 * cores}Gi", resources=resources, pool=None, zone=f"zone-{index % 3}")
        yield cnr(name, {RECLAIMED_CPU: str(chance.randrange(cores * 400))})
        for slot in range(_PODS_ON_A_NODE):
            app = chance.randrange(20)
            yield pod(f"app{app}-{index}x{slot}", name, side=None, cpu=f"{(app + 1) * 100}m", namespace="local")


def _workload(name: str, replicas: int, members: list[str], chance: random.Random) -> list[dict]:
    """Most may go to any member, and a third have anti-affinity or spread."""
    cpu = {"cpu": f"{chance.randrange(1, 40) * 100}m", "memory": f"{chance.choice((1, 2, 4, 8))}Gi"}
    requests = chance.choices([cpu, cpu | {GPU: "1"}, {RECLAIMED_CPU: "1000"}], (8, 1, 1))[0]
    weighted = placed(**{member: chance.randint(1, 5) for member in chance.sample(members, min(3, len(members)))})
    policies = [{}, {"clusterSelector": {"region": "region-0"}}, weighted, {"maxClusters": 3}]
    rules = [{}, {"affinity": pod_affinity(name, anti=True)}, {"topologySpreadConstraints": spread(name)}]
    return workload(
        name,
        replicas,
        namespace=f"team-{chance.randrange(20)}",
        rules=chance.choices(policies, (6, 2, 1, 1))[0],
        requests=requests,
        **chance.choices(rules, (4, 1, 1))[0],
    )


if __name__ == "__main__":
    main()
