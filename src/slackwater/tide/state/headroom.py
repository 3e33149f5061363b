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
        self._context, self._serving = context, serving
        self._for_online_work = (start.free + context.online_work)[context.rows]

    def read(self, allocation: Allocation, *, online: Mask) -> dict[PoolState, Headroom]:
        context, free = self._context, allocation.free[self._context.rows]
        taken = np.array([context.by_pool(row) for row in (self._for_online_work - free) * online]).T.tolist()
        spare = np.array([context.by_pool(row) for row in np.maximum(free, 0) * (online & self._serving)]).T
        return {
            pool: Headroom(room, np.array([pool.rails.headroom.rounded_up(int(each)) for each in used], np.float64))
            for pool, room, used in zip(context.pools, spare, taken, strict=True)
        }


def describe_shortfall(context: PlanningContext, pool: PoolState, room: Headroom) -> str:
    position = int(np.flatnonzero(room.lacking)[0])
    resource = context.pod_index.resources[context.rows[position]]
    spare, wanted = (_readable(resource, figures[position]) for figures in (room.spare, room.wanted))
    return f"{spare} of {resource} would be spare, and {pool.rail('headroom', pool.rails.headroom)} asks for {wanted}"


def _readable(resource: str, amount: float) -> str:
    mebibyte = 2**20 if resource == "memory" else 1
    return format_amount(resource, -int(-amount // mebibyte) * mebibyte)
