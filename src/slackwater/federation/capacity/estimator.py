"""Counts the replicas that fit in a member node by node, since cluster totals would hide fragmentation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

from msgspec.structs import replace

from slackwater.declaration.pools import is_offline
from slackwater.federation.capacity.nodes import CapacityTable
from slackwater.federation.capacity.template import OwnPods, Replica, find_own_pods
from slackwater.federation.members.member import Member
from slackwater.kube.nodes import Node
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
    """Each workload is measured against the pods that exist, not against the other workloads of the plan."""

    def __init__(
        self, members: Mapping[str, Member], replicas: Mapping[str, Replica], own_pods: OwnPods, project: Projection
    ) -> None:
        self._keys = {pool.keys for member in members.values() for pool in member.cluster.pools}
        self._for_offline = _ProjectedMembers(members, replicas, own_pods, partial(project, reclaimed=False))
        # Lent nodes are reclaimed for a pending online pod, so they count as its capacity.
        reclaimed = _ProjectedMembers(members, replicas, own_pods, partial(project, reclaimed=True))
        self._for_online = reclaimed if self._keys else self._for_offline

    def of(self, replica: Replica) -> "ReplicaEstimator":
        offline = any(is_offline(replica.pod, keys) for keys in self._keys)
        return ReplicaEstimator(self._for_offline if offline else self._for_online, replica)


class ReplicaEstimator:
    """One workload's capacity. It tries the cheapest answer first: its own pods, then arrays, then a simulation."""

    def __init__(self, members: "_ProjectedMembers", replica: Replica) -> None:
        self._members, self._replica = members, replica
        self._simulated: dict[str, tuple[int, int]] = {}

    def count(self, member: str, enough: int) -> int:
        """Return how many replicas fit, including those that already run. Counting may stop at `enough`."""
        held = len(self._held.get(member, ()))
        if held >= enough:
            return held
        if not self._replica.needs_simulation:
            return held + self._spare[member]
        wanted = min(self._spare[member], enough - held)
        tried, placed = self._simulated.get(member, (0, 0))
        if tried == placed < wanted:
            _, placed = self._simulated[member] = wanted, self._members.simulate(member, self._replica, wanted)
        return held + placed

    @cached_property
    def _held(self) -> dict[str, list[str]]:
        """By member, the node of each of the workload's own pods."""
        return {
            member: [
                node
                for group in groups
                if not group.example.metadata.deletion_timestamp
                for node in group.on(self._members.sizes[member])
            ]
            for member, groups in self._members.own_pods[self._replica.workload.key].items()
        }

    @cached_property
    def _spare(self) -> dict[str, int]:
        return self._members.capacity.spare(self._replica, self._held)


@dataclass
class _ProjectedMembers:
    """The reachable members as the plan leaves them. Each part is built on first use."""

    members: Mapping[str, Member]
    replicas: Mapping[str, Replica]
    live_pods: OwnPods
    project: Callable[[str], ClusterState]

    def __post_init__(self) -> None:
        self.sizes = {name: member.summary.sizes for name, member in self.members.items() if member.summary}
        self._allocations: dict[str, tuple[Allocation, dict[str, Shape]]] = {}

    @cached_property
    def states(self) -> dict[str, ClusterState]:
        return {name: self.project(name) for name in self.sizes}

    @cached_property
    def own_pods(self) -> OwnPods:
        moved = any(state.pod_groups is not self.members[name].state.pod_groups for name, state in self.states.items())
        return find_own_pods(self.replicas, self.states) if moved else self.live_pods

    @cached_property
    def capacity(self) -> CapacityTable:
        return CapacityTable(self.states, self.sizes)

    def simulate(self, member: str, replica: Replica, replicas: int) -> int:
        """Return how many of the replicas the scheduler would place."""
        if member not in self._allocations:
            self._allocations[member] = self._allocate(member)
        allocation, shapes = self._allocations[member]
        targets = place(allocation.copy(), shapes[replica.workload.key], [UNBOUND] * replicas)
        return sum(target != NOWHERE for target in targets)

    def _allocate(self, member: str) -> tuple[Allocation, dict[str, Shape]]:
        state, sizes = self.states[member], self.sizes[member]
        sized = {node.name: _resized(node, sizes.get(node.name, {"pods": 0})) for node in state.nodes}
        pods = {
            key: each.pod for key, each in self.replicas.items() if each.needs_simulation and each.may_go_to(member)
        }
        pod_index = PodIndex(state.changed(sized, {}), templates=list(pods.values()))
        return Allocation.of(pod_index, NodeTable(state.nodes)), dict(zip(pods, pod_index.template_shapes, strict=True))


def _resized(node: Node, size: Amounts) -> Node:
    return replace(node, status=replace(node.status, allocatable={**size, "cpu": f"{size.get('cpu', 0)}m"}))
