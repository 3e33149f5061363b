"""Simulate a set of loans: would every evicted pod be scheduled, with `headroom` and `surviveNodeLoss` kept?"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from slackwater.declaration.pools import is_daemon
from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Mask, Numbers, mask_of
from slackwater.scheduling.pod_index import UNBOUND, ShapeGroup
from slackwater.scheduling.simulate import EvictionOrder, Placement, Siblings, simulate
from slackwater.tide.lend.margins import loan_margins
from slackwater.tide.lend.node_loss import Breach, NodeLoss, charge_for
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.headroom import HeadroomMeter, describe_shortfall
from slackwater.tide.state.pending import could_be_online, could_take, pod_names, unbound
from slackwater.tide.state.pools import PoolState
from slackwater.tide.state.projection import serving
from slackwater.tide.state.work_budget import WorkBudget

_MOST_PODS_BY_PROFILE = 4000
"""The default profile costs four times as much to simulate. More pods than this are small, and pack well anyway."""
_FOR_HEADROOM = 100
_FOR_POD_SIZES = 200
"""In units of the work budget."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The result of simulating the loan of `nodes`. The `stranded` pods found no node."""

    nodes: tuple[int, ...]
    spares: tuple[int, ...] = ()
    """These take no pod and stay online. Those among `nodes` are emptied, and are not lent."""
    placement: Placement
    stranded: Sequence[ShapeGroup] = ()
    broken_rails: Mapping[PoolState, Breach] = field(default_factory=dict)
    """For each pool whose guard rails it breaks, the first."""

    @property
    def loans(self) -> list[int]:
        return [node for node in self.nodes if node not in self.spares]

    @property
    def works(self) -> bool:
        return not (self.stranded or self.broken_rails)

    @property
    def lacking(self) -> Numbers:
        """The room that it lacks, by resource."""
        stranded = self.placement.allocation.pod_index.total(self.stranded)
        return sum((each.lacking() for each in self.broken_rails.values()), stranded)


