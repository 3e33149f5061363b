"""A pool's spare online room, against what `headroom` asks for."""

from dataclasses import dataclass

import numpy as np

from slackwater.kube.quantity import format_amount
from slackwater.scheduling import Layout
from slackwater.scheduling.arrays import Mask, Numbers
from slackwater.tide.drafts import Draft
from slackwater.tide.scene import Scene


@dataclass(frozen=True)
class Headroom:
    """A figure for each of the scene's `rows`."""

    spare: Numbers
    wanted: Numbers

    @property
    def lacking(self) -> Numbers:
        return np.maximum(self.wanted - self.spare, 0)


def headroom(scene: Scene, draft: Draft, layout: Layout, *, online: Mask, serving: Mask) -> Headroom:
    """With the pool's `online` nodes, of which only the `serving` ones offer their room."""
    free = layout.free[scene.rows]
    taken = scene.census.allocatable[scene.rows] - free - scene.fixed[scene.rows]
    wanted = [draft.rails.headroom.rounded_up(int(requested)) for requested in taken @ online]
    return Headroom(np.maximum(free, 0) @ (online & serving), np.array(wanted, dtype=np.float64))


def describe_lack(scene: Scene, draft: Draft, room: Headroom) -> str:
    position = int(np.flatnonzero(room.lacking)[0])
    resource = scene.census.resources[scene.rows[position]]
    spare, wanted = (_readable(resource, figures[position]) for figures in (room.spare, room.wanted))
    return f"{spare} of {resource} would be spare, and {draft.rail('headroom', draft.rails.headroom)} asks for {wanted}"


def _readable(resource: str, amount: float) -> str:
    mebibyte = 2**20 if resource == "memory" else 1
    return format_amount(resource, -int(-amount // mebibyte) * mebibyte)
