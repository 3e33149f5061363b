"""Whether waiting online pods need something done to the nodes, as they are now."""

from collections.abc import Collection, Sequence
from datetime import datetime

from slackwater.declaration.pools import Pool
from slackwater.kube.state import ClusterState
from slackwater.tide.daemons import take_census
from slackwater.tide.drafts import draft_pool
from slackwater.tide.losses import to_be_ended
from slackwater.tide.outfits import is_astray, projected
from slackwater.tide.pod_types import may_be_demand
from slackwater.tide.replay import replay
from slackwater.tide.roles import Role
from slackwater.tide.scene import Scene
from slackwater.tide.waiting import could_take, names, unbound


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
