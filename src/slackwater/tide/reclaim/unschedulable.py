"""Reclaims for pods that the scheduler goes on refusing although the planner has a place for them.

The planner's model lacks something then, such as a device or a local volume, so it tries lent nodes: one, then two,
then four. The marks remember the trial, since a node that was reclaimed or lent after a pod's refusal has been open to
that pod. A node that did not help is lent again, and is not tried twice.
"""

from datetime import datetime, timedelta

from slackwater.scheduling.shapes import Shape
from slackwater.scheduling.simulate import Group
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.simulation import Needs, to_be_ended
from slackwater.tide.state.context import PATIENCE, Scene
from slackwater.tide.state.pending import names, refused_since
from slackwater.tide.state.pools import Member

_MOST_IN_VAIN = 15
"""After so many nodes have not helped a pod, only empty ones are tried."""


def believe_the_scheduler(needs: Needs) -> None:
    """Call this once the reclaims that the model asks for are recorded."""
    now = needs.scene.now
    for group in needs.after(()).replay.placed():
        pods = (pod for each in needs.waiting if each.shape is group.shape for pod in each.pods)
        since = min(refused_since(pod, now) for pod in pods)
        if now - since >= timedelta(seconds=PATIENCE):
            _try_nodes(needs, group, since)


def _try_nodes(needs: Needs, group: Group, since: datetime) -> None:
    scene, fits = needs.scene, needs.layout.fits(group.shape)
    admitted = needs.layout.open_to(group.shape)
    suitable = [member for node, member in scene.members.items() if admitted[node]]
    untried = [
        member
        for member in suitable
        if fits[member.index]
        and needs.candidates[member.index]
        and not member.ends_offline_work
        and (needs.lent[member.index] or to_be_ended(scene, member.index))
        and not _has_been_open(member, since)
    ]
    tried = [each for each in suitable if (last := each.last_reclaim) and last.on_trial and last.at >= since]
    if sum(not _runs(scene, member, group.shape) for member in tried) >= _MOST_IN_VAIN:
        untried = [member for member in untried if not to_be_ended(scene, member.index)]
    cause = f"the scheduler has refused {names(group)} since {since.isoformat(timespec='seconds')}"
    for member in untried:
        scene.draft_of[member.index].frozen = f"{cause}, and lent nodes are being tried"
    if any(_is_coming_free(scene, member) for member in suitable):
        return
    # Never more than half, so that the pool is not empty while those that did not help are lent again.
    count = min(len(tried) + 1, max((len(tried) + len(untried)) // 2, 1))
    for member in sorted(untried, key=lambda each: needs.losses[each.index])[:count]:
        member.cleared, member.urgent, member.on_trial = member.role.serves_online, True, True
        reason = f"{cause} for a cause that is not modelled, and this is the cheapest node to try"
        member.becomes(member.role if member.cleared else Role.ONLINE, reason)


def _has_been_open(member: Member, since: datetime) -> bool:
    """Whether the scheduler has had the node on offer for a pod that it first refused at `since`."""
    if member.last_reclaim and member.last_reclaim.at >= since:
        return True
    lent_at = member.mark.moved_at if member.mark and not member.role.serves_online else None
    return lent_at is not None and lent_at - since >= timedelta(seconds=PATIENCE)


def _is_coming_free(scene: Scene, member: Member) -> bool:
    last = member.last_reclaim
    return member.ends_offline_work or (last is not None and not scene.has_had_its_chance(last))


def _runs(scene: Scene, member: Member, shape: Shape) -> bool:
    return any(other is shape for other, _ in scene.tenants[member.index].movers)
