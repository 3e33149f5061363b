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
from slackwater.scheduling.allocation import Batch, Layout
from slackwater.scheduling.arrays import Mask, Numbers, mask_of
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.pod_index import UNBOUND, Census, Family
from slackwater.scheduling.volumes import ATTACHMENTS
from slackwater.text import counted
from slackwater.tide.model.leases import describe_pause
from slackwater.tide.model.marks import FENCE, Reclaim
from slackwater.tide.model.pods import is_detached, is_overdue, wants_room
from slackwater.tide.state.node_pods import Hold, Holds, node_hold, survey
from slackwater.tide.state.pools import Draft, Member


class Queue:
    def __init__(self, state: ClusterState, census: Census, drafts: Sequence[Draft], *, now: datetime) -> None:
        self.online: list[Family] = []
        """Online pods that need a node. A loan leaves them their room."""
        self.demand: list[Family] = []
        """Those of them that the scheduler has refused. Nodes are reclaimed for these."""
        self.offline: list[Family] = []
        """Offline pods that the scheduler has refused."""
        self.nominated: list[tuple[Family, int]] = []
        """Pods for which preemption is making room on a node."""
        self.obstructed: list[tuple[Family, str]] = []
        """Online pods that no node can take, and why."""
        offline_nodes = {each.node.name for draft in drafts for each in draft.members if not each.role.serves_online}

        def has_nomination(pod: Pod) -> bool:
            node = pod.status.nominated_node_name
            is_usable = node in census.node_index and node not in offline_nodes
            return is_usable and not any(is_overdue(victim, now) for victim in state.pods_on(node))

        for family in (each for each in census.families if each.nodes[0] == UNBOUND and not each.shape.terminating):
            pod = family.pods[0]
            if any(is_offline(pod, draft.pool.keys) for draft in drafts):
                self.offline += [family] if pod.refusal and not census.storage.needs(pod).obstacle else []
            elif has_nomination(pod):
                self.nominated.append((family, census.node_index[pod.status.nominated_node_name]))
            elif not wants_room(pod):
                continue
            elif obstacle := census.storage.needs(pod).obstacle:
                self.obstructed.append((family, obstacle))
            else:
                self.online.append(family)
                self.demand += [family] if pod.refusal else []


HOLDS_NAMED = 3
PATIENCE = 30
"""The seconds that the scheduler gets to bind a pod for which there is room."""
_SECONDS_OF_BACK_OFF = 10


