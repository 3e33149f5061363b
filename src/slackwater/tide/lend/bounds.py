"""Linear bounds on lending, such as `minOnlineNodes`. They are cheap, so they filter sets before any is simulated.

A bound of one pool or zone concerns only its nodes. So a `Layer` holds the bounds of one kind for all pools side by
side, and the work grows with the nodes alone.
"""

from collections.abc import Iterator, Sequence
from operator import le
from typing import NamedTuple

import numpy as np

from slackwater.scheduling.allocation import Batch
from slackwater.scheduling.arrays import Codes, Mask, Numbers, distinct, sum_by
from slackwater.scheduling.shapes import ZONE
from slackwater.text import counted, grouped
from slackwater.tide.lend.node_loss import can_move
from slackwater.tide.lend.simulation import LoanSimulation
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolState


class LoanBound(NamedTuple):
    most: float
    reason: str
    resource: str | None = None
    """Set if it limits a resource. That is only an estimate: a simulation decides, and can name the pod."""
    lasting: bool = True
    """A loan that it forbids now stays forbidden after the plan."""


class Layer(NamedTuple):
    cost: Numbers | Mask
    """What lending each node uses up of its bound."""
    codes: Codes
    """The position of each node's bound in `bounds`, or their number for a node that has none."""
    bounds: Sequence[LoanBound]
    is_about_drains: bool = False
    """Emptying a spare node costs as much as lending it. In the other layers a spare costs nothing."""


_UNBOUNDED = LoanBound(np.inf, "")


class LoanBounds:
    def __init__(
        self, simulation: LoanSimulation, *, counts_only: bool = False, one_run: bool = False, node_loss: bool = False
    ) -> None:
        """Bound the whole goal, and with `one_run` also the drains of a single run.

        `node_loss` also keeps the room that `surviveNodeLoss` needs, which a pool's outlook counts as idle.
        """
        layers = [_of_online_nodes(simulation), _of_zones(simulation)]
        if one_run:
            layers.append(_of_one_run(simulation.context))
        if not counts_only:
            room = list(_of_room(simulation))
            layers += [*_of_headroom(simulation), *room, *(_of_node_loss(simulation, room) if node_loss else ())]
        self.rows = [bound for layer in layers for bound in (*layer.bounds, _UNBOUNDED)]
        starts = np.cumsum([0, *(len(layer.bounds) + 1 for layer in layers[:-1])])
        self._row_of = np.array([layer.codes for layer in layers]) + starts[:, None]
        self._cost = np.array([layer.cost for layer in layers], dtype=np.float64)
        if simulation.spares:
            is_about_drains = np.array([layer.is_about_drains for layer in layers])
            self._cost[np.ix_(~is_about_drains, simulation.is_spare)] = 0
        # Half a unit of slack keeps rounding from refusing an exact fit.
        self._most = np.array([max(row.most, 0) + 0.5 for row in self.rows])
        self._lasting = np.array([row.lasting for row in self.rows])

    def left(self, nodes: Codes | Sequence[int]) -> Numbers:
        """What remains of each of `rows` once the nodes are lent."""
        left: Numbers = self._most - self._used(np.asarray(nodes, dtype=np.intp))
        return left

    def allowing(self, chosen: Sequence[int], nodes: Codes, *, lasting_only: bool = False) -> Codes:
        """Those of `nodes` that could each be lent on top of `chosen`."""
        return self._within(np.where(self._lasting | (not lasting_only), self.left(chosen), np.inf), nodes)

    def most_nodes(self, chosen: Sequence[int], nodes: Codes) -> int:
        """No more of `nodes` than this can be lent on top of `chosen`: each bound is spent on its cheapest nodes."""
        rows, costs = self._row_of[:, nodes].ravel(), self._cost[:, nodes].ravel()
        order = np.lexsort((costs, rows)).reshape(len(self._cost), -1)
        rows, costs = rows[order], costs[order]
        totals = costs.cumsum(axis=1)
        of_earlier_bounds = (totals - costs).take(rows.ravel().searchsorted(rows))
        return int((totals - of_earlier_bounds <= self.left(chosen)[rows]).sum(axis=1).min())

    def fill(self, chosen: Sequence[int], nodes: Codes | Sequence[int]) -> list[int]:
        """Take nodes in order on top of `chosen`, passing over those that a bound forbids."""
        order, left = np.asarray(nodes, dtype=np.intp), self.left(chosen)
        if (left < 0).any():
            return []
        # Nodes are taken unchecked for as long as each bound could pay for all that its layer has taken.
        limits = np.where(self._used(order) > left, left, np.inf)[self._row_of[:, order]]
        sure = np.logical_and.accumulate((self._cost[:, order].cumsum(axis=1) <= limits).all(axis=0))
        left -= self._used(order[sure])
        taken: list[int] = order[sure].tolist()
        order = self._within(left, order[~sure])
        rows, costs = self._row_of[:, order], self._cost[:, order]
        tight = (self._used(order) > left)[rows].any(axis=1)
        remaining = left.tolist()
        for node, its_rows, its_costs in zip(
            order.tolist(), rows[tight].T.tolist(), costs[tight].T.tolist(), strict=True
        ):
            if all(map(le, its_costs, map(remaining.__getitem__, its_rows))):
                taken.append(node)
                for row, cost in zip(its_rows, its_costs, strict=True):
                    remaining[row] -= cost
        return taken

    def exchanges_allowed(self, chosen: Codes, ins: Codes, outs: Codes) -> Mask:
        """For each column, whether the nodes of `ins` could be lent in place of those of `outs`."""
        nodes = np.concatenate([ins, outs])
        rows, costs = self._row_of.take(nodes, axis=1), self._cost.take(nodes, axis=1)
        costs[:, len(ins) :] *= -1
        taking = rows[:, : len(ins)]
        change = (costs[:, None] * (taking[:, :, None] == rows[:, None])).sum(axis=2)
        allowed: Mask = np.asarray((change <= self.left(chosen)[taking]).all(axis=(0, 1)))
        return allowed

    def shares(self, nodes: Codes) -> Iterator[tuple[str | None, Numbers]]:
        """Yield each layer that keeps some of `nodes` from being lent: its resource, and what each node costs in it.

        A cost is a share of what all of `nodes` would use up of that bound.
        """
        used = self._used(nodes)
        is_tight = used > np.array([row.most for row in self.rows])
        for rows, cost in zip(self._row_of, self._cost, strict=True):
            if len(tight := rows[is_tight[rows]]):
                yield self.rows[tight[0]].resource, cost / np.where(used > 0, used, 1)[rows] * is_tight[rows]

    def broken_by(self, node: int, left: Numbers) -> LoanBound | None:
        rows = self._row_of[:, node]
        return next((self.rows[row] for row in rows[self._cost[:, node] > left[rows]]), None)

    def _within(self, left: Numbers, nodes: Codes) -> Codes:
        allowed: Codes = nodes[(self._cost[:, nodes] <= left[self._row_of[:, nodes]]).all(axis=0)]
        return allowed

    def _used(self, nodes: Codes) -> Numbers:
        return sum_by(self._row_of.take(nodes, axis=1).ravel(), len(self.rows), self._cost.take(nodes, axis=1).ravel())


