"""Sort the pods on the pools' nodes by what a loan or a reclaim would do to them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import compress, repeat

import numpy as np

from slackwater.declaration.pools import is_daemon, is_offline, requires
from slackwater.kube.pods import Pod
from slackwater.kube.taints import tolerates_forever
from slackwater.scheduling.allocation import Batch
from slackwater.scheduling.pod_index import PodIndex
from slackwater.tide.model.pods import (
    belongs_to_node,
    deleted_by,
    is_due,
    is_labelled_online,
    is_overdue,
    is_static,
    selects,
)
from slackwater.tide.state.node_pods import EvictionBlockers, Hold, NodePods
from slackwater.tide.state.pools import PoolState


def classify_pods(
    pools: Sequence[PoolState], pod_index: PodIndex, blockers: EvictionBlockers, *, now: datetime
) -> dict[str, list[Batch]]:
    """Fill in each `PoolNode.pods`. Return all those pods together, keyed by the field of `NodePods`.

    For speed, a group of identical pods is classified once for all nodes with the same `setting`.
    """
    node_pods = {each.index: NodePods() for pool in pools for each in pool.pool_nodes}
    settings: dict[tuple[PoolState, bool, bool], int] = {}
    setting_of = np.full(len(pod_index.node_names) + 1, -1)  # the last is for UNBOUND
    for pool in pools:
        for pool_node in pool.pool_nodes:
            pool_node.pods = node_pods[pool_node.index]
            setting = pool, pool_node.was_offline, pool.keys.evict_online_taint in pool_node.node.spec.taints
            setting_of[pool_node.index] = settings.setdefault(setting, len(settings))
    by_code, batches = list(settings), defaultdict[str, list[Batch]](list)
    for group in pod_index.groups:
        codes = setting_of[group.nodes].tolist()
        for code in sorted(set(codes) - {-1}):
            there = list(map(code.__eq__, codes))
            pods, nodes = list(compress(group.pods, there)), list(compress(group.nodes, there))
            pool, was_offline, tainted = by_code[code]
            if group.shape.terminating:
                for node, pod in zip(nodes, pods, strict=True):
                    batches[kind := _classify_terminating(pod, pool, now)].append((group.shape, [node]))
                    getattr(node_pods[node], kind).append((group.shape, pod))
                continue
            kinds, hold = _classify(pods[0], blockers, pool, was_offline=was_offline, tainted=tainted)
            for kind in kinds:
                batches[kind].append((group.shape, nodes))
                for node, shaped_pod in zip(nodes, zip(repeat(group.shape), pods), strict=True):
                    getattr(node_pods[node], kind).append(shaped_pod)
            if hold:
                for node, pod in zip(nodes, pods, strict=True):
                    node_pods[node].holds.append((pod, hold))
    return batches


def _classify_terminating(pod: Pod, pool: PoolState, now: datetime) -> str:
    if is_offline(pod, pool.keys) and not (belongs_to_node(pod) or is_overdue(pod, now)):
        return "offline"
    return "stopping" if is_due(pod, now, within=pool.rails.reclaim_grace) else "fixed"


def _classify(
    pod: Pod, blockers: EvictionBlockers, pool: PoolState, *, was_offline: bool, tainted: bool
) -> tuple[list[str], Hold | None]:
    """The lists of `NodePods` that the pod is in, and why it holds its node."""
    keys, rails = pool.keys, pool.rails
    if is_static(pod):
        return ["fixed"], None
    if is_daemon(pod) and was_offline and requires(pod, keys.offline_label):
        return ["offline"], None
    if is_offline(pod, keys) and not is_daemon(pod):
        if deleted_by(keys.evict_online_taint, pod) and not tainted:
            return ["offline", "displaced"], blockers.of_evicted(pod, rails)
        return ["offline"], None
    kinds = ["without_toleration"] if keys.evict_offline_taint and deleted_by(keys.evict_offline_taint, pod) else []
    if is_daemon(pod):
        return [*kinds, "fixed"], blockers.of_daemon(pod, keys, rails)
    may_stay = tolerates_forever(keys.evict_online_taint, pod.spec.tolerations)
    if not may_stay or is_labelled_online(pod) or selects(pod, keys.online_label):
        return [*kinds, "reschedulable"], blockers.of_evicted(pod, rails)
    return [*kinds, "fixed"], None
