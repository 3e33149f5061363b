"""How many replicas a member's nodes can really hold. Totals would hide fragmentation."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from slackwater.declaration.pools import is_offline
from slackwater.federation.capacity.nodes import CapacityTable, PlannedNodes
from slackwater.federation.capacity.template import Replica
from slackwater.federation.members.member import Crowd, Member
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.pod_index import UNBOUND, PodIndex
from slackwater.scheduling.shapes import Shape


class Estimators:
    """Each workload is measured against the pods that exist, not against the other workloads of the plan."""

    def __init__(self, members: Mapping[str, Member], replicas: Iterable[Replica]) -> None:
        entangled = [replica for replica in replicas if replica.entangled]
        self._as_planned = _Outlook(members, entangled, reclaiming=False)
        self._keys = {pool.keys for member in members.values() for pool in member.cluster.pools}
        lending = any(member.lent for member in members.values())
        self._reclaimed = _Outlook(members, entangled, reclaiming=True) if lending else self._as_planned

    def of(self, replica: Replica, own: Mapping[str, Sequence[Crowd]]) -> "ReplicaEstimator":
        online = not any(is_offline(replica.pod, keys) for keys in self._keys)
        return ReplicaEstimator(self._reclaimed if online else self._as_planned, replica, own)


class ReplicaEstimator:
    """One workload's room. The cheaper answers are tried first: its own pods, then arrays, then a simulation."""

    def __init__(self, outlook: "_Outlook", replica: Replica, own: Mapping[str, Sequence[Crowd]]) -> None:
        self._outlook, self._replica, self._own = outlook, replica, own
        self._simulated: dict[str, tuple[int, int]] = {}

    def count(self, member: str, enough: int) -> int:
        """Its own pods that keep their node are included. It may stop counting at `enough`."""
        held = len(self._held.get(member, ()))
        if held >= enough:
            return held
        if not self._replica.entangled:
            return held + self._spare[member]
        wanted = min(self._spare[member], enough - held)
        tried, placed = self._simulated.get(member, (0, 0))
        if tried == placed < wanted:
            _, placed = self._simulated[member] = wanted, self._outlook.simulate(member, self._replica, wanted)
        return held + placed

    @cached_property
    def _held(self) -> dict[str, list[str]]:
        planned = self._outlook.members if self._own else {}
        return {
            member: [node for crowd in crowds if not crowd.terminating for node in planned[member].staying(crowd)]
            for member, crowds in self._own.items()
        }

    @cached_property
    def _spare(self) -> dict[str, int]:
        return self._outlook.capacity.spare(self._replica, self._held)


class _Outlook:
    """The readable members as a new replica would find them. Each part is built when it is first asked for."""

    def __init__(self, members: Mapping[str, Member], entangled: Sequence[Replica], *, reclaiming: bool) -> None:
        self._declared, self._entangled, self._reclaiming = members, entangled, reclaiming
        self._allocations: dict[str, tuple[Allocation, dict[str, Shape]]] = {}

    @cached_property
    def members(self) -> dict[str, PlannedNodes]:
        readable = ((name, member) for name, member in self._declared.items() if member.summary)
        return {name: PlannedNodes(member, reclaiming=self._reclaiming) for name, member in readable}

    @cached_property
    def capacity(self) -> CapacityTable:
        return CapacityTable(self.members)

    def simulate(self, member: str, replica: Replica, replicas: int) -> int:
        """How many of them the scheduler would place."""
        if member not in self._allocations:
            state = self.members[member].state_with([each.pod for each in self._entangled if each.may_go_to(member)])
            pod_index = PodIndex(state)
            unbound = (group for group in pod_index.groups if group.nodes[0] == UNBOUND)
            shapes = {pod.key: group.shape for group in unbound for pod in group.pods}
            self._allocations[member] = Allocation.of(pod_index, NodeTable(state.nodes)), shapes
        allocation, shapes = self._allocations[member]
        return sum(
            target != NOWHERE for target in place(allocation.copy(), shapes[replica.pod.key], [UNBOUND] * replicas)
        )
