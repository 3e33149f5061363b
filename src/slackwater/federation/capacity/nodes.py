"""The nodes of all members in one table, so that one pass over arrays counts a workload's capacity in each."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from slackwater.federation.capacity.template import Replica
from slackwater.kube.pod_groups import PodGroup
from slackwater.kube.quantity import Amounts
from slackwater.kube.state import ClusterState
from slackwater.scheduling.arrays import Codes, Numbers, sum_by
from slackwater.scheduling.node_filters import Domains, NodeTable
from slackwater.scheduling.spread import SpreadPredicate, eligible_nodes


class CapacityTable:
    def __init__(self, members: Mapping[str, ClusterState], sizes: Mapping[str, Mapping[str, Amounts]]) -> None:
        self._names = list(members)
        self._order = {name: index for index, name in enumerate(members)}
        nodes = [node for state in members.values() for node in state.nodes]
        self._table = NodeTable(nodes)
        self._member = np.repeat(np.arange(len(members)), [len(state.nodes) for state in members.values()])
        position = iter(range(self._table.size))
        self._index = {name: {node.name: next(position) for node in state.nodes} for name, state in members.items()}
        self._sizes = [
            sizes[name].get(node.name, {"pods": 0}) for name, state in members.items() for node in state.nodes
        ]
        groups = [(name, group) for name, state in members.items() for group in state.pod_groups]
        bound = [(name, group.on(self._index[name])) for name, group in groups]
        self._requests = [group.requests for _, group in groups]
        self._group_of_pod = np.repeat(np.arange(len(bound)), [len(on) for _, on in bound])
        self._node_of_pod = self._positions(bound)
        pods = sum_by(self._node_of_pod, self._table.size)
        self._free = {"pods": np.array([size["pods"] for size in self._sizes], dtype=np.float64) - pods}
        self._domains: dict[str, Domains] = {}

    def spare(
        self,
        replica: Replica,
        held: Mapping[str, Sequence[str]],
        *,
        leaving: Mapping[str, Sequence[PodGroup]] | None = None,
    ) -> dict[str, int]:
        """Return how many more replicas each member can take. `held` has the node of each replica that already runs.

        The room of the `leaving` pods counts as free. If the replica needs a simulation, this is only an upper bound.
        """
        room = self._on_each_node(replica, leaving)
        if spread := replica.spread:
            domains = self._domains_of(spread.topology_key)
            eligible = eligible_nodes(spread, replica.shape, self._table)
            predicate = SpreadPredicate(spread, replica.shape, domains, self._count(held), eligible=eligible)
            totals = domains.by_cluster(predicate.capacity(room))
        elif replica.one_per:
            domains = self._domains_of(replica.one_per)
            room = domains.total(room)
            # Anti-affinity does not limit the nodes that lack the label.
            unlimited = room[domains.unlabelled]
            is_free = (room > 0) & (domains.total(self._count(held)) == 0)
            is_free[domains.unlabelled] = False
            totals = domains.by_cluster(is_free) + unlimited
        else:
            totals = sum_by(self._member, len(self._names), room)
        return dict(zip(self._names, map(int, totals.tolist()), strict=True))

    def plenty(self, replica: Replica) -> dict[str, float]:
        """Return each member's free resources in units of the replica's requests, on the nodes that it fits."""
        shares = [self._free_of(name) / amount for name, amount in (replica.requests or {"cpu": 1}).items()]
        usable = np.where(self._on_each_node(replica) > 0, np.minimum.reduce(shares), 0)
        return dict(zip(self._names, sum_by(self._member, len(self._names), usable).tolist(), strict=True))

    def take(self, replica: Replica, counts: Mapping[str, int]) -> None:
        """Put so many replicas in each member, on the first nodes that have room. The rest take none."""
        room = self._on_each_node(replica)
        if replica.one_per or replica.shape.host_ports:
            room = np.minimum(room, 1)
        wanted = np.zeros(len(self._names))
        wanted[[self._order[member] for member in counts]] = list(counts.values())
        totals = sum_by(self._member, len(self._names), room)
        # The room on the same member's earlier nodes.
        earlier = room.cumsum() - room - (totals.cumsum() - totals)[self._member]
        taken = np.clip(wanted[self._member] - earlier, 0, room)
        for resource, amount in replica.shape.requests.items():
            self._free[resource] = self._free_of(resource) - taken * amount

    def _count(self, pods: Mapping[str, Sequence[str]]) -> Numbers:
        return sum_by(self._positions(pods.items()), self._table.size)

    def _on_each_node(self, replica: Replica, leaving: Mapping[str, Sequence[PodGroup]] | None = None) -> Numbers:
        free = {resource: self._free_of(resource) for resource in replica.shape.requests}
        if leaving:
            groups = [(member, group) for member, each in leaving.items() for group in each]
            bound = [(member, group.on(self._index[member])) for member, group in groups]
            nodes, counts = self._positions(bound), [len(on) for _, on in bound]
            for resource in free:
                asked = [1 if resource == "pods" else group.requests.get(resource, 0) for _, group in groups]
                free[resource] = free[resource] + sum_by(
                    nodes, self._table.size, np.repeat(np.array(asked, float), counts)
                )
        fitting = np.floor(np.minimum.reduce([free[name] / amount for name, amount in replica.shape.requests.items()]))
        return np.where(self._table.filter_result(replica.shape).admitted & (fitting > 0), fitting, 0)

    def _free_of(self, resource: str) -> Numbers:
        if resource not in self._free:
            sizes, asked = (
                np.array([each.get(resource, 0) for each in figures], dtype=np.float64)
                for figures in (self._sizes, self._requests)
            )
            self._free[resource] = sizes - sum_by(self._node_of_pod, self._table.size, asked[self._group_of_pod])
        return self._free[resource]

    def _domains_of(self, key: str) -> Domains:
        if key not in self._domains:
            self._domains[key] = self._table.domains(key).split(self._member, len(self._names))
        return self._domains[key]

    def _positions(self, nodes: Iterable[tuple[str, Sequence[str]]]) -> Codes:
        found: list[int] = []
        for member, names in nodes:
            found += map(self._index[member].__getitem__, names)
        return np.array(found, dtype=np.intp)
