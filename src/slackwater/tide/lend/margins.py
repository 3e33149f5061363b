"""What a loan must leave online beyond the guard rails in force, so that it is not taken back soon.

No reclaim asks for these margins. So there is a band of demand in which a node is neither lent nor reclaimed.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from slackwater.declaration.guard_rails import Forecast, GuardRails, Window
from slackwater.tide.forecast.demand import rise_within
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.headroom import RoomRule
from slackwater.tide.state.pools import PoolState

_LEAST_LOOK_AHEAD = 5 * 60
_MOST_LOOK_AHEAD = 3600


class Margins(NamedTuple):
    min_online: int
    min_online_rule: str
    room: RoomRule


class _Coming(NamedTuple):
    """The guard rails that are in force from a moment on."""

    at: datetime
    rails: GuardRails
    windows: Sequence[Window]

    def rule(self, key: str, value: object) -> str:
        names = [window.name for window in self.windows if key in window.overrides]
        window = f"in the window {names[-1]}, " if names else ""
        return f"{key} ({value}, {window}from {self.at.isoformat(timespec='seconds')})"


def loan_margins(context: PlanningContext, pool: PoolState) -> Margins:
    rails = pool.rails
    min_online = rails.min_online_nodes
    min_online_rule = pool.rail("minOnlineNodes", min_online)
    room = RoomRule.of(pool)
    for coming in _coming_rails(pool, context.now):
        if coming.rails.min_online_nodes > min_online:
            min_online = coming.rails.min_online_nodes
            min_online_rule = coming.rule("minOnlineNodes", min_online)
        if coming.rails.headroom.amount > room.headroom.amount:
            room = room._replace(headroom=coming.rails.headroom, name=coming.rule("headroom", coming.rails.headroom))
    if pool.rise and (settings := forecast_for_loans(rails)):
        room = room._replace(rise=rise_within(pool, settings, context.now))
    tide_nodes = len(pool.pool_nodes) - pool.online_reserve - pool.offline_reserve
    return Margins(min(min_online, tide_nodes), min_online_rule, room)


def look_ahead(rails: GuardRails) -> float:
    """The seconds that a loan must be expected to last: the time to drain the node, and to cool down afterwards."""
    return min(max(rails.drain_timeout + rails.cooldown, _LEAST_LOOK_AHEAD), _MOST_LOOK_AHEAD)


def forecast_for_loans(rails: GuardRails) -> Forecast | None:
    """A reclaim comes `lead` before the demand does, so a loan looks that much further ahead."""
    if not rails.forecast:
        return None
    return Forecast(lead=rails.forecast.lead + look_ahead(rails), confidence=rails.forecast.confidence)


def _coming_rails(pool: PoolState, now: datetime) -> Iterator[_Coming]:
    """Yield each change of the open windows within the look-ahead. Windows open and close on whole minutes."""
    declared = pool.declared.rails
    if not declared.windows:
        return
    end = now + timedelta(seconds=look_ahead(pool.rails))
    moment = now.replace(second=0, microsecond=0)
    before = declared.open_windows(now)
    while (moment := moment + timedelta(minutes=1)) <= end:
        if (windows := declared.open_windows(moment)) != before:
            yield _Coming(moment, declared.at(moment), windows)
            before = windows
