"""A member's nodes and pods as a new replica would find them once this plan is applied."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from slackwater.declaration.pools import PoolKeys
from slackwater.federation.crowds import Crowd
from slackwater.federation.members import Member
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import PREFIX
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import Taint, Toleration, tolerated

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
        self._evicting: dict[Taint, set[str]] = {}
        for old, new in zip(live, self.nodes, strict=True):
            for taint in new.spec.taints:
                if taint.effect == "NoExecute" and taint not in old.spec.taints:
                    self._evicting.setdefault(taint, set()).add(new.name)
        self._keeping: dict[tuple[Taint, ...], Collection[str]] = {}

    def staying(self, crowd: Crowd) -> list[str]:
        """The node of each pod that keeps it."""
        return crowd.on(self._nodes_that_keep(crowd.tolerations))

    def state_with(self, newcomers: Sequence[Pod]) -> ClusterState:
        nodes = [self._sized(node) for node in self.nodes]
        pods = [pod for pod in self._state.pods if pod.spec.node_name in self._nodes_that_keep(pod.spec.tolerations)]
        return ClusterState({**self._state.objects, NODES: nodes, PODS: [*pods, *newcomers]})

    def _nodes_that_keep(self, tolerations: Sequence[Toleration]) -> Collection[str]:
        fatal = tuple(taint for taint in self._evicting if not tolerated(taint, tolerations)) if self._evicting else ()
        if fatal not in self._keeping:
            self._keeping[fatal] = set(self.sizes).difference(*(self._evicting[taint] for taint in fatal))
        return self._keeping[fatal]

    def _sized(self, node: Node) -> Node:
        size = self.sizes[node.name]
        return replace(node, status=replace(node.status, allocatable={**size, "cpu": f"{size.get('cpu', 0)}m"}))


def _in_its_role(node: Node, member: Member, *, reclaiming: bool) -> Node:
    labels = node.metadata.labels
    keys = next((pool.keys for pool in member.cluster.pools if has_labels(labels, pool.node_selector)), None)
    if keys is None:
        return node
    if node.name in member.lent:
        return _on_side(node, keys, online=reclaiming)
    online, offline, tide = (
        labels.get(each.key) == each.value for each in (keys.online_label, keys.offline_label, keys.tide_label)
    )
    if offline and tide:
        return _on_side(node, keys, online=True)
    if online or offline:
        return node
    # It joins the pool, and is not lent.
    return replace(
        node, metadata=replace(node.metadata, labels=labels | {keys.online_label.key: keys.online_label.value})
    )


def _on_side(node: Node, keys: PoolKeys, *, online: bool) -> Node:
    label = keys.online_label if online else keys.offline_label
    taint = keys.evict_offline_taint if online else keys.evict_online_taint
    sides = (keys.online_label.key, keys.offline_label.key)
    own = (keys.evict_online_taint.key, keys.evict_offline_taint.key)
    labels = {key: value for key, value in node.metadata.labels.items() if key not in sides} | {label.key: label.value}
    taints = [each for each in node.spec.taints if each.key not in own and not each.key.startswith(PREFIX)]
    return replace(
        node, metadata=replace(node.metadata, labels=labels), spec=replace(node.spec, taints=(*taints, taint))
    )
