"""Made-up histories of replica counts, and projects to backtest them on."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np

from testkit import objects
from testkit.project import pool_manifest

START, DAY = datetime(2030, 1, 7, tzinfo=UTC), timedelta(days=1)
"""A Monday."""


def rhythm(days, chance, *, noise=0.02):
    """A load of about 0.25 to 1 for each minute: a quiet night, a steep morning, and slow noise."""
    hours = np.arange(days * 1440) / 60 % 24
    shape = np.interp(hours, [0, 4, 7, 9, 13, 17, 20, 24], [0.35, 0.25, 0.3, 0.85, 0.9, 0.8, 1, 0.35])
    wander = np.convolve(chance.normal(size=len(hours) + 29), np.ones(30) / np.sqrt(30), mode="valid")
    return shape * (1 + noise * wander)


def history_csv(counts, *, namespace="shop"):
    """`counts` has, by the name of a workload, its replicas for each minute from `START`."""
    rows = ["time,cluster,workload,replicas"]
    for name, replicas in counts.items():
        minutes = {*np.flatnonzero(np.diff(replicas, prepend=-1)).tolist(), len(replicas) - 1}
        rows += (f"{int(START.timestamp()) + 60 * at},east,{namespace}/{name},{replicas[at]}" for at in sorted(minutes))
    return "\n".join([*rows, ""])


def write_project(folder, *, nodes, cores, workloads, rails=None):
    """One pool of online nodes in three zones. `workloads` has each one's cores for a pod, and its counts."""
    items = [
        objects.node(f"n{index:04}", cpu=cores, memory=f"{4 * cores}Gi", zone="abc"[index % 3])
        for index in range(nodes)
    ]
    for number, (name, (size, _)) in enumerate(workloads.items()):
        hosts = (f"n{(2 * number + index) % nodes:04}" for index in range(2))
        items += (
            objects.pod(f"{name}-{at}", host, side=None, cpu=f"{int(size * 1000)}m") for at, host in enumerate(hosts)
        )
    files = {
        "stacks/test/fleet.yaml": json.dumps(
            {"clusters": {"east": {"manifests": ["pools.yaml"]}}, "tide": rails or {}}
        ),
        "stacks/test/pools.yaml": json.dumps(pool_manifest()),
        "snapshot/east.json": json.dumps({"apiVersion": "v1", "kind": "List", "items": items}),
        "history.csv": history_csv({name: counts for name, (_, counts) in workloads.items()}),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def add_to_snapshot(folder, *items):
    file = folder / "snapshot/east.json"
    content = json.loads(file.read_text())
    file.write_text(json.dumps(content | {"items": [*content["items"], *items]}))
