"""The limits on lending: `tide` in fleet.yaml, a pool's overrides, and windows."""

from collections.abc import Callable, Mapping
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from slackwater.declaration.documents import Document, KeyPath
from slackwater.declaration.units import Share, parse_duration

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Window(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """Other guard rails for a time of the week. One whose end is not after its start runs into the next day."""

    name: str
    days: tuple[str, ...] = DAYS
    start: time
    end: time
    time_zone: str
    overrides: dict[str, Any]
    """Guard rails as they are written in fleet.yaml."""

    def covers(self, now: datetime) -> bool:
        local = now.astimezone(ZoneInfo(self.time_zone))
        if self.start < self.end:
            return DAYS[local.weekday()] in self.days and self.start <= local.time() < self.end
        if local.time() < self.end:
            return DAYS[(local - timedelta(days=1)).weekday()] in self.days
        return DAYS[local.weekday()] in self.days and local.time() >= self.start


class GuardRails(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    min_online_nodes: int = 1
    headroom: Share = Share(10, percent=True)
    survive_node_loss: bool = True
    evict_sole_replicas: bool = False
    cooldown: float = 600.0
    """Seconds."""
    max_drains_per_run: Share = Share(10, percent=True)
    drain_timeout: float = 300.0
    """Seconds."""
    compatible_schedulers: tuple[str, ...] = ("default-scheduler", "koord-scheduler", "katalyst-scheduler")
    windows: tuple[Window, ...] = ()

    def open_windows(self, now: datetime) -> list[Window]:
        return [window for window in self.windows if window.covers(now)]

    def at(self, now: datetime) -> "GuardRails":
        """The rails in force at a moment, with no windows left. Where windows overlap, the later one wins."""
        rails = msgspec.structs.replace(self, windows=())
        for window in self.open_windows(now):
            rails = _overridden(rails, window.overrides)
        return rails


_RAILS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "minOnlineNodes": ("min_online_nodes", int),
    "headroom": ("headroom", lambda written: Share(Share.parse(written).amount, percent=True)),
    "surviveNodeLoss": ("survive_node_loss", bool),
    "evictSoleReplicas": ("evict_sole_replicas", bool),
    "cooldown": ("cooldown", parse_duration),
    "maxDrainsPerRun": ("max_drains_per_run", Share.parse),
    "drainTimeout": ("drain_timeout", parse_duration),
    "compatibleSchedulers": ("compatible_schedulers", tuple),
}


def read_guard_rails(document: Document, path: KeyPath, written: Mapping[str, Any], *, base: GuardRails) -> GuardRails:
    """`base` with what a validated document says at `path`."""
    rails = _overridden(base, written)
    if "windows" not in written:
        return rails
    windows = enumerate(written["windows"] or ())
    return msgspec.structs.replace(
        rails, windows=tuple(read_window(document, [*path, "windows", index], window) for index, window in windows)
    )


def _overridden(base: GuardRails, written: Mapping[str, Any]) -> GuardRails:
    values = {field: parse(written[key]) for key, (field, parse) in _RAILS.items() if key in written}
    return msgspec.structs.replace(base, **values)


def read_window(document: Document, path: KeyPath, written: Mapping[str, Any]) -> Window:
    try:
        ZoneInfo(written["timeZone"])
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        message = f"{written['timeZone']!r} is not a time zone; use an IANA name, such as Europe/Berlin or UTC"
        raise document.error([*path, "timeZone"], message) from error
    return Window(
        name=written["name"],
        days=tuple(written.get("days", DAYS)),
        start=_time_of_day(written.get("start", "00:00")),
        end=_time_of_day(written.get("end", "24:00")),
        time_zone=written["timeZone"],
        overrides={key: value for key, value in written.items() if key in _RAILS},
    )


def _time_of_day(written: str) -> time:
    hour, minute = map(int, written.split(":"))
    return time(hour % 24, minute)
