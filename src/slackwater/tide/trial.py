"""Tries a set of loans together: would every pod find a place, with the guard rails kept?"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import compress

import numpy as np

from slackwater.declaration.sides import is_daemon, is_offline
from slackwater.kube.pods import Pod
from slackwater.scheduling import Family, Layout
from slackwater.scheduling.arrays import Mask, mask_of
from slackwater.scheduling.census import UNBOUND
from slackwater.tide.broken_rails import broken_rails
from slackwater.tide.drafts import Draft
from slackwater.tide.effort import Effort
from slackwater.tide.headroom import Gauge
from slackwater.tide.outfits import serving
from slackwater.tide.pod_types import belongs_to_node
from slackwater.tide.replay import EvictionOrder, Group, Replay, replay
from slackwater.tide.roles import Role
from slackwater.tide.scene import Scene
from slackwater.tide.siblings import Siblings
from slackwater.tide.tenants import Tenant
from slackwater.tide.waiting import could_take, names, online_in_principle, unbound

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
