"""The operator's pause: a Lease that stops every loan in its cluster for as long as it exists."""

from slackwater.kube.leases import LEASES, OUR_NAMESPACE
from slackwater.kube.objects import PREFIX
from slackwater.kube.state import ClusterState

PAUSE_LEASE = "slackwater-pause"
REASON = f"{PREFIX}reason"


def describe_pause(state: ClusterState) -> str | None:
    """`None` unless lending is paused."""
    lease = state.by_key(LEASES).get(f"{OUR_NAMESPACE}/{PAUSE_LEASE}")
    if lease is None:
        return None
    by = f" by {lease.spec.holder_identity}" if lease.spec.holder_identity else ""
    since = f" at {lease.spec.renew_time.isoformat(timespec='seconds')}" if lease.spec.renew_time else ""
    reason = f" ({reason})" if (reason := lease.metadata.annotations.get(REASON)) else ""
    return f"lending was paused{by}{since}{reason}, until `slackwater resume`"
