"""Two Leases: the one that `slackwater watch` renews in each cluster, and the one that pauses lending."""

import re
from datetime import datetime

from slackwater.changes import digest
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.kube.objects import PREFIX
from slackwater.kube.state import ClusterState

PAUSE_LEASE = "slackwater-pause"
PAUSE_REASON = f"{PREFIX}reason"


def watch_lease(stack: str) -> str:
    """Name the watcher's Lease. A stack's name may have capitals and underscores, which a Lease's may not."""
    is_valid = re.fullmatch(r"[a-z0-9-]*[a-z0-9]", stack)
    return f"slackwater-watch-{stack if is_valid else digest(stack)}"


def is_watched(state: ClusterState, *, stack: str, now: datetime) -> bool:
    lease = state.by_key(LEASES).get(f"{OUR_NAMESPACE}/{watch_lease(stack)}")
    return lease is not None and lease.is_held(now)


def describe_pause(state: ClusterState) -> str | None:
    """`None` unless lending is paused."""
    lease = state.by_key(LEASES).get(f"{OUR_NAMESPACE}/{PAUSE_LEASE}")
    if lease is None:
        return None
    by = f" by {lease.spec.holder_identity}" if lease.spec.holder_identity else ""
    since = f" at {lease.spec.renew_time.isoformat(timespec='seconds')}" if lease.spec.renew_time else ""
    reason = f" ({reason})" if (reason := lease.metadata.annotations.get(PAUSE_REASON)) else ""
    return f"lending was paused{by}{since}{reason}, until `slackwater resume`"
