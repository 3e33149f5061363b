"""How many replicas a member's nodes can really hold. Totals would hide fragmentation."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from slackwater.declaration.pools import TIDE
from slackwater.federation.members import Member
from slackwater.federation.planned_nodes import planned_nodes
from slackwater.federation.replica import Replica
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.scheduling import NOWHERE, Census, Layout, NodeTable, place
from slackwater.scheduling.arrays import Numbers
from slackwater.scheduling.census import UNBOUND


class Rooms:
    """Each workload is measured against the pods that exist, not against the other workloads of the plan."""

    def __init__(self, members: Mapping[str, Member], replicas: Iterable[Replica]) -> None:
        self._members = members
        self._entangled = [replica for replica in replicas if replica.entangled]
        self._floors: dict[tuple[str, bool], _Floor] = {}

    def count(self, member: str, replica: Replica, *, own: Sequence[Pod], enough: int) -> int:
        """Those of `own` that have a node are included. It may stop counting at `enough`."""
        online = replica.pod.metadata.labels.get(f"{TIDE}pod-type") == "online"
        reclaiming = online and bool(self._members[member].lent)
        if (member, reclaiming) not in self._floors:
            expected = [each for each in self._entangled if each.may_go_to(member)]
            self._floors[member, reclaiming] = _Floor(self._members[member], expected, reclaiming=reclaiming)
        floor = self._floors[member, reclaiming]
        held = [pod for pod in own if floor.holds(pod)]
        return len(held) + (floor.spare(replica, held, enough=enough - len(held)) if len(held) < enough else 0)


class _Floor:
    """One member's nodes. Only entangled replicas join its census, which would otherwise grow with every workload."""

    def __init__(self, member: Member, entangled: Sequence[Replica], *, reclaiming: bool) -> None:
        state, summary = member.state, member.summary
        assert isinstance(state, ClusterState), "an unreachable member has no room to count"
        assert summary is not None
        nodes, pods = planned_nodes(member, state, summary.sizes, reclaiming=reclaiming)
        self._staying = {id(pod) for pod in pods}
        census = Census(ClusterState({**state.objects, NODES: nodes, PODS: [*pods, *(each.pod for each in entangled)]}))
        self._layout = Layout.of(census, NodeTable(nodes))
        self._rows = {resource: row for row, resource in enumerate(census.resources)}
        unbound = (family for family in census.families if family.nodes[0] == UNBOUND)
        self._shapes = {pod.key: family.shape for family in unbound for pod in family.pods}
        self._by_size: dict[bytes, Numbers] = {}

    def holds(self, pod: Pod) -> bool:
        return id(pod) in self._staying and not pod.metadata.deletion_timestamp

    def spare(self, replica: Replica, held: Sequence[Pod], *, enough: int) -> int:
        if replica.size not in self._by_size:
            self._by_size[replica.size] = self._on_each_node(replica)
        on_each_node, layout = self._by_size[replica.size], self._layout
        if replica.entangled:
            arrivals = [UNBOUND] * min(int(on_each_node.sum()), enough)
            return sum(target != NOWHERE for target in place(layout.copy(), self._shapes[replica.pod.key], arrivals))
        if replica.one_per:
            # Domain 0 is the nodes that lack the label, where the rule does not hold.
            domains = layout.nodes.domains(replica.one_per).codes
            taken = {0, *(domains[layout.census.node_index[pod.spec.node_name]] for pod in held)}
            return len(set(domains[on_each_node > 0].tolist()) - taken) + int(on_each_node[domains == 0].sum())
        return int(on_each_node.sum())

    def _on_each_node(self, replica: Replica) -> Numbers:
        requests = replica.shape.requests
        if not requests.keys() <= self._rows.keys():
            return np.zeros(self._layout.nodes.size)
        free = self._layout.free[[self._rows[resource] for resource in requests]]
        fitting = (free // np.array(list(requests.values()), dtype=np.float64)[:, None]).min(axis=0)
        return np.where(self._layout.open_to(replica.shape) & (fitting > 0), fitting, 0)