class Scene:
    """`census` comes from `daemons.take_census`."""

    def __init__(
        self, state: ClusterState, census: Census, drafts: Sequence[Draft], *, now: datetime, started: bool = False
    ) -> None:
        self.state, self.census, self.drafts, self.now = state, census, drafts, now
        self.size = len(state.nodes)
        self.pause = describe_pause(state)
        self.members = {member.index: member for draft in drafts for member in draft.members}
        self.draft_of = {member.index: draft for draft in drafts for member in draft.members}
        self.tenants, batches = survey(drafts, census, Holds(state, census, now=now, started=started), now=now)
        self.queue = Queue(state, census, drafts, now=now)
        self.live = Layout.of(census, NodeTable(state.nodes), away=self._all_on_side(online=False))
        nominated = self._settle_nominated()
        lent = self.mask(member for member in self.members.values() if not member.role.serves_online)
        has_daemons = lent.any() and census.template_shapes
        self.returning = returning_daemons(state, census, self.all_online, lent=lent) if has_daemons else []
        """The DaemonSet pods that each offline node would start if it came online."""
        self.fixed = self.live.requested([*batches["fixed"], *nominated, *self.returning])
        self.offline_work = self.live.requested(batches["offline"])
        self.movers = batches["movers"]
        self.online_work = self.live.requested(self.movers)
        self.evictions = np.zeros(self.size)
        self.evictions[list(self.tenants)] = [each.evictions for each in self.tenants.values()]
        shapes = [*(shape for shape, _ in self.movers), *(family.shape for family in self.queue.demand)]
        self.online_shapes = list({shape.node_rules: shape for shape in shapes}.values())
        """A shape for each way in which online work chooses its nodes."""
        extended = {census.rows[name] for shape in shapes for name in shape.requests if _is_extended(name)}
        self.rows = [census.rows["cpu"], census.rows["memory"], *sorted({*census.gpu_rows, *extended})]
        """The resources that headroom is measured in."""
        self.weights = self._weights()
        """What a unit of each resource, on each node, is as a share of that node's pool."""
        self.capacity = self.share_of_pool(census.allocatable)
        self.online_load = self.share_of_pool(self.online_work)
        self.offline_load = self.share_of_pool(self.offline_work)
        for draft in drafts:
            draft.frozen = self._pool_cooldown(draft)

    @cached_property
    def all_online(self) -> NodeTable:
        """Every member with the online label, and with none of its pool's taints."""
        return self._all_on_side(online=True)

    @cached_property
    def detached(self) -> dict[str, list[Pod]]:
        """By node, the pods that a drain has taken out of their ReplicaSets."""
        found: dict[str, list[Pod]] = {}
        for pod in (pod for family in self.census.families if is_detached(family.pods[0]) for pod in family.pods):
            found.setdefault(pod.spec.node_name, []).append(pod)
        return found

    def mask(self, members: Iterable[Member]) -> Mask:
        return mask_of([member.index for member in members], self.size)

    def share_of_pool(self, amounts: Numbers) -> Numbers:
        """Each node's amounts as a share of its pool's CPU, memory and GPUs, averaged over those that the pool has."""
        shares: Numbers = (amounts * self.weights).sum(axis=0)
        return shares

    def terminating_on(self, nodes: Collection[str]) -> list[Batch]:
        """A drain waits for these, since a replacement may need an evicted pod's zone or host port."""
        families = (family for family in self.census.families if family.shape.terminating)
        return [
            (each.shape, [node for node, pod in zip(each.nodes, each.pods, strict=True) if pod.spec.node_name in nodes])
            for each in families
        ]

    def needs_taint(self, member: Member) -> bool:
        """Offline, but without the pool's NoExecute taint. That deletes pods, so adding it goes by a loan's rules."""
        taint = self.draft_of[member.index].pool.keys.evict_online_taint
        return not member.role.serves_online and taint.effect == "NoExecute" and taint not in member.node.spec.taints

    def hold(self, member: Member) -> str | None:
        """Why the node may not be drained, whatever room there is elsewhere."""
        if self.pause:
            return self.pause
        if holds := self.tenants[member.index].hold_lines:
            more = f"; and {counted(len(holds) - HOLDS_NAMED, 'more pod')}" if len(holds) > HOLDS_NAMED else ""
            return "; ".join(holds[:HOLDS_NAMED]) + more
        if cause := node_hold(member.node):
            return cause
        if member.ends_offline_work:
            return f"this plan reclaims it: {member.reason}"
        if self._was_reclaimed_in_vain(member):
            return None
        draft, since = self.draft_of[member.index], member.mark.online_since if member.mark else None
        cooling = self._cooldown(draft, since, "it was reclaimed or its drain given up")
        return cooling or (draft.frozen if member.role.serves_online else None)

    def has_had_its_chance(self, reclaim: Reclaim) -> bool:
        """Whether the scheduler has had time to use the node's room."""
        return (self.now - reclaim.at).total_seconds() >= max(PATIENCE, reclaim.frees_in + _SECONDS_OF_BACK_OFF)

    def _was_reclaimed_in_vain(self, member: Member) -> bool:
        """Such a node is lent again at once, so that trying one node after another does not empty the pool."""
        reclaim = member.last_reclaim
        was_tried = reclaim is not None and reclaim.on_trial and self.has_had_its_chance(reclaim)
        return was_tried and not self.tenants[member.index].evictions

    def _pool_cooldown(self, draft: Draft) -> str | None:
        latest = max((member.last_reclaim.at for member in draft.members if member.last_reclaim), default=None)
        return self._cooldown(draft, latest, "a node of the pool was reclaimed")

    def _cooldown(self, draft: Draft, since: datetime | None, what: str) -> str | None:
        cooldown = draft.rails.cooldown
        if not (since and cooldown and (left := cooldown - (self.now - since).total_seconds()) > 0):
            return None
        rail = draft.rail("cooldown", format_duration(cooldown))
        return f"{what} at {since.isoformat(timespec='seconds')}, and {rail} has {format_duration(left)} to run"

    def _settle_nominated(self) -> list[Batch]:
        """A nominated pod takes its room on its node, and holds it."""
        hold = Hold("has been nominated to this node by the scheduler", lasting=False)
        for family, node in self.queue.nominated:
            if node in self.tenants:
                self.tenants[node].holds += [(pod, hold) for pod in family.pods]
        batches: list[Batch] = [(family.shape, [node] * len(family.pods)) for family, node in self.queue.nominated]
        self.live.shift(batches, +1)
        return batches

    def _all_on_side(self, *, online: bool) -> NodeTable:
        outfits = {}
        for draft in self.drafts:
            keys = draft.pool.keys
            ours, sides = {FENCE, *keys.taint_keys}, (keys.online_label.key, keys.offline_label.key)
            label, added = (keys.online_label, ()) if online else (keys.offline_label, (keys.evict_online_taint,))
            for member in draft.members:
                labels = {key: value for key, value in member.node.metadata.labels.items() if key not in sides}
                taints = (taint for taint in member.node.spec.taints if taint.key not in ours)
                outfits[member.index] = labels | {label.key: label.value}, (*taints, *added)
        return NodeTable(self.state.nodes, outfits)

    def _weights(self) -> Numbers:
        rows, sizes = self.census.rows, self.census.allocatable
        kinds = [rows["cpu"]], [rows["memory"]], self.census.gpu_rows
        weights = np.zeros_like(sizes)
        for nodes in (self.mask(draft.members) for draft in self.drafts):
            present = [(kind, total) for kind in kinds if (total := sizes[kind][:, nodes].sum())]
            for kind, total in present:
                weights[np.ix_(kind, np.flatnonzero(nodes).tolist())] = 1 / total / len(present)
        return weights


