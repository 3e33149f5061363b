"""The cluster as it will be once the writes that need no drain are made."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from slackwater.kube.nodes import Node
from slackwater.scheduling.allocation import Batch, Layout
from slackwater.scheduling.arrays import Mask
from slackwater.scheduling.node_filters import NodeTable, Outfit
from slackwater.tide.model.marks import FENCE
from slackwater.tide.model.node_patch import NodeEdit, outfit_edit, release_edit, unfence_edit
from slackwater.tide.model.pods import needs_online_label
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import Scene
from slackwater.tide.state.pools import Draft, Member


def calls_for_taint(scene: Scene, member: Member) -> bool:
    if not member.role.serves_online:
        return True
    taint = scene.draft_of[member.index].pool.keys.evict_offline_taint
    if taint is None or (member.role is not member.was and member.role.is_reserve):
        return False
    return member.is_reclaimed or (bool(member.mark.taints) if member.mark else taint in member.node.spec.taints)


def is_taint_withheld(scene: Scene, member: Member) -> bool:
    """An online node goes without its taint sooner than lose a pod to it."""
    taint = scene.draft_of[member.index].pool.keys.evict_offline_taint
    would_add = member.role.serves_online and taint not in member.node.spec.taints and calls_for_taint(scene, member)
    return would_add and bool(scene.tenants[member.index].unshielded)


def is_tainted(scene: Scene, member: Member) -> bool:
    return calls_for_taint(scene, member) and not is_taint_withheld(scene, member)


def is_astray(scene: Scene, member: Member) -> bool:
    """Meant for online work, but not labelled and tainted for it: it is new, or was edited. A fence does not count."""
    if not member.role.serves_online:
        return False
    pool, tainted = scene.draft_of[member.index].pool, is_tainted(scene, member)
    edit = outfit_edit(member.node, member.role, tainted=tainted, pool=pool, mark=member.mark)
    return bool(edit.labels or edit.add_taints or any(taint.key != FENCE for taint in edit.remove_taints))


def keeps_online_label(scene: Scene, draft: Draft) -> bool:
    """Whether the nodes that leave stay labelled online, as no other node of the pool would be."""
    stays_online = draft.having(Role.ONLINE, Role.RESERVE_ONLINE)
    return bool(draft.leavers) and not stays_online and needs_online_label(scene.state, draft.pool.keys)


def projected(scene: Scene, *, reclaiming: Collection[Member] = ()) -> Layout:
    """The layout under the drafts' roles, with `reclaiming` online too, and rid of all that a reclaim would end."""
    outfits: dict[int, Outfit] = {}
    ending: list[Batch] = []
    for draft in scene.drafts:
        keep = keeps_online_label(scene, draft)
        for node in draft.leavers:
            edit = release_edit(node, keys=draft.pool.keys, keep_online_label=keep)
            outfits[scene.census.node_index[node.name]] = _after(node, edit)
    for index, member in scene.members.items():
        if member in reclaiming or member.ends_offline_work:
            ending += outgoing(scene, index)
        if member in reclaiming and not member.role.serves_online:
            member = replace(member, role=Role.ONLINE)
        tainted = is_tainted(scene, member)
        if scene.needs_taint(member):
            edit = unfence_edit(member.node)
        else:
            edit = outfit_edit(
                member.node, member.role, tainted=tainted, pool=scene.draft_of[index].pool, mark=member.mark
            )
        outfits[index] = _after(member.node, edit)
    untainted = (each for each in scene.members.values() if scene.needs_taint(each) and each not in reclaiming)
    layout = scene.live.copy(nodes=NodeTable(scene.state.nodes, outfits), fenced=scene.mask(untainted))
    layout.shift(ending, -1)
    back = {index for index, member in scene.members.items() if member.is_reclaimed or member in reclaiming}
    layout.shift(((shape, [node for node in nodes if node in back]) for shape, nodes in scene.returning), +1)
    return layout


def outgoing(scene: Scene, node: int) -> list[Batch]:
    """The pods that are gone soon after the node is reclaimed."""
    tenants = scene.tenants[node]
    return [(shape, [node]) for shape, _ in (*tenants.offline, *tenants.stopping)]


def serving(scene: Scene, nodes: NodeTable) -> Mask:
    """The nodes whose room is of use to online work: healthy, and with no foreign taint that repels all of it."""
    ours = {taint for draft in scene.drafts if (taint := draft.pool.keys.evict_offline_taint)}
    usable = np.logical_not(nodes.tainted(ignoring=ours))
    for shape in scene.online_shapes:
        usable |= nodes.admission(shape).tolerated
    return usable & nodes.in_service


def _after(node: Node, edit: NodeEdit) -> Outfit:
    return edit.labels_after(node), edit.taints_after(node)
