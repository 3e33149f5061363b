"""`PlanningContext`: the cluster, its pools, and the arrays derived from them, which every stage reads."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property

import numpy as np

from slackwater.declaration.pools import PoolKeys, is_daemon, is_offline
from slackwater.declaration.units import format_duration
from slackwater.kube.kinds import CLAIMS
from slackwater.kube.nodes import is_extended
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.scheduling.allocation import Allocation, Batch, Load
from slackwater.scheduling.arrays import Codes, Mask, Numbers, mask_of, sum_by
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.pod_index import UNBOUND, PodIndex, ShapeGroup, as_scheduled
from slackwater.scheduling.volumes import ATTACHMENTS
from slackwater.text import counted, grouped, listed
from slackwater.tide.model.leases import describe_pause
from slackwater.tide.model.marks import FENCE, Reclaim
from slackwater.tide.model.pods import (
    belongs_to_node,
    can_preempt,
    deleted_by,
    is_confined,
    is_due,
    is_overdue,
    is_refused_outright,
    nodes_named_by,
    wants_room,
)
from slackwater.tide.model.roles import Role
from slackwater.tide.state.classify import IndexedPods, classify_pods
from slackwater.tide.state.daemons import Daemons
from slackwater.tide.state.node_pods import EvictionBlockers, Hold, node_hold
from slackwater.tide.state.pools import PoolNode, PoolState

SUMMED = ("fixed", "offline", "stopping", "reschedulable", "expendable")
"""Every pod on a node of a pool is of one of the first four kinds. Some that are reschedulable are expendable too."""
HOLDS_NAMED = 3
"""How many of the pods that hold a node are named in its reason."""
SECONDS_TO_BIND = 30
"""How long the scheduler gets to bind a pod for which there is room."""
_SECONDS_OF_BACK_OFF = 10


class PlanningContext:
    """Make `pod_index` with `index_pods`. `started` means that a drain has begun to evict.

    Where `state` holds only some of the pods, `sums` gives the requests of all of them. See `ClusterIndex`.
    """

    def __init__(
        self,
        state: ClusterState,
        pod_index: IndexedPods,
        pools: Sequence[PoolState],
        *,
        now: datetime,
        started: bool = False,
        sums: Callable[["PlanningContext"], Mapping[str, Numbers]] | None = None,
    ) -> None:
        self.state, self.pod_index, self.pools, self.now = state, pod_index, pools, now
        self.size = len(state.nodes)
        self.pause = describe_pause(state)
        self.pool_nodes = {each.index: each for pool in pools for each in pool.pool_nodes}
        self.pool_of = {each.index: pool for pool in pools for each in pool.pool_nodes}
        self.members = {pool: np.array([each.index for each in pool.pool_nodes], dtype=np.intp) for pool in pools}
        self.pool_codes: Codes = np.full(self.size, len(pools), dtype=np.intp)
        """The position of each node's pool in `pools`, or their number for a node that is in none."""
        for code, nodes in enumerate(self.members.values()):
            self.pool_codes[nodes] = code
        self.keys = {pool.keys for pool in pools}
        blockers = EvictionBlockers(state, pod_index, now=now, started=started, owners=pod_index.owners)
        self.disruptions = blockers.disruptions
        batches = classify_pods(pools, pod_index, blockers, now=now)
        self.node_pods = {node: each.pods for node, each in self.pool_nodes.items()}
        self.pending = PendingPods(state, pod_index, pools, now=now)
        self.live = Allocation.of(pod_index, NodeTable(state.nodes), away=self._all_on_side(online=False))
        requested = sums(self) if sums else {kind: self.live.requested(batches[kind]) for kind in SUMMED}
        if sums:
            self.live.free[:] = pod_index.allocatable - requested["all"]
        self.pending.set_aside_outranked(self.pool_nodes.values())
        nominated = self._place_nominated()
        lent = self.offline_nodes()
        daemons = Daemons(state, pod_index)
        self.returning = daemons.missing(lent, self.all_online) if lent.any() and pod_index.daemon_shapes else []
        """The DaemonSet pods that each offline node would start if it came online."""
        if not sums:
            daemons.hold_awaiting_nodes(self.pool_nodes, self.live, now=now, started=started)
        self.fixed = requested["fixed"] + self.live.requested([*nominated, *self.returning])
        """Requests by resource and node, as are `offline_work` and `online_work`."""
        self.offline_work = requested["offline"]
        self.reschedulable = batches["reschedulable"]
        self.online_work = requested["reschedulable"]
        self.expendable_work = requested["expendable"]
        counts = self.live.load([*batches["offline"], *batches["stopping"]]).counts
        self.outgoing = Load(requested["offline"] + requested["stopping"], counts)
        """The pods that are gone soon after their node is reclaimed."""
        self.evictions = np.zeros(self.size)
        self.evictions[list(self.node_pods)] = [each.evictions for each in self.node_pods.values()]
        shapes = [*(shape for shape, _ in self.reschedulable), *(group.shape for group in self.pending.demand)]
        self.online_shapes = list({shape.node_rules: shape for shape in shapes}.values())
        """One shape for each distinct set of node constraints among the online pods."""
        extended = {pod_index.rows[name] for shape in shapes for name in shape.requests if is_device(name)}
        # No node shows how much it has free of a device that a DeviceClass or an extender serves.
        devices = [row for row in sorted({*pod_index.gpu_rows, *extended}) if pod_index.allocatable[row].any()]
        self.rows = [pod_index.rows["cpu"], pod_index.rows["memory"], *devices]
        """The resources that headroom is measured in."""
        self.headroom_resources = [pod_index.resources[row] for row in self.rows]
        self.weights = self._weights()
        """What a unit of each resource, on each node, is as a share of that node's pool."""
        self.capacity = self.share_of_pool(pod_index.allocatable)
        """Each node's share of its pool. Lending maximizes the sum of this."""
        self.online_load = self.share_of_pool(self.online_work)
        self.offline_load = self.share_of_pool(self.offline_work)
        for pool in pools:
            latest = max((last.at for each in pool.pool_nodes if (last := each.last_reclaim)), default=None)
            pool.frozen = self._cooldown(pool, latest, "a node of the pool was reclaimed")

    @cached_property
    def all_online(self) -> NodeTable:
        """The nodes as if all those in pools had the online label and no pool taint."""
        return self._all_on_side(online=True)

    @cached_property
    def groups_of(self) -> dict[PoolState, list[ShapeGroup]]:
        """By pool, the pods that run on its nodes, or are unbound and select some of them on either side."""
        found: dict[PoolState, list[ShapeGroup]] = {pool: [] for pool in self.pools}
        codes, selected = self.pool_codes.tolist(), dict[bytes, list[PoolState]]()
        for group in (each for each in self.pod_index.groups if not each.shape.terminating):
            if group.nodes[0] != UNBOUND:
                pools = [self.pools[code] for code in set(map(codes.__getitem__, group.nodes)) - {len(self.pools)}]
            elif (rules := group.shape.node_rules) in selected:
                pools = selected[rules]
            else:
                online, offline = (side.filter_result(group.shape) for side in (self.all_online, self.live.away))
                pools = selected[rules] = self.pools_with(online.selected | offline.selected)
            for pool in pools:
                found[pool].append(group)
        return found

    @cached_property
    def backlogged(self) -> Mask:
        """The nodes that a refused offline pod could use if they were online."""
        nodes = np.zeros(self.size, dtype=np.bool_)
        for group in self.pending.offline:
            if not is_confined(group.pods[0], self.keys):
                nodes |= self.all_online.filter_result(group.shape).admitted
        return nodes

    @cached_property
    def surged(self) -> dict[str, list[Pod]]:
        """By node, the pods that a drain has taken out of their ReplicaSets, less those that must stay out."""
        found: dict[str, list[Pod]] = {}
        for pod in (pod for group in self.pod_index.groups if is_surged(group.pods[0]) for pod in group.pods):
            if not self.disruptions.must_stay_out(pod):
                found.setdefault(pod.spec.node_name, []).append(pod)
        return found

    def mask(self, pool_nodes: Iterable[PoolNode]) -> Mask:
        return mask_of([each.index for each in pool_nodes], self.size)

    def having(self, *roles: Role) -> Mask:
        return mask_of([node for node, each in self.pool_nodes.items() if each.role in roles], self.size)

    def by_pool(self, by_node: Numbers) -> Numbers:
        """Sum a figure over each pool's nodes."""
        return sum_by(self.pool_codes, len(self.pools) + 1, by_node)[:-1]

    def pools_with(self, nodes: Mask) -> list[PoolState]:
        """The pools that have any of the nodes."""
        counts = np.bincount(self.pool_codes[nodes])[: len(self.pools)]
        return [self.pools[code] for code in counts.nonzero()[0].tolist()]

    def offline_nodes(self) -> Mask:
        return self.having(Role.OFFLINE, Role.RESERVE_OFFLINE)

    def is_online_pod(self, pod: Pod) -> bool:
        return not (belongs_to_node(pod) or any(is_offline(pod, keys) for keys in self.keys))

    def share_of_pool(self, amounts: Numbers) -> Numbers:
        """Each node's amounts as a share of its pool's CPU, memory and GPUs, averaged over those that the pool has."""
        shares: Numbers = (amounts * self.weights).sum(axis=0)
        return shares

    def terminating_on(self, nodes: Collection[str]) -> list[Batch]:
        """The terminating pods. A drain waits for them, since a replacement may need their zone or host port."""
        groups = (group for group in self.pod_index.groups if group.shape.terminating)
        return [
            (each.shape, [node for node, pod in zip(each.nodes, each.pods, strict=True) if pod.spec.node_name in nodes])
            for each in groups
        ]

    def spare(self, pods: Mapping[PoolNode, Sequence[Pod]]) -> None:
        """Have these offline pods run on through this plan's reclaims, as fixed pods do."""
        if not any(pods.values()):
            return
        keys = {pod.key for of_node in pods.values() for pod in of_node}
        sums: list[Counter[str]] = [Counter() for _ in range(self.size)]
        for pool_node, spared in pods.items():
            # The lists are replaced and not changed, since an index shares them.
            node_pods = pool_node.pods
            node_pods.offline = [pod for pod in node_pods.offline if pod.key not in keys]
            node_pods.spared = [*node_pods.spared, *spared]
            node_pods.cost = None
            if taint := pool_node.pool.keys.evict_offline_taint:
                deleted = [pod for pod in spared if deleted_by(taint, pod)]
                node_pods.without_toleration = [*node_pods.without_toleration, *deleted]
            for pod in spared:
                sums[pool_node.index].update(as_scheduled(pod))
        requested = self.pod_index.rows_of(sums)
        counts = dict(self.outgoing.counts)
        for tally, staying in self.live.load(self._batches_of(keys) if counts else []).counts.items():
            counts[tally] = counts[tally] - staying
        self.outgoing = Load(self.outgoing.requested - requested, counts)
        self.fixed = self.fixed + requested

    def _batches_of(self, keys: Collection[str]) -> list[Batch]:
        batches: list[Batch] = []
        for group in self.pod_index.groups:
            if nodes := [node for node, pod in zip(group.nodes, group.pods, strict=True) if pod.key in keys]:
                batches.append((group.shape, nodes))
        return batches

    def hold(self, pool_node: PoolNode) -> str | None:
        """Why the node may not be drained, whatever room there is elsewhere."""
        if self.pause:
            return self.pause
        if holds := pool_node.pods.holds and pool_node.pods.hold_lines:
            more = f"; and {counted(len(holds) - HOLDS_NAMED, 'more pod')}" if len(holds) > HOLDS_NAMED else ""
            return "; ".join(holds[:HOLDS_NAMED]) + more
        if cause := node_hold(pool_node.node):
            return cause
        if pool_node.ends_offline_work:
            return f"this plan reclaims it: {pool_node.reason}"
        if lacking := pool_node.devices_to_regain:
            return (
                f"it has lost its {listed(lacking)}, which a lent node could not get back; if that is meant, "
                "remove the resource from the node's status.capacity and status.allocatable"
            )
        if self._was_reclaimed_in_vain(pool_node):
            return None
        since = pool_node.mark.online_since if pool_node.mark else None
        cooling = self._cooldown(pool_node.pool, since, "it was reclaimed or its drain given up")
        return cooling or (pool_node.pool.frozen if pool_node.is_online else None)

    def scheduler_had_time(self, reclaim: Reclaim) -> bool:
        return (self.now - reclaim.at).total_seconds() >= max(SECONDS_TO_BIND, reclaim.frees_in + _SECONDS_OF_BACK_OFF)

    def _was_reclaimed_in_vain(self, pool_node: PoolNode) -> bool:
        """A trial reclaim that did not help skips the cooldown, so that further ones do not use up the lent nodes."""
        reclaim = pool_node.last_reclaim
        was_tried = reclaim is not None and reclaim.on_trial and self.scheduler_had_time(reclaim)
        return was_tried and not pool_node.pods.evictions

    def _cooldown(self, pool: PoolState, since: datetime | None, what: str) -> str | None:
        cooldown = pool.rails.cooldown
        if not (since and cooldown and (left := cooldown - (self.now - since).total_seconds()) > 0):
            return None
        rail = pool.rail("cooldown", format_duration(cooldown))
        return f"{what} at {since.isoformat(timespec='seconds')}, and {rail} has {format_duration(left)} to run"

    def _place_nominated(self) -> list[Batch]:
        """A nominated pod takes its room on its node, and holds it."""
        hold = Hold("has been nominated to this node by the scheduler", lasting=False)
        for group, node in self.pending.nominated:
            if node in self.node_pods:
                self.node_pods[node].holds += [(pod, hold) for pod in group.pods]
        batches: list[Batch] = [(group.shape, [node] * len(group.pods)) for group, node in self.pending.nominated]
        self.live.shift(batches, +1)
        return batches

    def _all_on_side(self, *, online: bool) -> NodeTable:
        overrides = {}
        for pool in self.pools:
            keys = pool.keys
            ours, added = {FENCE, *keys.taint_keys}, () if online else (keys.evict_online_taint,)
            sides = keys.online_label, keys.offline_label
            label, other = sides if online else sides[::-1]
            for pool_node in pool.pool_nodes:
                labels, taints = pool_node.node.metadata.labels.copy(), pool_node.node.spec.taints
                labels.pop(other.key, None)
                labels[label.key] = label.value
                if taints:
                    taints = tuple([taint for taint in taints if taint.key not in ours])
                overrides[pool_node.index] = labels, taints + added
        return NodeTable(self.state.nodes, overrides)

    def _weights(self) -> Numbers:
        rows, sizes = self.pod_index.rows, self.pod_index.allocatable
        kinds = [rows["cpu"]], [rows["memory"]], self.pod_index.gpu_rows
        weights = np.zeros_like(sizes)
        totals = np.array([self.by_pool(sizes[kind].sum(axis=0)) for kind in kinds])
        present = np.count_nonzero(totals, axis=0).clip(min=1)
        for kind, total in zip(kinds, totals, strict=True):
            weights[kind] = np.append(1 / np.where(total > 0, total, np.inf) / present, 0)[self.pool_codes]
        return weights


