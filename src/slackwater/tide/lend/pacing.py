"""Takes one run's step towards the whole goal, as far as `maxDrainsPerRun` and `lend: onDemand` allow.

The offline pods that wait, for `lend: onDemand`.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from slackwater.kube.pods import Pod
from slackwater.scheduling.arrays import Mask, mask_of
from slackwater.scheduling.simulate import replay
from slackwater.tide.lend.bounds import Limits, budget_rule
from slackwater.tide.lend.candidates import take
from slackwater.tide.lend.simulation import Outcome, Trial
from slackwater.tide.state.context import Scene
from slackwater.tide.state.pending import unbound
from slackwater.tide.state.pools import Draft, Member


def is_on_demand(draft: Draft) -> bool:
    return draft.rails.lend == "onDemand"


def withhold_drains(scene: Scene, candidates: Sequence[Member], *, budgeted: bool) -> list[Member]:
    """Hold the candidates that no run would drain as things are, and return them."""
    wanted = OfflineDemand(scene).takers() if any(map(is_on_demand, scene.drafts)) else None
    withheld = []
    for member in (member for member in candidates if scene.evictions[member.index]):
        draft = scene.draft_of[member.index]
        if budgeted and not draft.drain_budget:
            member.hold = budget_rule(draft)
        elif wanted is not None and is_on_demand(draft) and member.role.serves_online and not wanted[member.index]:
            member.hold = _no_demand(draft)
        withheld += [member] if member.hold else []
    return withheld


def first_step(trial: Trial, goal: Outcome, *, first: Collection[int], budgeted: bool) -> Outcome:
    """The part of the goal that this run lends. It drains the nodes of `first` before any other.

    The rest of the goal takes no evicted pod, or the next run would evict that pod again.
    """
    scene = trial.scene

    def cost(node: int) -> tuple[bool, float, int]:
        return node not in first, scene.evictions[node] / max(scene.capacity[node], 1e-12), -node

    wanted = _asked_for(scene, sorted(goal.nodes, key=cost))
    limits = Limits(trial, counts_only=True, one_run=budgeted)
    if len(limits.fill([], np.array(wanted, dtype=np.intp))) == len(goal.nodes):
        return goal
    trial.allow(0.1)
    fenced = trial.fencing(goal.nodes)
    step = take(fenced, limits, fenced.attempt([]), wanted)
    draining = {scene.draft_of[node] for node in step.nodes if scene.evictions[node]}
    if not draining:
        # Pods that must be near one another can only leave together, or land beside those that have not left.
        step = take(trial, limits, trial.attempt([]), wanted)
    for member in (scene.members[node] for node in set(goal.nodes) - set(step.nodes)):
        member.next_loan = scene.draft_of[member.index] in draining and member.role.serves_online
        member.hold = member.hold or f"it is left to a later run, as {budget_rule(scene.draft_of[member.index])}"
    return step


def _asked_for(scene: Scene, nodes: Sequence[int]) -> list[int]:
    """Without the drains in `onDemand` pools that no waiting offline pod needs."""
    optional = [
        node
        for node in nodes
        if scene.evictions[node] and is_on_demand(scene.draft_of[node]) and scene.members[node].role.serves_online
    ]
    if optional:
        demand = OfflineDemand(scene)
        demand.lend(set(nodes).difference(optional))
        for node in optional:
            scene.members[node].hold = None if demand.lend([node]) else _no_demand(scene.draft_of[node])
    return [node for node in nodes if not scene.members[node].hold]


def _no_demand(draft: Draft) -> str:
    return f"{draft.rail('lend', draft.rails.lend)} evicts only for offline pods that wait, and none needs this node"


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
