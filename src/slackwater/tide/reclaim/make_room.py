"""Evict online pods to make room for a waiting pod that no reclaim alone can serve.

Loans pack pods onto the nodes that stay online. Those may be the only nodes that another pod can use, such as the ones
with its GPU or in its zone. This undoes that packing, with the fewest evictions that it finds.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from slackwater.declaration.units import format_duration
from slackwater.kube.pods import Pod
from slackwater.kube.surges import is_surged
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import mask_of
from slackwater.scheduling.pod_index import UNBOUND, ShapeGroup
from slackwater.scheduling.shapes import Shape, ShapedPod
from slackwater.scheduling.simulate import EvictionOrder, simulate
from slackwater.text import listed
from slackwater.tide.model.marks import is_draining
from slackwater.tide.model.pods import can_preempt, is_admitted
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.keep_room import would_be_taken
from slackwater.tide.reclaim.simulation import ReclaimSimulation, Shortfall, to_be_ended
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.node_pods import node_hold
from slackwater.tide.state.pending import could_take, refused_since
from slackwater.tide.state.pools import PoolNode
from slackwater.tide.state.work_budget import WorkBudget

_PAUSED = "no online pod is moved to make room while lending is paused"
_WORK_BUDGET = 100_000
_NODES_COMPARED = 8
_SHORTEST_PAUSE = timedelta(minutes=10)
# The time of a refusal has whole seconds, and an attempt is recorded just after the cluster was read.
_SIMULTANEOUS = timedelta(seconds=2)


@dataclass(frozen=True, kw_only=True)
class _Room:
    node: int
    served: int
    """How many waiting pods it takes."""
    places: dict[str, int]
    """Where each evicted pod goes."""
    evicted: Sequence[ShapedPod]
    reclaimed: Sequence[int]
    reclaims_later: bool
    """The nodes are reclaimed only once the replacements wait for them."""
    allocation: Allocation


class Unserved(NamedTuple):
    groups: list[ShapeGroup]
    """The pods that must go on waiting."""
    obstacles: Mapping[Shape, str] = {}
    """Why no room is made for them, where moving online pods could have helped."""


def make_room(simulation: ReclaimSimulation, shortfall: Shortfall, *, is_recheck: bool = False) -> Unserved:
    """Record the evictions and the reclaims that they need.

    A writer's recheck can reclaim nothing more, and finds the waiting pods admitted by its own run.
    """
    context, stranded = simulation.context, shortfall.placement.stranded()
    if context.pause or not stranded:
        return Unserved(stranded, {group.shape: _PAUSED for group in stranded})
    maker = _RoomMaker(simulation, shortfall, is_recheck=is_recheck)
    left = ((group.shape, maker.serve(group)) for group in stranded)
    groups = [ShapeGroup(shape, pods, [UNBOUND] * len(pods)) for shape, pods in left if pods]
    return Unserved(groups, maker.obstacles)


class _RoomMaker:
    def __init__(self, simulation: ReclaimSimulation, shortfall: Shortfall, *, is_recheck: bool) -> None:
        self._simulation, self._context, self._work_budget = simulation, simulation.context, WorkBudget(_WORK_BUDGET)
        self._allocation = shortfall.placement.allocation
        self._is_recheck = is_recheck
        self._taken = [*shortfall.reclaimed]
        self.obstacles: dict[Shape, str] = {}
        self._drains_left = Counter({pool: pool.drain_budget for pool in self._context.pools})

    def serve(self, group: ShapeGroup) -> list[Pod]:
        """Make room for as many of the pods as possible, and return the rest."""
        context, pods = self._context, group.pods
        # Such a pod has said that it would rather wait than have others evicted.
        if group.shape.spec.preemption_policy == "Never" or not self._work_budget:
            return pods
        since = min(refused_since(pod, context.now) for pod in pods)
        suitable = could_take(context, self._allocation, group.shape)
        # Where nothing was ever lent, the pods are where the scheduler put them.
        lenders = {pool for pool in context.pools if any(_has_lent(each, before=since) for each in pool.pool_nodes)}
        takers = [each for node, each in context.pool_nodes.items() if suitable[node] and each.pool in lenders]
        attempted = [pool_node for pool_node in takers if _pause_left(pool_node, since, context.now)]
        leaving = (pod for pool_node in attempted for pod in context.state.pods_on(pool_node.name))
        if any(pod.metadata.deletion_timestamp or is_surged(pod) for pod in leaving):
            return pods
        failed = [
            pool_node for pool_node in attempted if _has_failed(pool_node, () if self._is_recheck else pods, since)
        ]
        for pool_node in failed:
            wait = format_duration(_pause_left(pool_node, since, context.now))
            self._note_obstacle(group.shape, pool_node.index, f"the last attempt failed; the next is in {wait}")
        usable = [pool_node.index for pool_node in takers if pool_node not in failed and _is_usable(pool_node)]
        nodes = self._roomiest(group.shape, usable)
        while pods and self._work_budget:
            compared, nodes = nodes[:_NODES_COMPARED], nodes[_NODES_COMPARED:]
            rooms = [found for node in compared if (found := self._try(node, group.shape, len(pods)))]
            if not (rooms or nodes):
                break
            if rooms:
                best = min(rooms, key=lambda each: (len(each.evicted) / each.served, len(each.reclaimed)))
                self._record(best, pods[: best.served])
                pods, nodes = pods[best.served :], self._roomiest(group.shape, [*nodes, *(each.node for each in rooms)])
        return pods

    def _roomiest(self, shape: Shape, nodes: Sequence[int]) -> list[int]:
        """Those of the nodes that may still be drained, the one with the most room for the pod first."""
        room, pool_nodes = self._allocation.room(shape).tolist(), self._context.pool_nodes
        return sorted((node for node in nodes if self._may_drain(pool_nodes[node])), key=lambda node: -room[node])

    def _may_drain(self, pool_node: PoolNode) -> bool:
        return self._drains_left[pool_node.pool] > 0 and not pool_node.evicts

    def _try(self, node: int, shape: Shape, wanted: int) -> _Room | None:
        simulation, allocation = self._simulation, self._allocation.copy()
        evicted, served = self._choose(node, shape, wanted)
        if not evicted:
            return None
        allocation.shift(((each, [node]) for each, _ in evicted), -1)
        allocation.shift([(shape, [node] * served)], +1)
        closed = allocation.copy(fenced=allocation.fenced | mask_of([node], self._context.size))
        groups = EvictionOrder(closed).groups([(UNBOUND, evicted)], staying=closed.taking)
        reclaimed = simulation.nodes_for(simulate(closed.copy(), groups), taken=self._taken)
        placed = simulate(simulation.opened(closed, reclaimed), groups)
        self._work_budget.spend([*groups, *groups], nodes=self._context.size)
        if placed.stranded():
            return None
        # The replacements do not exist yet, so no room can be kept for them. Each gets its own reclaim once it waits.
        reclaims_later = any(would_be_taken(self._context, other) for other in reclaimed)
        if reclaims_later and (cause := self._why_not_later(evicted, reclaimed, closed)):
            self._note_obstacle(shape, node, cause)
            return None
        if reclaimed and self._is_recheck and not reclaims_later:
            return None
        places = {pod.key: target for _, pod, _, target in placed.landings()}
        after = placed.allocation.copy(fenced=allocation.fenced)
        return _Room(
            node=node,
            served=served,
            places=places,
            evicted=evicted,
            reclaimed=reclaimed,
            reclaims_later=reclaims_later,
            allocation=after,
        )

    def _why_not_later(self, evicted: Sequence[ShapedPod], reclaimed: Sequence[int], closed: Allocation) -> str | None:
        """A replacement may wait for its node only while the old pod serves, and must outrank the work there."""
        context = self._context
        rank = max(context.node_pods[node].rank for node in reclaimed)
        label = context.pool_of[reclaimed[0]].keys.offline_label
        remedy = f"give them the nodeSelector {label.key}: {label.value}"
        for shape, pod in evicted:
            cause = f"offline pods would take the new place of {pod.key} first"
            if context.disruptions.why_no_surge(pod) or (pod.spec.priority or 0) < rank:
                return f"{cause}; {remedy}"
            if victim := _would_preempt(context, closed, shape, pod):
                return f"{cause}, and its replacement could preempt {victim.key}; {remedy}"
        return None

    def _note_obstacle(self, shape: Shape, node: int, cause: str) -> None:
        self.obstacles.setdefault(shape, f"no room is made on {self._context.pool_nodes[node].name}, as {cause}")

    def _choose(self, node: int, shape: Shape, wanted: int) -> tuple[list[ShapedPod], int]:
        """The pods to evict from the node, and how many waiting pods then fit.

        The node's offline pods count as gone. An ordinary reclaim ends them, once that is all that is left to do.
        """
        context, allocation = self._context, self._simulation.all_opened(self._allocation, taken=self._taken)
        is_its_own = self._simulation.vacating & mask_of([node], context.size)
        allocation = allocation.copy(fenced=allocation.fenced & ~is_its_own)
        requests = context.pod_index.requests
        holds = {pod.key: hold.cause for pod, hold in context.node_pods[node].holds}
        movable = [(other, pod) for other, pod in context.node_pods[node].reschedulable if other is not shape]
        obstacles: list[str] = []
        chosen: list[ShapedPod] = []
        kept = served = 0
        while movable and served < wanted:
            lacking = np.maximum(requests[:-2, shape.index] - allocation.free[:-2, node], 0)
            helps = [
                (np.minimum(requests[:-2, other.index], lacking) / lacking.clip(min=1)).sum() for other, _ in movable
            ]
            if not max(helps):
                break
            other, pod = movable.pop(int(np.argmax(helps)))
            if cause := holds.get(pod.key) or _why_not_movable(context, pod, shape):
                obstacles.append(f"{pod.key} {cause}")
                continue
            self._work_budget.charge(100 + context.size // 30)
            elsewhere = allocation.fits(other) & ~mask_of([node], context.size)
            if not elsewhere.any():
                obstacles.append(f"{pod.key} fits on no other node")
                continue
            allocation.shift([(other, [node])], -1)
            allocation.shift([(other, [int(np.where(elsewhere, allocation.room(other), 0).argmax())])], +1)
            chosen.append((other, pod))
            while served < wanted and allocation.fits(shape)[node]:
                allocation.shift([(shape, [node])], +1)
                kept, served = len(chosen), served + 1
        if obstacles and not served:
            self._note_obstacle(shape, node, obstacles[0])
        return chosen[:kept], served

    def _record(self, room: _Room, waiting: Sequence[Pod]) -> None:
        context, names = self._context, listed([pod.key for pod in waiting], most=3)
        pool_node = context.pool_nodes[room.node]
        pool_node.evicts = {pod: context.pod_index.node_names[place] for pod, place in room.places.items()}
        pool_node.makes_room = True
        pool_node.admits = tuple(pod.key for pod in waiting)
        pool_node.add_reason(f"its pods take the room that the waiting {names} can find on no other node")
        pool_node.surges_first = room.reclaims_later
        if room.reclaims_later:
            pool_node.add_reason("they are surged, and nodes are then reclaimed for their replacements")
        for other in (context.pool_nodes[node] for node in room.reclaimed if not room.reclaims_later):
            other.urgent, other.cleared = True, other.is_online and bool(to_be_ended(context, other.index))
            if other.cleared or not other.is_online:
                reason = f"it has room for the pods that leave {pool_node.name} for the waiting {names}"
                other.becomes(other.role if other.cleared else Role.ONLINE, reason)
        for node in context.pool_nodes.keys() & {room.node, *room.places.values()}:
            context.pool_of[node].frozen = f"pods are being moved to make room for the waiting {names}"
        self._allocation = room.allocation
        self._taken += room.reclaimed
        self._drains_left[pool_node.pool] -= 1


def _why_not_movable(context: PlanningContext, pod: Pod, waiting: Shape) -> str | None:
    """Return the rest of a sentence that starts with the pod's name.

    Each pod is judged alone, since the writer paces them as their rollouts and PodDisruptionBudgets allow.
    """
    disruptions = context.disruptions
    if (pod.spec.priority or 0) > (waiting.spec.priority or 0):
        return "has a higher priority"
    if pod.key in context.pod_index.replacement_shapes:
        return "would come back with other requests or rules"
    if disruptions.owners.of(pod).mates(pod):
        return "restarts together with other pods"
    if not pod.ready:
        return "is not ready"
    surging = disruptions.needs_surge(pod)
    if surging and (cause := disruptions.why_no_surge(pod)):
        return f"must be replaced before it goes, but {cause}"
    if not surging and disruptions.is_sole(pod):
        return "is the only pod of its workload"
    return disruptions.obstacle(pod, surging=surging)


def _would_preempt(context: PlanningContext, allocation: Allocation, shape: Shape, pod: Pod) -> Pod | None:
    """Return an online pod that the scheduler could preempt, since it tries that before any node is reclaimed."""
    bound = (group for group in context.pod_index.groups if group.nodes[0] != UNBOUND and not group.shape.terminating)
    lower = [group for group in bound if can_preempt(pod, group.pods[0])]
    emptied = allocation.copy()
    emptied.shift(((group.shape, group.nodes) for group in lower), -1)
    fits = emptied.fits(shape)
    online = (group for group in lower if context.is_online_pod(group.pods[0]))
    placed = (pair for group in online for pair in zip(group.pods, group.nodes, strict=True))
    return next((victim for victim, node in placed if fits[node]), None)


def _pause_left(pool_node: PoolNode, since: datetime, now: datetime) -> float:
    """After an attempt for a pod that has waited `since` then, the pod waits as long again. Return the seconds left."""
    made_room_at = pool_node.mark.made_room_at if pool_node.mark else None
    if made_room_at is None or made_room_at < since:
        return 0
    ends = made_room_at + max(made_room_at - since, _SHORTEST_PAUSE)
    return max((ends - now).total_seconds(), 0)


def _has_failed(pool_node: PoolNode, waiting: Sequence[Pod], since: datetime) -> bool:
    """Whether the node's last attempt was for these pods, and is over."""
    # While its fence stands, nothing has filled the node again, so the attempt may go on.
    if pool_node.has_room_fence or not (pool_node.mark and pool_node.mark.made_room_at):
        return False
    is_later = pool_node.mark.made_room_at - since > _SIMULTANEOUS
    return is_later or any(is_admitted(pod, pool_node.name) for pod in waiting)


def _is_usable(pool_node: PoolNode) -> bool:
    stays_online = pool_node.was is not None and not (pool_node.was_offline or pool_node.ends_offline_work)
    if pool_node.keeps_surges or is_draining(pool_node.node):
        return False
    return stays_online and not node_hold(pool_node.node) and bool(pool_node.pods.reschedulable)


def _has_lent(pool_node: PoolNode, *, before: datetime) -> bool:
    """A pod that waited before the offline reserve was set aside does not wait because of it."""
    mark = pool_node.mark
    if pool_node.was is Role.RESERVE_OFFLINE and mark and mark.moved_at and not mark.last_reclaim:
        return mark.moved_at < before
    return pool_node.last_reclaim is not None or pool_node.was_offline
