"""Where each workload's pods are, since the scheduler parts them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy

from slackwater.kube.pods import Pod
from slackwater.scheduling import Census, Layout, place
from slackwater.scheduling.arrays import Numbers, sum_by
from slackwater.scheduling.census import UNBOUND
from slackwater.scheduling.shapes import hard_spreads
from slackwater.tide.replay import Group, Replay

_PARTED = ("ReplicaSet", "StatefulSet", "ReplicationController")

Workload = tuple[str, ...]


class Siblings:
    def __init__(self, census: Census) -> None:
        self._nodes: dict[Workload, list[int]] = defaultdict(list)
        self._of: dict[int, Workload] = {}
        for family in census.families:
            if not family.shape.terminating:
                self._nodes[self._workload(family.pods[0])] += family.nodes

    def after(self, replay: Replay) -> "Siblings":
        """With the pods also where they landed. The nodes that they left take no pods, and so no longer count."""
        later = copy(self)
        later._nodes = defaultdict(list, {workload: nodes.copy() for workload, nodes in self._nodes.items()})
        for _, pod, _, target in replay.landings():
            later._nodes[self._workload(pod)].append(target)
        return later

    def replay(self, layout: Layout, groups: Sequence[Group]) -> Replay:
        """As `replay.replay`, but by kube-scheduler's default profile, and a workload at a time."""
        counts: dict[Workload, Numbers] = {}

        def counted(pods: Sequence[Pod]) -> Iterator[Numbers | None]:
            for workload in map(self._workload, pods):
                if workload and workload not in counts and len(nodes := self._nodes[workload]) > 1:
                    bound = [node for node in nodes if node != UNBOUND]
                    counts[workload] = sum_by(bound, layout.nodes.size) * layout.taking
                yield counts.get(workload)

        groups = [self._by_workload(group) for group in groups]
        return Replay(layout, groups, [place(layout, each.shape, each.sources, counted(each.pods)) for each in groups])

    def _by_workload(self, group: Group) -> Group:
        order = sorted(range(len(group.pods)), key=lambda index: self._workload(group.pods[index]))
        return Group(group.shape, [group.pods[index] for index in order], [group.sources[index] for index in order])

    def _workload(self, pod: Pod) -> Workload:
        """Empty for a pod that the scheduler does not part from its like."""
        if id(pod) not in self._of:
            owner, spreads = pod.metadata.controller, pod.spec.topology_spread_constraints
            # Constraints of its own replace the built-in ones. Soft ones are taken to be much like those.
            is_parted = owner and owner.kind in _PARTED and not 0 < len(spreads) == len(hard_spreads(pod.spec))
            self._of[id(pod)] = (pod.metadata.namespace, owner.kind, owner.name) if owner and is_parted else ()
        return self._of[id(pod)]
