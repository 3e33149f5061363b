"""Measure a pool's spare online capacity against the `headroom` guard rail."""

from dataclasses import dataclass

import numpy as np

from slackwater.kube.quantity import format_amount
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Mask, Numbers
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolState


@dataclass(frozen=True)
class Headroom:
    """One figure for each resource in `PlanningContext.rows`."""

    spare: Numbers
    wanted: Numbers

    @property
    def lacking(self) -> Numbers:
        return np.maximum(self.wanted - self.spare, 0)


class HeadroomMeter:
    """Reads allocations that differ from `start` only in where online pods are. Only `serving` nodes offer room."""

    def __init__(self, context: PlanningContext, start: Allocation, *, serving: Mask) -> None:
        self._rows, self._serving = context.rows, serving
        self._for_online_work = (start.free + context.online_work)[context.rows]

    def read(self, pool: PoolState, allocation: Allocation, *, online: Mask) -> Headroom:
        free = allocation.free[self._rows]
        wanted = [pool.rails.headroom.rounded_up(int(taken)) for taken in (self._for_online_work - free) @ online]
        return Headroom(np.maximum(free, 0) @ (online & self._serving), np.array(wanted, dtype=np.float64))


def describe_shortfall(context: PlanningContext, pool: PoolState, room: Headroom) -> str:
    position = int(np.flatnonzero(room.lacking)[0])
    resource = context.pod_index.resources[context.rows[position]]
    spare, wanted = (_readable(resource, figures[position]) for figures in (room.spare, room.wanted))
    return f"{spare} of {resource} would be spare, and {pool.rail('headroom', pool.rails.headroom)} asks for {wanted}"


def _readable(resource: str, amount: float) -> str:
    mebibyte = 2**20 if resource == "memory" else 1
    return format_amount(resource, -int(-amount // mebibyte) * mebibyte)