def _of_online_nodes(simulation: LoanSimulation) -> Layer:
    context, bounds = simulation.context, []
    tide = context.having(Role.ONLINE) & simulation.serving & simulation.allocation.taking
    for pool, count in zip(context.pools, context.by_pool(tide.astype(np.float64)), strict=True):
        margins = simulation.margins[pool]
        reason = f"{margins.min_online_rule} keeps {counted(margins.min_online, 'tide node')} online"
        bounds.append(LoanBound(count - margins.min_online, reason))
    return Layer(tide, context.pool_codes, bounds)


def _of_zones(simulation: LoanSimulation) -> Layer:
    context, zones = simulation.context, simulation.allocation.nodes.domains(ZONE)
    online = simulation.online & ~simulation.allocation.absent
    serving, parts = online & simulation.serving, zones.split(context.pool_codes, len(context.pools) + 1)
    busy = context.mask(each for node, each in context.pool_nodes.items() if simulation.reschedulable[node])
    counts, bounds = parts.total(serving.astype(np.float64)), [_UNBOUNDED] * len(parts.values)
    for code in distinct(parts.codes[online & busy & (zones.codes > 0)]).tolist():
        if (pool := context.pools[parts.clusters[code]]).rails.survive_node_loss:
            zone, rule = parts.values[code], pool.rail("surviveNodeLoss", "true")
            reason = f"it is the last online node of the zone {zone}, which {rule} keeps for its online pods"
            bounds[code] = LoanBound(counts[code] - 1, reason, lasting=False)
    return Layer(serving, parts.codes, bounds)


def _of_one_run(context: PlanningContext) -> Layer:
    bounds = [LoanBound(pool.drain_budget, budget_rule(pool)) for pool in context.pools]
    return Layer(context.evictions > 0, context.pool_codes, bounds, is_about_drains=True)


def budget_rule(pool: PoolState) -> str:
    rule = pool.rail("maxDrainsPerRun", pool.rails.max_drains_per_run)
    return f"{rule} allows {counted(pool.drain_budget, 'drain')} in one run"


