"""What every stage of planning looks at: the cluster, the drafts, and figures derived from both.

Sorts the unbound pods by what they ask of the pools.

The DaemonSet pods that a lent node lacks, and will get when it is reclaimed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import cached_property

import numpy as np

from slackwater.declaration.pools import is_daemon, is_offline
from slackwater.declaration.units import format_duration
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import DAEMON_SETS
from slackwater.scheduling.allocation import Allocation, Batch
from slackwater.scheduling.arrays import Mask, Numbers, mask_of
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.pod_index import UNBOUND, PodIndex, ShapeGroup
from slackwater.scheduling.volumes import ATTACHMENTS
from slackwater.text import counted
from slackwater.tide.model.leases import describe_pause
from slackwater.tide.model.marks import FENCE, Reclaim
from slackwater.tide.model.pods import is_detached, is_overdue, wants_room
from slackwater.tide.state.node_pods import EvictionBlockers, Hold, classify_pods, node_hold
from slackwater.tide.state.pools import PoolNode, PoolState


class PendingPods:
    def __init__(self, state: ClusterState, pod_index: PodIndex, pools: Sequence[PoolState], *, now: datetime) -> None:
        self.online: list[ShapeGroup] = []
        """Online pods that need a node. A loan leaves them their room."""
        self.demand: list[ShapeGroup] = []
        """Those of them that the scheduler has refused. Nodes are reclaimed for these."""
        self.offline: list[ShapeGroup] = []
        """Offline pods that the scheduler has refused."""
        self.nominated: list[tuple[ShapeGroup, int]] = []
        """Pods for which preemption is making room on a node."""
        self.obstructed: list[tuple[ShapeGroup, str]] = []
        """Online pods that no node can take, and why."""
        offline_nodes = {each.node.name for pool in pools for each in pool.pool_nodes if not each.role.serves_online}

        def has_nomination(pod: Pod) -> bool:
            node = pod.status.nominated_node_name
            is_usable = node in pod_index.node_index and node not in offline_nodes
            return is_usable and not any(is_overdue(victim, now) for victim in state.pods_on(node))

        for group in (each for each in pod_index.groups if each.nodes[0] == UNBOUND and not each.shape.terminating):
            pod = group.pods[0]
            if any(is_offline(pod, pool.declared.keys) for pool in pools):
                self.offline += [group] if pod.refusal and not pod_index.storage.needs(pod).obstacle else []
            elif has_nomination(pod):
                self.nominated.append((group, pod_index.node_index[pod.status.nominated_node_name]))
            elif not wants_room(pod):
                continue
            elif obstacle := pod_index.storage.needs(pod).obstacle:
                self.obstructed.append((group, obstacle))
            else:
                self.online.append(group)
                self.demand += [group] if pod.refusal else []


HOLDS_NAMED = 3
PATIENCE = 30
"""The seconds that the scheduler gets to bind a pod for which there is room."""
_SECONDS_OF_BACK_OFF = 10


class PlanningContext:
    """`pod_index` comes from `daemons.take_census`."""

    def __init__(
        self,
        state: ClusterState,
        pod_index: PodIndex,
        pools: Sequence[PoolState],
        *,
        now: datetime,
        started: bool = False,
    ) -> None:
        self.state, self.pod_index, self.pools, self.now = state, pod_index, pools, now
        self.size = len(state.nodes)
        self.pause = describe_pause(state)
        self.pool_nodes = {pool_node.index: pool_node for pool in pools for pool_node in pool.pool_nodes}
        self.pool_of = {pool_node.index: pool for pool in pools for pool_node in pool.pool_nodes}
        self.node_pods, batches = classify_pods(
            pools, pod_index, EvictionBlockers(state, pod_index, now=now, started=started), now=now
        )
        self.queue = PendingPods(state, pod_index, pools, now=now)
        self.live = Allocation.of(pod_index, NodeTable(state.nodes), away=self._all_on_side(online=False))
        nominated = self._settle_nominated()
        lent = self.mask(pool_node for pool_node in self.pool_nodes.values() if not pool_node.role.serves_online)
        has_daemons = lent.any() and pod_index.template_shapes
        self.returning = returning_daemons(state, pod_index, self.all_online, lent=lent) if has_daemons else []
        """The DaemonSet pods that each offline node would start if it came online."""
        self.fixed = self.live.requested([*batches["fixed"], *nominated, *self.returning])
        self.offline_work = self.live.requested(batches["offline"])
        self.reschedulable = batches["reschedulable"]
        self.online_work = self.live.requested(self.reschedulable)
        self.evictions = np.zeros(self.size)
        self.evictions[list(self.node_pods)] = [each.evictions for each in self.node_pods.values()]
        shapes = [*(shape for shape, _ in self.reschedulable), *(group.shape for group in self.queue.demand)]
        self.online_shapes = list({shape.node_rules: shape for shape in shapes}.values())
        """A shape for each way in which online work chooses its nodes."""
        extended = {pod_index.rows[name] for shape in shapes for name in shape.requests if _is_extended(name)}
        self.rows = [pod_index.rows["cpu"], pod_index.rows["memory"], *sorted({*pod_index.gpu_rows, *extended})]
        """The resources that headroom is measured in."""
        self.weights = self._weights()
        """What a unit of each resource, on each node, is as a share of that node's pool."""
        self.capacity = self.share_of_pool(pod_index.allocatable)
        self.online_load = self.share_of_pool(self.online_work)
        self.offline_load = self.share_of_pool(self.offline_work)
        for pool in pools:
            pool.frozen = self._pool_cooldown(pool)

    @cached_property
    def all_online(self) -> NodeTable:
        """Every member with the online label, and with none of its pool's taints."""
        return self._all_on_side(online=True)

    @cached_property
    def detached(self) -> dict[str, list[Pod]]:
        """By node, the pods that a drain has taken out of their ReplicaSets."""
        found: dict[str, list[Pod]] = {}
        for pod in (pod for group in self.pod_index.groups if is_detached(group.pods[0]) for pod in group.pods):
            found.setdefault(pod.spec.node_name, []).append(pod)
        return found

    def mask(self, pool_nodes: Iterable[PoolNode]) -> Mask:
        return mask_of([pool_node.index for pool_node in pool_nodes], self.size)

    def share_of_pool(self, amounts: Numbers) -> Numbers:
        """Each node's amounts as a share of its pool's CPU, memory and GPUs, averaged over those that the pool has."""
        shares: Numbers = (amounts * self.weights).sum(axis=0)
        return shares

    def terminating_on(self, nodes: Collection[str]) -> list[Batch]:
        """A drain waits for these, since a replacement may need an evicted pod's zone or host port."""
        groups = (group for group in self.pod_index.groups if group.shape.terminating)
        return [
            (each.shape, [node for node, pod in zip(each.nodes, each.pods, strict=True) if pod.spec.node_name in nodes])
            for each in groups
        ]

    def needs_taint(self, pool_node: PoolNode) -> bool:
        """Offline, but without the pool's NoExecute taint. That deletes pods, so adding it goes by a loan's rules."""
        taint = self.pool_of[pool_node.index].declared.keys.evict_online_taint
        return (
            not pool_node.role.serves_online and taint.effect == "NoExecute" and taint not in pool_node.node.spec.taints
        )

    def hold(self, pool_node: PoolNode) -> str | None:
        """Why the node may not be drained, whatever room there is elsewhere."""
        if self.pause:
            return self.pause
        if holds := self.node_pods[pool_node.index].hold_lines:
            more = f"; and {counted(len(holds) - HOLDS_NAMED, 'more pod')}" if len(holds) > HOLDS_NAMED else ""
            return "; ".join(holds[:HOLDS_NAMED]) + more
        if cause := node_hold(pool_node.node):
            return cause
        if pool_node.ends_offline_work:
            return f"this plan reclaims it: {pool_node.reason}"
        if self._was_reclaimed_in_vain(pool_node):
            return None
        pool, since = self.pool_of[pool_node.index], pool_node.mark.online_since if pool_node.mark else None
        cooling = self._cooldown(pool, since, "it was reclaimed or its drain given up")
        return cooling or (pool.frozen if pool_node.role.serves_online else None)

    def has_had_its_chance(self, reclaim: Reclaim) -> bool:
        """Whether the scheduler has had time to use the node's room."""
        return (self.now - reclaim.at).total_seconds() >= max(PATIENCE, reclaim.frees_in + _SECONDS_OF_BACK_OFF)

    def _was_reclaimed_in_vain(self, pool_node: PoolNode) -> bool:
        """Such a node is lent again at once, so that trying one node after another does not empty the pool."""
        reclaim = pool_node.last_reclaim
        was_tried = reclaim is not None and reclaim.on_trial and self.has_had_its_chance(reclaim)
        return was_tried and not self.node_pods[pool_node.index].evictions

    def _pool_cooldown(self, pool: PoolState) -> str | None:
        latest = max(
            (pool_node.last_reclaim.at for pool_node in pool.pool_nodes if pool_node.last_reclaim), default=None
        )
        return self._cooldown(pool, latest, "a node of the pool was reclaimed")

    def _cooldown(self, pool: PoolState, since: datetime | None, what: str) -> str | None:
        cooldown = pool.rails.cooldown
        if not (since and cooldown and (left := cooldown - (self.now - since).total_seconds()) > 0):
            return None
        rail = pool.rail("cooldown", format_duration(cooldown))
        return f"{what} at {since.isoformat(timespec='seconds')}, and {rail} has {format_duration(left)} to run"

    def _settle_nominated(self) -> list[Batch]:
        """A nominated pod takes its room on its node, and holds it."""
        hold = Hold("has been nominated to this node by the scheduler", lasting=False)
        for group, node in self.queue.nominated:
            if node in self.node_pods:
                self.node_pods[node].holds += [(pod, hold) for pod in group.pods]
        batches: list[Batch] = [(group.shape, [node] * len(group.pods)) for group, node in self.queue.nominated]
        self.live.shift(batches, +1)
        return batches

    def _all_on_side(self, *, online: bool) -> NodeTable:
        overrides = {}
        for pool in self.pools:
            keys = pool.declared.keys
            ours, sides = {FENCE, *keys.taint_keys}, (keys.online_label.key, keys.offline_label.key)
            label, added = (keys.online_label, ()) if online else (keys.offline_label, (keys.evict_online_taint,))
            for pool_node in pool.pool_nodes:
                labels = {key: value for key, value in pool_node.node.metadata.labels.items() if key not in sides}
                taints = (taint for taint in pool_node.node.spec.taints if taint.key not in ours)
                overrides[pool_node.index] = labels | {label.key: label.value}, (*taints, *added)
        return NodeTable(self.state.nodes, overrides)

    def _weights(self) -> Numbers:
        rows, sizes = self.pod_index.rows, self.pod_index.allocatable
        kinds = [rows["cpu"]], [rows["memory"]], self.pod_index.gpu_rows
        weights = np.zeros_like(sizes)
        for nodes in (self.mask(pool.pool_nodes) for pool in self.pools):
            present = [(kind, total) for kind in kinds if (total := sizes[kind][:, nodes].sum())]
            for kind, total in present:
                weights[np.ix_(kind, np.flatnonzero(nodes).tolist())] = 1 / total / len(present)
        return weights


