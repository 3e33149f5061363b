"""Which nodes and workloads a large cluster has, and where its pods run. The same size gives the same cluster."""

import heapq
import random
from collections import Counter
from dataclasses import dataclass, field

PODS_PER_NODE = 30
NODES_PER_WORKLOAD = 10

_NODE_CPUS = (32, 32, 48, 64)
_ZONES = ("zone-a", "zone-b", "zone-c")
_POD_MILLICORES = (100, 250, 250, 500, 500, 500, 1000, 1000, 2000)
_MOST_REPELLING_REPLICAS = 100


@dataclass
class Machine:
    name: str
    zone: str
    cpus: int
    requested: int = 0
    """Millicores."""

    @property
    def millicores(self) -> int:
        return self.cpus * 1000 - 200


@dataclass
class App:
    name: str
    namespace: str
    millicores: int
    mebibytes: int
    kind: str = "Deployment"
    rule: str | None = None
    """`anti-affinity` by host, or `spread` by zone."""
    sidecar: bool = False
    budget: bool = False
    hosts: list[Machine] = field(default_factory=list)


def lay_out(nodes: int) -> tuple[list[Machine], list[App]]:
    """Two DaemonSets, and Deployments of very unequal sizes, spread as the scheduler would spread them."""
    chance = random.Random(nodes)
    machines = [Machine(f"node-{index:05}", _ZONES[index % 3], chance.choice(_NODE_CPUS)) for index in range(nodes)]
    daemons = [App(name, "kube-system", 100, 128, kind="DaemonSet", hosts=machines) for name in ("proxy", "logs")]
    for machine in machines:
        machine.requested = sum(daemon.millicores for daemon in daemons)
    apps = [_app(index, chance) for index in range(nodes // NODES_PER_WORKLOAD)]
    sizes = _sizes(apps, total=nodes * (PODS_PER_NODE - len(daemons)), nodes=nodes, chance=chance)
    for app in apps:
        _place(app, sizes[app.name], machines, chance)
    return machines, daemons + apps


def _app(index: int, chance: random.Random) -> App:
    # In turn and not by chance, so that a tenth of the cluster is as full as the whole.
    millicores = _POD_MILLICORES[(index // 6 + index) % len(_POD_MILLICORES)]
    return App(
        name=f"service-{index:03}",
        namespace=f"team-{index % 25:02}",
        millicores=millicores,
        mebibytes=millicores * chance.choice((1, 2, 2, 4)),
        rule={0: "anti-affinity", 3: "spread"}.get(index % 6),
        sidecar=chance.random() < 0.3,
        budget=chance.random() < 0.6,
    )


def _sizes(apps: list[App], *, total: int, nodes: int, chance: random.Random) -> Counter[str]:
    most = min(_MOST_REPELLING_REPLICAS, nodes // 4)
    sizes = Counter({app.name: chance.randint(2, most) if app.rule == "anti-affinity" else 2 for app in apps})
    free = [app.name for app in apps if app.rule != "anti-affinity"]
    weights = [chance.lognormvariate(0, 0.8) for _ in free]
    sizes.update(chance.choices(free, weights, k=total - sizes.total()))
    return sizes


def _place(app: App, replicas: int, machines: list[Machine], chance: random.Random) -> None:
    groups = [machines[start::3] for start in range(3)] if app.rule == "spread" else [machines]
    heaps = [
        sorted((each.requested / each.millicores + chance.random() * 0.3, each.name, each) for each in group)
        for group in groups
    ]
    for index in range(replicas):
        heap = heaps[index % len(heaps)]
        load, name, machine = heapq.heappop(heap)
        machine.requested += app.millicores
        app.hosts.append(machine)
        if app.rule != "anti-affinity":
            heapq.heappush(heap, (load + app.millicores / machine.millicores + 0.05, name, machine))
