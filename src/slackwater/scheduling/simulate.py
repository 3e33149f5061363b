"""Simulates a drain: the order in which pods are evicted, and where the scheduler puts their replacements."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import compress

import numpy as np

from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Mask, Numbers, sum_by
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.pod_index import UNBOUND, PodIndex, ShapeGroup
from slackwater.scheduling.shapes import Shape, ShapedPod, hard_spreads

_CONSTRAINED_ROOM = 4
_GPU_WEIGHT = 1.2
_SPREAD_BY_DEFAULT = ("ReplicaSet", "StatefulSet", "ReplicationController")

Workload = tuple[str, ...]


@dataclass(frozen=True)
class Placement:
    allocation: Allocation
    groups: Sequence[ShapeGroup]
    targets: Sequence[list[int]]

    def landings(self) -> Iterator[tuple[Shape, Pod, int, int]]:
        """Yield each pod in order, with its source node and its target node."""
        for group, targets in zip(self.groups, self.targets, strict=True):
            for pod, source, target in zip(group.pods, group.nodes, targets, strict=True):
                yield group.shape, pod, source, target

    def arrivals(self, node: int) -> list[ShapedPod]:
        pairs = ((group, targets) for group, targets in zip(self.groups, self.targets, strict=True) if node in targets)
        return [(group.shape, pod) for group, to in pairs for pod, at in zip(group.pods, to, strict=True) if at == node]

    def stranded(self) -> list[ShapeGroup]:
        return [
            _subset(group, [target == NOWHERE for target in targets])
            for group, targets in zip(self.groups, self.targets, strict=True)
            if NOWHERE in targets
        ]

    def placed(self) -> list[ShapeGroup]:
        pairs = zip(self.groups, self.targets, strict=True)
        parts = (_subset(group, [target != NOWHERE for target in targets]) for group, targets in pairs)
        return [part for part in parts if part.pods]


def simulate(allocation: Allocation, groups: Sequence[ShapeGroup]) -> Placement:
    """Place the groups in order. This changes `allocation`."""
    return Placement(allocation, groups, [place(allocation, group.shape, group.nodes) for group in groups])


class EvictionOrder:
    """Orders pods hardest first, by how few of their shape the remaining nodes would hold if empty.

    The order does not depend on where pods are, so it is stable during a drain. Pods with pod affinity come last, after
    the pods that they must join have moved.
    """

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._with_any_gpus = allocation.pod_index.allocatable.copy()
        self._with_any_gpus[allocation.pod_index.gpu_rows] = np.inf
        self._rooms: dict[Shape, Numbers] = {}

    def groups(self, by_node: Iterable[tuple[int, Sequence[ShapedPod]]], *, staying: Mask) -> list[ShapeGroup]:
        groups: dict[Shape, ShapeGroup] = {}
        for node, pods in by_node:
            for shape, pod in pods:
                if (group := groups.get(shape)) is None:
                    group = groups[shape] = ShapeGroup(shape, [], [])
                group.pods.append(pod)
                group.nodes.append(node)
        weights = staying.astype(np.float64)

        def ease(shape: Shape) -> tuple[bool, float, int]:
            return bool(shape.spec.attracting_terms), self._room(shape).dot(weights), shape.index

        return [groups[shape] for shape in sorted(groups, key=ease)]

    def _room(self, shape: Shape) -> Numbers:
        if shape not in self._rooms:
            allocation, pod_index = self._allocation, self._allocation.pod_index
            feasible = allocation.room(shape, pod_index.allocatable) >= 1
            feasible &= allocation.nodes.filter_result(shape).admitted
            # Other pods use up the CPU and memory that go with a GPU, so a pod that needs one counts as larger.
            gpus = pod_index.requests[pod_index.gpu_rows, shape.index].sum()
            room = allocation.room(shape, self._with_any_gpus) / (1 + _GPU_WEIGHT * gpus)
            # A constraint on other pods leaves few nodes to choose from, however small the pod is.
            room = np.minimum(room, _CONSTRAINED_ROOM) if pod_index.rules.of(shape).tests else room
            # In 64ths, which add up exactly, so that the order is the same on every processor.
            self._rooms[shape] = np.ceil(room * 64) * feasible
        return self._rooms[shape]


class Siblings:
    """The nodes of each workload's pods, which the scheduler's default topology spread scores by."""

    def __init__(self, pod_index: PodIndex) -> None:
        self._nodes: dict[Workload, list[int]] = defaultdict(list)
        self._workloads: dict[int, Workload] = {}
        for group in pod_index.groups:
            if not group.shape.terminating:
                self._nodes[self._workload(group.pods[0])] += group.nodes

    def after(self, placement: Placement) -> "Siblings":
        """Return a copy with the placed pods added. The nodes that they left take no pods, so no longer count."""
        later = copy(self)
        later._nodes = defaultdict(list, {workload: nodes.copy() for workload, nodes in self._nodes.items()})
        for _, pod, _, target in placement.landings():
            later._nodes[self._workload(pod)].append(target)
        return later

    def simulate(self, allocation: Allocation, groups: Sequence[ShapeGroup]) -> Placement:
        """Like the function `simulate`, but with the scheduler's default profile, and one workload at a time."""
        counts: dict[Workload, Numbers] = {}

        def counted(pods: Sequence[Pod]) -> Iterator[Numbers | None]:
            for workload in map(self._workload, pods):
                if workload and workload not in counts and len(nodes := self._nodes[workload]) > 1:
                    bound = [node for node in nodes if node != UNBOUND]
                    counts[workload] = sum_by(bound, allocation.nodes.size) * allocation.taking
                yield counts.get(workload)

        groups = [self._by_workload(group) for group in groups]
        targets = [place(allocation, each.shape, each.nodes, counted(each.pods)) for each in groups]
        return Placement(allocation, groups, targets)

    def _by_workload(self, group: ShapeGroup) -> ShapeGroup:
        order = sorted(range(len(group.pods)), key=lambda index: self._workload(group.pods[index]))
        return ShapeGroup(group.shape, [group.pods[index] for index in order], [group.nodes[index] for index in order])

    def _workload(self, pod: Pod) -> Workload:
        """Return the pod's controller, or () if the default topology spread does not apply to it."""
        if id(pod) not in self._workloads:
            owner, spreads = pod.metadata.controller, pod.spec.topology_spread_constraints
            # A pod's own constraints replace the default ones. Soft ones are assumed to resemble the default.
            is_spread = (
                owner and owner.kind in _SPREAD_BY_DEFAULT and not 0 < len(spreads) == len(hard_spreads(pod.spec))
            )
            self._workloads[id(pod)] = (pod.metadata.namespace, owner.kind, owner.name) if owner and is_spread else ()
        return self._workloads[id(pod)]


def _subset(group: ShapeGroup, kept: list[bool]) -> ShapeGroup:
    return ShapeGroup(group.shape, list(compress(group.pods, kept)), list(compress(group.nodes, kept)))
