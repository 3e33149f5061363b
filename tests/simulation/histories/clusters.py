"""Draws a small cluster, its workloads and its guard rails."""

from dataclasses import replace
from random import Random

from tests.simulation.histories.manifests import GROUP_SIZE
from tests.simulation.histories.model import Commit, Node, Workload

CRITICAL = 2_000_000_000
_MOST_GPUS_USED = 0.5

_KINDS = {
    "Deployment": 12,
    "StatefulSet": 5,
    "LeaderWorkerSet": 1.5,
    "Database": 1.5,
    "RayCluster": 1,
    "ReplicaSet": 1,
    "Job": 0.5,
}
_STRATEGIES = [("25%", "25%")] * 5 + [(1, 0), (1, 1), (0, 1), ("50%", "50%"), "Recreate"]
_BUDGETS = [("maxUnavailable", 1), ("minAvailable", 1), ("minAvailable", "50%")]
# Each is a departure from the defaults, with how often it is made.
_RAILS = [
    (0.3, "maxDrainsPerRun", "50%"),
    (0.3, "surviveNodeLoss", False),
    (0.12, "evictSoleReplicas", True),
    (0.06, "evictable", [{"namespaces": ["*"]}]),
    (0.04, "lend", "onDemand"),
]


def draw_nodes(random: Random) -> tuple[Node, ...]:
    has_gpus = random.random() < 0.3
    source = random.choices(["plugin", "DeviceClass", "extender"], [8, 1, 1])[0]
    model = Node("", cpu=16, gpus=4, gpu_source=source) if has_gpus else Node("")
    count = random.randint(4, 7)
    in_zone_b = random.choice([0, 0, 1, 2])
    in_a_tier = random.choice([0] * 9 + [count - 2])
    return tuple(
        replace(model, name=f"n{number}", zone="b" if number < in_zone_b else "a", tier=2 * (number < in_a_tier))
        for number in range(count)
    )


def draw_workloads(random: Random, nodes: tuple[Node, ...]) -> tuple[Workload, ...]:
    """The first is a Deployment, so that every history has something to scale."""
    workloads = [draw_workload(random, "w0", nodes, kind="Deployment")]
    load = random.uniform(0.15, 0.45) * sum(node.cpu for node in nodes)
    while len(workloads) < 4 and sum(workload.replicas * workload.cpu for workload in workloads) < load:
        workload = draw_workload(random, f"w{len(workloads)}", nodes)
        if _gpus([*workloads, workload]) > _MOST_GPUS_USED * sum(node.gpus for node in nodes):
            workload = replace(workload, gpus=0)
        workloads.append(workload)
    if nodes[0].gpu_source != "plugin":  # while such a GPU is in use, `headroom` cannot be met and nothing is lent
        workloads = [replace(workload, gpus=0) for workload in workloads]
    if random.random() < 0.8:
        stop_seconds = random.choice([1, 1, 25])
        size = nodes[0].cpu * 0.6
        workloads.append(
            Workload("batch", "Batch", len(nodes) - 2, size, stop_seconds=stop_seconds, tolerates_tiers=True)
        )
    return tuple(workloads)


def draw_workload(random: Random, name: str, nodes: tuple[Node, ...], *, kind: str = "") -> Workload:
    def sometimes(share: float) -> bool:
        return random.random() < share

    kind = kind or random.choices(list(_KINDS), list(_KINDS.values()))[0]
    gpus = random.choice([0, 1, 1, 2, 3, 4]) if nodes[0].gpus else 0
    replicas = random.choice([1, 2, 2, 3, 3, 4, 5])
    workload = Workload(
        name,
        kind,
        min(replicas, 2) if kind == "LeaderWorkerSet" or gpus > 2 else replicas,
        cpu=random.choice([0.5, 1, 1, 2, 3, 3]) if not sometimes(0.05) else nodes[0].cpu - 0.5,
        gpus=gpus,
        start_seconds=random.choices([1, 5, 20, 90, 420], [3, 4, 2, 1, 1])[0],
        stop_seconds=random.choice([1, 1, 10]),
        budget=random.choice(_BUDGETS) if sometimes(0.25) and kind in ("Deployment", "StatefulSet") else None,
        priority=1000 if sometimes(0.1) else 0,
        one_for_each_node=sometimes(0.12) and replicas < len(nodes) - 1,
        zone="b" if sometimes(0.15) and nodes[0].zone == "b" and not gpus else "",
        tolerates_tiers=bool(nodes[0].tier) and sometimes(0.8),
        has_pod_level_resources=sometimes(0.25),
        is_safe_to_evict=sometimes(0.08),
    )
    if workload.cpu > 4 or (workload.zone and workload.one_for_each_node):
        workload = replace(workload, replicas=1)
    if kind == "Deployment":
        return replace(
            workload,
            strategy=random.choice(_STRATEGIES),
            min_ready_seconds=random.choice([0, 0, 0, 10]),
            service_selects_revision=sometimes(0.3),
        )
    if kind == "StatefulSet":
        return replace(
            workload,
            strategy="OnDelete" if sometimes(0.25) else workload.strategy,
            is_ordered=sometimes(0.6),
            volume=random.choice(["", "", "", "network", "local"]),
        )
    return workload


def _gpus(workloads: list[Workload]) -> int:
    pods = (workload.replicas * (GROUP_SIZE if workload.kind == "LeaderWorkerSet" else 1) for workload in workloads)
    return sum(count * workload.gpus for count, workload in zip(pods, workloads, strict=True))


def draw_commit(random: Random) -> Commit:
    return Commit({rail: value for share, rail, value in _RAILS if random.random() < share})
