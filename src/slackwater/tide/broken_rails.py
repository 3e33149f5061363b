"""The guard rails that only a replay can judge: `headroom` and `surviveNodeLoss`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from slackwater.kube.pods import Pod
from slackwater.scheduling import Layout
from slackwater.scheduling.arrays import Mask, mask_of
from slackwater.scheduling.census import UNBOUND
from slackwater.tide.headroom import describe_lack
from slackwater.tide.replay import Group, Replay, replay
from slackwater.tide.scene import Scene

if TYPE_CHECKING:
    from slackwater.tide.trial import Trial

_LOSSES_TRIED = 16
"""Where several nodes are the largest, how many are lost in turn, the busiest first."""


def broken_rails(trial: "Trial", placed: Replay, lent: Sequence[int]) -> Iterator[str]:
    """A pool that only receives pods must keep its headroom too, or its next plan would reclaim."""
    scene, layout = trial.scene, placed.layout
    lenders = {scene.draft_of[node] for node in lent}
    for draft in scene.drafts:
        online = trial.online[draft] & layout.taking
        if draft.rails.headroom.amount and (room := trial.gauge.read(draft, layout, online=online)).lacking.any():
            if draft in lenders:
                yield f"only {describe_lack(scene, draft, room)}"
            elif any(source != UNBOUND and online[target] for _, _, source, target in placed.landings()):
                yield f"in the pool {draft.pool.name} only {describe_lack(scene, draft, room)}"
        if draft.rails.survive_node_loss and draft in lenders:
            for node in _largest(scene, layout, online & trial.serving):
                if pod := _lost_with(trial, node, placed):
                    name, rule = scene.census.node_names[node], draft.rail("surviveNodeLoss", "true")
                    yield f"{pod.key} would have no place if {name} were then lost, against {rule}"


def _largest(scene: Scene, layout: Layout, online: Mask) -> list[int]:
    capacity = np.where(online, scene.capacity, 0)
    nodes = np.flatnonzero(online & (capacity == capacity.max()))
    idle = (layout.free[-2:, nodes] / scene.census.allocatable[-2:, nodes]).min(axis=0)
    return [int(node) for node in nodes[idle.argsort(kind="stable")[:_LOSSES_TRIED]]]


def _lost_with(trial: "Trial", node: int, placed: Replay) -> Pod | None:
    """A pod that would find no place if the node were lost. One that no other node admits is past saving."""
    layout = placed.layout.copy(absent=~placed.layout.taking | mask_of([node], trial.scene.size))
    groups = trial.order.groups([(node, [*trial.movers[node], *placed.arrivals(node)])], staying=layout.taking)
    groups = [group for group in groups if np.count_nonzero(layout.nodes.admission(group.shape).admitted) > 1]
    trial.effort.spend(groups, nodes=trial.scene.size)
    layout.shift(((group.shape, group.sources) for group in groups), -1)
    stranded = replay(layout, [Group(each.shape, each.pods, [UNBOUND] * len(each.pods)) for each in groups]).stranded()
    return stranded[0].pods[0] if stranded else None
