"""Simulates a drain: the order in which pods are evicted, and where the scheduler puts their replacements."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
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

    @cached_property
    def arrivals(self) -> Mapping[int, list[ShapedPod]]:
        """The pods that land on each node that gets any."""
        arrivals = defaultdict[int, list[ShapedPod]](list)
        for group, targets in zip(self.groups, self.targets, strict=True):
            for pod, target in zip(group.pods, targets, strict=True):
                arrivals[target].append((group.shape, pod))
        return dict(arrivals)

    def stranded(self) -> list[ShapeGroup]:
        return [
            _subset(group, [target == NOWHERE for target in targets])
            for group, targets in zip(self.groups, self.targets, strict=True)
            if NOWHERE in targets
        ]

    def placed(self) -> list[ShapeGroup]:
        pairs = zip(self.groups, self.targets, strict=True)
        some = ((group, targets) for group, targets in pairs if targets.count(NOWHERE) < len(targets))
        return [_subset(group, [target != NOWHERE for target in targets]) for group, targets in some]


def simulate(allocation: Allocation, groups: Sequence[ShapeGroup]) -> Placement:
    """Place the groups in order. This changes `allocation`."""
    return Placement(allocation, groups, [place(allocation, group.shape, group.nodes) for group in groups])


class EvictionOrder:
    """Orders pods hardest first, by how few of their shape the remaining nodes would hold if empty.

    The order does not depend on where pods are, so it is stable during a drain. Pods with pod affinity come last, after
    the pods that they must join have moved.
    """

    def __init__(self, allocation: Allocation) -> None:
        self._pod_index, self._nodes = allocation.pod_index, allocation.nodes
        self._rooms = self._pod_index.rooms_when_empty

    def groups(self, by_node: Iterable[tuple[int, Sequence[ShapedPod]]], *, staying: Mask) -> list[ShapeGroup]:
        groups: dict[Shape, ShapeGroup] = {}
        for node, pods in by_node:
            for shape, pod in pods:
                if (group := groups.get(shape)) is None:
                    group = groups[shape] = ShapeGroup(shape, [], [])
                group.pods.append(pod)
                group.nodes.append(node)
        admitting: dict[bytes, Numbers] = {}

        def ease(shape: Shape) -> tuple[bool, float, int]:
            if (counts := admitting.get(shape.node_rules)) is None:
                examples, size_of = self._pod_index.node_sizes
                nodes = staying & self._nodes.filter_result(shape).admitted
                counts = admitting[shape.node_rules] = sum_by(size_of[nodes], len(examples))
            return bool(shape.spec.attracting_terms), float(self._room(shape).dot(counts)), shape.index

        return [groups[shape] for shape in sorted(groups, key=ease)]

    def _room(self, shape: Shape) -> Numbers:
        """Return how many such pods an empty node of each size holds."""
        if shape not in self._rooms:
            pod_index, (examples, _) = self._pod_index, self._pod_index.node_sizes
            sizes = pod_index.allocatable.take(examples, axis=1)
            if (withheld := pod_index.withheld_from(shape)) is not None:
                sizes -= withheld.take(examples, axis=1)
            room = pod_index.room(shape, sizes)
            feasible = room >= 1
            # Other pods use up the CPU and memory that go with a GPU, so a pod that needs one counts as larger.
            if gpus := sum(pod_index.requests.item(row, shape.index) for row in pod_index.gpu_rows):
                sizes[pod_index.gpu_rows] = np.inf
                room = pod_index.room(shape, sizes) / (1 + _GPU_WEIGHT * gpus)
            # A constraint on other pods leaves few nodes to choose from, however small the pod is.
            room = np.minimum(room, _CONSTRAINED_ROOM) if pod_index.rules.of(shape).tests else room
            # In 64ths, which add up exactly, so that the order is the same on every processor.
            self._rooms[shape] = np.ceil(room * 64) * feasible
        return self._rooms[shape]


class Siblings:
    """The nodes of each workload's pods, which the scheduler's default topology spread scores by."""

    def __init__(self, pod_index: PodIndex) -> None:
        self._nodes: dict[Workload, list[int]] = defaultdict(list)
        self._workloads: dict[int, Workload] = {}  # By the `id` of a pod.
        for group in pod_index.groups:
            self._workloads |= dict.fromkeys(map(id, group.pods), workload := _workload(group.pods[0]))
            if not group.shape.terminating:
                self._nodes[workload] += group.nodes

    def after(self, placement: Placement) -> "Siblings":
        """Return a copy with the placed pods added. The nodes that they left take no pods, so no longer count."""
        later = copy(self)
        later._nodes = defaultdict(list, {workload: nodes.copy() for workload, nodes in self._nodes.items()})
        for _, pod, _, target in placement.landings():
            later._nodes[self._workloads[id(pod)]].append(target)
        return later

    def simulate(self, allocation: Allocation, groups: Sequence[ShapeGroup]) -> Placement:
        """Like the function `simulate`, but with the scheduler's default profile, and one workload at a time."""
        counts: dict[Workload, Numbers] = {}
        taking = allocation.taking.astype(np.float64)

        def counted(workload: Workload) -> Numbers | None:
            if workload and workload not in counts and len(nodes := self._nodes[workload]) > 1:
                bound = [node for node in nodes if node != UNBOUND] if UNBOUND in nodes else nodes
                counts[workload] = sum_by(bound, len(taking)) * taking
            return counts.get(workload)

        ordered, targets = [], []
        for group in groups:
            workloads = [self._workloads[id(pod)] for pod in group.pods]
            if workloads.count(workloads[0]) < len(workloads):
                order = sorted(range(len(workloads)), key=workloads.__getitem__)
                group = ShapeGroup(group.shape, [group.pods[at] for at in order], [group.nodes[at] for at in order])
                workloads.sort()
            ordered.append(group)
            targets.append(place(allocation, group.shape, group.nodes, map(counted, workloads)))
        return Placement(allocation, ordered, targets)


def _workload(pod: Pod) -> Workload:
    """Return the pod's controller, or () if the default topology spread does not apply to it."""
    owner, spreads = pod.metadata.controller, pod.spec.topology_spread_constraints
    # A pod's own constraints replace the default ones. Soft ones are assumed to resemble the default.
    is_spread = owner and owner.kind in _SPREAD_BY_DEFAULT and not 0 < len(spreads) == len(hard_spreads(pod.spec))
    return (pod.metadata.namespace, owner.kind, owner.name) if owner and is_spread else ()


def _subset(group: ShapeGroup, kept: list[bool]) -> ShapeGroup:
    return ShapeGroup(group.shape, list(compress(group.pods, kept)), list(compress(group.nodes, kept)))
