"""The limits on lending that are plain sums. They are cheap, so they sift sets of loans before any is tried."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.scheduling.arrays import Codes, Mask, Numbers
from slackwater.scheduling.shapes import ZONE
from slackwater.text import counted
from slackwater.tide.lend.simulation import Trial
from slackwater.tide.model.roles import Role
from slackwater.tide.state.pools import Draft


@dataclass(frozen=True, kw_only=True)
class Limit:
    cost: Numbers | Mask
    """What lending each node uses up."""
    most: float
    reason: str
    resource: str | None = None
    """Set on a limit of room, which is only a bound: a trial has the last word, and can name the pod."""
    lasting: bool = True
    """What it forbids now it forbids after the plan too."""


class Limits:
    def __init__(self, trial: Trial, *, counts_only: bool = False, one_run: bool = False) -> None:
        """They bound the whole goal, and with `one_run` also the drains of a single run."""
        drafts = trial.scene.drafts
        self.rows = [row for draft in drafts for row in _of_counts(trial, draft)]
        if one_run:
            self.rows += [_of_one_run(trial, draft) for draft in drafts]
        if not counts_only:
            self.rows += [*(row for draft in drafts for row in _of_headroom(trial, draft)), *_of_room(trial)]
        self.cost = np.array([row.cost for row in self.rows], dtype=np.float64)
        # Half a unit of slack keeps rounding from refusing an exact fit.
        self.most = np.array([max(row.most, 0) + 0.5 for row in self.rows])

    def left(self, nodes: Sequence[int]) -> Numbers:
        left: Numbers = self.most - self.cost[:, list(nodes)].sum(axis=1)
        return left

    def allowing(self, chosen: Sequence[int], nodes: Codes, *, lasting_only: bool = False) -> Codes:
        """Those of `nodes` that could each be lent on top of `chosen`."""
        rows = [row.lasting or not lasting_only for row in self.rows]
        allowed: Codes = nodes[(self.cost[:, nodes] <= self.left(chosen)[:, None])[rows].all(axis=0)]
        return allowed

    def fill(self, chosen: Sequence[int], order: Codes) -> list[int]:
        """Take nodes in order on top of `chosen`, passing over those that a limit forbids."""
        taken: list[int] = []
        while len(order := self.allowing([*chosen, *taken], order)):
            within = (self.cost[:, order].cumsum(axis=1) <= self.left([*chosen, *taken])[:, None]).all(axis=0)
            count = int(within.sum())
            taken += order[:count].tolist()
            order = order[count:]
        return taken

    def broken_by(self, node: int, left: Numbers) -> Limit | None:
        return next((self.rows[row] for row in np.flatnonzero(self.cost[:, node] > left)), None)


def _of_counts(trial: Trial, draft: Draft) -> Iterator[Limit]:
    scene, rails = trial.scene, draft.rails
    tide = scene.mask(draft.having(Role.ONLINE)) & trial.serving & trial.layout.taking
    rule = draft.rail("minOnlineNodes", rails.min_online_nodes)
    reason = f"{rule} keeps {counted(draft.min_online, 'tide node')} online"
    yield Limit(cost=tide, most=tide.sum() - draft.min_online, reason=reason)

    online = trial.online[draft] & ~trial.layout.absent
    busy = scene.mask(member for member in draft.members if trial.movers[member.index])
    zones = trial.layout.nodes.domains(ZONE)
    for code in np.unique(zones.codes[online & busy & (zones.codes > 0)]) if rails.survive_node_loss else ():
        nodes = online & trial.serving & (zones.codes == code)
        rule = draft.rail("surviveNodeLoss", "true")
        reason = f"it is the last online node of the zone {zones.values[code]}, which {rule} keeps for its online pods"
        yield Limit(cost=nodes, most=nodes.sum() - 1, reason=reason, lasting=False)


def _of_one_run(trial: Trial, draft: Draft) -> Limit:
    drains = trial.scene.mask(draft.members) & (trial.scene.evictions > 0)
    return Limit(cost=drains, most=draft.drain_budget, reason=budget_rule(draft))


def budget_rule(draft: Draft) -> str:
    rule = draft.rail("maxDrainsPerRun", draft.rails.max_drains_per_run)
    return f"{rule} allows {counted(draft.drain_budget, 'drain')} in one run"


def _of_headroom(trial: Trial, draft: Draft) -> Iterator[Limit]:
    scene, layout, online = trial.scene, trial.layout, trial.online[draft]
    # A pod that other nodes admit may leave the pool, so it is not sure to use up the pool's room.
    leaving = layout.requested([each for each in scene.movers if (layout.open_to(each[0]) & ~online).any()])
    share = draft.rails.headroom.amount / 100
    cost = np.maximum(layout.free, 0) * (online & trial.serving) + scene.online_work - (1 + share) * leaving
    room = trial.gauge.read(draft, layout, online=online)
    rule = f" and {draft.rail('headroom', draft.rails.headroom)}" if share else ""
    for position, row in enumerate(scene.rows):
        resource = scene.census.resources[row]
        yield Limit(
            cost=np.maximum(cost[row], 0) * scene.mask(draft.members),
            most=room.spare[position] - room.wanted[position],
            reason=f"the pool's other online nodes have too little {resource} for its online pods{rule}",
            resource=resource,
            # Pods that leave the pool take their share of the headroom along, which this sum does not credit.
            lasting=not (cost[row] < 0)[online].any(),
        )


def _of_room(trial: Trial) -> Iterator[Limit]:
    scene, layout = trial.scene, trial.layout
    receivers = np.zeros(scene.size, dtype=np.bool_)
    unbound = np.zeros(len(layout.free))
    for shape in (*scene.online_shapes, *(group.shape for group in trial.unbound)):
        receivers |= layout.open_to(shape)
    for group in trial.unbound:
        unbound += scene.census.requests[:, group.shape.index] * len(group.pods)
    room = np.maximum(layout.free, 0) * receivers
    for row, resource in enumerate(scene.census.resources):
        if scene.online_work[row].any() or unbound[row]:
            reason = f"the other nodes have too little room ({resource}) for the online pods"
            yield Limit(
                cost=room[row] + scene.online_work[row],
                most=room[row].sum() - unbound[row],
                reason=reason,
                resource=resource,
            )
