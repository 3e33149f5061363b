"""A member's nodes and pods as a new replica would find them once this plan is applied."""

from msgspec.structs import replace

from slackwater.declaration.pools import PoolKeys
from slackwater.federation.members import Member
from slackwater.kube.nodes import Node
from slackwater.kube.objects import PREFIX
from slackwater.kube.pods import Pod
from slackwater.kube.quantity import Amounts, Quantities
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerated

_KUBELET_MAX_PODS = 110


def planned_nodes(
    member: Member, state: ClusterState, sizes: dict[str, Amounts], *, reclaiming: bool
) -> tuple[list[Node], list[Pod]]:
    """With `reclaiming`, lent nodes are shown as reclaimed: an online pod that waits brings that about."""
    nodes: list[Node] = []
    pods: list[Pod] = []
    for live in (node for node in state.nodes if node.name in sizes):
        node = _in_its_role(live, member, reclaiming=reclaiming)
        nodes.append(replace(node, status=replace(node.status, allocatable=_quantities(sizes[node.name]))))
        evicting = [
            taint for taint in node.spec.taints if taint.effect == "NoExecute" and taint not in live.spec.taints
        ]
        pods += (
            (pod for pod in state.pods_on(node.name) if all(tolerated(each, pod.spec.tolerations) for each in evicting))
            if evicting
            else state.pods_on(node.name)
        )
    return nodes, pods


def _quantities(size: Amounts) -> Quantities:
    return {"pods": _KUBELET_MAX_PODS, **size, "cpu": f"{size.get('cpu', 0)}m"}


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
