"""Simulate a set of loans: would every evicted pod be scheduled, with `headroom` and `surviveNodeLoss` kept?"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import compress

import numpy as np

from slackwater.declaration.pools import is_daemon
from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Mask, mask_of
from slackwater.scheduling.pod_index import UNBOUND, ShapeGroup
from slackwater.scheduling.simulate import EvictionOrder, Placement, Siblings, simulate
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.headroom import HeadroomMeter, describe_shortfall
from slackwater.tide.state.pending import could_be_online, could_take, pod_names, unbound
from slackwater.tide.state.pools import PoolState
from slackwater.tide.state.projection import serving
from slackwater.tide.state.work_budget import WorkBudget

_MOST_PODS_BY_PROFILE = 4000
"""The default profile costs four times as much to simulate. More pods than this are small, and pack well anyway."""

_LOSSES_TRIED = 16
"""Where several nodes are the largest, how many are lost in turn, the busiest first."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The result of simulating the loan of `nodes`. The `stranded` pods found no node."""

    nodes: tuple[int, ...]
    placement: Placement
    stranded: Sequence[ShapeGroup] = ()
    broken_rail: str | None = None

    @property
    def works(self) -> bool:
        return not (self.stranded or self.broken_rail)


class LoanSimulation:
    """Simulates all pools at once, since a pod may land in any. A `started` drain ignores the guard rails."""

    def __init__(self, context: PlanningContext, allocation: Allocation, *, started: bool = False) -> None:
        # A pod may tolerate an offline node's taint, and a node may be deleted without one. No loan counts on either.
        deleting = np.array([node.is_being_deleted for node in context.state.nodes], dtype=np.bool_)
        allocation = allocation.copy(fenced=allocation.fenced | context.offline_nodes() | deleting)
        self.context, self.allocation, self.started = context, allocation, started
        self.reset_budget(1)
        self.siblings = Siblings(context.pod_index)
        self.order = EvictionOrder(allocation)
        self.reschedulable = {node: each.reschedulable for node, each in context.node_pods.items()}
        self.serving = serving(context, allocation.nodes)
        self.meter = HeadroomMeter(context, allocation, serving=self.serving)
        self.online = {pool: context.mask(pool.having(Role.ONLINE, Role.RESERVE_ONLINE)) for pool in context.pools}
        pending = unbound(allocation, [*context.pending.online, *_pods_of_deleted_nodes(context, deleting)])
        queue = simulate(allocation.copy(), pending)
        self.unbound = queue.placed()
        """The unbound pods, and those of nodes that are being deleted, that have a place now, and must keep one."""
        self.frozen: dict[PoolState, str] = {}
        """The pools that may lend nothing, and why."""
        for group in queue.stranded():
            takers = could_take(context, queue.allocation, group.shape)
            for pool in context.pools if not is_daemon(group.pods[0]) else ():
                if (takers & could_be_online(context, pool)).any():
                    pods = _described(group.pods[0], pod_names(group))
                    self.frozen.setdefault(pool, f"the pool has no room for {pods}")

    def reset_budget(self, share: float) -> None:
        """Give the next phase this share of a search's work budget, or a tenth of that if a reclaim is waiting."""
        is_urgent = any(each.ends_offline_work for each in self.context.pool_nodes.values())
        self.work_budget = WorkBudget.for_search(len(self.context.state.pods), share=share / 10 if is_urgent else share)

    def attempt(self, nodes: Sequence[int]) -> Outcome:
        lent = mask_of(nodes, self.context.size)
        allocation = self.allocation.copy(fenced=self.allocation.fenced | lent)
        evicted = ((node, self.reschedulable[node]) for node in sorted(nodes))
        groups = [*self.unbound, *self.order.groups(evicted, staying=allocation.taking)]
        for placed in self._placements(allocation, groups):
            if stranded := placed.stranded():
                return Outcome(nodes=tuple(nodes), placement=placed, stranded=stranded)
        broken = None if self.started else next(_broken_rails(self, placed, nodes), None)
        return Outcome(nodes=tuple(nodes), placement=placed, broken_rail=broken)

    def obstacle(self, outcome: Outcome, node: int) -> str:
        """Why the outcome fails, by one of the node's own pods if possible."""
        if outcome.broken_rail:
            return outcome.broken_rail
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
        fenced.allocation = self.allocation.copy(fenced=self.allocation.fenced | mask_of(nodes, self.context.size))
        return fenced

    def after(self, outcome: Outcome) -> "LoanSimulation":
        """The simulation that the next plan would start from, once these loans are made."""
        later, allocation = copy(self), outcome.placement.allocation
        self.work_budget.spend(outcome.placement.groups, nodes=0)
        later.allocation = allocation.copy(
            absent=allocation.absent | allocation.fenced, fenced=np.zeros_like(allocation.fenced)
        )
        later.unbound, later.siblings = [], self.siblings.after(outcome.placement)
        reschedulable = {node: list(pods) for node, pods in self.reschedulable.items()}
        for shape, pod, _, target in outcome.placement.landings():
            reschedulable.setdefault(target, []).append((shape, pod))
        later.reschedulable = reschedulable
        return later

    def _placements(self, allocation: Allocation, groups: Sequence[ShapeGroup]) -> Iterator[Placement]:
        """Schedule by kube-scheduler's default profile, then by plain scoring.

        A plan must work under both, and shows the second. A started drain needs only the first, which is likelier.
        """
        is_small = sum(len(group.pods) for group in groups) <= _MOST_PODS_BY_PROFILE
        if is_small:
            self.work_budget.spend(groups, nodes=self.context.size, by_profile=True)
            yield self.siblings.simulate(allocation.copy(), groups)
        if not (is_small and self.started):
            self.work_budget.spend(groups, nodes=self.context.size)
            yield simulate(allocation, groups)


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


