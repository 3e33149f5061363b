"""What every stage of planning looks at: the cluster, the drafts, and figures derived from both."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np

from slackwater.declaration.units import format_duration
from slackwater.kube.state import ClusterState
from slackwater.scheduling import Census, Layout, NodeTable
from slackwater.scheduling.arrays import Mask, Numbers, mask_of
from slackwater.tide.drafts import Draft, Member
from slackwater.tide.holds import Holds
from slackwater.tide.pause import describe_pause
from slackwater.tide.pod_types import is_demand
from slackwater.tide.roles import Role
from slackwater.tide.tenants import survey
from slackwater.wording import counted

HOLDS_NAMED = 3


class Scene:
    def __init__(
        self, state: ClusterState, census: Census, drafts: Sequence[Draft], *, now: datetime, started: bool = False
    ) -> None:
        self.state, self.census, self.drafts, self.now = state, census, drafts, now
        self.size = len(state.nodes)
        self.pause = describe_pause(state)
        self.members = {member.index: member for draft in drafts for member in draft.members}
        self.draft_of = {member.index: draft for draft in drafts for member in draft.members}
        self.tenants, batches = survey(drafts, census, Holds(state, census, started=started))
        self.live = Layout.of(census, NodeTable(state.nodes), away=self._all_lent())
        self.fixed = self.live.requested(batches["fixed"])
        self.offline_work = self.live.requested(batches["offline"])
        self.movers = batches["movers"]
        self.online_work = self.live.requested(self.movers)
        self.evictions = np.zeros(self.size)
        self.evictions[list(self.tenants)] = [each.evictions for each in self.tenants.values()]
        waiting = (each.shape for each in census.families if is_demand(each.pods[0]))
        moving = (shape for shape, _ in self.movers)
        self.online_shapes = list({shape.node_rules: shape for shape in (*moving, *waiting)}.values())
        """A shape for each way in which online work chooses its nodes."""
        self.rows = [census.rows["cpu"], census.rows["memory"], *census.gpu_rows]
        """The resources that capacity and headroom are measured in."""
        self.weights = self._weights()
        """What a unit of each resource, on each node, is as a share of that node's pool."""
        self.capacity = self.share_of_pool(census.allocatable)
        self.online_load = self.share_of_pool(self.online_work)
        self.offline_load = self.share_of_pool(self.offline_work)

    def mask(self, members: Iterable[Member]) -> Mask:
        return mask_of([member.index for member in members], self.size)

    def share_of_pool(self, amounts: Numbers) -> Numbers:
        """Each node's amounts as a share of its pool's CPU, memory and GPUs, averaged over those that the pool has."""
        shares: Numbers = (amounts * self.weights).sum(axis=0)
        return shares

    def needs_taint(self, member: Member) -> bool:
        """Lent, or about to be, but without the taint. Adding it deletes pods, so it goes by the rules for lending."""
        taint = self.draft_of[member.index].pool.keys.evict_online_taint
        return member.role is Role.OFFLINE and taint not in member.node.spec.taints

    def hold(self, member: Member) -> str | None:
        """Why the node may not be drained, whatever room there is elsewhere."""
        draft, holds = self.draft_of[member.index], self.tenants[member.index].holds
        if self.pause:
            return self.pause
        if holds:
            more = f"; and {counted(len(holds) - HOLDS_NAMED, 'more pod')}" if len(holds) > HOLDS_NAMED else ""
            return "; ".join(sorted(holds)[:HOLDS_NAMED]) + more
        if not member.node.ready:
            return "the node is not Ready"
        if member.node.spec.unschedulable:
            return "the node is cordoned"
        if member.is_reclaimed:
            return f"this plan reclaims it: {member.reason}"
        since, cooldown = member.mark.online_since if member.mark else None, draft.rails.cooldown
        if since and cooldown and (left := since.timestamp() + cooldown - self.now.timestamp()) > 0:
            rail, moment = draft.rail("cooldown", format_duration(cooldown)), since.isoformat(timespec="seconds")
            return f"it was reclaimed or its drain given up at {moment}, and {rail} has {format_duration(left)} to run"
        return None

    def _all_lent(self) -> NodeTable:
        outfits = {}
        for draft in self.drafts:
            keys = draft.pool.keys
            for member in draft.members:
                labels = member.node.metadata.labels | {keys.offline_label.key: keys.offline_label.value}
                if keys.online_label.key != keys.offline_label.key:
                    labels.pop(keys.online_label.key, None)
                outfits[member.index] = labels, (*member.node.spec.taints, keys.evict_online_taint)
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
