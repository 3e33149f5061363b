"""The nodes of all members side by side, so that one pass over arrays counts a replica's room in every member."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.federation.capacity.template import Replica
from slackwater.kube.pods import SpreadConstraint
from slackwater.kube.quantity import Amounts
from slackwater.kube.state import ClusterState
from slackwater.scheduling.arrays import Codes, Mask, Numbers, sum_by
from slackwater.scheduling.node_filters import NodeTable


@dataclass(frozen=True)
class _Domains:
    """A topology key's domains. Two members' zones of one name are two domains."""

    of_node: Codes
    member: Codes
    labelled: Mask
    """False for a member's nodes that lack the label."""

    def total(self, by_node: Numbers) -> Numbers:
        return sum_by(self.of_node, len(self.member), by_node)


class CapacityTable:
    def __init__(self, members: Mapping[str, ClusterState], sizes: Mapping[str, Mapping[str, Amounts]]) -> None:
        self._names = list(members)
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
        self._domains: dict[str, _Domains] = {}

    def spare(self, replica: Replica, held: Mapping[str, Sequence[str]]) -> dict[str, int]:
        """How many more replicas each member can take, beside those `held` on its nodes.

        For an entangled replica it is only an upper bound.
        """
        room = self._on_each_node(replica)
        member, key = self._member, replica.one_per or (replica.spread and replica.spread.topology_key)
        if key:
            domains = self._domains_of(key)
            present = sum_by(self._positions(list(held.items())), self._table.size)
            member, room = domains.member, domains.total(room)
            if replica.spread:
                selected = self._table.filter_result(replica.shape).selected
                room = self._within_skew(replica.spread, domains, room, present, selected)
            else:
                room = np.where(domains.labelled, (room > 0) & (domains.total(present) == 0), room)
        return dict(zip(self._names, map(int, sum_by(member, len(self._names), room).tolist()), strict=True))

    def _within_skew(
        self, spread: SpreadConstraint, domains: _Domains, room: Numbers, present: Numbers, selected: Mask
    ) -> Numbers:
        """Every domain fills until it is `maxSkew` ahead of the one that can hold the fewest."""
        eligible = domains.labelled & (domains.total(selected.astype(np.float64)) > 0)
        has = domains.total(present * selected)
        fewest = np.full(len(self._names), np.inf)
        np.minimum.at(fewest, domains.member[eligible], (has + room)[eligible])
        fewest[sum_by(domains.member[eligible], len(self._names)) < (spread.min_domains or 1)] = 0
        return np.where(eligible, np.clip(fewest[domains.member] + spread.max_skew - has, 0, room), 0)

    def _on_each_node(self, replica: Replica) -> Numbers:
        shares = [self._free_of(resource) / amount for resource, amount in replica.shape.requests.items()]
        fitting = np.floor(np.minimum.reduce(shares))
        return np.where(self._table.filter_result(replica.shape).admitted & (fitting > 0), fitting, 0)

    def _free_of(self, resource: str) -> Numbers:
        if resource not in self._free:
            sizes, asked = (
                np.array([each.get(resource, 0) for each in figures], dtype=np.float64)
                for figures in (self._sizes, self._requests)
            )
            self._free[resource] = sizes - sum_by(self._node_of_pod, self._table.size, asked[self._group_of_pod])
        return self._free[resource]

    def _domains_of(self, key: str) -> _Domains:
        if key not in self._domains:
            plain = self._table.domains(key)
            pairs, of_node = np.unique(self._member * len(plain.values) + plain.codes, return_inverse=True)
            member, code = np.divmod(pairs, len(plain.values))
            self._domains[key] = _Domains(of_node, member, code > 0)
        return self._domains[key]

    def _positions(self, nodes: Sequence[tuple[str, Sequence[str]]]) -> Codes:
        found: list[int] = []
        for member, names in nodes:
            found += map(self._index[member].__getitem__, names)
        return np.array(found, dtype=np.intp)
