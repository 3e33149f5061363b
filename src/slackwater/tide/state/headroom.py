"""Measure a pool's spare online capacity against the `headroom` guard rail and the forecast."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.declaration.guard_rails import GuardRails
from slackwater.kube.quantity import format_amount
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Mask, Numbers
from slackwater.tide.model.plan import Rise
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
            pool: Headroom(room, wanted_room(pool.rails, used, pool.rise, context.headroom_resources))
            for pool, room, used in zip(context.pools, spare, taken, strict=True)
        }


def wanted_room(rails: GuardRails, taken: Iterable[float], rise: Rise | None, resources: Sequence[str]) -> Numbers:
    """The forecast only ever adds room, so `headroom` is the floor."""
    pairs = zip(taken, map((rise.amounts if rise else {}).get, resources), strict=True)
    return np.array([max(rails.headroom.rounded_up(int(used)), more or 0) for used, more in pairs], np.float64)


def describe_shortfall(context: PlanningContext, pool: PoolState, room: Headroom) -> str:
    position = int(np.flatnonzero(room.lacking)[0])
    resource = context.headroom_resources[position]
    spare, wanted = (readable(resource, figures[position]) for figures in (room.spare, room.wanted))
    is_forecast = pool.rise and pool.rise.amounts.get(resource) == room.wanted[position]
    rule = pool.rise if is_forecast else pool.rail("headroom", pool.rails.headroom)
    return f"{spare} of {resource} would be spare, and {rule} asks for {wanted}"


def readable(resource: str, amount: float) -> str:
    mebibyte = 2**20 if resource == "memory" else 1
    return format_amount(resource, -int(-amount // mebibyte) * mebibyte)
