"""Guard rails limit lending. They come from `tide` in fleet.yaml, a pool's overrides and time windows."""

from collections.abc import Callable, Mapping
from datetime import datetime, time, timedelta
from fnmatch import fnmatchcase
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
import yaml

from slackwater.declaration.units import Share, format_duration, parse_duration
from slackwater.declaration.yaml.documents import Document, KeyPath
from slackwater.kube.objects import Object
from slackwater.kube.selectors import LabelSelector
from slackwater.value import Value

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_LONGEST_LEAD = 4 * 3600


class Window(Value):
    """Guard rail overrides for part of the week. If `end` is not after `start`, it runs into the next day."""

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


class PodRule(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An entry of `evictable` or `protected`."""

    namespaces: tuple[str, ...] = ("*",)
    """Shell patterns."""
    selector: LabelSelector = LabelSelector()

    def covers(self, pod: Object) -> bool:
        in_namespace = any(fnmatchcase(pod.metadata.namespace, pattern) for pattern in self.namespaces)
        return in_namespace and self.selector.matches(pod.metadata.labels)


class Forecast(Value):
    lead: float = 300.0
    """Seconds."""
    confidence: float = 0.95


class GuardRails(Value, omit_defaults=True):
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
    evictable: tuple[PodRule, ...] = ()
    protected: tuple[PodRule, ...] = ()
    lend: Literal["always", "onDemand"] = "always"
    reclaim_grace: float = 120.0
    """Seconds."""
    forecast: Forecast | None = Forecast()
    """It has an effect only where there is a history."""
    windows: tuple[Window, ...] = ()

    @property
    def may_forecast(self) -> bool:
        return any(rails.forecast for rails in self._in_each_window())

    def open_windows(self, now: datetime) -> list[Window]:
        return [window for window in self.windows if window.covers(now)]

    def at(self, now: datetime) -> "GuardRails":
        """Return the rails in force at `now`, without windows. Where windows overlap, the later one wins."""
        rails = msgspec.structs.replace(self, windows=())
        for window in self.open_windows(now):
            rails = _overridden(rails, window.overrides)
        return rails

    def _in_each_window(self) -> tuple["GuardRails", ...]:
        return self, *(_overridden(self, window.overrides) for window in self.windows)


def _forecast(written: Mapping[str, Any] | bool) -> Forecast | None:
    if isinstance(written, bool):
        return Forecast() if written else None
    confidence = Share.parse(written.get("confidence", "95%")).amount / 100
    return Forecast(lead=parse_duration(written.get("lead", "5m")), confidence=confidence)


def read_pod_rule(line: str) -> PodRule:
    """Read an entry of `evictable` that is known to be valid, from its YAML."""
    return _pod_rule(yaml.safe_load(line))


def _pod_rule(entry: Mapping[str, Any]) -> PodRule:
    """A `selector` is either a Kubernetes label selector or a plain map of labels."""
    labels = dict(entry.get("selector", {}))
    expressions, match_labels = labels.pop("matchExpressions", ()), labels.pop("matchLabels", {})
    selector = {"matchLabels": labels | match_labels, "matchExpressions": expressions}
    return msgspec.convert({**entry, "selector": selector}, PodRule)


# Maps a key of fleet.yaml to its GuardRails field and its parser.
_RAILS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "minOnlineNodes": ("min_online_nodes", int),
    "headroom": ("headroom", lambda written: Share(Share.parse(written).amount, percent=True)),
    "surviveNodeLoss": ("survive_node_loss", bool),
    "evictSoleReplicas": ("evict_sole_replicas", bool),
    "cooldown": ("cooldown", parse_duration),
    "maxDrainsPerRun": ("max_drains_per_run", Share.parse),
    "drainTimeout": ("drain_timeout", parse_duration),
    "compatibleSchedulers": ("compatible_schedulers", tuple),
    "evictable": ("evictable", lambda written: tuple(map(_pod_rule, written))),
    "protected": ("protected", lambda written: tuple(map(_pod_rule, written))),
    "lend": ("lend", str),
    "forecast": ("forecast", _forecast),
    "reclaimGrace": ("reclaim_grace", parse_duration),
}


def read_guard_rails(document: Document, path: KeyPath, written: Mapping[str, Any], *, base: GuardRails) -> GuardRails:
    """Apply the validated settings `written`, found at `path`, on top of `base`."""
    rails = _overridden(base, written)
    _check_lead(document, path, rails)
    if "windows" not in written:
        return rails
    windows = enumerate(written["windows"] or ())
    return msgspec.structs.replace(
        rails, windows=tuple(read_window(document, [*path, "windows", index], window) for index, window in windows)
    )


def read_window(document: Document, path: KeyPath, written: Mapping[str, Any]) -> Window:
    try:
        ZoneInfo(written["timeZone"])
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        message = f"{written['timeZone']!r} is not a time zone; use an IANA name, such as Europe/Berlin or UTC"
        raise document.error([*path, "timeZone"], message) from error
    _check_lead(document, path, _overridden(GuardRails(), written))
    return Window(
        name=written["name"],
        days=tuple(written.get("days", DAYS)),
        start=_time_of_day(written.get("start", "00:00")),
        end=_time_of_day(written.get("end", "24:00")),
        time_zone=written["timeZone"],
        overrides={key: value for key, value in written.items() if key in _RAILS},
    )


def _check_lead(document: Document, path: KeyPath, rails: GuardRails) -> None:
    if rails.forecast and not 60 <= rails.forecast.lead <= _LONGEST_LEAD:
        raise document.error([*path, "forecast", "lead"], f"must be from 1m to {format_duration(_LONGEST_LEAD)}")


def _overridden(base: GuardRails, written: Mapping[str, Any]) -> GuardRails:
    values = {field: parse(written[key]) for key, (field, parse) in _RAILS.items() if key in written}
    return msgspec.structs.replace(base, **values)


def _time_of_day(written: str) -> time:
    hour, minute = map(int, written.split(":"))
    return time(hour % 24, minute)
