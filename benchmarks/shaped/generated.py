"""Each function generates a cluster of one shape, with so many nodes. It is the same each time."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.shaped.cluster import Builder, Shaped, app_of, name_of
from testkit import objects, trace_pools
from testkit.project import NO_GUARD_RAILS

_PODS_PER_NODE = 15
_NODES_PER_POOL = 20
_LARGEST_FLEET = 1000
_FREE_NODES = 10


def plain(size: int) -> Shaped:
    """The yardstick: 15 pods a node, in workloads of 10."""
    return _with_workloads(Builder(size)).shaped


def rails_off(size: int) -> Shaped:
    return Shaped(plain(size).items, rails=NO_GUARD_RAILS)


def rush(size: int) -> Shaped:
    """Half of the nodes are lent, the others are full, and 2.5 pods a node wait in workloads of 10."""
    builder = _half_lent(size)
    for number in range(size // 4):
        builder.wait(10 * size + number, (builder.chance.choice((1000, 1500, 2000)), builder.usual_size()[1]))
    return builder.shaped


def rush_all_different(size: int) -> Shaped:
    builder = _half_lent(size)
    for number in range(size * 5 // 2):
        builder.wait(10 * size + number, (builder.chance.randrange(1000, 2000), builder.odd_size()[1]), replicas=1)
    return builder.shaped


def rush_without_cooldown(size: int) -> Shaped:
    """No cooldown follows the reclaims, so the same plan also searches for loans."""
    return Shaped(rush_all_different(size).items, rails={"cooldown": "0s"})


def rollout(size: int) -> Shaped:
    """2.5 pods a node, all different, are yet to be scheduled. They fit, and loans must leave them their room."""
    builder = _with_workloads(Builder(size, lent=size // 2))
    for number in range(size * 5 // 2):
        builder.wait(10 * size + number, builder.odd_size(), replicas=1)
    return builder.shaped


def rush_beyond_the_pool(size: int) -> Shaped:
    """More pods wait than the lent nodes can take, and they have waited for ten minutes."""
    builder = _half_lent(size)
    for number in range(size // 4):
        builder.wait(10 * size + number, (builder.chance.randrange(3000, 6000), builder.odd_size()[1]), seconds=600)
    return builder.shaped


def budgets(size: int) -> Shaped:
    """Every workload has a budget that selects by `matchExpressions`, and all are in one namespace."""
    builder = Builder(size)
    for number in _workloads(size):
        builder.run(number, builder.usual_size(), among=builder.online, namespace="shop")
        selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": [app_of(number)]}]}
        builder.add(objects.budget(app_of(number), allowed=1) | {"spec": {"selector": selector}})
    return builder.shaped


def pools(size: int) -> Shaped:
    """The pools have 20 nodes each, and a pod may run in any."""
    return _with_workloads(Builder(size, pools=max(size // _NODES_PER_POOL, 1))).shaped


def pools_apart(size: int) -> Shaped:
    """The pools have 20 nodes each, and every workload selects one."""
    count = max(size // _NODES_PER_POOL, 1)
    builder = Builder(size, pools=count)
    for number in _workloads(size):
        selector = {"pool": builder.shaped.pools[number % count]}
        builder.run(number, builder.usual_size(), among=builder.online[number % count :: count], nodeSelector=selector)
    return builder.shaped


def all_different(size: int) -> Shaped:
    """Every pod has its own size and owner."""
    builder = Builder(size)
    for number in range(size * _PODS_PER_NODE):
        builder.run(number, builder.odd_size(), among=builder.online, replicas=1)
    return Shaped(builder.shaped.items, rails={"evictSoleReplicas": True})


def large_pods(size: int) -> Shaped:
    """Four pods a node, in workloads of 10, leave gaps that are hard to fill. The guard rails are off."""
    builder = Builder(size)
    for number in range(size * 4 // 10):
        builder.run(
            number, (builder.chance.randrange(1000, 4000), builder.chance.randrange(2000, 16_000)), among=builder.online
        )
    return Shaped(builder.shaped.items, rails=NO_GUARD_RAILS)


def affinity(size: int, *, pools: int = 1) -> Shaped:
    """Every workload avoids its own hosts, spreads over the zones, or stays in the zones of another workload."""
    builder = Builder(size, pools=pools)
    for number in _workloads(size):
        builder.run(number, builder.usual_size(), among=builder.online, **_constraint(number))
    return builder.shaped


def pools_with_affinity(size: int) -> Shaped:
    return affinity(size, pools=max(size // _NODES_PER_POOL, 1))


def tight_gpus(size: int) -> Shaped:
    """A few large pods a node take 70% of the GPUs.

    No pod has one of the largest nodes to itself, or the pool would not survive that node's loss, and lend nothing.
    """
    parts = [min(size - start, _LARGEST_FLEET) for start in range(0, size, _LARGEST_FLEET)]
    fleets = [trace_pools.build(Path("absent"), load=0.7, seed=1 + seed, nodes=part) for seed, part in enumerate(parts)]
    sizes = np.vstack([fleet.sizes for fleet in fleets])
    is_largest = (sizes == sizes.max(axis=0)).all(axis=1)
    pods = [(asked, at * _LARGEST_FLEET + node) for at, fleet in enumerate(fleets) for asked, node in fleet.pods]
    pods = [(asked, node) for asked, node in pods if not (is_largest[node] and asked[2] == sizes[node, 2])]
    return Shaped(trace_pools.Fleet(sizes, pods).items())


def mixed_nodes(size: int) -> Shaped:
    """The nodes are of 15 types, as an autoscaler picks them, and the workloads have affinity."""
    builder = Builder(size, types=[(cpus, cpus * ratio) for ratio in (2, 4, 8) for cpus in (4, 8, 16, 32, 48)])
    for number in _workloads(size):
        builder.run(number, builder.usual_size(), among=builder.online, **_constraint(number))
    return builder.shaped


def mixed_large_pods(size: int) -> Shaped:
    """Four large pods a node have affinity, in three pools with nodes of five types."""
    builder = Builder(size, pools=3, types=[(16, 64), (32, 64), (8, 64), (16, 128), (48, 192)])
    for number in range(size * 4 // 6):
        large = builder.chance.randrange(750, 5000), builder.chance.randrange(1500, 20_000)
        builder.run(number, large, among=builder.online, replicas=6, **_constraint(number))
    return builder.shaped


def nearly_full(size: int) -> Shaped:
    """It is the peak: pods of odd sizes, in workloads of 10, take 80% of the CPU."""
    builder = Builder(size)
    for number in _workloads(size):
        millicores, mebibytes = builder.odd_size()
        builder.run(number, (2 * millicores, 4 * mebibytes), among=builder.online)
    return builder.shaped


def mostly_held(size: int) -> Shaped:
    """A pod with no controller holds all but ten nodes. The others' pods must each find a node that has no sibling."""
    builder = Builder(size)
    for number in _workloads(size):
        builder.run(number, builder.odd_size(), among=builder.online)
    apart = {"affinity": objects.pod_affinity(app_of(-1), anti=True)}
    for node in builder.online:
        if node >= _FREE_NODES:
            builder.add(objects.pod(f"bare-{node}", name_of(node), side=None, cpu="10m", owner=None))
        if node < size - _FREE_NODES // 2:
            builder.add(objects.pod(f"{app_of(-1)}-{node}", name_of(node), side=None, **apart))
    return builder.shaped


