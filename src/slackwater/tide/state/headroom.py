"""Measure a pool's spare online capacity against the `headroom` guard rail and the forecast.

Only room that the pool's online pods can use is spare: twelve nodes with a free GPU each hold no replica of four.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from slackwater.declaration.units import Share
from slackwater.kube.quantity import format_amount
from slackwater.scheduling.allocation import Allocation, Batch
from slackwater.scheduling.arrays import Codes, Mask, Numbers, distinct
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.scheduling.simulate import Placement
from slackwater.text import grouped
from slackwater.tide.model.plan import Rise
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pod_sizes import PodSizes
from slackwater.tide.state.pools import PoolState


class RoomRule(NamedTuple):
    """What asks for spare room in a pool. A loan's rule is stricter than a reclaim's: see `lend/margins.py`."""

    headroom: Share
    name: str
    """How a message names that guard rail."""
    rise: Rise | None

    @classmethod
    def of(cls, pool: PoolState) -> "RoomRule":
        return cls(pool.rails.headroom, pool.rail("headroom", pool.rails.headroom), pool.rise)

    @property
    def wants_room(self) -> bool:
        return bool(self.headroom.amount or self.rise)


@dataclass(frozen=True)
class Headroom:
    """One figure for each resource in `PlanningContext.rows`."""

    free: Numbers
    spare: Numbers
    """The part of `free` that pods can use."""
    wanted: Numbers
    rule: RoomRule

    @property
    def lacking(self) -> Numbers:
        return np.maximum(self.wanted - self.spare, 0)


class HeadroomMeter:
    """Reads allocations that differ from `start` only in where online pods are. Only `serving` nodes offer room."""

    def __init__(
        self,
        context: PlanningContext,
        start: Allocation,
        *,
        serving: Mask,
        rules: Mapping[PoolState, RoomRule] | None = None,
    ) -> None:
        self._context = context
        self._start = start
        self._serving = serving
        self.rules = rules or {pool: RoomRule.of(pool) for pool in context.pools}
        self.wants_room = any(rule.wants_room for rule in self.rules.values())
        self._for_online_work = (start.free + context.online_work)[context.rows]

    @cached_property
    def sizes(self) -> PodSizes:
        """Those of the pods that run in each pool, or wait for a node and could."""
        context = self._context
        if len(context.pools) == 1:
            shapes = np.array([shape.index for shape, _ in context.reschedulable], dtype=np.intp)
            running = shapes, np.zeros_like(shapes)
        else:
            shapes, nodes = self._running
            running = shapes, context.pool_codes[nodes]
        return self._sizes_of(running, self._waiting())

    def after(self, placed: Placement, drained: Mask) -> "HeadroomMeter":
        """The meter that the next plan would have, once evicted pods have left their pool or joined another."""
        codes = self._context.pool_codes
        if (codes == codes[0]).all():
            return self
        moved, targets = _by_pod([(group.shape, on) for group, on in zip(placed.groups, placed.targets, strict=True)])
        _, sources = _by_pod([(group.shape, group.nodes) for group in placed.groups])
        if ((codes[sources] == codes[targets]) | (sources == UNBOUND)).all():
            return self
        shapes, nodes = self._running
        staying = ~drained[nodes]
        later = copy(self)
        later.sizes = self._sizes_of((shapes[staying], codes[nodes[staying]]), (moved, codes[targets]))
        return later

    def usable(self, free: Numbers) -> Numbers:
        """The part of an allocation's `free` resources that counts as spare, in `PlanningContext.rows`."""
        return self.sizes.usable(free[self._context.rows], free[self._context.pod_index.rows["pods"]])

    def read(self, allocation: Allocation, *, online: Mask, at_best: bool = False) -> dict[PoolState, Headroom]:
        """With `at_best`, count also the room that moving pods could make usable."""
        context = self._context
        free = allocation.free[context.rows]
        usable = unused = np.maximum(free, 0)
        if self.wants_room:
            usable = self.sizes.in_whole_requests(free) if at_best else self.usable(allocation.free)
        taken = np.array([context.by_pool(row) for row in (self._for_online_work - free) * online]).T.tolist()
        offering = online & self._serving
        in_all = np.array([context.by_pool(row) for row in unused * offering]).T
        spare = np.array([context.by_pool(row) for row in usable * offering]).T
        rooms = {}
        for pool, whole, room, used in zip(context.pools, in_all, spare, taken, strict=True):
            rule = self.rules[pool]
            wanted = wanted_room(rule.headroom, used, rule.rise, context.headroom_resources)
            rooms[pool] = Headroom(whole, room, wanted, rule)
        return rooms

    @cached_property
    def _running(self) -> tuple[Codes, Codes]:
        return _by_pod(self._context.reschedulable)

    def _waiting(self) -> tuple[Codes, Codes]:
        """The shape of each unbound online pod, once with the code of each pool that admits it."""
        context = self._context
        shapes: list[int] = []
        pools: list[int] = []
        for alike in grouped((group.shape.node_rules, group.shape) for group in context.pending.online).values():
            admitted = self._start.nodes.filter_result(alike[0]).admitted
            for code in np.bincount(context.pool_codes[admitted]).nonzero()[0].tolist():
                shapes += [shape.index for shape in alike]
                pools += [code] * len(alike)
        return np.array(shapes, dtype=np.intp), np.array(pools, dtype=np.intp)

    def _sizes_of(self, *shapes_and_pools: tuple[Codes, Codes]) -> PodSizes:
        context = self._context
        requests = context.pod_index.requests
        pairs = np.concatenate([pools * requests.shape[1] + shapes for shapes, pools in shapes_and_pools])
        pools, shapes = np.divmod(distinct(pairs), requests.shape[1] or 1)
        return PodSizes(requests[context.rows][:, shapes], pools, context.pool_codes)


