"""Histories of applications that are written out, for cases that only the real watcher shows."""

from dataclasses import replace

from tests.simulation.applications.histories.model import Application, History
from tests.simulation.histories.model import Event

_WEB = Application("web", "singleton", "web", "shop", 1, has_one_cluster=True, fails_over=True)
_OUTAGE = (
    Event(20, "break_commit", {"breakage": "typo", "workload": "web", "seconds": 500}),
    Event(30, "cut_off", {"cluster": "west", "manner": "refused", "seconds": 330}),
)
_DENIAL = Event(0, "deny", {"cluster": "east", "plural": "services", "seconds": 25})


def _watched(*applications: Application, events: tuple[Event, ...] = _OUTAGE) -> History:
    return History(0, ("east", "west"), applications, False, False, "watch", 60, 600, events)


_API = Application("api", "divided", "api", "api", 2, parts=("Service",))
_MOVE = (
    Event(30, "edit", {"workload": "api", "namespace": "store"}),
    Event(30, "release", {"workload": "api", "raises": ("image",)}),
)
WRITTEN = {
    "move-with-an-upgrade": _watched(replace(_API, hook_seconds=2), events=_MOVE),
    "failover-under-a-typo": _watched(_WEB),
    "failover-after-a-failed-write": _watched(_WEB, _API, events=(_DENIAL, *_OUTAGE)),
    "outage-under-a-typo": _watched(replace(_WEB, fails_over=False)),
}