class LoanSimulation:
    """Simulates all pools at once, since a pod may land in any. A `started` drain ignores the guard rails."""

    def __init__(self, context: PlanningContext, allocation: Allocation, *, started: bool = False) -> None:
        # A pod may tolerate an offline node's taint, and a node may be deleted without one. No loan counts on either.
        deleting = np.array([node.is_being_deleted for node in context.state.nodes], dtype=np.bool_)
        allocation = allocation.copy(fenced=allocation.fenced | context.offline_nodes() | deleting)
        self.context, self.allocation, self.started = context, allocation, started
        self._is_urgent = any(each.ends_offline_work for each in context.pool_nodes.values())
        self._online_pods = int(context.evictions.sum())
        self.reset_budget(1)
        self.siblings = Siblings(context.pod_index)
        self.order = EvictionOrder(allocation)
        self.reschedulable = {node: each.reschedulable for node, each in context.node_pods.items()}
        self.serving = serving(context, allocation.nodes)
        self.margins = {pool: loan_margins(context, pool) for pool in context.pools}
        rules = {pool: margins.room for pool, margins in self.margins.items()}
        self.meter = HeadroomMeter(context, allocation, serving=self.serving, rules=rules)
        self.online = context.having(Role.ONLINE, Role.RESERVE_ONLINE)
        self.spares: tuple[int, ...] = ()
        self.is_spare = np.zeros(context.size, dtype=np.bool_)
        self.node_loss = NodeLoss(context, self.order)
        pending = unbound(allocation, [*context.pending.online, *_pods_of_deleted_nodes(context, deleting)])
        queue = simulate(allocation.copy(), pending)
        self.unbound = queue.placed()
        """The unbound pods, and those of nodes that are being deleted, that have a place now, and must keep one."""
        self.frozen: dict[PoolState, str] = {}
        """The pools that may lend nothing, and why."""
        usable = could_be_online(context)
        for group in (each for each in queue.stranded() if not is_daemon(each.pods[0])):
            for pool in context.pools_with(could_take(context, queue.allocation, group.shape) & usable):
                if pool not in self.frozen:
                    self.frozen[pool] = f"the pool has no room for {_described(group.pods[0], pod_names(group))}"

    def reset_budget(self, share: float) -> None:
        """Give the next phase this share of a search's work budget, or a tenth of that if a reclaim is waiting."""
        self.work_budget = WorkBudget.for_search(
            len(self.context.state.pods), share=share / 10 if self._is_urgent else share
        )

    def attempt(self, nodes: Sequence[int]) -> Outcome:
        """Schedule by plain scoring, check the guard rails, and schedule by kube-scheduler's default profile.

        A plan must pass all three, the cheapest first, and shows the first. A started drain needs only the last, which
        is the likeliest.
        """
        nodes, lent = tuple(nodes), mask_of(nodes, self.context.size) & ~self.is_spare
        allocation = self.allocation.copy(fenced=self.allocation.fenced | lent | self.is_spare)
        evicted = ((node, self.reschedulable[node]) for node in sorted(nodes))
        groups = [*self.unbound, *self.order.groups(evicted, staying=allocation.taking)]
        is_small = sum(len(group.pods) for group in groups) <= _MOST_PODS_BY_PROFILE
        outcome = self._schedule(nodes, allocation.copy(), groups, by_profile=is_small and self.started)
        if self.started or not outcome.works:
            return outcome
        if broken := self._broken_rails(outcome.placement, lent):
            return replace(outcome, broken_rails=broken)
        likeliest = self._schedule(nodes, allocation, groups, by_profile=True) if is_small else outcome
        if not likeliest.works:
            return likeliest
        return self._checked_for_gaps(outcome, likeliest, lent) if nodes and self.meter.wants_room else outcome

    def _checked_for_gaps(self, outcome: Outcome, likeliest: Outcome, lent: Mask) -> Outcome:
        """Which gaps are usable depends on where pods land. With too few, the next plan would reclaim."""
        meter = self.meter.after(outcome.placement, mask_of(outcome.nodes, self.context.size))
        checked = likeliest
        if meter is not self.meter:
            # Pods change pools, and the two simulations seldom agree on how many, so only the plan's own counts.
            self.work_budget.charge(_FOR_POD_SIZES + self._online_pods // 4)
            checked = outcome
        short = dict(self._short_of_headroom(meter, self._unfenced(checked.placement, lent), lent))
        return replace(checked, broken_rails=short) if short else outcome

    def obstacle(self, outcome: Outcome, node: int) -> str:
        """Why the outcome fails, by one of the node's own pods if possible."""
        if broken := outcome.broken_rails:
            return (broken.get(self.context.pool_of[node]) or next(iter(broken.values()))).reason
        allocation = outcome.placement.allocation
        stranded = (
            (group.shape, *each) for group in outcome.stranded for each in zip(group.pods, group.nodes, strict=True)
        )
        shape, pod, source = min(stranded, key=lambda each: each[2] != node)
        name = _described(pod, pod.key) if source == UNBOUND else pod.key
        return f"{name} would fit on no other node: {allocation.why_not(shape, allocation.taking)}"

    def fencing(self, nodes: Sequence[int]) -> "LoanSimulation":
        """A copy in which these nodes take no pod, whether or not they are drained."""
        fenced = copy(self)
        closed = mask_of(nodes, self.context.size) & ~self.is_spare
        fenced.allocation = self.allocation.copy(fenced=self.allocation.fenced | closed)
        return fenced

    def keeping(self, spares: Sequence[int]) -> "LoanSimulation":
        """A simulation in which these nodes take no evicted pod, but stay online and count for the guard rails."""
        if tuple(spares) == self.spares:
            return self
        kept = copy(self)
        kept.spares = tuple(spares)
        kept.is_spare = mask_of(spares, self.context.size)
        kept.node_loss = NodeLoss(self.context, self.order)
        return kept

    def after(self, outcome: Outcome) -> "LoanSimulation":
        """The simulation that the next plan would start from, once these loans are made."""
        later, allocation = copy(self), outcome.placement.allocation
        self.work_budget.spend(outcome.placement.groups, nodes=0)
        later.allocation = allocation.copy(
            absent=allocation.absent | (allocation.fenced & ~self.is_spare), fenced=np.zeros_like(allocation.fenced)
        )
        later.unbound, later.siblings = [], self.siblings.after(outcome.placement)
        reschedulable = {node: list(pods) for node, pods in self.reschedulable.items()}
        reschedulable |= {node: [] for node in self.spares}
        for shape, pod, _, target in outcome.placement.landings():
            reschedulable.setdefault(target, []).append((shape, pod))
        later.reschedulable = reschedulable
        return later

    def _schedule(
        self, nodes: tuple[int, ...], allocation: Allocation, groups: Sequence[ShapeGroup], *, by_profile: bool
    ) -> Outcome:
        charge_for(self.work_budget, allocation, groups, by_profile=by_profile)
        placed = self.siblings.simulate(allocation, groups) if by_profile else simulate(allocation, groups)
        return Outcome(nodes=nodes, spares=self.spares, placement=placed, stranded=placed.stranded())

    def _unfenced(self, placed: Placement, lent: Mask) -> Placement:
        """The same once the drain is over, and the spare nodes take pods again."""
        if not self.spares:
            return placed
        return replace(placed, allocation=placed.allocation.copy(fenced=self.allocation.fenced | lent))

    def _broken_rails(self, placed: Placement, lent: Mask) -> dict[PoolState, Breach]:
        """Losses are slow to simulate, so they are left out once any pool lacks headroom."""
        placed = self._unfenced(placed, lent)
        if short := dict(self._short_of_headroom(self.meter, placed, lent)):
            return short
        serving = self.online & placed.allocation.taking & self.serving & ~self.is_spare
        return dict(self._unsafe_from_loss(placed, serving, self.context.pools_with(lent)))

    def _short_of_headroom(
        self, meter: HeadroomMeter, placed: Placement, lent: Mask
    ) -> Iterator[tuple[PoolState, Breach]]:
        """A pool that only receives pods must keep its headroom too, or its next plan would reclaim."""
        context = self.context
        online = self.online & placed.allocation.taking
        if not meter.wants_room:
            return
        self.work_budget.charge(_FOR_HEADROOM + 10 * len(context.pools) + context.size // 5)
        rooms = meter.read(placed.allocation, online=online)
        short = {pool: room for pool, room in rooms.items() if room.lacking.any()}
        if not short:
            return
        lenders = set(context.pools_with(lent))
        receivers = set[PoolState]()
        if short.keys() - lenders:
            targets = [target for _, _, source, target in placed.landings() if source != UNBOUND]
            receivers.update(context.pools_with(online & mask_of(targets, context.size)))
        for pool, room in short.items():
            if pool in lenders or pool in receivers:
                where = "" if pool in lenders else f"in the pool {pool.name} "
                lacking = np.zeros(len(self.allocation.free))
                lacking[context.rows] = room.lacking
                yield (
                    pool,
                    Breach(f"{where}only {describe_shortfall(context, pool, room)}", lacking.copy, is_of_headroom=True),
                )

    def _unsafe_from_loss(
        self, placed: Placement, serving: Mask, lenders: Sequence[PoolState]
    ) -> Iterator[tuple[PoolState, Breach]]:
        for pool in (pool for pool in lenders if pool.rails.survive_node_loss):
            nodes = self.context.members[pool][serving[self.context.members[pool]]]
            if breach := self.node_loss.check(pool, nodes, placed, self.reschedulable, self.work_budget):
                yield pool, breach


def _pods_of_deleted_nodes(context: PlanningContext, deleting: Mask) -> Iterator[ShapeGroup]:
    """The online pods that will need a place once their nodes have been deleted."""
    for group in context.pod_index.groups if deleting.any() else ():
        pod = group.pods[0]
        if (
            context.is_online_pod(pod)
            and pod.spec.node_name
            and pod.metadata.controller
            and not group.shape.terminating
        ):
            pods = list(compress(group.pods, deleting[group.nodes]))
            yield ShapeGroup(shape=group.shape, pods=pods, nodes=[UNBOUND] * len(pods))


def _described(pod: Pod, names: str) -> str:
    return f"{names} (on a node that is being deleted)" if pod.spec.node_name else f"the unbound {names}"
