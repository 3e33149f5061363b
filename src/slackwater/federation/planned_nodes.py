"""A member's nodes and pods as a new replica would find them once this plan is applied."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from slackwater.declaration.pools import PoolKeys
from slackwater.declaration.sides import is_daemon, is_offline
from slackwater.federation.crowds import Crowd
from slackwater.federation.members import Member
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import PREFIX
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerated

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
