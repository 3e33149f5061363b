"""Records the last commit applied on the leader election Lease, where every watcher finds it."""

import time
from collections.abc import Iterable
from pathlib import Path

from slackwater.declaration.git import Commit, commit_of
from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client, ClusterError, client_for
from slackwater.kube.api.read import concurrently
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE, Lease
from slackwater.kube.marks import Mark
from slackwater.kube.objects import PREFIX
from slackwater.plan.model import Plan
from slackwater.tide.model.leases import watch_lease

APPLIED = f"{PREFIX}applied"


class Applied(Mark):
    ANNOTATION = APPLIED

    commit: Commit
    at: float
    """Seconds since the epoch. A cluster that was unreachable may hold an earlier record than the others."""
    behind: dict[str, Commit] = {}
    """By the key of a workload, the older commit that its release still runs. Only a watcher knows."""

    def annotations(self) -> dict[str, str]:
        return {APPLIED: self.encode()}


def last_applied(leases: Iterable[Lease]) -> Applied | None:
    return max(filter(None, map(Applied.read, leases)), key=lambda applied: applied.at, default=None)


def record_applied(client: Client, applied: Applied, *, stack: str) -> None:
    """Does nothing where no watcher has ever run."""
    path = LEASES.path(watch_lease(stack), namespace=OUR_NAMESPACE)
    client.merge_patch(path, {"metadata": {"annotations": applied.annotations()}})


def record_commit(project: Path, declaration: Declaration, planned: Plan) -> list[str]:
    """Record the project's commit, so that a watcher does not undo this update with an older one. Return warnings."""
    try:
        applied = Applied(commit=commit_of(project, "HEAD"), at=time.time())
    except (SlackwaterError, FileNotFoundError):
        return []  # not in a git repository
    warnings = []

    def record(cluster: Cluster) -> None:
        try:
            record_applied(client_for(cluster.context), applied, stack=declaration.stack)
        except ClusterError as error:
            warnings.append(f"the commit is not recorded for `watch`: {error}")

    concurrently(
        record, (cluster for cluster in declaration.clusters if not planned.clusters[cluster.name].unreachable)
    )
    return sorted(warnings)
