"""Linear bounds on lending, such as `minOnlineNodes`. They are cheap, so they filter sets before any is simulated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.scheduling.arrays import Codes, Mask, Numbers
from slackwater.scheduling.shapes import ZONE
from slackwater.text import counted
from slackwater.tide.lend.simulation import LoanSimulation
from slackwater.tide.model.roles import Role
from slackwater.tide.state.pools import PoolState


@dataclass(frozen=True, kw_only=True)
class LoanBound:
    cost: Numbers | Mask
    """What lending each node uses up."""
    most: float
    reason: str
    resource: str | None = None
    """Set if it limits a resource. That is only an estimate: a simulation decides, and can name the pod."""
    lasting: bool = True
    """A loan that it forbids now stays forbidden after the plan."""


class LoanBounds:
    def __init__(self, simulation: LoanSimulation, *, counts_only: bool = False, one_run: bool = False) -> None:
        """Bound the whole goal, and with `one_run` also the drains of a single run."""
        pools = simulation.context.pools
        self.rows = [row for pool in pools for row in _of_counts(simulation, pool)]
        if one_run:
            self.rows += [_of_one_run(simulation, pool) for pool in pools]
        if not counts_only:
            self.rows += [*(row for pool in pools for row in _of_headroom(simulation, pool)), *_of_room(simulation)]
        self.cost = np.array([row.cost for row in self.rows], dtype=np.float64)
        # Half a unit of slack keeps rounding from refusing an exact fit.
        self.most = np.array([max(row.most, 0) + 0.5 for row in self.rows])

    def left(self, nodes: Sequence[int]) -> Numbers:
        left: Numbers = self.most - self.cost[:, list(nodes)].sum(axis=1)
        return left

    def allowing(self, chosen: Sequence[int], nodes: Codes, *, lasting_only: bool = False) -> Codes:
        """Those of `nodes` that could each be lent on top of `chosen`."""
        rows = [row.lasting or not lasting_only for row in self.rows]
        allowed: Codes = nodes[(self.cost[:, nodes] <= self.left(chosen)[:, None])[rows].all(axis=0)]
        return allowed

    def fill(self, chosen: Sequence[int], nodes: Codes | Sequence[int]) -> list[int]:
        """Take nodes in order on top of `chosen`, passing over those that a bound forbids."""
        order, taken = np.asarray(nodes, dtype=np.intp), list[int]()
        while len(order := self.allowing([*chosen, *taken], order)):
            within = (self.cost[:, order].cumsum(axis=1) <= self.left([*chosen, *taken])[:, None]).all(axis=0)
            count = int(within.sum())
            taken += order[:count].tolist()
            order = order[count:]
        return taken

    def broken_by(self, node: int, left: Numbers) -> LoanBound | None:
        return next((self.rows[row] for row in np.flatnonzero(self.cost[:, node] > left)), None)


def _of_counts(simulation: LoanSimulation, pool: PoolState) -> Iterator[LoanBound]:
    context, rails = simulation.context, pool.rails
    tide = context.mask(pool.having(Role.ONLINE)) & simulation.serving & simulation.allocation.taking
    rule = pool.rail("minOnlineNodes", rails.min_online_nodes)
    reason = f"{rule} keeps {counted(pool.min_online, 'tide node')} online"
    yield LoanBound(cost=tide, most=tide.sum() - pool.min_online, reason=reason)

    online = simulation.online[pool] & ~simulation.allocation.absent
    busy = context.mask(each for each in pool.pool_nodes if simulation.reschedulable[each.index])
    zones = simulation.allocation.nodes.domains(ZONE)
    for code in np.unique(zones.codes[online & busy & (zones.codes > 0)]) if rails.survive_node_loss else ():
        nodes = online & simulation.serving & (zones.codes == code)
        rule = pool.rail("surviveNodeLoss", "true")
        reason = f"it is the last online node of the zone {zones.values[code]}, which {rule} keeps for its online pods"
        yield LoanBound(cost=nodes, most=nodes.sum() - 1, reason=reason, lasting=False)


def _of_one_run(simulation: LoanSimulation, pool: PoolState) -> LoanBound:
    drains = simulation.context.mask(pool.pool_nodes) & (simulation.context.evictions > 0)
    return LoanBound(cost=drains, most=pool.drain_budget, reason=budget_rule(pool))


def budget_rule(pool: PoolState) -> str:
    rule = pool.rail("maxDrainsPerRun", pool.rails.max_drains_per_run)
    return f"{rule} allows {counted(pool.drain_budget, 'drain')} in one run"


def _of_headroom(simulation: LoanSimulation, pool: PoolState) -> Iterator[LoanBound]:
    context, allocation, online = simulation.context, simulation.allocation, simulation.online[pool]
    # A pod that other nodes admit may leave the pool, so it is not sure to use up the pool's room.
    leaving = allocation.requested(
        [each for each in context.reschedulable if (allocation.open_to(each[0]) & ~online).any()]
    )
    share = pool.rails.headroom.amount / 100
    cost = np.maximum(allocation.free, 0) * (online & simulation.serving) + context.online_work - (1 + share) * leaving
    room = simulation.meter.read(pool, allocation, online=online)
    rule = f" and {pool.rail('headroom', pool.rails.headroom)}" if share else ""
    for position, row in enumerate(context.rows):
        resource = context.pod_index.resources[row]
        yield LoanBound(
            cost=np.maximum(cost[row], 0) * context.mask(pool.pool_nodes),
            most=room.spare[position] - room.wanted[position],
            reason=f"the pool's other online nodes have too little {resource} for its online pods{rule}",
            resource=resource,
            # Pods that leave the pool take their share of the headroom along, which this sum does not credit.
            lasting=not (cost[row] < 0)[online].any(),
        )


def _of_room(simulation: LoanSimulation) -> Iterator[LoanBound]:
    context, allocation = simulation.context, simulation.allocation
    receivers = np.zeros(context.size, dtype=np.bool_)
    unbound = np.zeros(len(allocation.free))
    for shape in (*context.online_shapes, *(group.shape for group in simulation.unbound)):
        receivers |= allocation.open_to(shape)
    for group in simulation.unbound:
        unbound += context.pod_index.requests[:, group.shape.index] * len(group.pods)
    room = np.maximum(allocation.free, 0) * receivers
    for row, resource in enumerate(context.pod_index.resources):
        if context.online_work[row].any() or unbound[row]:
            reason = f"the other nodes have too little room ({resource}) for the online pods"
            yield LoanBound(
                cost=room[row] + context.online_work[row],
                most=room[row].sum() - unbound[row],
                reason=reason,
                resource=resource,
            )
