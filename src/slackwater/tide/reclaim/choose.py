"""Choose the nodes to reclaim: enough for the waiting pods and the guard rails, at the least loss of offline work."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, combinations, takewhile
from math import comb

import numpy as np

from slackwater.declaration.units import format_duration
from slackwater.scheduling.arrays import mask_of
from slackwater.text import listed
from slackwater.tide.model.pods import seconds_left
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.keep_room import keep_room
from slackwater.tide.reclaim.lost_devices import find_lost_devices, reclaim_for_lost_devices
from slackwater.tide.reclaim.make_room import Unserved, make_room
from slackwater.tide.reclaim.ranks import ORDINARY_PRIORITY, priority_floors, spare_above, warn_of_spared
from slackwater.tide.reclaim.reprieve import reprieve
from slackwater.tide.reclaim.simulation import Loss, ReclaimSimulation, Shortfall, to_be_ended, together
from slackwater.tide.reclaim.unschedulable import reclaim_for_unschedulable
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.headroom import describe_shortfall
from slackwater.tide.state.pending import note_long_waits, warn_of_obstructed, warn_of_retaken, warn_of_unserved
from slackwater.tide.state.work_budget import WorkBudget

_WORK_BUDGET = 300_000
_FEW_COMBINATIONS = 512


def reclaim(context: PlanningContext, *, may_evict_online_pods: bool = True) -> None:
    note_long_waits(context)
    find_lost_devices(context)
    pool_nodes = context.pool_nodes.values()

    # Each band of waiting pods may end fewer offline pods than the one above it.
    floors = priority_floors(context)
    for floor in floors:
        if context.pending.demand:
            spare_above(context, floor, pool_nodes)
        simulation = ReclaimSimulation(context, lowest_priority=floor)
        shortfall = _choose(simulation, for_guard_rails=not any(floor < other <= ORDINARY_PRIORITY for other in floors))
        _record(simulation, shortfall)
        reclaim_for_unschedulable(simulation, shortfall)

    unserved = make_room(simulation, shortfall) if may_evict_online_pods else Unserved(shortfall.placement.stranded())
    warn_of_unserved(context, shortfall.placement.allocation, unserved.groups, unserved.obstacles)
    warn_of_spared(context, unserved.groups)
    warn_of_obstructed(context)
    warn_of_retaken(context)
    reprieve(simulation, shortfall)
    keep_room(context, shortfall.placement, ends_drains=may_evict_online_pods)
    reclaim_for_lost_devices(context)
    reclaimed = [pool_node for pool_node in pool_nodes if pool_node.ends_offline_work]
    spare_above(context, ORDINARY_PRIORITY, reclaimed)
    for pool in {pool_node.pool for pool_node in reclaimed}:
        if pool.rails.cooldown:
            rail = pool.rail("cooldown", format_duration(pool.rails.cooldown))
            pool.frozen = f"this plan reclaims in the pool, and {rail} starts with that"


def _choose(simulation: ReclaimSimulation, *, for_guard_rails: bool) -> Shortfall:
    shortfall = simulation.before
    # Add nodes greedily, for the pods first, until no more would help.
    while more := (
        simulation.nodes_for(shortfall.placement, taken=shortfall.reclaimed)
        or (_nodes_for_guard_rails(simulation, shortfall) if for_guard_rails else [])
    ):
        shortfall = simulation.after((*shortfall.reclaimed, *more))
    return _minimize_loss(simulation, _drop_surplus(simulation, shortfall))


def _nodes_for_guard_rails(simulation: ReclaimSimulation, shortfall: Shortfall) -> list[int]:
    """The lent nodes that `minOnlineNodes` and `headroom` still ask for."""
    offer = simulation.meter.usable(simulation.allocation.free)
    opened = []
    lent = simulation.lent & simulation.serving & shortfall.placement.allocation.absent
    for pool in simulation.context.pools_with(lent):
        room, nodes = shortfall.headroom[pool].lacking, shortfall.nodes[pool]
        if not (nodes or room.any()):
            continue
        available = lent & mask_of(simulation.context.members[pool], len(lent))
        while (useful := available if nodes > 0 else available & offer[room > 0].any(axis=0)).any():
            opened.append(simulation.cheapest(useful, offer=offer, wanted=room))
            available[opened[-1]] = False
            room, nodes = np.maximum(room - offer[:, opened[-1]], 0), nodes - 1
    return opened


def _drop_surplus(simulation: ReclaimSimulation, shortfall: Shortfall) -> Shortfall:
    """Pods pack better when all the nodes are open from the start, so the last to be opened may not be needed."""

    def is_enough(count: int) -> bool:
        return simulation.after(shortfall.reclaimed[:count]).is_no_worse_than(shortfall)

    count = len(shortfall.reclaimed)
    if not count or not is_enough(count - 1):
        return shortfall
    # The surplus is usually a node or two, so step back from the end before bisecting.
    enough = count - 1
    step = 1
    while enough - step >= 0 and is_enough(enough - step):
        enough -= step
        step *= 2
    fewest = bisect_left(range(enough), True, lo=max(enough - step + 1, 0), key=is_enough)
    return simulation.after(shortfall.reclaimed[:fewest])


def _minimize_loss(simulation: ReclaimSimulation, shortfall: Shortfall) -> Shortfall:
    """Improve on the greedy choice, which can take a node too many or a busier one than it must."""
    work_budget, goal = WorkBudget(_WORK_BUDGET), shortfall
    improved = bool(shortfall.reclaimed)
    while improved:
        improved = False
        for nodes in _cheaper_sets(simulation, shortfall.reclaimed):
            if not work_budget.spend(simulation.waiting, nodes=simulation.context.size):
                return shortfall
            if (other := simulation.after(nodes)).is_no_worse_than(goal):
                shortfall, improved = other, True
                break
    return shortfall


def _cheaper_sets(simulation: ReclaimSimulation, chosen: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yield sets that lose less than `chosen`: all if they are few, or else those that drop or swap one node."""
    alone = simulation.losses

    def loss(nodes: tuple[int, ...]) -> Loss:
        return together(map(alone.__getitem__, nodes))

    lent, taken, current = sorted(alone, key=alone.__getitem__), set(chosen), loss(chosen)
    counts = accumulate(comb(len(lent), size) for size in range(len(lent) + 1))
    sizes = range(sum(1 for _ in takewhile(lambda count: count <= _FEW_COMBINATIONS, counts)))
    if len(chosen) in sizes:
        every = (nodes for size in sizes for nodes in combinations(lent, size))
        yield from sorted((nodes for nodes in every if loss(nodes) < current), key=loss)
        return
    costliest_first = [node for node in reversed(lent) if node in taken]
    for node in costliest_first:
        yield tuple(kept for kept in chosen if kept != node)
    for node in costliest_first:
        for other in lent[: bisect_left(lent, alone[node], key=alone.__getitem__)]:
            if other not in taken:
                yield tuple(other if kept == node else kept for kept in chosen)


