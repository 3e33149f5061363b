"""Tries a set of loans together: would every pod find a place, with the guard rails kept?

The guard rails that only a replay can judge: `headroom` and `surviveNodeLoss`.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import compress

import numpy as np

from slackwater.declaration.pools import is_daemon, is_offline
from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Layout
from slackwater.scheduling.arrays import Mask, mask_of
from slackwater.scheduling.pod_index import UNBOUND, Family
from slackwater.scheduling.shapes import Tenant
from slackwater.scheduling.simulate import EvictionOrder, Group, Replay, Siblings, replay
from slackwater.tide.model.pods import belongs_to_node
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import Scene
from slackwater.tide.state.headroom import Gauge, describe_lack
from slackwater.tide.state.pending import could_take, names, online_in_principle, unbound
from slackwater.tide.state.pools import Draft
from slackwater.tide.state.projection import serving
from slackwater.tide.state.work_budget import Effort

_MOST_PODS_BY_PROFILE = 4000
"""That replay is four times as dear. More pods than this are small ones, whose packing hardly depends on it."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    nodes: tuple[int, ...]
    replay: Replay
    stranded: Sequence[Group] = ()
    broken_rail: str | None = None

    @property
    def works(self) -> bool:
        return not (self.stranded or self.broken_rail)


class Trial:
    """All pools at once, since an evicted pod may land in any of them. A `started` drain seeks only places."""

    def __init__(self, scene: Scene, layout: Layout, *, started: bool = False) -> None:
        # A pod may tolerate an offline node's taint, and a node may be deleted without one. No loan counts on either.
        doomed = mask_of([index for index, node in enumerate(scene.state.nodes) if node.is_being_deleted], scene.size)
        offline = scene.mask(member for member in scene.members.values() if not member.role.serves_online)
        layout = layout.copy(fenced=layout.fenced | offline | doomed)
        self.scene, self.layout, self.started = scene, layout, started
        self.allow(1)
        self.siblings = Siblings(scene.census)
        self.order = EvictionOrder(layout)
        self.movers: Mapping[int, Sequence[Tenant]] = {node: each.movers for node, each in scene.tenants.items()}
        self.serving = serving(scene, layout.nodes)
        self.gauge = Gauge(scene, layout, serving=self.serving)
        self.online = {draft: scene.mask(draft.having(Role.ONLINE, Role.RESERVE_ONLINE)) for draft in scene.drafts}
        queue = replay(layout.copy(), unbound(layout, [*scene.queue.online, *_homeless(scene, doomed)]))
        self.unbound = queue.placed()
        """The unbound pods, and those of nodes that are being deleted, that have a place now, and must keep one."""
        self.frozen: dict[Draft, str] = {}
        """The pools that may lend nothing, and why."""
        for group in queue.stranded():
            takers = could_take(scene, queue.layout, group.shape)
            for draft in scene.drafts if not is_daemon(group.pods[0]) else ():
                if (takers & online_in_principle(scene, draft)).any():
                    self.frozen.setdefault(draft, f"the pool has no room for {_described(group.pods[0], names(group))}")

    def allow(self, share: float) -> None:
        """Give what comes next this share of a search's effort. A plan with a reclaim in it is in a hurry."""
        is_urgent = any(member.ends_offline_work for member in self.scene.members.values())
        self.effort = Effort.for_search(len(self.scene.state.pods), share=share / 10 if is_urgent else share)

    def attempt(self, nodes: Sequence[int]) -> Outcome:
        lent = mask_of(nodes, self.scene.size)
        layout = self.layout.copy(fenced=self.layout.fenced | lent)
        evicted = self.order.groups(((node, self.movers[node]) for node in sorted(nodes)), staying=layout.taking)
        groups = [*self.unbound, *evicted]
        for placed in self._replays(layout, groups):
            if stranded := placed.stranded():
                return Outcome(nodes=tuple(nodes), replay=placed, stranded=stranded)
        broken = None if self.started else next(broken_rails(self, placed, nodes), None)
        return Outcome(nodes=tuple(nodes), replay=placed, broken_rail=broken)

    def obstacle(self, outcome: Outcome, node: int) -> str:
        """Why the outcome fails, by one of the node's own pods if possible."""
        if outcome.broken_rail:
            return outcome.broken_rail
        layout = outcome.replay.layout
        stranded = (
            (group.shape, *each) for group in outcome.stranded for each in zip(group.pods, group.sources, strict=True)
        )
        shape, pod, source = min(stranded, key=lambda each: each[2] != node)
        name = _described(pod, pod.key) if source == UNBOUND else pod.key
        return f"{name} would fit on no other node: {layout.why_not(shape, layout.taking)}"

    def fencing(self, nodes: Sequence[int]) -> "Trial":
        """The same trial, in which these nodes take no pod whether or not they are drained."""
        fenced = copy(self)
        fenced.layout = self.layout.copy(fenced=self.layout.fenced | mask_of(nodes, self.scene.size))
        return fenced

    def after(self, outcome: Outcome) -> "Trial":
        """The trial that the next plan would make, once these loans are through."""
        later, layout = copy(self), outcome.replay.layout
        self.effort.spend(outcome.replay.groups, nodes=0)
        later.layout = layout.copy(absent=layout.absent | layout.fenced, fenced=np.zeros_like(layout.fenced))
        later.unbound, later.siblings = [], self.siblings.after(outcome.replay)
        movers = {node: list(pods) for node, pods in self.movers.items()}
        for shape, pod, _, target in outcome.replay.landings():
            movers.setdefault(target, []).append((shape, pod))
        later.movers = movers
        return later

    def _replays(self, layout: Layout, groups: Sequence[Group]) -> Iterator[Replay]:
        """A plan must work under both rankings, and shows the plain one. A drain goes on while the likelier does."""
        is_small = sum(len(group.pods) for group in groups) <= _MOST_PODS_BY_PROFILE
        if is_small:
            self.effort.spend(groups, nodes=self.scene.size, by_profile=True)
            yield self.siblings.replay(layout.copy(), groups)
        if not (is_small and self.started):
            self.effort.spend(groups, nodes=self.scene.size)
            yield replay(layout, groups)


