"""Pods in the order of eviction, and where the scheduler would put them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

from slackwater.kube.pods import Pod
from slackwater.scheduling import LEAST_ALLOCATED, NOWHERE, Layout, Scoring, Shape, place
from slackwater.tide.tenants import Tenant


@dataclass(frozen=True, slots=True)
class Group:
    """Pods of one shape, and the node that each leaves."""

    shape: Shape
    pods: list[Pod]
    sources: list[int]


@dataclass(frozen=True)
class Replay:
    layout: Layout
    groups: Sequence[Group]
    targets: Sequence[list[int]]

    def landings(self) -> Iterator[tuple[Shape, Pod, int, int]]:
        """Each pod in order, with its source and its target."""
        for group, targets in zip(self.groups, self.targets, strict=True):
            for pod, source, target in zip(group.pods, group.sources, targets, strict=True):
                yield group.shape, pod, source, target

    def arrivals(self, node: int) -> list[Tenant]:
        pairs = ((group, targets) for group, targets in zip(self.groups, self.targets, strict=True) if node in targets)
        return [(group.shape, pod) for group, to in pairs for pod, at in zip(group.pods, to, strict=True) if at == node]

    def stranded(self) -> list[Group]:
        return [
            _part(group, [target == NOWHERE for target in targets])
            for group, targets in zip(self.groups, self.targets, strict=True)
            if NOWHERE in targets
        ]

    def placed(self) -> list[Group]:
        pairs = zip(self.groups, self.targets, strict=True)
        parts = (_part(group, [target != NOWHERE for target in targets]) for group, targets in pairs)
        return [part for part in parts if part.pods]


def replay(layout: Layout, groups: Sequence[Group], scoring: Scoring = LEAST_ALLOCATED) -> Replay:
    """Place the groups in order. This changes `layout`."""
    return Replay(layout, groups, [place(layout, group.shape, group.sources, scoring) for group in groups])


class EvictionOrder:
    """Hardest first: the shape of which the nodes that admit it would hold the fewest, were they empty.

    That does not depend on where pods are, so the order stays the same as a drain goes on. Pods that must join
    others come last, when those have moved.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._ease: dict[Shape, tuple[bool, float, int]] = {}

    def groups(self, tenants: Iterable[tuple[int, Sequence[Tenant]]]) -> list[Group]:
        groups: dict[Shape, Group] = {}
        for node, pods in tenants:
            for shape, pod in pods:
                group = groups.get(shape) or groups.setdefault(shape, Group(shape, [], []))
                group.pods.append(pod)
                group.sources.append(node)
        return [groups[shape] for shape in sorted(groups, key=self._ease_of)]

    def _ease_of(self, shape: Shape) -> tuple[bool, float, int]:
        if shape not in self._ease:
            layout = self._layout
            room = layout.room(shape, layout.census.allocatable)[layout.nodes.admission(shape).admitted]
            self._ease[shape] = bool(shape.spec.attracting_terms), float(room[room >= 1].sum()), shape.index
        return self._ease[shape]


def _part(group: Group, kept: list[bool]) -> Group:
    return Group(group.shape, list(compress(group.pods, kept)), list(compress(group.sources, kept)))