def _needed_by_pods(simulation: ReclaimSimulation, shortfall: Shortfall) -> set[int]:
    """The reclaimed nodes, less those that only a guard rail asks for. This decides whose grace period is cut."""
    context, needed, work_budget = simulation.context, list(shortfall.reclaimed), WorkBudget(_WORK_BUDGET)
    for node in sorted(needed, key=simulation.losses.__getitem__, reverse=True):
        grace = context.pool_of[node].rails.reclaim_grace
        is_slow = any(seconds_left(pod, context.now) > grace for pod in to_be_ended(context, node))
        if is_slow and work_budget.spend(simulation.waiting, nodes=context.size):
            rest = [other for other in needed if other != node]
            needed = rest if simulation.after(rest).pods <= shortfall.pods else needed
    return set(needed)


def _record(simulation: ReclaimSimulation, shortfall: Shortfall) -> None:
    context = simulation.context
    arrivals = {node: [pod.key for _, pod in pods] for node, pods in shortfall.placement.arrivals.items()}
    before = simulation.before
    # What would still be lacking with only the nodes that pods wait for.
    receiving = tuple(node for node in shortfall.reclaimed if node in arrivals)
    rest = shortfall if receiving == shortfall.reclaimed else simulation.after(receiving)
    waiting = listed([pod.key for group in simulation.waiting for pod in group.pods])
    urgent = _needed_by_pods(simulation, shortfall) if before.pods > shortfall.pods else ()
    for node in shortfall.reclaimed:
        pool, pool_node = context.pool_of[node], context.pool_nodes[node]
        pool_node.urgent = node in urgent
        if not simulation.lent[node]:
            pool_node.cleared = bool(to_be_ended(context, node))
            if pool_node.cleared:
                pods = listed(arrivals[node]) if node in arrivals else waiting
                pool_node.add_reason(f"offline pods take the room that the waiting {pods} can use")
            continue
        causes = [f"it has room for the waiting {listed(arrivals[node])}"] if node in arrivals else []
        without = before if node in arrivals else rest
        if without.nodes[pool]:
            causes.append(f"{pool.rail('minOnlineNodes', pool.rails.min_online_nodes)} asks for more online tide nodes")
        if without.headroom[pool].lacking.any() and not (node in arrivals and before.pods):
            causes.append(f"without it {describe_shortfall(context, pool, without.headroom[pool])}")
        pool_node.becomes(Role.ONLINE, "; ".join(causes) or f"it lets the waiting {waiting} spread")
