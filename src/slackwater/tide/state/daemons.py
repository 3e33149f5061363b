"""Finds the nodes that lack a DaemonSet's pod. Unless it tolerates their taint, lent nodes go on lacking it."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from slackwater.declaration.pools import is_daemon
from slackwater.kube.objects import Condition, Owner
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerated
from slackwater.kube.workloads import DAEMON_SETS, DaemonSet
from slackwater.scheduling.allocation import Allocation, Batch
from slackwater.scheduling.arrays import Mask, mask_of
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.pod_index import UNBOUND, ShapeGroup
from slackwater.tide.model.marks import FENCE
from slackwater.tide.model.pods import is_evictable, nodes_named_by
from slackwater.tide.state.classify import IndexedPods
from slackwater.tide.state.node_pods import Hold
from slackwater.tide.state.pools import PoolNode
from slackwater.tide.tolerations import toleration

_TIME_TO_START = timedelta(minutes=10)


class Daemons:
    def __init__(self, state: ClusterState, pod_index: IndexedPods) -> None:
        self._pod_index = pod_index
        self._size = len(state.nodes)
        shaped = zip(state.all(DAEMON_SETS), pod_index.daemon_shapes, strict=True)
        self._daemon_sets = [(owner, shape) for owner, shape in shaped if not owner.metadata.deletion_timestamp]

    def missing(self, among: Mask, nodes: NodeTable) -> list[Batch]:
        """The pods that these nodes lack, and would get with the labels and taints in `nodes`."""
        batches: list[Batch] = []
        for daemon_set, shape in self._daemon_sets:
            present = [node for group in self._groups[daemon_set.key] for node in self._nodes_of(group)]
            lacking = among & ~mask_of(present, self._size) & nodes.filter_result(shape).admitted
            batches.append((shape, np.flatnonzero(lacking).tolist()))
        return batches

    def hold_awaiting_nodes(
        self, pool_nodes: Mapping[int, PoolNode], live: Allocation, *, now: datetime, started: bool
    ) -> None:
        """Add a hold to each online node on which a DaemonSet's pod is missing or not ready."""
        if not self._daemon_sets:
            return
        online = mask_of([node for node, pool_node in pool_nodes.items() if not pool_node.was_offline], self._size)
        for daemon_set, shape in self._daemon_sets:
            groups = self._groups[daemon_set.key]
            ready = mask_of([node for group in groups if group.pods[0].ready for node in group.nodes], self._size)
            if not (lacking := online & ~ready).any():
                continue
            # One that selects online nodes is of no use to a lent one.
            lacking &= live.nodes.filter_result(shape).selected & live.away.filter_result(shape).selected
            unready = self._unready(groups)
            template = _template(daemon_set)
            for node in np.flatnonzero(lacking).tolist():
                pool_node = pool_nodes[node]
                pod = unready.get(node)
                if pod is None and not _would_start_on(template, pool_node):
                    continue
                if hold := _hold(template, pod, pool_node, now=now, started=started):
                    pool_node.pods.holds.append((pod or template, hold))

    @cached_property
    def _groups(self) -> dict[str, list[ShapeGroup]]:
        """By DaemonSet, its pods that are not terminating."""
        groups = defaultdict(list)
        for group in self._pod_index.groups:
            pod = group.pods[0]
            if is_daemon(pod) and (owner := pod.metadata.controller) and not group.shape.terminating:
                groups[f"{pod.metadata.namespace}/{owner.name}"].append(group)
        return groups

    def _unready(self, groups: list[ShapeGroup]) -> dict[int, Pod]:
        pods: dict[int, Pod] = {}
        for group in groups:
            if not group.pods[0].ready:
                pods.update(zip(self._nodes_of(group), group.pods, strict=False))
        return pods

    def _nodes_of(self, group: ShapeGroup) -> list[int]:
        if group.nodes[0] != UNBOUND:
            return group.nodes
        names = nodes_named_by(group.pods[0])
        return [self._pod_index.node_index[name] for name in names if name in self._pod_index.node_index]


def _template(daemon_set: DaemonSet) -> Pod:
    pod = daemon_set.pod()
    owner = Owner(kind=DAEMON_SETS.name, name=daemon_set.name, controller=True)
    return replace(pod, metadata=replace(pod.metadata, owner_references=(owner,)))


def _would_start_on(template: Pod, pool_node: PoolNode) -> bool:
    """A fence is no excuse: it is what keeps the pod away, and giving up the drain lets it start."""
    taints = (taint for taint in pool_node.node.spec.taints if taint.repels and taint.key != FENCE)
    is_tolerated = all(tolerated(taint, template.spec.tolerations) for taint in taints)
    return is_tolerated and template.spec.node_name in ("", pool_node.name)


def _hold(template: Pod, pod: Pod | None, pool_node: PoolNode, *, now: datetime, started: bool) -> Hold | None:
    """A pod that could start on a lent node holds its node only at first, while the node may still be being set up."""
    taint = pool_node.pool.keys.evict_online_taint
    is_tolerant = tolerated(taint, template.spec.tolerations)
    since = _awaited_since(pod, pool_node) or now
    state = "is a DaemonSet's pod that is not ready" if pod else "is a DaemonSet that has no pod on the node"
    if now - since < _TIME_TO_START:
        return None if is_tolerant and started else Hold(f"{state} yet", lasting=False)
    if is_tolerant or is_evictable(pod or template, pool_node.pool.rails):
        return None
    cause = f"{state}, and a lent node would get no new one; if that lasts, repair it or give it {toleration(taint)}"
    # Nothing shows since when a pod has been missing, so that may be the middle of a rollout.
    return Hold(cause, liftable=True, lasting=pod is not None)


def _awaited_since(pod: Pod | None, pool_node: PoolNode) -> datetime | None:
    times = [
        _ready_changed_at(pool_node.node.status.conditions),
        pool_node.mark.online_since if pool_node.mark else None,
    ]
    if pod:
        scheduled = pod.status.start_time or (pod.refusal and pod.refusal.last_transition_time)
        if not scheduled:
            return None
        times.append(scheduled)
    return max(filter(None, times), default=None)


def _ready_changed_at(conditions: tuple[Condition, ...]) -> datetime | None:
    return next((condition.last_transition_time for condition in conditions if condition.type == "Ready"), None)
