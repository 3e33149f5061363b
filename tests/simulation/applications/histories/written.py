"""Histories of applications that are written out, for cases that only the real watcher shows."""

from tests.simulation.applications.histories.model import Application, History
from tests.simulation.histories.model import Event

_WEB = Application("web", "singleton", "web", "shop", 1, has_one_cluster=True, fails_over=True)
_OUTAGE = (
    Event(20, "break_commit", {"breakage": "typo", "workload": "web", "seconds": 500}),
    Event(30, "cut_off", {"cluster": "west", "manner": "refused", "seconds": 300}),
)

WRITTEN = {
    "failover-under-a-typo": History(0, ("east", "west"), (_WEB,), False, False, "watch", 60, 600, _OUTAGE),
}
