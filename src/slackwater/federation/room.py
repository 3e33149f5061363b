"""How many replicas a member's nodes can really hold. Totals would hide fragmentation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from slackwater.declaration.pools import TIDE, PoolKeys
from slackwater.federation.members import Member
from slackwater.federation.summary import total_requests
from slackwater.kube.nodes import Node
from slackwater.kube.objects import PREFIX
from slackwater.kube.pods import Pod
from slackwater.kube.quantity import Amounts
from slackwater.kube.requests import effective_requests
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerated


@dataclass(frozen=True)
class _Space:
    node: Node
    free: Amounts


class Rooms:
    def __init__(self, members: Mapping[str, Member]) -> None:
        self._members = members
        self._spaces: dict[tuple[str, bool], list[_Space]] = {}

    def count(self, member: str, pod: Pod, *, own: Sequence[Pod], enough: int) -> int:
        online = pod.metadata.labels.get(f"{TIDE}pod-type") == "online"
        if (member, online) not in self._spaces:
            self._spaces[member, online] = list(_spaces(self._members[member], online=online))
        requests = effective_requests(pod.spec) | {"pods": 1}
        held = sum(1 for each in own if each.spec.node_name and not each.metadata.deletion_timestamp)
        for space in self._spaces[member, online]:
            if held >= enough:
                break
            if _admits(space.node, pod):
                held += max(0, min(space.free.get(resource, 0) // amount for resource, amount in requests.items()))
        return held


def _admits(node: Node, pod: Pod) -> bool:
    affinity = pod.spec.affinity and pod.spec.affinity.node_affinity
    required = affinity and affinity.required_during_scheduling_ignored_during_execution
    return (
        has_labels(node.metadata.labels, pod.spec.node_selector)
        and (not required or required.matches(node.name, node.metadata.labels))
        and all(tolerated(taint, pod.spec.tolerations) for taint in node.spec.taints if taint.repels)
    )


def _spaces(member: Member, *, online: bool) -> Iterator[_Space]:
    state, summary = member.state, member.summary
    if not isinstance(state, ClusterState) or summary is None:
        return
    for live in state.nodes:
        if live.name in summary.nodes:
            node = _as_planned(live, member, online=online)
            added = [taint for taint in node.spec.taints if taint not in live.spec.taints]
            pods = [pod for pod in state.pods_on(live.name) if all(tolerated(t, pod.spec.tolerations) for t in added)]
            used = total_requests(pods) | {"pods": len(pods)}
            size = {"pods": 110} | summary.nodes[live.name]
            yield _Space(node, {resource: amount - used.get(resource, 0) for resource, amount in size.items()})


def _as_planned(node: Node, member: Member, *, online: bool) -> Node:
    labels = node.metadata.labels
    pool = next((pool for pool in member.cluster.pools if has_labels(labels, pool.node_selector)), None)
    if pool is None:
        return node
    keys = pool.keys
    if node.name in member.lent:
        return _on_side(node, keys, online=online)
    offline = labels.get(keys.offline_label.key) == keys.offline_label.value
    if offline and labels.get(keys.tide_label.key) == keys.tide_label.value:
        return _on_side(node, keys, online=True)
    return node


def _on_side(node: Node, keys: PoolKeys, *, online: bool) -> Node:
    label, taint = (
        (keys.online_label, keys.evict_offline_taint) if online else (keys.offline_label, keys.evict_online_taint)
    )
    sides = (keys.online_label.key, keys.offline_label.key)
    own = (keys.evict_online_taint.key, keys.evict_offline_taint.key)
    labels = {key: value for key, value in node.metadata.labels.items() if key not in sides} | {label.key: label.value}
    taints = [each for each in node.spec.taints if each.key not in own and not each.key.startswith(PREFIX)]
    replace = msgspec.structs.replace
    return replace(
        node, metadata=replace(node.metadata, labels=labels), spec=replace(node.spec, taints=(*taints, taint))
    )
