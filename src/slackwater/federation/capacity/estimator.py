"""Counts the replicas that fit in a member node by node, since cluster totals would hide fragmentation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

from msgspec.structs import replace

from slackwater.declaration.pools import is_offline
from slackwater.federation.capacity.nodes import CapacityTable
from slackwater.federation.capacity.quotas import Quotas
from slackwater.federation.capacity.template import OwnPods, Replica, find_own_pods
from slackwater.federation.members.member import Member
from slackwater.kube.nodes import Node
from slackwater.kube.pod_groups import PodGroup
from slackwater.kube.quantity import Amounts
from slackwater.kube.state import ClusterState
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.pod_index import UNBOUND, PodIndex
from slackwater.scheduling.shapes import Shape


class Projection(Protocol):
    def __call__(self, member: str, /, *, reclaimed: bool) -> ClusterState:
        """Return the member as the plan leaves it. With `reclaimed`, its lent nodes are back online as well."""


class Estimators:
    """Each workload is measured against the pods that exist, and against the room that earlier ones have reserved."""

    def __init__(
        self,
        members: Mapping[str, Member],
        replicas: Sequence[Replica],
        own_pods: OwnPods,
        project: Projection,
        quotas: Quotas,
    ) -> None:
        """`replicas` are those of the workloads that can be divided, with one for each set of overrides."""
        self._keys = {pool.keys for member in members.values() for pool in member.cluster.pools}
        self._quotas = quotas
        self._for_offline = _ProjectedMembers(members, replicas, own_pods, partial(project, reclaimed=False))
        # Lent nodes are reclaimed for a pending online pod, so they count as its capacity.
        reclaimed = _ProjectedMembers(members, replicas, own_pods, partial(project, reclaimed=True))
        self._for_online = reclaimed if self._keys else self._for_offline

    def of(self, replica: Replica) -> "ReplicaEstimator":
        return ReplicaEstimator(self._view(replica), replica, self._quotas)

    def reserve(self, replica: Replica, *, unbound: Mapping[str, int], uncreated: Mapping[str, int]) -> None:
        """Take room on the nodes for replicas that have none yet, and in the quotas for those that do not exist."""
        self._quotas.take(replica, uncreated)
        if unbound:
            view = self._view(replica)
            # Offline pods give way to online ones, and so take no room from them.
            for each in [view] if view is self._for_offline else [view, self._for_offline]:
                each.reservations.append((replica, unbound))

    def _view(self, replica: Replica) -> "_ProjectedMembers":
        return self._for_offline if any(is_offline(replica.pod, keys) for keys in self._keys) else self._for_online


class ReplicaEstimator:
    """One workload's capacity. It tries the cheapest answer first: its own pods, then arrays, then a simulation."""

    def __init__(self, members: "_ProjectedMembers", replica: Replica, quotas: Quotas) -> None:
        self._members, self._replica, self._quotas = members, replica, quotas
        self._simulated: dict[str, tuple[int, int]] = {}

    def count(self, member: str, enough: int) -> int:
        """Return how many replicas fit, including those that already run. Counting may stop at `enough`."""
        held = len(self._held.get(member, ()))
        if held >= enough:
            return held
        spare = int(min(self._spare[member], self._admitted(member) - held))
        if not self._replica.needs_simulation:
            return held + spare
        wanted = min(spare, enough - held)
        tried, placed = self._simulated.get(member, (0, 0))
        if tried == placed < wanted:
            _, placed = self._simulated[member] = wanted, self._members.simulate(member, self._replica, wanted)
        return held + placed

    def count_afresh(self, member: str) -> int:
        """Return how many replicas fit at most, once the workload's present pods have gone."""
        return self._afresh[member]

    def plenty(self, member: str) -> float:
        """Return how many times over the member has what one pod asks for, on the nodes that could take it."""
        return self._plenty[member]

    def _admitted(self, member: str) -> float:
        """The quotas have counted the pods that exist, bound or not."""
        return self._quotas.spare(member, self._replica) + sum(len(each.pods) for each in self._own.get(member, ()))

    @cached_property
    def _own(self) -> dict[str, list[PodGroup]]:
        found = self._members.own_pods.get(self._replica.key, {}) if self._replica.selector else {}
        return {
            member: [group for group in groups if not group.example.metadata.deletion_timestamp]
            for member, groups in found.items()
        }

    @cached_property
    def _held(self) -> dict[str, list[str]]:
        """By member, the node of each of the workload's own pods."""
        sizes = self._members.sizes
        return {name: [node for each in groups for node in each.on(sizes[name])] for name, groups in self._own.items()}

    @cached_property
    def _spare(self) -> dict[str, int]:
        return self._members.capacity().spare(self._replica, self._held)

    @cached_property
    def _afresh(self) -> dict[str, int]:
        return self._members.capacity().spare(self._replica, {}, leaving=self._own)

    @cached_property
    def _plenty(self) -> dict[str, float]:
        return self._members.capacity().plenty(self._replica)


@dataclass
class _ProjectedMembers:
    """The reachable members as the plan leaves them. Each part is built on first use."""

    members: Mapping[str, Member]
    replicas: Sequence[Replica]
    live_pods: OwnPods
    project: Callable[[str], ClusterState]

    def __post_init__(self) -> None:
        self.sizes = {name: member.summary.sizes for name, member in self.members.items() if member.summary}
        self.reservations: list[tuple[Replica, Mapping[str, int]]] = []
        self._allocations: dict[str, tuple[Allocation, dict[Replica, Shape]]] = {}

    @cached_property
    def states(self) -> dict[str, ClusterState]:
        return {name: self.project(name) for name in self.sizes}

    @cached_property
    def own_pods(self) -> OwnPods:
        moved = any(state.pod_groups is not self.members[name].state.pod_groups for name, state in self.states.items())
        return find_own_pods(self.replicas, self.states) if moved else self.live_pods

    def capacity(self) -> CapacityTable:
        for replica, counts in self.reservations:
            self._table.take(replica, counts)
        self.reservations.clear()
        return self._table

    @cached_property
    def _table(self) -> CapacityTable:
        return CapacityTable(self.states, self.sizes)

    def simulate(self, member: str, replica: Replica, replicas: int) -> int:
        """Return how many of the replicas the scheduler would place."""
        if member not in self._allocations:
            self._allocations[member] = self._allocate(member)
        allocation, shapes = self._allocations[member]
        targets = place(allocation.copy(), shapes[replica], [UNBOUND] * replicas)
        return sum(target != NOWHERE for target in targets)

    def _allocate(self, member: str) -> tuple[Allocation, dict[Replica, Shape]]:
        state, sizes = self.states[member], self.sizes[member]
        sized = {node.name: _resized(node, sizes.get(node.name, {"pods": 0})) for node in state.nodes}
        replicas = [each for each in self.replicas if each.needs_simulation and each.may_go_to(member)]
        pod_index = PodIndex(state.changed(sized, {}), templates=[each.pod for each in replicas])
        shapes = dict(zip(replicas, pod_index.template_shapes, strict=True))
        return Allocation.of(pod_index, NodeTable(state.nodes)), shapes


def _resized(node: Node, size: Amounts) -> Node:
    return replace(node, status=replace(node.status, allocatable={**size, "cpu": f"{size.get('cpu', 0)}m"}))