def _is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource and not resource.startswith(ATTACHMENTS)


def take_census(state: ClusterState) -> Census:
    """A census that also has a shape for each DaemonSet's next pod."""
    return Census(state, templates=[each.pod() for each in state.all(DAEMON_SETS)])


def returning_daemons(state: ClusterState, census: Census, reclaimed: NodeTable, *, lent: Mask) -> list[Batch]:
    """`reclaimed` shows the `lent` nodes with the labels and taints of online ones."""
    present: dict[tuple[str, str], list[int]] = defaultdict(list)
    for family in census.families:
        if is_daemon(pod := family.pods[0]) and (owner := pod.metadata.controller) and not family.shape.terminating:
            nodes = family.nodes if family.nodes[0] != UNBOUND else _destination(pod, census)
            present[pod.metadata.namespace, owner.name] += nodes
    batches: list[Batch] = []
    for daemon_set, shape in zip(state.all(DAEMON_SETS), census.template_shapes, strict=True):
        running = mask_of(present[daemon_set.metadata.namespace, daemon_set.name], reclaimed.size)
        batches.append((shape, np.flatnonzero(lent & ~running & reclaimed.admission(shape).admitted).tolist()))
    return batches


def _destination(pod: Pod, census: Census) -> list[int]:
    """A DaemonSet names the node of an unbound pod in the pod's node affinity."""
    terms = pod.spec.required_nodes.node_selector_terms if pod.spec.required_nodes else ()
    names = (name for term in terms for field in term.match_fields for name in field.values)
    return [census.node_index[name] for name in names if name in census.node_index]
