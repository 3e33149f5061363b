"""The Lease by which `slackwater watch` shows, in each cluster, that something is there to reclaim."""

import re
from datetime import datetime

from slackwater.changes import digest
from slackwater.kube.leases import LEASES, OUR_NAMESPACE
from slackwater.kube.state import ClusterState


def watch_lease(stack: str) -> str:
    """A stack's name may have capitals and underscores, which an object's may not."""
    is_valid = re.fullmatch(r"[a-z0-9-]*[a-z0-9]", stack)
    return f"slackwater-watch-{stack if is_valid else digest(stack)}"


def is_watched(state: ClusterState, *, stack: str, now: datetime) -> bool:
    lease = state.by_key(LEASES).get(f"{OUR_NAMESPACE}/{watch_lease(stack)}")
    return lease is not None and lease.is_held(now)
