"""The commit that was last applied. It is kept on the watcher's Lease, where every copy of `watch` finds it."""

from collections.abc import Iterable

import msgspec

from slackwater.kube.annotations import decode_annotation
from slackwater.kube.client import Client
from slackwater.kube.leases import LEASES, OUR_NAMESPACE, Lease
from slackwater.kube.objects import PREFIX
from slackwater.tide.heartbeat import watch_lease

APPLIED = f"{PREFIX}applied"


class Commit(msgspec.Struct, frozen=True):
    sha: str
    time: int
    """The committer's, in seconds. It orders two commits when one of them is not in the repository."""


class Applied(msgspec.Struct, frozen=True, kw_only=True):
    version: int = 1
    commit: Commit
    at: float
    """Seconds since the epoch. A cluster that was away may hold an earlier record than the others."""

    def annotations(self) -> dict[str, str]:
        return {APPLIED: msgspec.json.encode(self).decode()}


def last_applied(leases: Iterable[Lease]) -> Applied | None:
    return max(filter(None, map(_read, leases)), key=lambda applied: applied.at, default=None)


def record_applied(client: Client, applied: Applied, *, stack: str) -> None:
    """Does nothing where no watcher has ever run."""
    path = LEASES.path(watch_lease(stack), namespace=OUR_NAMESPACE)
    client.merge_patch(path, {"metadata": {"annotations": applied.annotations()}})


def _read(lease: Lease) -> Applied | None:
    return decode_annotation(lease.metadata.annotations.get(APPLIED), Applied)
