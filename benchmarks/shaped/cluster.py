"""A cluster that is being generated, and the project that declares it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from random import Random

import msgspec
import numpy as np

from benchmarks.large.files import CLUSTER, snapshot_file
from testkit import objects
from testkit.objects import Json
from testkit.project import pool_manifest
from testkit.trace_pools import least_allocated

STACK = "shaped"
ZONES = "abc"

_NAMESPACES = 20
_NODES_SAMPLED = 8


@dataclass
class Shaped:
    items: list[Json] = field(default_factory=list)
    pools: Sequence[str] = ("general",)
    rails: Json = field(default_factory=dict)
    """The guard rails that differ from the defaults."""

    def write(self, folder: Path) -> None:
        stack = folder / "stacks" / STACK
        fleet = {"clusters": {CLUSTER: {"manifests": ["pools.yaml"]}}, "tide": self.rails}
        files = {
            stack / "fleet.yaml": [fleet],
            stack / "pools.yaml": map(pool_manifest, self.pools),
            snapshot_file(folder): [{"apiVersion": "v1", "kind": "List", "items": self.items}],
        }
        for path, documents in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"\n---\n".join(map(msgspec.json.encode, documents)))


class Builder:
    """Adds workloads to nodes. Each pod goes to the least allocated of a few nodes."""

    def __init__(
        self, size: int, *, pools: int = 1, lent: int = 0, types: Sequence[tuple[int, int]] = ((16, 64),)
    ) -> None:
        """The last `lent` nodes are offline. The nodes take turns among the `types`, in CPUs and GiB."""
        self.chance, self.online, self.lent = Random(0), range(size - lent), range(size - lent, size)
        names = ["general"] if pools == 1 else [f"pool-{number}" for number in range(pools)]
        self.shaped = Shaped(pools=names)
        sizes = list(islice(cycle(types), size))
        self._sizes = np.array([(cpus * 1000, gibibytes * 1024, 0, 110) for cpus, gibibytes in sizes])
        self._free = self._sizes.copy()
        for node, (cpus, gibibytes) in enumerate(sizes):
            role, pool = "online" if node in self.online else "offline", names[node % pools]
            self.add(
                objects.node(name_of(node), role, cpu=cpus, memory=f"{gibibytes}Gi", pool=pool, zone=ZONES[node % 3])
            )

    def add(self, *items: Json) -> None:
        self.shaped.items += items

    def usual_size(self) -> tuple[int, int]:
        """Millicores and MiB. 15 such pods take 40% of a node's CPU."""
        return self.chance.choice((100, 250, 250, 500, 500, 1000)), self.chance.choice((256, 512, 1024, 2048))

    def odd_size(self) -> tuple[int, int]:
        """As large on average, but of any size, as a vertical autoscaler makes them."""
        return self.chance.randrange(50, 820), self.chance.randrange(128, 1800)

    def run(self, number: int, size: tuple[int, int], *, among: Sequence[int], replicas: int = 10, **options) -> None:
        """Run the pods on different nodes, as far as there is room."""
        request, taken = (*size, 0, 1), set[int]()
        for replica in range(replicas):
            nodes = [node for node in self.chance.sample(among, min(_NODES_SAMPLED, len(among))) if node not in taken]
            if nodes and (best := least_allocated(request, self._free[nodes], self._sizes[nodes])) is not None:
                taken.add(node := nodes[best])
                self._free[node] -= request
                self.add(objects.pod(f"{app_of(number)}-{replica}", name_of(node), **_pod(number, size) | options))

    def wait(self, number: int, size: tuple[int, int], *, replicas: int = 10, **options) -> None:
        """Add pods that the scheduler refused, by default ten seconds ago."""
        names = (f"{app_of(number)}-{replica}" for replica in range(replicas))
        self.add(*(objects.refused(name, **_pod(number, size) | {"seconds": 10} | options) for name in names))


def name_of(node: int) -> str:
    return f"node-{node:03}"


def app_of(number: int) -> str:
    return f"app{number}"


def _namespace_of(number: int) -> str:
    return f"team-{number // 10 % _NAMESPACES}"


def _pod(number: int, size: tuple[int, int]) -> Json:
    requests = {"cpu": f"{size[0]}m", "memory": f"{size[1]}Mi"}
    container = {"name": app_of(number), "image": "example", "resources": {"requests": requests}}
    return {"side": None, "namespace": _namespace_of(number), "containers": [container]}
