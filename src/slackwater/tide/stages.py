"""The stages of a plan, in order. The full planner and the reclaim-only planner both run this one list."""

from dataclasses import dataclass

from slackwater.tide.drains import carry_on_drains, finish_making_room, place_remaining_pods
from slackwater.tide.forecast.demand import forecast
from slackwater.tide.lend.choose import lend
from slackwater.tide.reclaim.choose import reclaim
from slackwater.tide.reclaim.trials import note_helpful_trials
from slackwater.tide.reserves import reclaim_for_reserves, settle_reserves
from slackwater.tide.state.context import PlanningContext


@dataclass(frozen=True, kw_only=True)
class Scope:
    reclaim_only: bool = False
    """The plan only brings nodes back, so it evicts no online pod and relies on no other write."""
    budgeted: bool = True
    """It keeps to `maxDrainsPerRun`."""
    explained: bool = True
    """It works out why the other nodes stay. The moves are the same without."""
    has_forecast: bool = False
    """Each pool's `rise` is set already."""


def run_stages(context: PlanningContext, scope: Scope) -> None:
    """Each stage records its decisions on the context's pools and nodes."""
    if not context.pool_nodes:
        return
    is_full = not scope.reclaim_only

    # 1. Work out how much more room the next minutes will need.
    if not scope.has_forecast:
        forecast(context)

    # 2. Bring the reserves to their size, without evicting.
    for pool in context.pools:
        (settle_reserves if is_full else reclaim_for_reserves)(context, pool)

    # 3. Count the nodes of unfinished drains as lent, so that the next stage takes those back first.
    if is_full:
        carry_on_drains(context)
        finish_making_room(context)

    # 4. Take nodes back for waiting pods, for the guard rails, and where they have lost a device.
    if is_full:
        note_helpful_trials(context)
    reclaim(context, may_evict_online_pods=is_full)

    # 5. Lend what is left.
    if is_full:
        place_remaining_pods(context)
        lend(context, budgeted=scope.budgeted, explained=scope.explained)
