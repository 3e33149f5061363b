"""What a drain asks of live state while it runs. The planner's own code answers.

Whether waiting online pods need something done to the nodes, as they are now.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from slackwater.declaration.pools import Pool
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.scheduling.allocation import Layout
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.scheduling.simulate import replay
from slackwater.tide.lend.bounds import Limits
from slackwater.tide.lend.candidates import shrink
from slackwater.tide.lend.simulation import Trial
from slackwater.tide.model.node_patch import unfence_edit
from slackwater.tide.model.plan import RolesGoal
from slackwater.tide.model.pods import Surges, may_be_demand
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.make_room import make_room
from slackwater.tide.reclaim.simulation import Needs, to_be_ended
from slackwater.tide.state.context import Scene, take_census
from slackwater.tide.state.pending import could_take, names, unbound
from slackwater.tide.state.pools import Member, draft_pool
from slackwater.tide.state.projection import is_astray, projected


@dataclass(frozen=True, kw_only=True)
class Eviction:
    pod: Pod
    node: str
    place: str | None
    """Where its replacement fits; `None` for an offline pod."""
    overlap: int | None = None
    """Set where the replacement starts first: the seconds that it must have been ready before the pod is evicted."""


@dataclass(frozen=True, kw_only=True)
class Recheck:
    held: dict[str, str]
    """The nodes to give up, and why. Unfence them before evicting: the places below may be on them."""
    evictions: tuple[Eviction, ...]
    """From all the other nodes, in order. Each has a place once the unbound pods and those before it have theirs."""


def recheck(
    state: ClusterState, goal: RolesGoal, nodes: Collection[str], *, now: datetime, started: bool = False
) -> Recheck:
    """Judge the draining of `nodes`, whether or not their fences show in `state` yet.

    Pass `started` after the first eviction. Closed budgets, thinned workloads and the guard rails, which the drain
    itself disturbs, then hold no node: the Eviction API paces it.
    """
    draft = draft_pool(goal.pool, state.nodes, stack=goal.stack, now=now)
    scene = Scene(state, take_census(state), [draft], now=now, started=started)
    members = {member.node.name: member for member in draft.members if member.node.name in nodes}
    held = {name: "it is gone, or is no longer in the pool" for name in sorted(nodes) if name not in members}
    held |= {name: hold for name, member in members.items() if (hold := _hold(scene, member))}
    draining = [member for name, member in members.items() if name not in held]
    # As in the plan, the offline reserve and a repair ask for no room unless they evict something.
    free = {each for each in draining if not scene.tenants[each.index].evictions and _is_owed(each, goal)}
    layout = _unfenced(scene, list(members.values())).copy(fenced=scene.mask(free))
    layout.shift(scene.terminating_on(nodes), -1)
    trial = Trial(scene, layout, started=started)
    wanted = [member.index for member in draining if member not in free]
    if frozen := trial.frozen.get(draft):
        held |= {scene.census.node_names[node]: frozen for node in wanted}
        wanted = []
    elif not started:
        wanted, refused = _within_counts(trial, wanted)
        held |= refused
    # A scheduler that has strayed from the replay will again, so give up one large node and not many small ones.
    outcome, dropped = shrink(trial, trial.attempt([]), wanted, roomiest=started)
    names = scene.census.node_names
    held |= {names[node]: trial.obstacle(failed, node) for node, failed in dropped.items()}
    moved = ((pod, source, target) for _, pod, source, target in outcome.replay.landings() if source != UNBOUND)
    surges = Surges(state)
    evictions = [
        Eviction(pod=pod, node=names[source], place=names[target], overlap=surges.overlap(pod))
        for pod, source, target in moved
    ]
    for node in sorted(outcome.nodes):
        evictions += [Eviction(pod=pod, node=names[node], place=None) for _, pod in scene.tenants[node].displaced]
    return Recheck(held=dict(sorted(held.items())), evictions=tuple(evictions))


def recheck_room(state: ClusterState, goal: RolesGoal, *, now: datetime) -> dict[str, list[Pod]]:
    """By node, the pods that `makes_room` names, if a fresh plan evicts the same and their places are free now."""
    draft = draft_pool(goal.pool, state.nodes, stack=goal.stack, now=now)
    needs = Needs(Scene(state, take_census(state), [draft], now=now))
    make_room(needs, needs.after(()), may_reclaim=False)
    planned = {pod for step in goal.pending for pod in step.makes_room}
    return {
        member.node.name: [pod for pod in state.pods_on(member.node.name) if pod.key in member.evicts]
        for member in draft.members
        if member.makes_room and member.evicts.keys() <= planned
    }


def _hold(scene: Scene, member: Member) -> str | None:
    tenants = scene.tenants[member.index]
    is_bare_repair = not (member.role.serves_online or tenants.evictions or tenants.holds)
    return None if is_bare_repair else scene.hold(member)


def _is_owed(member: Member, goal: RolesGoal) -> bool:
    return not member.role.serves_online or goal.roles.get(member.node.name) is Role.RESERVE_OFFLINE


def _unfenced(scene: Scene, members: Sequence[Member]) -> Layout:
    outfits = {
        each.index: (each.node.metadata.labels, unfence_edit(each.node).taints_after(each.node)) for each in members
    }
    return scene.live.copy(nodes=NodeTable(scene.state.nodes, outfits))


def _within_counts(trial: Trial, nodes: list[int]) -> tuple[list[int], dict[str, str]]:
    """Keep to the rails that count nodes: since the plan, others may have failed, or a window may have opened."""
    limits = Limits(trial, counts_only=True, one_run=True)
    allowed = limits.fill([], np.array(nodes, dtype=np.intp))
    left, names = limits.left(allowed), trial.scene.census.node_names
    broken = ((node, limits.broken_by(node, left)) for node in sorted(set(nodes) - set(allowed)))
    return allowed, {names[node]: limit.reason for node, limit in broken if limit}


def has_demand(state: ClusterState) -> bool:
    return any(map(may_be_demand, state.pods_on("")))


def room_needed(
    state: ClusterState, pools: Sequence[Pool], fenced: Collection[str], *, stack: str, now: datetime
) -> str | None:
    """Why a drain of `fenced` must end: waiting online pods have no place, and its pool or a write could give one."""
    if not has_demand(state):
        return None
    drafts = [draft_pool(pool, state.nodes, stack=stack, now=now) for pool in pools]
    scene = Scene(state, take_census(state), drafts, now=now)
    members = scene.members.values()
    lent = [member for member in members if member.role is Role.OFFLINE]
    astray = scene.mask(member for member in members if is_astray(scene, member))
    occupied = scene.mask(each for each in members if each.role.serves_online and to_be_ended(scene, each.index))
    helpful = scene.mask(lent) | astray | occupied
    for draft in drafts:
        if any(member.node.name in fenced for member in draft.members):
            helpful |= scene.mask(draft.having(Role.ONLINE, Role.RESERVE_ONLINE))
    closed = scene.mask(member for member in members if member.node.name in fenced) | astray
    layout = projected(scene, reclaiming=set(lent)).copy(fenced=closed, absent=scene.mask(lent))
    layout.shift(scene.terminating_on(fenced), -1)
    for group in replay(layout, unbound(layout, scene.queue.demand)).stranded():
        if (could_take(scene, layout, group.shape) & helpful).any():
            return f"online pods need room: {names(group)}"
    return None
