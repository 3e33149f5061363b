"""A plan's changes, sorted by their causes."""

import msgspec

from slackwater.changes import Cause, Change
from slackwater.declaration.model import Declaration
from slackwater.drift.overdue import late_moves
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.planning import Plan


class Finding(Change, frozen=True, kw_only=True):
    cluster: str

    def line(self) -> str:
        return f"{self.cluster}: {self.kind} {self.name}: {self}"


class Drift(msgspec.Struct, frozen=True, kw_only=True):
    stack: str
    edited: list[Finding]
    unapplied: list[Finding]
    overdue: list[str]
    moved: list[Finding]
    """Demand and metrics. Not drift: the next run follows them."""
    errors: list[str]
    """What could not be checked."""

    @property
    def drifted(self) -> bool:
        return bool(self.edited or self.unapplied or self.overdue)


def find_drift(plan: Plan, declaration: Declaration, snapshot: Snapshot) -> Drift:
    findings: dict[Cause, list[Finding]] = {cause: [] for cause in Cause}
    for name, change in plan.changes():
        findings[change.cause].append(Finding(cluster=name, **msgspec.structs.asdict(change)))
    overdue = [
        f"{cluster.name}: {line}"
        for cluster in declaration.clusters
        if isinstance(state := snapshot.clusters[cluster.name], ClusterState)
        for line in late_moves(cluster, state, plan)
    ]
    return Drift(
        stack=plan.stack,
        edited=findings[Cause.EDIT],
        unapplied=findings[Cause.DECLARATION],
        overdue=overdue,
        moved=findings[Cause.DEMAND],
        errors=[*plan.unread(refused=False), *plan.errors()],
    )
