"""Pools with the node and pod shapes of a production GPU cluster, or with made-up ones where its trace is absent.

The trace is `cluster-trace-gpu-v2023` of alibaba/clusterdata: Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
"""

import argparse
import csv
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from testkit import objects

GPU = "nvidia.com/gpu"
NODES = 150
LOADS = (0.3, 0.5, 0.7)
Size = tuple[int, int, int, int]
"""Millicores, MiB, GPUs and pods."""

_PODS_PER_NODE = 110


@dataclass(frozen=True)
class Fleet:
    """Pods of one size are one workload."""

    sizes: np.ndarray
    """A `Size` for each node."""
    pods: Sequence[tuple[Size, int]]
    """Each pod's requests and node."""

    @property
    def capacity(self) -> np.ndarray:
        """Each node's share of the pool's CPU, memory and GPUs, averaged."""
        return (self.sizes[:, :3] / self.sizes[:, :3].sum(axis=0)).mean(axis=1)

    @property
    def free(self) -> np.ndarray:
        free = self.sizes.copy()
        for request, node in self.pods:
            free[node] -= request
        return free

    def items(self) -> list[dict]:
        """Online tide nodes of the pool `general`, and their pods."""
        nodes = [
            objects.node(node_name(index), "online", cpu=f"{cpu}m", memory=f"{memory}Mi", resources={GPU: str(gpus)})
            for index, (cpu, memory, gpus, _) in enumerate(self.sizes.tolist())
        ]
        return nodes + [_pod(index, request, node) for index, (request, node) in enumerate(self.pods)]


def node_name(index: int) -> str:
    return f"node-{index:03}"


def add_trace_option(parser: argparse.ArgumentParser) -> None:
    beside_the_checkout = Path(__file__).resolve().parents[2] / "shared" / "traces"
    parser.add_argument("--traces", type=Path, default=beside_the_checkout, help="the folder of the trace's CSV files")


def describe(traces: Path) -> str:
    return f"pools of {NODES} nodes, {'from the trace' if traces.is_dir() else 'generated, as the trace is absent'}"


def build(traces: Path, *, load: float, seed: int, nodes: int = NODES) -> Fleet:
    """Add pods, each on the least allocated node, until `load` of the scarcest resource is requested."""
    chance = random.Random(seed)
    machines, requests = _read(traces) if traces.is_dir() else _made_up()
    sizes = np.array(chance.sample(machines, nodes))
    free, pods = sizes.copy(), []
    while (1 - free.sum(axis=0) / sizes.sum(axis=0)).max() < load:
        request = chance.choice(requests)
        if (node := least_allocated(request, free, sizes)) is not None:
            free[node] -= request
            pods.append((request, node))
    return Fleet(sizes, pods)


def least_allocated(request: Size, free: np.ndarray, sizes: np.ndarray) -> int | None:
    left = free - request
    scores = np.where((left >= 0).all(axis=1), (left[:, :2] / sizes[:, :2]).sum(axis=1), -1)
    return int(scores.argmax()) if scores.max() >= 0 else None


def _pod(index: int, request: Size, node: int) -> dict:
    cpu, memory, gpus, _ = request
    asked = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"} | ({GPU: str(gpus)} if gpus else {})
    container = {"name": "main", "image": "example", "resources": {"requests": asked, "limits": asked}}
    return objects.pod(f"c{cpu}m{memory}g{gpus}-{index}", node_name(node), containers=[container])


def _read(traces: Path) -> tuple[list[Size], list[Size]]:
    def rows(name: str) -> list[dict[str, str]]:
        return list(csv.DictReader((traces / name).read_text().splitlines()))

    nodes, pods = rows("openb_node_list_all_node.csv"), rows("openb_pod_list_default.csv")
    return (
        [(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]), _PODS_PER_NODE) for row in nodes],
        [(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"]), 1) for row in pods if row["qos"] != "BE"],
    )


def _made_up() -> tuple[list[Size], list[Size]]:
    machines = [(32, 256, 0), (96, 512, 0), (16, 128, 2), (104, 512, 2), (64, 256, 4), (96, 384, 8), (128, 768, 8)]
    small = [(cpus, cpus * ratio, gpus) for cpus in (4, 8, 12, 16) for ratio in (2, 4) for gpus in (0, 1, 1, 1)]
    pods = small * 4 + [(32, 64, 0), (24, 96, 2), (32, 128, 4), (64, 256, 8)]
    return (
        [(cpus * 1000, gibibytes * 1024, gpus, _PODS_PER_NODE) for cpus, gibibytes, gpus in machines * NODES],
        [(cpus * 1000, gibibytes * 1024, gpus, 1) for cpus, gibibytes, gpus in pods],
    )
