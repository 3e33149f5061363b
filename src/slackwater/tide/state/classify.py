"""Sort the pods on the pools' nodes by what a loan or a reclaim would do to them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import compress, repeat

import msgspec

from slackwater.declaration.pools import is_daemon, is_offline, offline_rank, requires
from slackwater.kube.owners import Owners
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.kube.taints import tolerates_forever
from slackwater.kube.workloads import DAEMON_SETS
from slackwater.scheduling.allocation import Batch
from slackwater.scheduling.pod_index import PodIndex, ShapeGroup
from slackwater.tide.model.pods import (
    belongs_to_node,
    deleted_by,
    is_due,
    is_evictable,
    is_expendable,
    is_exposed_by_a_loan,
    is_labelled_online,
    is_mid_batch,
    is_overdue,
    is_static,
    selects,
)
from slackwater.tide.state.node_pods import EvictionBlockers, Hold, NodePods
from slackwater.tide.state.pools import PoolState

_NO_POOL = -1
_ONLY_SUMMED = ("fixed", "expendable")
_EVICTED = ("reschedulable", "displaced")


class IndexedPods(PodIndex):
    """The pods, with shapes for those that controllers would make too."""

    def __init__(self, state: ClusterState) -> None:
        daemons = [daemon_set.pod() for daemon_set in state.all(DAEMON_SETS)]
        owners = Owners(state)
        self.owners = owners
        bound = (group for group in state.pod_groups if group.nodes[0])
        changed = [(group, new) for group in bound if (new := owners.replacement(group.example)) is not group.example]
        super().__init__(state, templates=[*daemons, *(new for _, new in changed)])
        self.daemon_shapes = self.template_shapes[: len(daemons)]
        shapes = zip(changed, self.template_shapes[len(daemons) :], strict=True)
        self.replacement_shapes = {pod.key: shape for (group, _), shape in shapes for pod in group.pods}
        """By pod, only where its replacement would be larger or have other scheduling rules."""


def classify_pods(
    pools: Sequence[PoolState], pod_index: IndexedPods, blockers: EvictionBlockers, *, now: datetime
) -> dict[str, list[Batch]]:
    """Fill in each `PoolNode.pods`. Return all those pods together, keyed by the field of `NodePods`.

    For speed, a group of identical pods is classified once for all nodes with the same `setting`. Pools with
    the same keys and guard rails share their settings.
    """
    node_pods = {each.index: NodePods() for pool in pools for each in pool.pool_nodes}
    settings: dict[tuple[PoolState, bool, bool], int] = {}
    setting_of = [_NO_POOL] * (len(pod_index.node_names) + 1)  # the last is for UNBOUND
    alike: dict[bytes, PoolState] = {}
    for pool in pools:
        example = alike.setdefault(msgspec.json.encode((pool.keys, pool.rails)), pool)
        for pool_node in pool.pool_nodes:
            pool_node.pods = node_pods[pool_node.index]
            setting = example, pool_node.was_offline, pool_node.has_offline_taint
            setting_of[pool_node.index] = settings.setdefault(setting, len(settings))
    by_code, batches = list(settings), defaultdict[str, list[Batch]](list)
    replacements = pod_index.replacement_shapes
    for group in pod_index.groups:
        for code, pods, nodes in _by_setting(group, setting_of):
            pool, was_offline, tainted = by_code[code]
            if group.shape.terminating:
                for node, pod in zip(nodes, pods, strict=True):
                    (kind,) = classify(pod, pool, was_offline=was_offline, tainted=tainted, now=now)
                    batches[kind].append((group.shape, [node]))
                    if kind != "fixed":
                        getattr(node_pods[node], kind).append(pod)
                continue
            kinds = classify(pods[0], pool, was_offline=was_offline, tainted=tainted, now=now)
            replacement = replacements.get(pods[0].key, group.shape) if replacements else group.shape
            for kind in kinds:
                batches[kind].append((group.shape, nodes))
                entries = zip(repeat(replacement), pods) if kind in _EVICTED else pods
                for node, entry in zip(nodes, entries, strict=True) if kind not in _ONLY_SUMMED else ():
                    getattr(node_pods[node], kind).append(entry)
            if "offline" in kinds and (rank := offline_rank(pods[0], pool.keys, is_lent=was_offline)) > -math.inf:
                for node in nodes:
                    node_pods[node].rank = max(node_pods[node].rank, rank)
            hold = _hold(pods[0], kinds, pool, blockers)
            if hold:
                for node, pod in zip(nodes, pods, strict=True):
                    node_pods[node].holds.append((pod, hold))
    return batches


def _by_setting(group: ShapeGroup, setting_of: Sequence[int]) -> list[tuple[int, list[Pod], list[int]]]:
    """Split the group's pods and their nodes by the nodes' settings. Leave out those outside the pools."""
    codes = [setting_of[node] for node in group.nodes]
    if codes.count(codes[0]) == len(codes):
        return [] if codes[0] == _NO_POOL else [(codes[0], group.pods, group.nodes)]
    parts = []
    for code in sorted(set(codes) - {_NO_POOL}):
        there = list(map(code.__eq__, codes))
        parts.append((code, list(compress(group.pods, there)), list(compress(group.nodes, there))))
    return parts


def classify(pod: Pod, pool: PoolState, *, was_offline: bool, tainted: bool, now: datetime) -> list[str]:
    """Name the lists of `NodePods` that the pod is in. A "fixed" pod stays through loans and reclaims."""
    keys = pool.keys
    if pod.metadata.deletion_timestamp:
        if is_offline(pod, keys) and not (belongs_to_node(pod) or is_overdue(pod, now)):
            return ["offline"]
        return ["stopping" if is_due(pod, now, within=pool.rails.reclaim_grace) else "fixed"]
    # A surged pod's replacement exists, and has taken its place among the online work.
    if is_static(pod) or is_surged(pod):
        return ["fixed"]
    kinds = ["without_toleration"] if keys.evict_offline_taint and deleted_by(keys.evict_offline_taint, pod) else []
    if is_daemon(pod):
        return ["offline"] if was_offline and requires(pod, keys.offline_label) else [*kinds, "fixed"]
    if is_offline(pod, keys):
        return ["offline", "displaced"] if deleted_by(keys.evict_online_taint, pod) and not tainted else ["offline"]
    may_stay = tolerates_forever(keys.evict_online_taint, pod.spec.tolerations)
    must_leave = not may_stay or is_labelled_online(pod) or selects(pod, keys.online_label)
    if not must_leave:
        return [*kinds, "fixed"]
    if is_mid_batch(pod):
        return [*kinds, "fixed", "displaced"]
    return [*kinds, "expendable", "reschedulable"] if is_expendable(pod) else [*kinds, "reschedulable"]


def _hold(pod: Pod, kinds: Sequence[str], pool: PoolState, blockers: EvictionBlockers) -> Hold | None:
    if is_surged(pod):
        return blockers.of_surged(pod)
    if kinds[-1] in _EVICTED:
        return blockers.of_evicted(pod, pool.rails)
    if "fixed" not in kinds:
        return None
    if is_exposed_by_a_loan(pod, pool.keys) and not is_evictable(pod, pool.rails):
        return Hold("tolerates every taint, so it would stay where batch work can preempt it", liftable=True)
    return blockers.of_daemon(pod, pool.keys, pool.rails) if is_daemon(pod) else None
