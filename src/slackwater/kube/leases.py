"""Leases, by which a leader shows that it is alive."""

from datetime import datetime

from slackwater.kube.objects import Kind, Object, View

OUR_NAMESPACE = "kube-system"
"""Holds our leases, as it does those of Kubernetes' own controllers. Every cluster has it."""


class LeaseSpec(View, frozen=True, kw_only=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(Object, frozen=True, kw_only=True):
    spec: LeaseSpec = LeaseSpec()

    def is_held(self, now: datetime) -> bool:
        spec = self.spec
        if not (spec.holder_identity and spec.renew_time):
            return False
        return now.timestamp() - spec.renew_time.timestamp() <= spec.lease_duration_seconds


def lease_time(moment: datetime) -> str:
    """The API server wants exactly six decimals."""
    return moment.isoformat(timespec="microseconds")


LEASES = Kind(
    api_version="coordination.k8s.io/v1",
    name="Lease",
    plural="leases",
    view=Lease,
    # Every node has a lease too.
    field_selector="metadata.namespace!=kube-node-lease",
)