def _is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource and not resource.startswith(ATTACHMENTS)


def index_pods(state: ClusterState) -> PodIndex:
    """A census that also has a shape for each DaemonSet's next pod."""
    return PodIndex(state, templates=[each.pod() for each in state.all(DAEMON_SETS)])


def returning_daemons(state: ClusterState, pod_index: PodIndex, reclaimed: NodeTable, *, lent: Mask) -> list[Batch]:
    """`reclaimed` shows the `lent` nodes with the labels and taints of online ones."""
    present: dict[tuple[str, str], list[int]] = defaultdict(list)
    for group in pod_index.groups:
        if is_daemon(pod := group.pods[0]) and (owner := pod.metadata.controller) and not group.shape.terminating:
            nodes = group.nodes if group.nodes[0] != UNBOUND else _destination(pod, pod_index)
            present[pod.metadata.namespace, owner.name] += nodes
    batches: list[Batch] = []
    for daemon_set, shape in zip(state.all(DAEMON_SETS), pod_index.template_shapes, strict=True):
        running = mask_of(present[daemon_set.metadata.namespace, daemon_set.name], reclaimed.size)
        batches.append((shape, np.flatnonzero(lent & ~running & reclaimed.filter_result(shape).admitted).tolist()))
    return batches


def _destination(pod: Pod, pod_index: PodIndex) -> list[int]:
    """A DaemonSet names the node of an unbound pod in the pod's node affinity."""
    terms = pod.spec.required_nodes.node_selector_terms if pod.spec.required_nodes else ()
    names = (name for term in terms for field in term.match_fields for name in field.values)
    return [pod_index.node_index[name] for name in names if name in pod_index.node_index]