def is_device(resource: str) -> bool:
    return is_extended(resource) and not resource.startswith(ATTACHMENTS)


class _ExclusiveClaims:
    """The ReadWriteOncePod claims, and the online pod that has each."""

    def __init__(self, state: ClusterState, every_keys: Collection[PoolKeys]) -> None:
        self._exclusive = {claim.key for claim in state.all(CLAIMS) if "ReadWriteOncePod" in claim.spec.access_modes}
        self._users: dict[str, str] = {}
        for pod in (group.example for group in state.pod_groups if group.nodes[0]) if self._exclusive else ():
            if not (pod.metadata.deletion_timestamp or any(is_offline(pod, keys) for keys in every_keys)):
                self.take(pod)

    def take(self, pod: Pod) -> bool:
        """Return whether the pod has any."""
        claims = self._of(pod)
        self._users |= dict.fromkeys(claims, pod.name)
        return bool(claims)

    def obstacle(self, pod: Pod) -> str | None:
        taken = next((key for key in self._of(pod) if key in self._users), None)
        return taken and f"its claim {taken} is ReadWriteOncePod, and {self._users[taken]} is using it"

    def _of(self, pod: Pod) -> list[str]:
        keys = (f"{pod.metadata.namespace}/{name}" for name in pod.spec.claim_names)
        return [key for key in keys if key in self._exclusive]