def _of_headroom(simulation: LoanSimulation) -> Iterator[Layer]:
    context, allocation, online = simulation.context, simulation.allocation, simulation.online
    meter = simulation.meter
    rooms = meter.read(allocation, online=online, at_best=True)
    waiting = _waiting(simulation)
    share = np.array([*(meter.rules[pool].headroom.amount / 100 for pool in context.pools), 0])[context.pool_codes]
    free = np.maximum(allocation.free, 0)
    if meter.wants_room:
        free[context.rows] = meter.sizes.in_whole_requests(free[context.rows])
    whole = free * (online & simulation.serving) + context.online_work
    to_other_pools, out_of_all = _leaving(simulation)
    cost = whole - (1 + share) * (to_other_pools + out_of_all)
    least_share = min(rule.headroom.amount for rule in meter.rules.values()) / 100
    shared_cost = whole - (1 + share) * out_of_all - (share - least_share) * to_other_pools
    for position, row in enumerate(context.rows):
        resource, bounds = context.pod_index.resources[row], []
        # Pods that leave the pool take their share of the headroom along, which this sum does not credit.
        uncredited = set(context.pools_with(online & (cost[row] < 0)))
        surplus = 0.0
        for pool, room in rooms.items():
            most = room.spare[position] - room.wanted[position]
            surplus += max(most, 0)
            most -= waiting[pool][row] * (1 + room.rule.headroom.amount / 100)
            rule = f" and {room.rule.name}" if room.rule.headroom.amount else ""
            rule += " and the forecast" if room.rule.rise else ""
            reason = f"the pool's other online nodes have too little {resource} for its online pods{rule}"
            bounds.append(LoanBound(most, reason, resource, pool not in uncredited))
        yield Layer(np.maximum(cost[row], 0), context.pool_codes, bounds)
        if least_share and to_other_pools.any():
            # A pod that goes to another pool uses up that pool's room.
            reason = f"the other online nodes of all pools have too little {resource} for the online pods and headroom"
            most = surplus - sum(each[row] for each in waiting.values()) * (1 + least_share)
            bound = LoanBound(most, reason, resource, lasting=not (shared_cost[row] < 0)[online].any())
            yield Layer(np.maximum(shared_cost[row], 0), np.zeros_like(context.pool_codes), [bound])


def _leaving(simulation: LoanSimulation) -> tuple[Numbers, Numbers]:
    """The requests, by node, of the pods that other pools admit, and of those that nodes outside all pools admit."""
    context, allocation = simulation.context, simulation.allocation
    to_other_pools, out_of_all = list[Batch](), list[Batch]()
    for batches in grouped((batch[0].node_rules, batch) for batch in context.reschedulable).values():
        admitting = allocation.open_to(batches[0][0])
        if (admitting & ~simulation.online).any():
            out_of_all += batches
        elif len(pools := context.pools_with(admitting)) > 1:
            to_other_pools += batches
        elif pools:
            for shape, nodes in batches:
                to_other_pools.append((shape, [node for node in nodes if context.pool_of[node] is not pools[0]]))
    return allocation.requested(to_other_pools), allocation.requested(out_of_all)


def _waiting(simulation: LoanSimulation) -> dict[PoolState | None, Numbers]:
    """The requests of the unbound pods that are sure to take a pool's spare room. Under `None`, of several pools'."""
    context, requests = simulation.context, simulation.context.pod_index.requests
    waiting: dict[PoolState | None, Numbers] = {pool: np.zeros(len(requests)) for pool in (*context.pools, None)}
    for groups in grouped((group.shape.node_rules, group) for group in simulation.unbound).values():
        admitting = simulation.allocation.open_to(groups[0].shape)
        if not (admitting & ~(simulation.online & simulation.serving)).any():
            pools = context.pools_with(admitting)
            waiting[pools[0] if len(pools) == 1 else None] += context.pod_index.total(groups)
    return waiting


def _of_room(simulation: LoanSimulation) -> Iterator[Layer]:
    context, allocation = simulation.context, simulation.allocation
    receivers = np.zeros(context.size, dtype=np.bool_)
    unbound = context.pod_index.total(simulation.unbound)
    for shape in (*context.online_shapes, *(group.shape for group in simulation.unbound)):
        receivers |= allocation.open_to(shape)
    room = np.maximum(allocation.free, 0) * receivers
    for row, resource in enumerate(context.pod_index.resources):
        if context.online_work[row].any() or unbound[row]:
            reason = f"the other nodes have too little room ({resource}) for the online pods"
            bound = LoanBound(room[row].sum() - unbound[row], reason, resource)
            cost = room[row] + context.online_work[row]
            yield Layer(cost, np.zeros_like(context.pool_codes), [bound], is_about_drains=True)


def _of_node_loss(simulation: LoanSimulation, of_room: Sequence[Layer]) -> Iterator[Layer]:
    """Losing a node uses up as much room as lending it. Any node may be the one, so a pool keeps room for its least."""
    context, online = simulation.context, simulation.online & simulation.serving & simulation.allocation.taking
    guarded = {pool: nodes[online[nodes]] for pool, nodes in context.members.items() if pool.rails.survive_node_loss}
    batches = [*context.reschedulable, *((group.shape, group.nodes) for group in simulation.unbound)]
    ignored = [(shape, len(nodes)) for shape, nodes in batches if not can_move(simulation.allocation, shape)]
    if not guarded:
        return
    for layer in of_room:
        cost = layer.cost
        resource = layer.bounds[0].resource
        room = layer.bounds[0].most + sum(shape.requests.get(resource or "", 0) * pods for shape, pods in ignored)
        reason = f"the other nodes have too little room ({resource}) to survive the loss of one"
        # A pool that could lend all its nodes might have none to lose.
        bounds = {
            pool: LoanBound(room - cost[nodes].min(), reason, resource)
            for pool, nodes in guarded.items()
            if cost[nodes].sum() > room + 1
        }
        if bounds:
            yield Layer(cost, context.pool_codes, [bounds.get(pool, _UNBOUNDED) for pool in context.pools])
