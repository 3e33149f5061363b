"""Simulate reclaims: what online work would still lack (`Shortfall`), and what offline work would lose (`Loss`)."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slackwater.declaration.pools import is_daemon
from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Allocation, Load
from slackwater.scheduling.arrays import Mask, Numbers, mask_of
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.pod_index import ShapeGroup, as_scheduled
from slackwater.scheduling.simulate import Placement, simulate
from slackwater.tide.model.pods import is_admitted, is_due
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.headroom import Headroom, HeadroomMeter
from slackwater.tide.state.pending import unbound, waiting_out_a_pause
from slackwater.tide.state.pools import PoolNode, PoolState
from slackwater.tide.state.projection import planned_allocation, serving


class Loss(NamedTuple):
    """Losses compare in the order of these fields."""

    protected: int = 0
    """How many protected pods are deleted."""
    priority: float = -math.inf
    """The highest among the deleted pods."""
    work: float = 0
    """Each pod's share of the pool, times its age."""
    wait: float = 0
    """Seconds until the room is free."""
    nodes: int = 0


_ONLY_THE_NODE = Loss(nodes=1)


def loss_of(context: PlanningContext, node: int) -> Loss:
    if not ((pods := context.node_pods[node]).offline or pods.stopping):
        return _ONLY_THE_NODE
    cost = pods.reclaim_cost(context.pool_of[node].rails, context.now)
    rows, since = context.pod_index.rows, (context.now - cost.at).total_seconds()
    known = ((rows[name], figures) for name, figures in cost.work.items() if name in rows)
    work = sum(context.weights.item(row, node) * (done + rate * since) for row, (done, rate) in known)
    return Loss(cost.protected, cost.priority, round(work, 9), cost.wait, 1)


def together(losses: Iterable[Loss]) -> Loss:
    protected, priorities, work, waits, nodes = zip(Loss(), *losses, strict=True)
    return Loss(sum(protected), max(priorities), round(sum(work), 9), max(waits), sum(nodes))


def to_be_ended(context: PlanningContext, node: int) -> list[Pod]:
    """The offline pods that a reclaim deletes, or whose long grace period it may cut."""
    grace = context.pool_of[node].rails.reclaim_grace
    pods = context.node_pods[node].offline
    return [pod for pod in pods if not (is_daemon(pod) or is_due(pod, context.now, within=grace))]


def _still_to_free(context: PlanningContext, occupied: Iterable[PoolNode]) -> Load:
    """What a reclaim of each node would gain.

    Where the last one has let some pods run on, the room of those that it ended counts as free already. Otherwise the
    node would look costly, and work would be ended elsewhere for the same waiting pods.
    """
    leaving: dict[int, Counter[str]] = {}
    for pool_node in occupied:
        last = pool_node.last_reclaim
        if last and not context.scheduler_had_time(last) and to_be_ended(context, pool_node.index):
            for pod in pool_node.pods.offline:
                if is_due(pod, context.now, within=pool_node.pool.rails.reclaim_grace):
                    leaving.setdefault(pool_node.index, Counter()).update(as_scheduled(pod))
    if not leaving:
        return context.outgoing
    requested = context.outgoing.requested.copy()
    requested[:, list(leaving)] -= context.pod_index.rows_of(list(leaving.values()))
    return context.outgoing._replace(requested=requested)


@dataclass(frozen=True, kw_only=True)
class Shortfall:
    reclaimed: tuple[int, ...]
    placement: Placement
    """Of the waiting pods."""
    headroom: dict[PoolState, Headroom]
    nodes: dict[PoolState, int]
    """How far each pool is below `minOnlineNodes`."""

    @cached_property
    def pods(self) -> int:
        return sum(len(group.pods) for group in self.placement.stranded())

    def is_no_worse_than(self, other: "Shortfall") -> bool:
        return self.pods <= other.pods and all(
            self.nodes[pool] <= other.nodes[pool] and (room.lacking <= other.headroom[pool].lacking).all()
            for pool, room in self.headroom.items()
        )


