"""Pods that have no node yet."""

from collections.abc import Callable

import numpy as np

from slackwater.kube.pods import Pod
from slackwater.scheduling import Layout, Shape
from slackwater.scheduling.arrays import Mask
from slackwater.scheduling.census import UNBOUND
from slackwater.tide.drafts import Draft
from slackwater.tide.replay import EvictionOrder, Group
from slackwater.tide.roles import Role
from slackwater.tide.scene import Scene
from slackwater.wording import listed


def unbound(scene: Scene, layout: Layout, wanted: Callable[[Pod], bool]) -> list[Group]:
    """The unbound pods of some kind, hardest first."""
    families = (each for each in scene.census.families if each.nodes[0] == UNBOUND and not each.shape.terminating)
    pods = [(family.shape, pod) for family in families if wanted(family.pods[0]) for pod in family.pods]
    return EvictionOrder(layout).groups([(UNBOUND, pods)], staying=layout.taking)


def could_take(scene: Scene, layout: Layout, shape: Shape) -> Mask:
    """The nodes that would have room for the pod if they ran nothing but what stays on them."""
    none = np.zeros(scene.size, dtype=np.bool_)
    return layout.copy(fenced=none, absent=none).fits(shape, scene.census.allocatable - scene.fixed)


def online_in_principle(scene: Scene, draft: Draft) -> Mask:
    return scene.mask(draft.having(Role.RESERVE_ONLINE, Role.ONLINE, Role.OFFLINE))


def names(group: Group) -> str:
    return listed([pod.key for pod in group.pods])


def warn_of_unserved(scene: Scene, layout: Layout, group: Group) -> None:
    """Tell the pools that a waiting pod selects, or else all of them, why no reclaim helps it."""
    selected = layout.nodes.admission(group.shape).selected
    concerned = [draft for draft in scene.drafts if (selected & scene.mask(draft.members)).any()]
    takers = could_take(scene, layout, group.shape)
    for draft in concerned or [draft for draft in scene.drafts if draft.members]:
        nodes = online_in_principle(scene, draft)
        if (takers & nodes).any():
            cause = "the pool has no room, and no node is left to reclaim that would help"
        else:
            emptied = scene.census.allocatable - scene.fixed
            cause = f"no node of the pool could take it: {layout.why_not(group.shape, nodes, emptied)}"
        draft.warnings.append(f"{names(group)} must go on waiting, as {cause}")
