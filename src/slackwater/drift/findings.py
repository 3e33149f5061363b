"""A plan's changes, sorted by their causes."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from slackwater.changes import Cause, Change
from slackwater.declaration.model import Declaration, Part
from slackwater.drift.overdue import late_moves
from slackwater.kube.nodes import NODES
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.planning import Plan
from slackwater.tide.edits import outfit_edit
from slackwater.tide.marks import read_mark
from slackwater.tide.node_changes import node_changes


class Finding(Change, frozen=True, kw_only=True):
    cluster: str

    def line(self) -> str:
        return f"{self.cluster}: {self.kind} {self.name}: {self}"


class Drift(msgspec.Struct, frozen=True, kw_only=True):
    stack: str
    edited: list[Finding]
    unapplied: list[Finding]
    overdue: list[str]
    waiting: list[str]
    """Online pods that have waited for minutes while nodes are kept for offline work."""
    moved: list[Finding]
    """Demand and metrics. Not drift: the next run follows them."""
    errors: list[str]
    """What could not be checked."""

    @property
    def drifted(self) -> bool:
        return bool(self.edited or self.unapplied or self.overdue or self.waiting)


def find_drift(plan: Plan, declaration: Declaration, snapshot: Snapshot) -> Drift:
    findings: dict[Cause, list[Finding]] = {cause: [] for cause in Cause}
    for name, change in plan.changes():
        findings[change.cause].append(Finding(cluster=name, **msgspec.structs.asdict(change)))
    overdue: list[str] = []
    for cluster in declaration.clusters:
        if isinstance(state := snapshot.clusters[cluster.name], ClusterState):
            overdue += [f"{cluster.name}: {line}" for line in late_moves(cluster, state, plan)]
            findings[Cause.EDIT] += [] if Part.TIDE in plan.observed else _unrepaired_edits(cluster.name, state, plan)
    return Drift(
        stack=plan.stack,
        edited=findings[Cause.EDIT],
        unapplied=findings[Cause.DECLARATION],
        overdue=overdue,
        waiting=[] if Part.TIDE in plan.observed else list(plan.long_waits()),
        moved=findings[Cause.DEMAND],
        errors=[*plan.unread(refused=False), *_unhealthy(snapshot), *plan.errors()],
    )


def _unhealthy(snapshot: Snapshot) -> Iterator[str]:
    for name, state in snapshot.clusters.items():
        if isinstance(state, ClusterState) and state.unhealthy:
            yield f"cluster {name} is unhealthy, so only reclaims and withdrawals were checked: {state.unhealthy}"


def _unrepaired_edits(cluster: str, state: ClusterState, plan: Plan) -> Iterator[Finding]:
    """An edit that the plan agrees with, or cannot undo, is none of its changes. Someone made it all the same."""
    nodes = state.by_key(NODES)
    for pool in plan.clusters[cluster].pools.values():
        reported = {(change.name, change.field) for change in pool.changes}
        for node in () if pool.refusal else map(nodes.__getitem__, pool.nodes):
            if mark := read_mark(node):
                applied = replace(pool.goal.pool, name=mark.pool, keys=mark.keys)
                undo = outfit_edit(node, mark.role, tainted=bool(mark.taints), pool=applied, mark=mark)
                for change in node_changes(node, undo, mark, cause=Cause.DEMAND):
                    if change.cause is Cause.EDIT and (change.name, change.field) not in reported:
                        yield Finding(cluster=cluster, **msgspec.structs.asdict(change))
