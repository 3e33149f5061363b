"""Moves online pods aside for a waiting pod that no reclaim alone can serve.

Loans pack pods onto the nodes that stay online. Those may be the only nodes that another pod can use, such as the ones
with its GPU or in its zone. This undoes that packing, with the fewest evictions that it finds.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from slackwater.kube.kinds import BUDGETS
from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Layout
from slackwater.scheduling.arrays import mask_of
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.scheduling.shapes import Shape, Tenant
from slackwater.scheduling.simulate import EvictionOrder, Group, replay
from slackwater.text import listed
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.simulation import Lack, Needs, to_be_ended
from slackwater.tide.state.context import Scene
from slackwater.tide.state.node_pods import node_hold
from slackwater.tide.state.pending import could_take, refused_since
from slackwater.tide.state.pools import Member
from slackwater.tide.state.work_budget import Effort

_EFFORT = 100_000
_NODES_COMPARED = 8


@dataclass(frozen=True, kw_only=True)
class _Room:
    node: int
    served: int
    """How many waiting pods it takes."""
    places: dict[str, int]
    """Where each evicted pod goes."""
    evicted: Sequence[Tenant]
    reclaimed: Sequence[int]
    layout: Layout


def make_room(needs: Needs, lack: Lack, *, may_reclaim: bool = True) -> list[Group]:
    """Record the evictions and the reclaims that they need, and return the pods that must go on waiting."""
    scene, stranded = needs.scene, lack.replay.stranded()
    if scene.pause or not stranded:
        return stranded
    maker = _RoomMaker(needs, lack, may_reclaim=may_reclaim)
    return [Group(group.shape, pods, [UNBOUND] * len(pods)) for group in stranded if (pods := maker.serve(group))]


class _RoomMaker:
    def __init__(self, needs: Needs, lack: Lack, *, may_reclaim: bool) -> None:
        self._needs, self._scene, self._effort = needs, needs.scene, Effort(_EFFORT)
        self._layout, self._may_reclaim = lack.replay.layout, may_reclaim
        self._taken = [*lack.reclaimed]
        self._allowance = _Allowance(self._scene)
        self._drains = Counter({draft: draft.drain_budget for draft in self._scene.drafts})

    def serve(self, group: Group) -> list[Pod]:
        scene, pods = self._scene, group.pods
        since = min(refused_since(pod, scene.now) for pod in pods)
        suitable = could_take(scene, self._layout, group.shape)
        # Where nothing was ever lent, the pods are where the scheduler put them.
        lenders = {draft for draft in scene.drafts if any(_has_lent(member, before=since) for member in draft.members)}
        takers = [each for node, each in scene.members.items() if suitable[node] and scene.draft_of[node] in lenders]
        tried = {each for each in takers if each.mark and each.mark.made_room_at and each.mark.made_room_at >= since}
        if any(pod.metadata.deletion_timestamp for each in tried for pod in scene.state.pods_on(each.node.name)):
            return pods
        nodes = [each.index for each in takers if each not in tried and self._is_usable(each)]
        while pods and self._effort:
            nodes = [
                node for node in nodes if self._drains[scene.draft_of[node]] > 0 and not scene.members[node].evicts
            ]
            room = self._layout.room(group.shape)
            nodes.sort(key=lambda node: -room[node])
            compared, nodes = nodes[:_NODES_COMPARED], nodes[_NODES_COMPARED:]
            rooms = [found for node in compared if (found := self._try(node, group.shape, len(pods)))]
            if not (rooms or nodes):
                break
            if rooms:
                best = min(rooms, key=lambda each: (len(each.evicted) / each.served, len(each.reclaimed)))
                self._record(best, pods[: best.served])
                pods, nodes = pods[best.served :], [*nodes, *(each.node for each in rooms)]
        return pods

    def _is_usable(self, member: Member) -> bool:
        is_settled = member.was is not None and member.was.serves_online and not member.ends_offline_work
        return is_settled and not node_hold(member.node) and bool(self._scene.tenants[member.index].movers)

    def _try(self, node: int, shape: Shape, wanted: int) -> _Room | None:
        needs, layout = self._needs, self._layout.copy()
        evicted, served = self._choose(node, shape, wanted)
        if not evicted:
            return None
        layout.shift(((each, [node]) for each, _ in evicted), -1)
        layout.shift([(shape, [node] * served)], +1)
        closed = layout.copy(fenced=layout.fenced | mask_of([node], self._scene.size))
        groups = EvictionOrder(closed).groups([(UNBOUND, evicted)], staying=closed.taking)
        reclaimed = needs.nodes_for(replay(closed.copy(), groups), taken=self._taken)
        placed = replay(needs.opened(closed, reclaimed), groups)
        self._effort.spend([*groups, *groups], nodes=self._scene.size)
        if placed.stranded() or (reclaimed and not self._may_reclaim):
            return None
        places = {pod.key: target for _, pod, _, target in placed.landings()}
        after = placed.layout.copy(fenced=layout.fenced)
        return _Room(node=node, served=served, places=places, evicted=evicted, reclaimed=reclaimed, layout=after)

    def _choose(self, node: int, shape: Shape, wanted: int) -> tuple[list[Tenant], int]:
        """The pods to evict from the node, and how many waiting pods then fit."""
        scene, layout = self._scene, self._needs.all_opened(self._layout, taken=self._taken)
        if node not in self._taken:  # its own offline pods stay
            layout.free[:, node] = self._layout.free[:, node]
        requests, held = scene.census.requests, {id(pod) for pod, _ in scene.tenants[node].holds}
        movable = [
            (other, pod)
            for other, pod in scene.tenants[node].movers
            if other is not shape and id(pod) not in held and (pod.spec.priority or 0) <= (shape.spec.priority or 0)
        ]
        chosen: list[Tenant] = []
        kept = served = 0
        while movable and served < wanted:
            lacking = np.maximum(requests[:-2, shape.index] - layout.free[:-2, node], 0)
            helps = [
                (np.minimum(requests[:-2, other.index], lacking) / lacking.clip(min=1)).sum() for other, _ in movable
            ]
            if not max(helps):
                break
            other, pod = movable.pop(int(np.argmax(helps)))
            self._effort.charge(100 + scene.size // 30)
            elsewhere = layout.fits(other) & ~mask_of([node], scene.size)
            if not (elsewhere.any() and self._allowance.allows([*(each for _, each in chosen), pod])):
                continue
            layout.shift([(other, [node])], -1)
            layout.shift([(other, [int(np.where(elsewhere, layout.room(other), 0).argmax())])], +1)
            chosen.append((other, pod))
            while served < wanted and layout.fits(shape)[node]:
                layout.shift([(shape, [node])], +1)
                kept, served = len(chosen), served + 1
        return chosen[:kept], served

    def _record(self, room: _Room, waiting: Sequence[Pod]) -> None:
        scene, names = self._scene, listed([pod.key for pod in waiting], most=3)
        member = scene.members[room.node]
        member.evicts = {pod: scene.census.node_names[place] for pod, place in room.places.items()}
        member.makes_room = True
        cause = f"its pods take the room that the waiting {names} can find on no other node"
        member.reason = "; ".join(filter(None, (member.reason, cause)))
        for other in (scene.members[node] for node in room.reclaimed):
            other.urgent, other.cleared = True, other.role.serves_online and bool(to_be_ended(scene, other.index))
            if other.cleared or not other.role.serves_online:
                reason = f"it has room for the pods that leave {member.node.name} for the waiting {names}"
                other.becomes(other.role if other.cleared else Role.ONLINE, reason)
        for node in scene.members.keys() & {room.node, *room.places.values()}:
            scene.draft_of[node].frozen = f"pods are being moved to make room for the waiting {names}"
        self._layout = room.layout
        self._taken += room.reclaimed
        self._drains[scene.draft_of[room.node]] -= 1
        self._allowance.spent += [pod for _, pod in room.evicted]


class _Allowance:
    """These evictions are made at once, so together they must be within each budget and leave each workload serving."""

    def __init__(self, scene: Scene) -> None:
        self.spent: list[Pod] = []
        self._budgets = scene.state.all(BUDGETS)
        self._ready: Counter[object] = Counter()
        for family in scene.census.families:
            if family.pods[0].ready and not family.shape.terminating:
                self._ready[family.pods[0].metadata.controller] += len(family.pods)

    def allows(self, pods: Sequence[Pod]) -> bool:
        """All but the last of `pods` have been allowed already."""
        every, new = [*self.spent, *pods], pods[-1]
        owner = new.metadata.controller
        if sum(pod.metadata.controller == owner for pod in every) >= self._ready[owner]:
            return False
        budgets = (budget for budget in self._budgets if budget.covers(new))
        return all(sum(map(budget.covers, every)) <= budget.status.disruptions_allowed for budget in budgets)


def _has_lent(member: Member, *, before: datetime) -> bool:
    """A pod that waited before the offline reserve was set aside does not wait because of it."""
    if member.was is Role.RESERVE_OFFLINE and member.mark and member.mark.moved_at and not member.last_reclaim:
        return member.mark.moved_at < before
    return member.last_reclaim is not None or (member.was is not None and not member.was.serves_online)
