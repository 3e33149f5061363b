"""Records the last commit applied on the leader election Lease, where every watcher finds it."""

from collections.abc import Iterable

from slackwater.declaration.git import Commit
from slackwater.kube.api.client import Client
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE, Lease
from slackwater.kube.marks import Mark
from slackwater.kube.objects import PREFIX
from slackwater.tide.model.leases import watch_lease

APPLIED = f"{PREFIX}applied"


class Applied(Mark):
    ANNOTATION = APPLIED

    commit: Commit
    at: float
    """Seconds since the epoch. A cluster that was unreachable may hold an earlier record than the others."""

    def annotations(self) -> dict[str, str]:
        return {APPLIED: self.encode()}


def last_applied(leases: Iterable[Lease]) -> Applied | None:
    return max(filter(None, map(Applied.read, leases)), key=lambda applied: applied.at, default=None)


def record_applied(client: Client, applied: Applied, *, stack: str) -> None:
    """Does nothing where no watcher has ever run."""
    path = LEASES.path(watch_lease(stack), namespace=OUR_NAMESPACE)
    client.merge_patch(path, {"metadata": {"annotations": applied.annotations()}})
