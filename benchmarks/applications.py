"""Applications of five objects: their plan against that of their Deployments alone, and the growth of an update."""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from benchmarks.federation import USUAL_REPLICAS, plan_snapshot, write_fleet
from benchmarks.large.files import CLUSTER
from benchmarks.live.server import api_server
from benchmarks.measuring import compare, compile_sources
from slackwater.declaration.project import load_declaration
from slackwater.federation.model.inventory import INVENTORY, inventories, inventory_lease
from slackwater.federation.model.marks import manifest_digest, object_mark
from slackwater.federation.model.outline import OUTLINE, outline_of
from slackwater.federation.replicas.migration import next_mark
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.observe.snapshot import load_snapshot, save_snapshot
from slackwater.plan.planner import plan
from testkit.manifests import manifest, mounts, service, workload
from testkit.objects import NOW
from testkit.project import Project


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=100, help="each has 50 nodes, and adds 10 applications")
    parser.add_argument("--updates", type=int, nargs="*", default=[60, 250, 1000], help="counts of applications")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="write the fleets here, and leave them")
    arguments = parser.parse_args()
    compile_sources()
    with tempfile.TemporaryDirectory() as temporary:
        if arguments.members:
            _compare_plans(arguments.keep or Path(temporary), arguments.members)
        seconds = {count: _seconds_to_update(Path(temporary, str(count)), count) for count in arguments.updates}
    for few, many in pairwise(seconds):
        for work in seconds[many]:
            ours, theirs = (1000 * seconds[count][work] / count for count in (many, few))
            compare(f"{work}, for each of {many:,} applications", ours, f"of {few:,}", theirs, unit="ms", at_most=1.2)


def _application(documents: list[dict]) -> list[dict]:
    """Add a Service that has the Deployment's policy, and three followers."""
    deployment = documents[0]
    name, here = deployment["metadata"]["name"], {"namespace": deployment["metadata"]["namespace"]}
    deployment["spec"]["template"]["spec"] |= {
        "serviceAccountName": name,
        "volumes": mounts(configMap=name, secret=name),
    }
    return [
        *documents,
        service(name, policy=name, **here),
        manifest("ServiceAccount", name, **here),
        manifest("ConfigMap", name, data={"settings.ini": f"[{name}]\nworkers = 4\n"}, **here),
        manifest("Secret", name, stringData={"token": f"token-of-{name}"}, **here),
    ]


def _compare_plans(root: Path, members: int) -> None:
    alone = write_fleet(root / "deployments", members, USUAL_REPLICAS)
    whole = write_fleet(root / "applications", members, USUAL_REPLICAS, _application)
    for state in ("new", "applied"):
        ours, theirs = (plan_snapshot(folder).cpu_seconds for folder in (whole, alone))
        work = f"CPU time to plan {10 * members:,} {state} applications on {members} members"
        compare(work, ours, "their Deployments alone", theirs, unit="s", at_most=2)
        for folder in (whole, alone) if state == "new" else ():
            _apply_to_snapshot(folder)


def _apply_to_snapshot(folder: Path) -> None:
    declaration = load_declaration(folder, None)
    planned, added = (
        plan(declaration, load_snapshot(declaration, folder / "snapshot"), NOW),
        defaultdict(list),
    )
    stack = declaration.stack
    for key, goal in ((key, each.goal) for key, each in planned.objects.items()):
        created = object_mark(key, goal.manifest, manifest_digest(goal.manifest, stack=stack), stack=stack)
        outline = {OUTLINE: outline_of(goal.manifest)}
        for member in goal.members:
            count = goal.split.shares[member] if goal.split else 0
            mark = next_mark(created, goal.split, member, None, count)
            live = _live(goal.manifest, {mark.ANNOTATION: mark.encode(), **outline})
            if goal.split:
                live |= {"spec": goal.manifest["spec"] | {"replicas": count}, "status": {"availableReplicas": count}}
            added[member].append(live)
    goals = {key: each.goal for key, each in planned.objects.items()}
    for member, inventory in inventories(goals, planned.inventory.roster, stack=stack, departed=()).items():
        metadata = {
            "name": inventory_lease(stack),
            "namespace": OUR_NAMESPACE,
            "annotations": {INVENTORY: inventory.encode()},
        }
        added[member].append({"apiVersion": LEASES.api_version, "kind": LEASES.name, "metadata": metadata})
    for member, items in added.items():
        file = folder / "snapshot" / f"{member}.json"
        file.write_text(json.dumps({"kind": "List", "items": json.loads(file.read_text())["items"] + items}))
    save_snapshot(load_snapshot(declaration, folder / "snapshot"), declaration, folder / "snapshot", now=NOW)


def _live(declared: dict, annotations: dict) -> dict:
    def fields(value: object) -> dict:
        return {f"f:{key}": fields(each) for key, each in value.items()} if isinstance(value, dict) else {}

    entry = {"manager": "slackwater", "operation": "Apply", "fieldsV1": fields(declared)}
    metadata = declared["metadata"] | {"annotations": annotations, "managedFields": [entry]}
    return {"apiVersion": declared["apiVersion"], "kind": declared["kind"], "metadata": metadata}


def _seconds_to_update(folder: Path, count: int) -> dict[str, float]:
    documents = [
        each for n in range(count) for each in _application(workload(f"app-{n}", 1, namespace=f"team-{n % 20}"))
    ]
    for each in (each for each in documents if each["kind"] == "Service"):
        each["spec"]["clusterIP"] = "None"  # The API server hands out addresses one at a time.
    with api_server() as sandbox:
        fleet = {"clusters": {CLUSTER: {}}, "workloads": ["apps.yaml"]}
        project, seconds = Project(folder, sandbox, {"fleet.yaml": fleet, "apps.yaml": documents}), {}
        for work, command in {
            "the first update": project.up,
            "an empty one": project.up,
            "a destroy": project.destroy,
        }.items():
            began = time.perf_counter()
            command()
            seconds[work] = time.perf_counter() - began
    print(f"{count:,} applications: " + ", ".join(f"{work} {each:.1f} s" for work, each in seconds.items()), flush=True)
    return seconds


if __name__ == "__main__":
    main()