def wanted_room(headroom: Share, taken: Iterable[float], rise: Rise | None, resources: Sequence[str]) -> Numbers:
    """The forecast only ever adds room, so `headroom` is the floor."""
    pairs = zip(taken, map((rise.amounts if rise else {}).get, resources), strict=True)
    return np.array([max(headroom.rounded_up(int(used)), more or 0) for used, more in pairs], np.float64)


def describe_shortfall(context: PlanningContext, pool: PoolState, room: Headroom) -> str:
    """Name the scarcest resource: without that one, pods cannot use the others either."""
    lacking = np.flatnonzero(room.lacking)
    position = int(lacking[(room.free[lacking] / room.wanted[lacking]).argmin()])
    resource = context.headroom_resources[position]
    rule = room.rule
    is_forecast = rule.rise and rule.rise.amounts.get(resource) == room.wanted[position]
    shortfall = (
        f"{readable(resource, room.spare[position])} of {resource} would be spare, "
        f"and {rule.rise if is_forecast else rule.name} asks for {readable(resource, room.wanted[position])}"
    )
    if room.free[position] >= room.wanted[position]:
        gaps = readable(resource, room.free[position] - room.spare[position])
        shortfall += f" (another {gaps} is in gaps that the pool's pods cannot use)"
    return shortfall


def readable(resource: str, amount: float) -> str:
    mebibyte = 2**20 if resource == "memory" else 1
    return format_amount(resource, -int(-amount // mebibyte) * mebibyte)


def _by_pod(batches: Sequence[Batch]) -> tuple[Codes, Codes]:
    """Each pod's shape, and its node."""
    shapes = np.array([shape.index for shape, _ in batches], dtype=np.intp)
    counts = np.array([len(nodes) for _, nodes in batches], dtype=np.intp)
    return shapes.repeat(counts), np.fromiter(chain.from_iterable(nodes for _, nodes in batches), dtype=np.intp)
