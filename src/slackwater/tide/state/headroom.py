"""A pool's spare online room, against what `headroom` asks for."""

from dataclasses import dataclass

import numpy as np

from slackwater.kube.quantity import format_amount
from slackwater.scheduling.allocation import Layout
from slackwater.scheduling.arrays import Mask, Numbers
from slackwater.tide.state.context import Scene
from slackwater.tide.state.pools import Draft


@dataclass(frozen=True)
class Headroom:
    """A figure for each of the scene's `rows`."""

    spare: Numbers
    wanted: Numbers

    @property
    def lacking(self) -> Numbers:
        return np.maximum(self.wanted - self.spare, 0)


class Gauge:
    """Reads layouts that differ from `start` only in where online pods are. Only `serving` nodes offer their room."""

    def __init__(self, scene: Scene, start: Layout, *, serving: Mask) -> None:
        self._rows, self._serving = scene.rows, serving
        self._for_online_work = (start.free + scene.online_work)[scene.rows]

    def read(self, draft: Draft, layout: Layout, *, online: Mask) -> Headroom:
        free = layout.free[self._rows]
        wanted = [draft.rails.headroom.rounded_up(int(taken)) for taken in (self._for_online_work - free) @ online]
        return Headroom(np.maximum(free, 0) @ (online & self._serving), np.array(wanted, dtype=np.float64))


def describe_lack(scene: Scene, draft: Draft, room: Headroom) -> str:
    position = int(np.flatnonzero(room.lacking)[0])
    resource = scene.census.resources[scene.rows[position]]
    spare, wanted = (_readable(resource, figures[position]) for figures in (room.spare, room.wanted))
    return f"{spare} of {resource} would be spare, and {draft.rail('headroom', draft.rails.headroom)} asks for {wanted}"


def _readable(resource: str, amount: float) -> str:
    mebibyte = 2**20 if resource == "memory" else 1
    return format_amount(resource, -int(-amount // mebibyte) * mebibyte)