def _broken_rails(simulation: LoanSimulation, placed: Placement, lent: Sequence[int]) -> Iterator[str]:
    """A pool that only receives pods must keep its headroom too, or its next plan would reclaim."""
    context, allocation = simulation.context, placed.allocation
    lenders = {context.pool_of[node] for node in lent}
    for pool in context.pools:
        online = simulation.online[pool] & allocation.taking
        room = simulation.meter.read(pool, allocation, online=online) if pool.rails.headroom.amount else None
        if room and room.lacking.any():
            if pool in lenders:
                yield f"only {describe_shortfall(context, pool, room)}"
            elif any(source != UNBOUND and online[target] for _, _, source, target in placed.landings()):
                yield f"in the pool {pool.name} only {describe_shortfall(context, pool, room)}"
        if pool.rails.survive_node_loss and pool in lenders:
            for node in _largest(context, allocation, online & simulation.serving):
                if pod := _stranded_by_loss(simulation, node, placed):
                    name, rule = context.pod_index.node_names[node], pool.rail("surviveNodeLoss", "true")
                    yield f"{pod.key} would have no place if {name} were then lost, against {rule}"


def _largest(context: PlanningContext, allocation: Allocation, online: Mask) -> list[int]:
    capacity = np.where(online, context.capacity, 0)
    nodes = np.flatnonzero(online & (capacity == capacity.max()))
    idle = (allocation.free[-2:, nodes] / context.pod_index.allocatable[-2:, nodes]).min(axis=0)
    return [int(node) for node in nodes[idle.argsort(kind="stable")[:_LOSSES_TRIED]]]


def _stranded_by_loss(simulation: LoanSimulation, node: int, placed: Placement) -> Pod | None:
    """A pod that would find no place if the node were lost. One that no other node admits is ignored."""
    allocation = placed.allocation.copy(absent=~placed.allocation.taking | mask_of([node], simulation.context.size))
    pods = [*simulation.reschedulable[node], *placed.arrivals(node)]
    groups = simulation.order.groups([(node, pods)], staying=allocation.taking)
    groups = [group for group in groups if np.count_nonzero(allocation.nodes.filter_result(group.shape).admitted) > 1]
    simulation.work_budget.spend(groups, nodes=simulation.context.size)
    allocation.shift(((group.shape, group.nodes) for group in groups), -1)
    pending = [ShapeGroup(each.shape, each.pods, [UNBOUND] * len(each.pods)) for each in groups]
    stranded = simulate(allocation, pending).stranded()
    return stranded[0].pods[0] if stranded else None
