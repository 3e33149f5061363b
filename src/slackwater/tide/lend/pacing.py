"""Pick this run's part of the goal, as far as `maxDrainsPerRun` and `lend: onDemand` allow."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from slackwater.scheduling.arrays import Codes, Mask, mask_of
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.tide.lend.bounds import LoanBounds, budget_rule
from slackwater.tide.lend.candidates import add_in_order
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pending import unbound
from slackwater.tide.state.pools import PoolNode, PoolState


def is_on_demand(pool: PoolState) -> bool:
    return pool.rails.lend == "onDemand"


def withhold_drains(context: PlanningContext, candidates: Sequence[PoolNode], *, budgeted: bool) -> list[PoolNode]:
    """Hold the candidates that no run would drain as things are, and return them."""
    wanted = OfflineDemand(context).takers() if any(map(is_on_demand, context.pools)) else None
    withheld, spent = [], {pool for pool in context.pools if budgeted and not pool.drain_budget}
    for pool_node in (each for each in candidates if each.pods.evictions):
        pool = pool_node.pool
        if pool in spent:
            pool_node.hold = budget_rule(pool)
        elif wanted is not None and is_on_demand(pool) and pool_node.is_online and not wanted[pool_node.index]:
            pool_node.hold = _no_demand(pool)
        withheld += [pool_node] if pool_node.hold else []
    return withheld


def first_step(simulation: LoanSimulation, goal: Outcome, *, first: Collection[int], budgeted: bool) -> Outcome:
    """The part of the goal that this run lends. It drains the nodes of `first` before any other.

    The rest of the goal takes no evicted pod, or the next run would evict that pod again.
    """
    if not goal.nodes:
        return goal
    context = simulation.context

    def cost(node: int) -> tuple[bool, float, int]:
        return node not in first, context.evictions[node] / max(context.capacity[node], 1e-12), -node

    loans = _without_unwanted(context, sorted(goal.loans, key=cost))
    lenders = {context.pool_of[node] for node in loans}
    # No loan is safe until its pool's spares are empty.
    spares = [node for node in goal.spares if context.pool_of[node] in lenders or not context.evictions[node]]
    wanted = [*spares, *loans]
    bounds = LoanBounds(simulation, counts_only=True, one_run=budgeted)
    if len(bounds.fill([], wanted)) == len(goal.nodes):
        return goal
    simulation.reset_budget(0.1)
    fenced = simulation.fencing(goal.nodes)
    step = add_in_order(fenced, bounds, fenced.attempt([]), wanted)
    draining = {context.pool_of[node] for node in step.nodes if context.evictions[node]}
    if not draining:
        # Pods that must be near one another can only leave together, or land beside those that have not left.
        step = add_in_order(simulation, bounds, simulation.attempt([]), wanted)
    for pool_node in (context.pool_nodes[node] for node in set(goal.nodes) - set(step.nodes)):
        pool_node.next_loan = pool_node.pool in draining and pool_node.is_online
        pool_node.hold = pool_node.hold or f"it is left to a later run, as {budget_rule(pool_node.pool)}"
    return step


def _without_unwanted(context: PlanningContext, nodes: Sequence[int]) -> list[int]:
    """Hold and leave out the drains in `onDemand` pools that no waiting offline pod needs."""
    pool_nodes = [context.pool_nodes[node] for node in nodes]
    optional = [each.index for each in pool_nodes if each.pods.evictions and is_on_demand(each.pool) and each.is_online]
    if optional:
        demand = OfflineDemand(context)
        demand.lend(set(nodes).difference(optional))
        for node in optional:
            context.pool_nodes[node].hold = None if demand.lend([node]) else _no_demand(context.pool_of[node])
    return [each.index for each in pool_nodes if not each.hold]


def _no_demand(pool: PoolState) -> str:
    return f"{pool.rail('lend', pool.rails.lend)} evicts only for offline pods that wait, and none needs this node"


class OfflineDemand:
    """Places the waiting offline pods on nodes as those are lent."""

    def __init__(self, context: PlanningContext) -> None:
        self._allocation = context.live.copy(nodes=context.live.away, absent=np.ones(context.size, dtype=np.bool_))
        self._waiting = unbound(self._allocation, context.pending.offline)
        shapes = [group.shape for group in self._waiting]
        self._counts = np.array([len(group.pods) for group in self._waiting], dtype=np.intp)
        self._requests = context.pod_index.requests[:-2].take([shape.index for shape in shapes], axis=1)
        self._is_constrained = np.array([bool(context.pod_index.rules.of(shape).tests) for shape in shapes], np.bool_)
        online = {node for node, each in context.pool_nodes.items() if each.is_online}
        self._online = mask_of(list(online), context.size)
        if self._waiting:
            evicted = ((shape, [node for node in nodes if node in online]) for shape, nodes in context.reschedulable)
            self._allocation.shift(evicted, -1)
            self.lend(context.pool_nodes.keys() - online)

    def takers(self) -> Mask:
        """The online nodes that could take one of the pods, once drained."""
        takers = np.zeros_like(self._allocation.absent)
        allocation = self._allocation.copy(absent=takers.copy())
        for group in self._waiting:
            takers |= allocation.fits(group.shape)
            if takers[self._online].all():
                break
        return takers & self._online

    def lend(self, nodes: Iterable[int]) -> bool:
        """Return whether that gives any waiting pod a place."""
        added = mask_of(list(nodes), len(self._allocation.absent))
        self._allocation = allocation = self._allocation.copy(absent=self._allocation.absent & ~added)
        waited, queue = self._counts.sum(), self._hopeful(self._counts.nonzero()[0], added)
        while len(queue):
            first, queue = queue[0], queue[1:]
            sources = [UNBOUND] * self._counts[first]
            self._counts[first] = place(allocation, self._waiting[first].shape, sources).count(NOWHERE)
            if self._counts[first] < len(sources):
                queue = self._hopeful(queue, added)
        return bool(self._counts.sum() < waited)

    def _hopeful(self, groups: Codes, added: Mask) -> Codes:
        """Those of the groups that may fit now, since a long queue is too slow to try pod by pod for every node.

        A pod that fitted no earlier node needs an `added` one, unless it was other pods that kept it out.
        """
        free, requests = self._allocation.free[:-2], self._requests.take(groups, axis=1)

        def fit(nodes: Mask) -> Mask:
            return np.asarray((requests <= free[:, nodes].max(axis=1, initial=0)[:, None]).all(axis=0))

        may_fit, is_constrained = fit(added), self._is_constrained[groups]
        if is_constrained.any():
            may_fit |= is_constrained & fit(self._allocation.taking)
        return groups[may_fit]