def _homeless(scene: Scene, doomed: Mask) -> Iterator[Family]:
    """The online pods that will need a place once their nodes have been deleted."""
    for family in scene.census.families if doomed.any() else ():
        pod = family.pods[0]
        is_online = not (belongs_to_node(pod) or any(is_offline(pod, draft.pool.keys) for draft in scene.drafts))
        if is_online and pod.spec.node_name and pod.metadata.controller and not family.shape.terminating:
            pods = list(compress(family.pods, doomed[family.nodes]))
            yield Family(shape=family.shape, pods=pods, nodes=[UNBOUND] * len(pods))


def _described(pod: Pod, names: str) -> str:
    return f"{names} (on a node that is being deleted)" if pod.spec.node_name else f"the unbound {names}"


_LOSSES_TRIED = 16
"""Where several nodes are the largest, how many are lost in turn, the busiest first."""


def broken_rails(trial: "Trial", placed: Replay, lent: Sequence[int]) -> Iterator[str]:
    """A pool that only receives pods must keep its headroom too, or its next plan would reclaim."""
    scene, layout = trial.scene, placed.layout
    lenders = {scene.draft_of[node] for node in lent}
    for draft in scene.drafts:
        online = trial.online[draft] & layout.taking
        if draft.rails.headroom.amount and (room := trial.gauge.read(draft, layout, online=online)).lacking.any():
            if draft in lenders:
                yield f"only {describe_lack(scene, draft, room)}"
            elif any(source != UNBOUND and online[target] for _, _, source, target in placed.landings()):
                yield f"in the pool {draft.pool.name} only {describe_lack(scene, draft, room)}"
        if draft.rails.survive_node_loss and draft in lenders:
            for node in _largest(scene, layout, online & trial.serving):
                if pod := _lost_with(trial, node, placed):
                    name, rule = scene.census.node_names[node], draft.rail("surviveNodeLoss", "true")
                    yield f"{pod.key} would have no place if {name} were then lost, against {rule}"


def _largest(scene: Scene, layout: Layout, online: Mask) -> list[int]:
    capacity = np.where(online, scene.capacity, 0)
    nodes = np.flatnonzero(online & (capacity == capacity.max()))
    idle = (layout.free[-2:, nodes] / scene.census.allocatable[-2:, nodes]).min(axis=0)
    return [int(node) for node in nodes[idle.argsort(kind="stable")[:_LOSSES_TRIED]]]


def _lost_with(trial: "Trial", node: int, placed: Replay) -> Pod | None:
    """A pod that would find no place if the node were lost. One that no other node admits is past saving."""
    layout = placed.layout.copy(absent=~placed.layout.taking | mask_of([node], trial.scene.size))
    groups = trial.order.groups([(node, [*trial.movers[node], *placed.arrivals(node)])], staying=layout.taking)
    groups = [group for group in groups if np.count_nonzero(layout.nodes.admission(group.shape).admitted) > 1]
    trial.effort.spend(groups, nodes=trial.scene.size)
    layout.shift(((group.shape, group.sources) for group in groups), -1)
    stranded = replay(layout, [Group(each.shape, each.pods, [UNBOUND] * len(each.pods)) for each in groups]).stranded()
    return stranded[0].pods[0] if stranded else None
