"""The offline pods that wait, for `lend: onDemand`."""

from collections.abc import Iterable

import numpy as np

from slackwater.kube.pods import Pod
from slackwater.scheduling.arrays import Mask, mask_of
from slackwater.tide.replay import replay
from slackwater.tide.scene import Scene
from slackwater.tide.waiting import unbound


class OfflineDemand:
    """Places the waiting offline pods on nodes as those are lent."""

    def __init__(self, scene: Scene) -> None:
        self._layout = scene.live.copy(nodes=scene.live.away, absent=np.ones(scene.size, dtype=np.bool_))
        self._waiting = unbound(self._layout, scene.queue.offline)
        if self._waiting:
            online = {node for node, member in scene.members.items() if member.role.serves_online}
            self._layout.shift(
                ((shape, [each for each in nodes if each in online]) for shape, nodes in scene.movers), -1
            )
            self.lend(scene.members.keys() - online)

    def takers(self) -> Mask:
        """The nodes that could take one of the pods, once drained."""
        takers = np.zeros_like(self._layout.absent)
        layout = self._layout.copy(absent=takers.copy())
        for group in self._waiting:
            takers |= layout.fits(group.shape)
        return takers

    def lend(self, nodes: Iterable[int]) -> list[Pod]:
        """Returns the pods that now have a place."""
        absent = self._layout.absent & ~mask_of(list(nodes), len(self._layout.absent))
        placed = replay(self._layout.copy(absent=absent), self._waiting)
        self._layout, self._waiting = placed.layout, placed.stranded()
        return [pod for group in placed.placed() for pod in group.pods]
