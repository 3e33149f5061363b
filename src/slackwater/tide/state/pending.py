"""Pods that have no node yet."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import numpy as np

from slackwater.kube.pods import Pod
from slackwater.scheduling.allocation import Layout
from slackwater.scheduling.arrays import Mask
from slackwater.scheduling.pod_index import UNBOUND, Family
from slackwater.scheduling.shapes import Shape
from slackwater.scheduling.simulate import EvictionOrder, Group
from slackwater.text import listed
from slackwater.tide.model.plan import Waiting
from slackwater.tide.model.pods import is_labelled_online
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import Scene
from slackwater.tide.state.pools import Draft

_LONG_WAIT = timedelta(minutes=5)


def unbound(layout: Layout, families: Iterable[Family]) -> list[Group]:
    """The families' pods as pods with no node, hardest first."""
    pods = [(family.shape, pod) for family in families for pod in family.pods]
    return EvictionOrder(layout).groups([(UNBOUND, pods)], staying=layout.taking)


def refused_since(pod: Pod, now: datetime) -> datetime:
    return (pod.refusal and pod.refusal.last_transition_time) or now


def could_take(scene: Scene, layout: Layout, shape: Shape) -> Mask:
    """The nodes that would have room for the pod if they ran nothing but what stays on them."""
    none = np.zeros(scene.size, dtype=np.bool_)
    return layout.copy(fenced=none, absent=none).fits(shape, scene.census.allocatable - scene.fixed)


def online_in_principle(scene: Scene, draft: Draft) -> Mask:
    return scene.mask(draft.having(Role.RESERVE_ONLINE, Role.ONLINE, Role.OFFLINE))


def names(group: Group) -> str:
    return listed([pod.key for pod in group.pods])


def warn_of_unserved(scene: Scene, layout: Layout, group: Group) -> None:
    """Tell the pools that a waiting pod selects why no reclaim helps it."""
    takers = could_take(scene, layout, group.shape)
    for draft in _concerned(scene, group.shape, group.pods[0]):
        nodes = online_in_principle(scene, draft)
        if (takers & nodes).any():
            cause = "the pool has no room, and no node is left to reclaim that would help"
        else:
            emptied = scene.census.allocatable - scene.fixed
            cause = f"no node of the pool could take it: {layout.why_not(group.shape, nodes, emptied)}"
        draft.warnings.append(f"{names(group)} must go on waiting, as {cause}")


def warn_of_obstructed(scene: Scene) -> None:
    for family, obstacle in scene.queue.obstructed:
        for draft in _concerned(scene, family.shape, family.pods[0]) if family.pods[0].refusal else ():
            draft.warnings.append(f"no node is reclaimed for {listed([pod.key for pod in family.pods])}, as {obstacle}")


def note_long_waits(scene: Scene) -> None:
    """Find the pods that may be waiting because of us: the pool could take them, and has offline or tainted nodes."""
    for family in scene.queue.demand:
        pods = [pod for pod in family.pods if scene.now - refused_since(pod, scene.now) >= _LONG_WAIT]
        if not pods:
            continue
        layout, first = (
            scene.live.copy(nodes=scene.all_online),
            min(pods, key=lambda pod: refused_since(pod, scene.now)),
        )
        takers = could_take(scene, layout, family.shape)
        closed = takers & ~scene.live.nodes.admission(family.shape).admitted
        for draft in scene.drafts:
            offline = scene.mask(each for each in draft.members if each.was and not each.was.serves_online)
            tainted = scene.mask(
                each for each in draft.members if draft.pool.keys.evict_offline_taint in each.node.spec.taints
            )
            if (offline.any() and (takers & scene.mask(draft.members)).any()) or (closed & tainted).any():
                since, message = refused_since(first, scene.now), first.refusal.message if first.refusal else ""
                draft.waiting.append(Waiting(pods=tuple(pod.key for pod in pods), since=since, message=message))


def _concerned(scene: Scene, shape: Shape, pod: Pod) -> list[Draft]:
    """A pod that selects no pool is none of our business, unless it is labelled online."""
    selected = scene.all_online.admission(shape).selected
    concerned = [draft for draft in scene.drafts if (selected & scene.mask(draft.members)).any()]
    return concerned or [draft for draft in scene.drafts if draft.members and is_labelled_online(pod)]
