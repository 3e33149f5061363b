"""What online work would still lack if some lent nodes were reclaimed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.scheduling.arrays import mask_of
from slackwater.tide.drafts import Draft
from slackwater.tide.headroom import Gauge, Headroom
from slackwater.tide.outfits import projected, serving
from slackwater.tide.pod_types import is_demand
from slackwater.tide.replay import Replay, replay
from slackwater.tide.roles import Role
from slackwater.tide.scene import Scene
from slackwater.tide.waiting import unbound


@dataclass(frozen=True, kw_only=True)
class Lack:
    reclaimed: tuple[int, ...]
    replay: Replay
    """Of the waiting pods."""
    headroom: dict[Draft, Headroom]
    nodes: dict[Draft, int]
    """How far each pool is below `minOnlineNodes`."""

    @property
    def pods(self) -> int:
        return sum(len(group.pods) for group in self.replay.stranded())

    def is_no_worse_than(self, other: "Lack") -> bool:
        return self.pods <= other.pods and all(
            self.nodes[draft] <= other.nodes[draft] and (room.lacking <= other.headroom[draft].lacking).all()
            for draft, room in self.headroom.items()
        )


class Needs:
    """All pools at once, so that no two reclaim for the same pod."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        lent = [member for draft in scene.drafts for member in draft.having(Role.OFFLINE)]
        self.layout = projected(scene, reclaiming=set(lent))
        """With every lent node back. Those that stay lent are then made absent."""
        self.lent = scene.mask(lent)
        self.serving = serving(scene, self.layout.nodes)
        self._gauge = Gauge(scene, self.layout, serving=self.serving)
        self.waiting = unbound(scene, self.layout, is_demand)
        self.tide = {draft: scene.mask(draft.having(Role.ONLINE, Role.OFFLINE)) for draft in scene.drafts}
        self._reserved = {draft: scene.mask(draft.having(Role.RESERVE_ONLINE)) for draft in scene.drafts}

    def after(self, reclaimed: Sequence[int]) -> Lack:
        absent = self.lent & ~mask_of(reclaimed, self.scene.size)
        placed = replay(self.layout.copy(absent=absent), self.waiting)
        rooms, short = {}, {}
        for draft, tide in self.tide.items():
            online = tide & ~absent
            rooms[draft] = self._gauge.read(draft, placed.layout, online=online | self._reserved[draft])
            short[draft] = max(draft.min_online - int(np.count_nonzero(online & self.serving)), 0)
        return Lack(reclaimed=tuple(reclaimed), replay=placed, headroom=rooms, nodes=short)