def job_queue(size: int) -> Shaped:
    """A quarter of the nodes are lent on demand, and 10 Jobs a node wait for them, each of its own size."""
    builder = _with_workloads(Builder(size, lent=size // 4))
    _add_batch_work(builder)
    for number in range(20 * size, 30 * size):
        job_size = builder.chance.randrange(2000, 6000), builder.odd_size()[1]
        builder.wait(number, job_size, replicas=1, side="offline", owner="Job", restartPolicy="Never")
    return Shaped(builder.shaped.items, rails={"lend": "onDemand"})


SHAPES: dict[str, Callable[[int], Shaped]] = {
    shape.__name__: shape
    for shape in (
        rails_off,
        rush,
        rush_all_different,
        rush_without_cooldown,
        rush_beyond_the_pool,
        rollout,
        budgets,
        pools,
        pools_apart,
        all_different,
        large_pods,
        affinity,
        pools_with_affinity,
        tight_gpus,
        mixed_nodes,
        mixed_large_pods,
        nearly_full,
        mostly_held,
        job_queue,
    )
}


def _workloads(size: int) -> range:
    return range(size * _PODS_PER_NODE // 10)


def _constraint(number: int) -> objects.Json:
    rules = (
        {"affinity": objects.pod_affinity(app_of(number), anti=True)},
        {"topologySpreadConstraints": objects.spread(app_of(number), maxSkew=2)},
        {"affinity": objects.pod_affinity(app_of(number - number % 10), objects.ZONE)},
    )
    return rules[number % 10 % 3]


def _with_workloads(builder: Builder) -> Builder:
    for number in _workloads(len(builder.online) + len(builder.lent)):
        builder.run(number, builder.usual_size(), among=builder.online)
    return builder


def _half_lent(size: int) -> Builder:
    builder = Builder(size, lent=size // 2)
    for number in _workloads(size):
        millicores, mebibytes = builder.usual_size()
        builder.run(number, (millicores * 6 // 5, mebibytes), among=builder.online)
    _add_batch_work(builder)
    return builder


def _add_batch_work(builder: Builder) -> None:
    for number in range(len(builder.lent) // 3):
        builder.run(-1 - number, (4000, 8192), among=builder.lent, side="offline", owner="Job", restartPolicy="Never")