class PendingPods:
    """The unbound pods, sorted by what they ask of the pools."""

    def __init__(self, state: ClusterState, pod_index: PodIndex, pools: Sequence[PoolState], *, now: datetime) -> None:
        self.online: list[ShapeGroup] = []
        """Online pods that need a node. A loan leaves them their room."""
        self.offline: list[ShapeGroup] = []
        """Unschedulable offline pods."""
        self.nominated: list[tuple[ShapeGroup, int]] = []
        """Pods for which preemption is making room on a node."""
        self.refused_outright: list[ShapeGroup] = []
        """Online pods that the scheduler refuses whatever the nodes have free."""
        self.outranked: list[ShapeGroup] = []
        """DaemonSets' pods that the offline work of their lent node preempts."""
        self.obstructed: list[tuple[ShapeGroup, str]] = []
        """Online pods that no node can take, and why."""
        offline_nodes = {each.name for pool in pools for each in pool.pool_nodes if not each.is_online}
        every_keys = {pool.keys for pool in pools}

        grace = max((pool.rails.reclaim_grace for pool in pools), default=0)
        claims = _ExclusiveClaims(state, every_keys)

        def has_nomination(pod: Pod) -> bool:
            node = pod.status.nominated_node_name
            if node not in pod_index.node_index or node in offline_nodes:
                return False
            # A victim may take hours to stop.
            stopping = [other for other in state.pods_on(node) if other.metadata.deletion_timestamp]
            is_slow = any(can_preempt(pod, other) and not is_due(other, now, within=grace) for other in stopping)
            return not (is_slow or any(is_overdue(other, now) for other in stopping))

        for group in (each for each in pod_index.groups if each.nodes[0] == UNBOUND and not each.shape.terminating):
            pod = group.pods[0]
            if any(is_offline(pod, keys) for keys in every_keys):
                self.offline += [group] if pod.refusal and not pod_index.storage.needs(pod).obstacle else []
            elif has_nomination(pod):
                self.nominated.append((group, pod_index.node_index[pod.status.nominated_node_name]))
            elif not wants_room(pod):
                continue
            elif obstacle := pod_index.storage.needs(pod).obstacle or claims.obstacle(pod):
                self.obstructed.append((group, obstacle))
            elif claims.take(pod) and len(group.pods) > 1:
                self._add_online(ShapeGroup(group.shape, group.pods[:1], group.nodes[:1]))
                rest = ShapeGroup(group.shape, group.pods[1:], group.nodes[1:])
                self.obstructed.append((rest, claims.obstacle(rest.pods[0]) or ""))
            else:
                self._add_online(group)
        # The scheduler reports on a burst pod by pod, and will refuse the rest of those that are alike.
        refused = {(group.shape, group.pods[0].spec.priority) for group in self.online if group.pods[0].refusal}
        self.demand = [group for group in self.online if (group.shape, group.pods[0].spec.priority) in refused]
        """Those of `online` that are unschedulable, or just like one that is. Nodes are reclaimed for these."""

    def set_aside_outranked(self, pool_nodes: Iterable[PoolNode]) -> None:
        """Such a pod would be preempted again after the next loan, and batch work would be ended for it each time."""
        if not (daemons := [group for group in self.demand if is_daemon(group.pods[0])]):
            return
        work = {each.name: each.pods.running_work for each in pool_nodes if each.was_offline}
        for group in daemons:
            pod = group.pods[0]
            if any(can_preempt(other, pod) for node in nodes_named_by(pod) for other in work.get(node, ())):
                self.outranked.append(group)
                self.demand = [other for other in self.demand if other is not group]
                self.online = [other for other in self.online if other is not group]

    def _add_online(self, group: ShapeGroup) -> None:
        by_refusal = grouped((is_refused_outright(pod), pod) for pod in group.pods)
        for is_outright, pods in by_refusal.items():
            part = ShapeGroup(group.shape, pods, [UNBOUND] * len(pods))
            (self.refused_outright if is_outright else self.online).append(part)


def index_pods(state: ClusterState) -> IndexedPods:
    return IndexedPods(state)
