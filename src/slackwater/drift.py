"""Tells drift, which needs a person, from demand that has merely moved. No I/O."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from slackwater.changes import Cause, Change
from slackwater.declaration.model import Cluster, Declaration
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.mid import MID_CPU, MID_MEMORY
from slackwater.planning import ClusterPlan, Plan
from slackwater.tide import plan_tide
from slackwater.tide.move_kinds import is_reclaim
from slackwater.wording import listed

GRACE = timedelta(minutes=5)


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
        for line in (*_late_reclaims(cluster, state, plan), *_late_withdrawals(plan.clusters[cluster.name], plan.now))
    ]
    return Drift(
        stack=plan.stack,
        edited=findings[Cause.EDIT],
        unapplied=findings[Cause.DECLARATION],
        overdue=overdue,
        moved=findings[Cause.DEMAND],
        errors=[*plan.unread(refused=False), *plan.errors()],
    )


def _late_reclaims(cluster: Cluster, state: ClusterState, plan: Plan) -> Iterator[str]:
    """A reclaim is overdue if it was called for already at the start of the grace, by the pods that were there."""
    pools = plan.clusters[cluster.name].pools
    reclaims = {name: [move for move in pool.moves if is_reclaim(move)] for name, pool in pools.items()}
    if not any(reclaims.values()):
        return
    then = plan.now - GRACE
    earlier = ClusterState({**state.objects, PODS: [pod for pod in state.pods if _placed_or_waiting_by(pod, then)]})
    for name, pool in plan_tide(cluster, earlier, stack=plan.stack, now=then).items():
        if reclaims.get(name) and any(map(is_reclaim, pool.moves)):
            nodes = listed([move.node for move in reclaims[name]])
            yield f"pool {name}: the reclaim of {nodes} is overdue: {reclaims[name][0].reason}"


def _placed_or_waiting_by(pod: Pod, moment: datetime) -> bool:
    scheduled = next((each for each in pod.status.conditions if each.type == "PodScheduled"), None)
    return (
        scheduled is not None
        and (scheduled.last_transition_time or datetime.min.replace(tzinfo=moment.tzinfo)) < moment
    )


def _late_withdrawals(cluster: ClusterPlan, now: datetime) -> Iterator[str]:
    if (mid := cluster.mid) is None:
        return
    withdrawn = {
        change.name
        for change in mid.changes
        if change.cause is Cause.DEMAND and change.field.startswith((MID_CPU, MID_MEMORY)) and change.new is None
    }
    # Nothing tells when a NodeMetric went, so that withdrawal may be as late as any.
    late = sorted(node for node in withdrawn if node not in mid.stale_since or mid.stale_since[node] < now - GRACE)
    if late:
        yield f"the withdrawal of Mid from {listed(late)} is overdue: there are no fresh metrics"
