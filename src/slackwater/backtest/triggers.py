"""Tells the minutes in which a plan could move one of a pool's nodes. The planner alone decides what does move.

Sums of room show when the guard rails surely allow no loan and ask for no reclaim. Where the planner has declined
a loan that the sums allow, it is asked again once a little more room is spare, or after a while. A large pool is asked
less often, and not right after a finished loan: one that is hard to pack declines for hours, each after a whole search.
"""

import math
from datetime import datetime, timedelta

import numpy as np

from slackwater.declaration.guard_rails import GuardRails
from slackwater.kube.history import History
from slackwater.scheduling.arrays import Numbers, mask_of
from slackwater.tide.forecast.demand import Demand, at_least
from slackwater.tide.lend.back_off import nodes_held_back
from slackwater.tide.lend.margins import forecast_for_loans
from slackwater.tide.model.plan import Action, PoolPlan, Rise
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.headroom import wanted_room
from slackwater.tide.state.pod_sizes import PodSizes
from slackwater.tide.state.pools import PoolState, ShortLoans
from slackwater.tide.state.projection import serving

_PATIENCE = timedelta(minutes=10)
_MORE_SPARE = 0.0025
"""As a share of the pool."""
_LARGE_POOL, _TIMES_RARER = 50, 4
# For what no sum shows, such as an exchange in the online reserve.
_LONGEST_PAUSE = timedelta(hours=6)


class Triggers:
    def __init__(self, context: PlanningContext, pool: PoolState, history: History) -> None:
        self._declared, self._demand = pool.declared.rails, Demand(context, pool, history)
        self._index, self._resources = context.pod_index.node_index, context.headroom_resources
        self.nodes = context.mask(pool.pool_nodes)
        usable = np.maximum(context.pod_index.allocatable - context.fixed, 0)[context.rows]
        self.room = usable * (self.nodes & serving(context, context.all_online))
        """What each node offers online pods, by resource."""
        self._total = np.maximum(self.room.sum(axis=1), 1)
        elsewhere = (context.all_online.filter_result(shape).admitted & ~self.nodes for shape in context.online_shapes)
        self._pods_can_leave = any(nodes.any() for nodes in elsewhere)
        self._online_room, self._lendable, self._has_lent = self._total, self.room[:, :0], False
        self._rails: GuardRails | None = None
        self._planned_at = self._reclaimed_at = context.now - timedelta(days=365)
        self._slack, self._declined_loan, self._declined_reclaim = 0.0, -math.inf, math.inf
        self._is_cooling, self._is_large, self._needed = False, len(pool.pool_nodes) >= _LARGE_POOL, self._total
        rarer = _TIMES_RARER if self._is_large else 1
        self._more_spare, self._loan_patience = _MORE_SPARE * rarer, _PATIENCE * rarer
        self._online = self.nodes
        self._places = (context.pod_index.allocatable - context.fixed)[context.pod_index.rows["pods"]]
        self._least_room: Numbers = self.room.min(axis=1, where=self.nodes, initial=self._total.max())
        self._reclaim_slack = 0.0
        self._short_loans: ShortLoans | None = None
        self.needs_the_marks = False
        """A reclaim has changed them. Until `see` is called, the planner is asked more often than it need be."""
        self.set_sizes(self.room[:, :0])

    def set_sizes(self, requests: Numbers) -> None:
        """Take in what the pool's online pods ask for, with a column for each size."""
        pools = np.zeros(requests.shape[1], dtype=np.intp)
        self._sizes = PodSizes(requests, pools, np.zeros(len(self.nodes), dtype=np.intp))

    def see(self, pool: PoolState) -> None:
        self._short_loans = pool.short_loans
        self.needs_the_marks = False
        if pool.short_loans:
            # This minute's slack was worked out without the back-off, so a refusal says nothing about it.
            self._slack = -math.inf

    def are_met(self, taken: Numbers, work: Numbers, pods: Numbers, now: datetime, *, pods_wait: bool) -> bool:
        """Call this once for each minute.

        `taken` is what the pool's online pods request, bound or not. `work` has the bound ones' requests by node, and
        `pods` their number.
        """
        rails = self._declared.at(now)
        has_new_rails, self._rails = rails != self._rails, rails
        forecast = self._demand.rise(rails.forecast, now)
        rise = forecast if isinstance(forecast, Rise) else None
        wanted = wanted_room(rails.headroom, taken, rise, self._resources)
        self._needed = taken + self._wanted_for_loans(rails, taken, rise, now)
        self._slack = self._least_share(excess := self._online_room - self._needed)
        spare = self._sizes.usable(self.room - work, self._places - pods) @ self._online
        unbound = taken - work @ self.nodes
        self._reclaim_slack = self._least_share(spare - unbound - wanted)
        self._is_cooling = (now - self._reclaimed_at).total_seconds() < rails.cooldown
        pause = now - self._planned_at
        if has_new_rails or pause >= _LONGEST_PAUSE or (pods_wait and pause >= _PATIENCE):
            return True
        if self._reclaim_slack < 0 and self._has_lent:
            return self._reclaim_slack < self._declined_reclaim or pause >= _PATIENCE
        if self._is_cooling or not (self._slack > self._declined_loan or pause >= self._loan_patience):
            return False
        return bool(((self._lendable <= excess[:, None] + 1) | self._pods_can_leave).all(axis=0).any())

    def note(self, plan: PoolPlan, now: datetime) -> None:
        """Take in the plan of the minute that was last asked about."""
        online = [self._index[node] for node, role in plan.nodes.items() if role.serves_online]
        lendable = [self._index[node] for node, role in plan.nodes.items() if role is Role.ONLINE]
        self._online_room, self._lendable = self.room[:, online].sum(axis=1), self.room[:, lendable]
        self._online = mask_of(online, len(self.nodes))
        self._has_lent, self._planned_at = Role.OFFLINE in plan.nodes.values(), now
        if any(step.action is Action.RECLAIM for step in plan.goal.pending):
            self._reclaimed_at = now
            self._short_loans = None
            self.needs_the_marks = True
        self._declined_loan = -math.inf if plan.moves or self._is_cooling else self._slack + self._more_spare
        # A step has a fingerprint if the plan lends all that it could.
        if self._is_large and any(step.fingerprint for step in plan.goal.pending):
            self._declined_loan = self._least_share(self._online_room - self._needed) + self._more_spare
        self._declined_reclaim = math.inf if plan.moves else self._reclaim_slack

    def _wanted_for_loans(self, rails: GuardRails, taken: Numbers, rise: Rise | None, now: datetime) -> Numbers:
        """A coming window's margin is left out. It ends only when the guard rails change, which asks the planner."""
        later = at_least(self._demand.rise(forecast_for_loans(rails), now), rise) if rise else None
        held_back = nodes_held_back(self._short_loans, rails, now) * self._least_room
        return wanted_room(rails.headroom, taken, later, self._resources) + held_back

    def _least_share(self, excess: Numbers) -> float:
        return float((excess / self._total).min(initial=math.inf, where=self._needed > 0))
