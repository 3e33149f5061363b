"""Check the `surviveNodeLoss` guard rail: would the pods of a pool's largest node find places if it were lost?"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Allocation, Batch
from slackwater.scheduling.arrays import Codes, Mask, Numbers, mask_of
from slackwater.scheduling.pod_index import UNBOUND, ShapeGroup
from slackwater.scheduling.shapes import Shape, ShapedPod
from slackwater.scheduling.simulate import EvictionOrder, Placement, simulate
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolState
from slackwater.tide.state.work_budget import WorkBudget

_LOSSES_TRIED = 16
"""Where several nodes are the largest, how many are lost in turn, the busiest first."""
_LARGE_POD = 0.25
"""A pod that takes this share of a node, in any resource, seldom fits in the gaps that others leave."""
_LARGE_PODS_TRIED = 4

_Losses = Mapping[int, Sequence[ShapedPod]]
"""The nodes to lose, each with the pods that it runs."""


class Breach(NamedTuple):
    """How a set of loans breaks a guard rail."""

    reason: str
    lacking: Callable[[], Numbers]
    """The room that it lacks, by resource. That may take a simulation, and only annealing asks."""
    lost: int = UNBOUND
    """The node whose loss would not be survived, if that is the rail."""
    is_of_headroom: bool = False


class NodeLoss:
    """Simulates losses, unless there is plainly room or nothing that bears on them has changed since the last check."""

    def __init__(self, context: PlanningContext, order: EvictionOrder) -> None:
        self._context, self._order = context, order
        self._last: dict[PoolState, tuple[object, Breach | None]] = {}
        self._fatal: dict[int, Shape] = {}
        """The nodes whose loss has broken the rail, each with the shape that then had no place."""
        self._counted: Allocation | None = None
        self._places: dict[Shape, int] = {}
        self._charged_for: set[Shape] = set()
        self._largest_pods: dict[PoolState, list[Batch]] = {}

    def large_pods_without_place(self) -> list[tuple[int, Shape]]:
        """The nodes whose loss has broken the rail for a large pod, each with that pod's shape."""
        fatal = self._fatal.items()
        return [(node, shape) for node, shape in fatal if self._shares([shape], node)[0] >= _LARGE_POD]

    def check(
        self, pool: PoolState, online: Codes, placed: Placement, running: _Losses, work_budget: WorkBudget
    ) -> Breach | None:
        """Say how the rail is broken once the `placed` pods have joined those `running` on the `online` nodes."""
        allocation, situation = placed.allocation, None
        losses = {node: [*running[node], *placed.arrivals.get(node, ())] for node in self._to_lose(placed, online)}
        if not (shapes := list({shape: None for pods in losses.values() for shape, _ in pods})):
            return None
        work_budget.charge(100 + sum(map(len, losses.values())) + self._context.size // 10)
        if not any(allocation.pod_index.rules.of(shape).tests for shape in shapes):
            open_to = [allocation.open_to(shape) for shape in {each.node_rules: each for each in shapes}.values()]
            if _has_seats(allocation, losses, shapes, np.logical_and.reduce(open_to)):
                return None
            nodes = np.flatnonzero(np.logical_or.reduce(open_to))
            pods = [(node, [id(pod) for _, pod in pods]) for node, pods in losses.items()]
            situation = pods, nodes.tobytes(), allocation.free.take(nodes, axis=1).tobytes()
        if situation is None or pool not in self._last or self._last[pool][0] != situation:
            self._last[pool] = situation, self._simulate(pool, allocation, losses, work_budget)
        return self._last[pool][1]

    def _to_lose(self, placed: Placement, online: Codes) -> list[int]:
        allocation = placed.allocation
        capacity = self._context.capacity[online]
        nodes = online[capacity == capacity.max(initial=0)]
        idle = (allocation.free[-2:, nodes] / allocation.pod_index.allocatable[-2:, nodes]).min(axis=0)
        busiest: list[int] = nodes[idle.argsort(kind="stable")[:_LOSSES_TRIED]].tolist()
        if len(nodes) == len(busiest):
            return busiest
        return list(dict.fromkeys([*busiest, *self._with_largest_pods(placed, nodes)]))

    def _with_largest_pods(self, placed: Placement, nodes: Codes) -> Iterator[int]:
        """One of the `nodes` for each of the largest pods. Its node need not be busy: it may have only GPUs in use."""
        pool = self._context.pool_of[nodes.item(0)]
        if pool not in self._largest_pods:
            self._largest_pods[pool] = self._find_largest_pods(nodes.item(0))
        among = set(nodes.tolist())
        for shape, sources in self._largest_pods[pool]:
            arrivals = (
                targets for group, targets in zip(placed.groups, placed.targets, strict=True) if group.shape is shape
            )
            if hosts := among.intersection([*sources, *next(arrivals, ())]):
                yield min(hosts)

    def _find_largest_pods(self, example: int) -> list[Batch]:
        """The pool's largest pods, by their share of the node `example`."""
        context = self._context
        batches = context.reschedulable
        shares = self._shares([shape for shape, _ in batches], example)
        large = np.flatnonzero(shares >= _LARGE_POD)
        found: dict[Shape, list[int]] = {}
        for position in large[np.argsort(-shares[large], kind="stable")].tolist():
            shape, nodes = batches[position]
            is_wanted = shape in found or len(found) < _LARGE_PODS_TRIED
            if is_wanted and any(context.pool_of[node] is context.pool_of[example] for node in nodes):
                found.setdefault(shape, []).extend(nodes)
        return list(found.items())

    def _shares(self, shapes: Sequence[Shape], node: int) -> Numbers:
        """The share of the node that a pod of each shape takes, in its scarcest resource."""
        pod_index, rows = self._context.pod_index, self._context.rows
        requests = pod_index.requests[np.ix_(rows, [shape.index for shape in shapes])]
        shares: Numbers = (requests / pod_index.allocatable[rows, node, None].clip(min=1)).max(axis=0)
        return shares

    def _simulate(
        self, pool: PoolState, allocation: Allocation, losses: _Losses, work_budget: WorkBudget
    ) -> Breach | None:
        # A loss that broke the rail for an earlier set is likely to again, which saves simulating the others.
        for node, pods in sorted(losses.items(), key=lambda each: each[0] not in self._fatal):
            if breach := self._lose(pool, allocation, node, pods, work_budget):
                return breach
        return None

    def _lose(
        self, pool: PoolState, allocation: Allocation, node: int, pods: Sequence[ShapedPod], work_budget: WorkBudget
    ) -> Breach | None:
        stranded = cache(lambda: self._stranded(allocation, node, pods, work_budget))
        if (pod := self._still_without_room(allocation, node, pods, work_budget)) is None:
            if self._are_sure_of_places(allocation, pods, work_budget) or not stranded():
                return None
            pod, self._fatal[node] = stranded()[0].pods[0], stranded()[0].shape
        name, rule = allocation.pod_index.node_names[node], pool.rail("surviveNodeLoss", "true")
        reason = f"{pod.key} would have no place if {name} were then lost, against {rule}"
        return Breach(reason, lambda: allocation.pod_index.total(stranded()), node)

    def _still_without_room(
        self, allocation: Allocation, node: int, pods: Sequence[ShapedPod], work_budget: WorkBudget
    ) -> Pod | None:
        """A pod of the shape that failed before, if no other node has room for it. That needs no simulation."""
        if (shape := self._fatal.get(node)) is None:
            return None
        work_budget.charge(30 + self._context.size // 60)
        has_room = allocation.open_to(shape) & (allocation.room(shape) >= 1)
        has_room[node] = False
        return None if has_room.any() else next((pod for each, pod in pods if each is shape), None)

    def _are_sure_of_places(self, allocation: Allocation, pods: Sequence[ShapedPod], work_budget: WorkBudget) -> bool:
        """The answer for a shape serves every node and pool, so many pools cost little more than one."""
        if np.count_nonzero(allocation.taking) <= len(pods):
            return False
        for shape, _ in pods:
            places = self._sure_places(allocation, shape)
            if shape not in self._charged_for:
                self._charged_for.add(shape)
                work_budget.charge(30 + self._context.size // 60)
            if places <= len(pods):
                return False
        return True

    def _sure_places(self, allocation: Allocation, shape: Shape) -> int:
        if self._counted is not allocation:
            self._counted = allocation
            self._places = {}
            self._charged_for = set()
        if shape not in self._places:
            self._places[shape] = allocation.sure_places(shape)
        return self._places[shape]

    def _stranded(
        self, before: Allocation, node: int, pods: Sequence[ShapedPod], work_budget: WorkBudget
    ) -> list[ShapeGroup]:
        """The pods that would find no place if the node were lost. One that no other node admits is ignored."""
        allocation = before.copy(absent=~before.taking | mask_of([node], self._context.size))
        groups = self._order.groups([(node, pods)], staying=allocation.taking)
        groups = [each for each in groups if can_move(allocation, each.shape)]
        charge_for(work_budget, allocation, groups)
        pending = [ShapeGroup(group.shape, group.pods, [UNBOUND] * len(group.pods)) for group in groups]
        # The last pods take no other's place, so they need no simulation if they are sure of one.
        while pending and self._sure_places(before, pending[-1].shape) > len(pods):
            pending.pop()
        allocation.shift(((group.shape, group.nodes) for group in groups), -1)
        return simulate(allocation, pending).stranded()


def can_move(allocation: Allocation, shape: Shape) -> bool:
    """Whether more than one node admits the pod."""
    return bool(np.count_nonzero(allocation.nodes.filter_result(shape).admitted) > 1)


def charge_for(
    work_budget: WorkBudget, allocation: Allocation, groups: Sequence[ShapeGroup], *, by_profile: bool = False
) -> None:
    """Charge for one simulation. Pods whose places depend on other pods take about twice as long."""
    work_budget.spend(groups, nodes=allocation.nodes.size, by_profile=by_profile)
    rules = allocation.pod_index.rules
    work_budget.charge(sum(30 + 5 * len(group.pods) for group in groups if rules.of(group.shape).tests))


def _has_seats(allocation: Allocation, losses: _Losses, shapes: Sequence[Shape], admitting: Mask) -> bool:
    """Whether each node's pods would fit on the others, in any order, even if all were as large as the largest."""
    pod_index = allocation.pod_index
    largest = pod_index.requests[:-2, [shape.index for shape in shapes]].max(axis=1)
    free = allocation.free if pod_index.reserved is None else allocation.free - pod_index.reserved
    rows = largest.nonzero()[0]
    seats = np.floor((free[rows] / largest[rows, None]).min(axis=0)).clip(min=0) * admitting
    total = seats.sum()
    return all(total - seats[node] >= len(pods) for node, pods in losses.items())