class ReclaimSimulation:
    """Simulates all pools at once, so that no two reclaim for the same pod.

    An online node can be reclaimed too, if offline or terminating pods take its room. That room counts as headroom
    in any case, since it is free within `reclaimGrace` once a pod waits.
    """

    def __init__(self, context: PlanningContext, *, lowest_priority: float = -math.inf) -> None:
        """It leaves out the waiting pods below `lowest_priority`."""
        self.context = context
        lent = [each for pool in context.pools for each in pool.having(Role.OFFLINE)]
        online = (each for each in context.pool_nodes.values() if each.is_online and not each.is_reclaimed)
        occupied = [each for each in online if each.pods.offline or each.pods.stopping]
        self._occupied = context.mask(occupied)
        self._outgoing = _still_to_free(context, occupied)
        self.allocation = planned_allocation(context, reclaiming={*lent, *occupied})
        """Has every candidate reclaimed. `after` undoes that for those that are not chosen."""
        self.lent = context.mask(lent)
        self.candidates = self.lent | self._occupied
        self.serving = serving(context, self.allocation.nodes)
        self.meter = HeadroomMeter(context, self.allocation, serving=self.serving)
        demand = [group for group in context.pending.demand if (group.shape.spec.priority or 0) >= lowest_priority]
        paused = waiting_out_a_pause(context)
        self.waiting = unbound(self.allocation, (group for group in demand if group.shape not in paused))
        kept = [node for node in context.pool_nodes.values() if node.has_room_fence] if self.waiting else []
        for pool_node in kept:
            self._seat_admitted(pool_node)
        self.vacating = context.mask(filter(self._is_vacating, kept))
        """The nodes that online pods have yet to leave for a waiting pod. No other pod may have their room."""
        if kept:
            self.allocation = self.allocation.copy(fenced=self.allocation.fenced | self.vacating)
        self._tide, self._reserved = context.having(Role.ONLINE, Role.OFFLINE), context.having(Role.RESERVE_ONLINE)

    @cached_property
    def before(self) -> Shortfall:
        """What is lacking if nothing is reclaimed."""
        return self.after(())

    @cached_property
    def losses(self) -> dict[int, Loss]:
        return {node: loss_of(self.context, node) for node in np.flatnonzero(self.candidates).tolist()}

    @cached_property
    def _loss_table(self) -> Numbers:
        """A row for each field of `Loss`. Only the candidates' columns are set."""
        table = np.zeros((len(Loss._fields), self.context.size))
        table[:, list(self.losses)] = list(zip(*self.losses.values(), strict=True))
        return table

    def after(self, reclaimed: Sequence[int]) -> Shortfall:
        absent = self.lent & ~mask_of(reclaimed, self.context.size)
        allocation = self.allocation.copy(absent=absent)
        # The work on a lent node can repel a pod from a whole zone.
        allocation.count(self._outgoing, +1, absent)
        staying = self._occupied & ~mask_of(reclaimed, self.context.size)
        if any_stay := self.waiting and staying.any():
            allocation.add(self._outgoing, +1, staying)
        placed = simulate(allocation, self.waiting)
        if any_stay:
            (allocation := allocation.copy()).add(self._outgoing, -1, staying)
        # Any other pod preempts an expendable one, whose room is therefore spare. Else they would fill each new node.
        if self.context.expendable_work.any():
            allocation = allocation.copy()
            allocation.free[:] += self.context.expendable_work
        online = self._tide & ~absent
        rooms = self.meter.read(allocation, online=online | self._reserved)
        counts = self.context.by_pool((online & self.serving).astype(np.float64)).tolist()
        short = {pool: max(pool.min_online - int(count), 0) for pool, count in zip(rooms, counts, strict=True)}
        return Shortfall(reclaimed=tuple(reclaimed), placement=placed, headroom=rooms, nodes=short)

    def opened(self, allocation: Allocation, nodes: Collection[int]) -> Allocation:
        """Copy an allocation that `after` made, and reclaim these further candidates in it."""
        return self._opened(allocation, mask_of(list(nodes), self.context.size))

    def all_opened(self, allocation: Allocation, *, taken: Collection[int]) -> Allocation:
        return self._opened(allocation, ~mask_of(list(taken), self.context.size) | allocation.absent)

    def _seat_admitted(self, pool_node: PoolNode) -> None:
        """Pods stay where their room is kept. Placed afresh, a large one could lose it to later small ones."""
        last = pool_node.last_reclaim
        if not last or last.on_trial or self.context.scheduler_had_time(last):
            return
        node = pool_node.index
        to_free = self._outgoing.requested * self._occupied
        waiting = []
        for group in self.waiting:
            seated = 0
            while seated < len(group.pods) and is_admitted(group.pods[0], pool_node.name):
                if not self.allocation.fits(group.shape, self.allocation.free - to_free)[node]:
                    break
                self.allocation.shift([(group.shape, [node])], +1)
                seated += 1
            if seated < len(group.pods):
                waiting.append(ShapeGroup(group.shape, group.pods[seated:], group.nodes[seated:]))
        self.waiting = waiting

    def _is_vacating(self, pool_node: PoolNode) -> bool:
        if not (pool_node.mark and pool_node.mark.made_room_at):
            return False
        admitted = [group.shape for group in self.waiting if is_admitted(group.pods[0], pool_node.name)]
        return bool(admitted) and not any(self.allocation.fits(shape)[pool_node.index] for shape in admitted)

    def _opened(self, allocation: Allocation, nodes: Mask) -> Allocation:
        opened = allocation.copy(absent=allocation.absent & ~nodes)
        opened.count(self._outgoing, -1, allocation.absent & nodes & self.lent)
        if (ending := self._occupied & nodes).any():
            opened.add(self._outgoing, -1, ending)
        return opened

    def nodes_for(self, placed: Placement, *, taken: Sequence[int]) -> list[int]:
        """Pick candidates beyond those `taken`, one at a time, until the stranded pods fit or no candidate helps."""
        allocation, stranded, more = placed.allocation.copy(), placed.stranded(), list[int]()
        requests = self.context.pod_index.requests
        left = sum((requests[:, group.shape.index] * len(group.pods) for group in stranded), np.zeros(len(requests)))
        for group in stranded:
            shape, sources = group.shape, group.nodes
            while sources := sources[: place(allocation, shape, sources).count(NOWHERE)]:
                emptied = self.all_opened(allocation, taken=[*taken, *more])
                takers = emptied.fits(shape) & self.candidates & ~mask_of([*taken, *more], self.context.size)
                if not takers.any():
                    break
                served = requests[:, shape.index] * (len(group.pods) - len(sources))
                more.append(self.cheapest(takers, offer=emptied.free, wanted=left - served))
                allocation = self.opened(allocation, more[-1:])
            left -= requests[:, shape.index] * len(group.pods)
        return more

    def cheapest(self, among: Mask, *, offer: Numbers, wanted: Numbers) -> int:
        """Of the nodes whose pods matter least, the one that loses the least work for the share that it covers."""
        nodes, rows = np.flatnonzero(among), np.flatnonzero(wanted > 0)
        covered = np.minimum(offer[np.ix_(rows, nodes)] / wanted[rows, None], 1).sum(axis=0)
        protected, priority, work, wait, _ = self._loss_table[:, nodes]
        return int(nodes[np.lexsort((-covered, wait, work / covered.clip(min=1e-9), priority, protected))[0]])
