"""A member's nodes and pods as a new replica would find them once this plan is applied.

The nodes of all members side by side, so that one pass over arrays counts a replica's room in every member.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from slackwater.declaration.pools import PoolKeys, is_daemon, is_offline
from slackwater.federation.capacity.template import Replica
from slackwater.federation.members.member import Crowd, Member
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import PREFIX
from slackwater.kube.pods import PODS, Pod, SpreadConstraint
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerated
from slackwater.scheduling.arrays import Codes, Mask, Numbers, sum_by
from slackwater.scheduling.node_filters import NodeTable

_KUBELET_MAX_PODS = 110


class PlannedNodes:
    """With `reclaiming`, lent nodes are shown as reclaimed: an online pod that waits brings that about."""

    def __init__(self, member: Member, *, reclaiming: bool) -> None:
        assert isinstance(member.state, ClusterState), "an unreachable member has no room to count"
        assert member.summary is not None
        self._state, self.crowds = member.state, member.summary.crowds
        self.sizes = {node: {"pods": _KUBELET_MAX_PODS} | size for node, size in member.summary.sizes.items()}
        live = [node for node in self._state.nodes if node.name in self.sizes]
        self.nodes = [_in_its_role(node, member, reclaiming=reclaiming) for node in live]
        self._switched: dict[tuple[PoolKeys, bool], set[str]] = {}
        """The nodes that change sides, by their pool's keys and whether they come online."""
        for old, new in zip(live, self.nodes, strict=True):
            if old is not new and (keys := _keys_of(old, member)) and _is_lent(old, keys) != _is_lent(new, keys):
                self._switched.setdefault((keys, _is_lent(old, keys)), set()).add(new.name)
        self._keeping: dict[tuple[tuple[PoolKeys, bool], ...], Collection[str]] = {}

    def staying(self, crowd: Crowd) -> list[str]:
        """The node of each pod that keeps it."""
        return crowd.on(self._nodes_that_keep(crowd.example))

    def state_with(self, newcomers: Sequence[Pod]) -> ClusterState:
        nodes = [self._sized(node) for node in self.nodes]
        pods = [pod for pod in self._state.pods if pod.spec.node_name in self._nodes_that_keep(pod)]
        return ClusterState({**self._state.objects, NODES: nodes, PODS: [*pods, *newcomers]})

    def _nodes_that_keep(self, pod: Pod) -> Collection[str]:
        fatal = tuple((keys, online) for keys, online in self._switched if _loses(pod, keys, online=online))
        if fatal not in self._keeping:
            self._keeping[fatal] = set(self.sizes).difference(*(self._switched[switch] for switch in fatal))
        return self._keeping[fatal]

    def _sized(self, node: Node) -> Node:
        size = self.sizes[node.name]
        return replace(node, status=replace(node.status, allocatable={**size, "cpu": f"{size.get('cpu', 0)}m"}))


def _loses(pod: Pod, keys: PoolKeys, *, online: bool) -> bool:
    """Whether a node that goes to that side loses the pod."""
    if online:
        return is_offline(pod, keys)
    return not (is_offline(pod, keys) or is_daemon(pod) or tolerated(keys.evict_online_taint, pod.spec.tolerations))


def _keys_of(node: Node, member: Member) -> PoolKeys | None:
    pools = member.cluster.pools
    return next((pool.keys for pool in pools if has_labels(node.metadata.labels, pool.node_selector)), None)


def _is_lent(node: Node, keys: PoolKeys) -> bool:
    return node.metadata.labels.get(keys.offline_label.key) == keys.offline_label.value


def _in_its_role(node: Node, member: Member, *, reclaiming: bool) -> Node:
    labels, keys = node.metadata.labels, _keys_of(node, member)
    if keys is None:
        return node
    if node.name in member.lent:
        return _on_side(node, keys, online=reclaiming)
    online, offline, tide = (
        labels.get(each.key) == each.value for each in (keys.online_label, keys.offline_label, keys.tide_label)
    )
    if offline and tide:
        return _on_side(node, keys, online=True)
    if offline:
        return _on_side(node, keys, online=False)
    if online:
        # The plan takes off a taint that Katalyst's controller left.
        is_stale = not keys.evict_offline_taint and any(each.key == keys.online_taint_key for each in node.spec.taints)
        return _on_side(node, keys, online=True) if is_stale else node
    # It joins the pool, and is not lent.
    return replace(
        node, metadata=replace(node.metadata, labels=labels | {keys.online_label.key: keys.online_label.value})
    )


def _on_side(node: Node, keys: PoolKeys, *, online: bool) -> Node:
    label = keys.online_label if online else keys.offline_label
    taint = keys.evict_offline_taint if online else keys.evict_online_taint
    sides = (keys.online_label.key, keys.offline_label.key)
    labels = {key: value for key, value in node.metadata.labels.items() if key not in sides} | {label.key: label.value}
    taints = [each for each in node.spec.taints if each.key not in keys.taint_keys and not each.key.startswith(PREFIX)]
    return replace(
        node,
        metadata=replace(node.metadata, labels=labels),
        spec=replace(node.spec, taints=(*taints, *filter(None, [taint]))),
    )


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
    def __init__(self, members: Mapping[str, PlannedNodes]) -> None:
        self._names = list(members)
        self._table = NodeTable([node for each in members.values() for node in each.nodes])
        self._member = np.repeat(np.arange(len(members)), [len(each.nodes) for each in members.values()])
        position = iter(range(self._table.size))
        self._index = {name: {node.name: next(position) for node in each.nodes} for name, each in members.items()}
        self._sizes = [each.sizes[node.name] for each in members.values() for node in each.nodes]
        staying = [(name, crowd, each.staying(crowd)) for name, each in members.items() for crowd in each.crowds]
        self._requests = [crowd.requests for _, crowd, _ in staying]
        self._crowd_of_pod = np.repeat(np.arange(len(staying)), [len(nodes) for _, _, nodes in staying])
        self._node_of_pod = self._positions([(name, nodes) for name, _, nodes in staying])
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
            self._free[resource] = sizes - sum_by(self._node_of_pod, self._table.size, asked[self._crowd_of_pod])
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
