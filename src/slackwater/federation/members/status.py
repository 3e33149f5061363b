"""Plans a FederatedCluster's status, which we write only if KubeAdmiral's own controller does not."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from slackwater.changes import Cause, Change, Target
from slackwater.declaration.model import Declaration
from slackwater.federation.katalyst import KATALYST_RESOURCES
from slackwater.federation.members.member import Member
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS, PLUGINS_ANNOTATION, ClusterCondition, FederatedCluster
from slackwater.federation.model.plan import Resources
from slackwater.federation.plugins import KATALYST
from slackwater.kube.quantity import Quantity, QuantityError, milli

_SIGNATURE = "Slackwater: "  # Marks our conditions' messages, to tell them from KubeAdmiral's without managedFields.
_MISSED_PROBES = 3
_MIN_TIMEOUT_SECONDS = 300.0


@dataclass(frozen=True, kw_only=True)
class StatusPlan:
    ready: bool | None = None
    resources: Resources | None = None
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()


def plan_status(
    member: Member, live: FederatedCluster, declaration: Declaration, *, resources: Resources | None, now: datetime
) -> StatusPlan:
    if kept_up_by_kubeadmiral(live, period=declaration.cluster_health_check_period, now=now):
        return StatusPlan(warnings=tuple(_missing_cnr_figures(member, live)))
    ready = resources is not None
    changes = [*_condition_changes(live, ready=ready), *(_resource_changes(live, resources) if resources else ())]
    return StatusPlan(ready=ready, resources=resources or _last_written(live), changes=tuple(changes))


def conditions(*, ready: bool) -> tuple[ClusterCondition, ...]:
    """Use KubeAdmiral's statuses and reasons, which its other controllers and users' scripts read."""
    message = _SIGNATURE + ("the cluster was read" if ready else "the cluster could not be read")
    rows = (
        [("Ready", "True", "ClusterReady"), ("Offline", "False", "ClusterReachable")]
        if ready
        else [("Ready", "Unknown", "ClusterNotReachable"), ("Offline", "True", "ClusterNotReachable")]
    )
    return tuple(ClusterCondition(type=kind, status=status, reason=why, message=message) for kind, status, why in rows)


def status_is_ours(live: FederatedCluster) -> bool:
    return any(condition.message.startswith(_SIGNATURE) for condition in live.status.conditions)


def kept_up_by_kubeadmiral(live: FederatedCluster, *, period: float, now: datetime) -> bool:
    ready = live.status.condition("Ready")
    if ready is None or ready.last_probe_time is None or ready.message.startswith(_SIGNATURE):
        return False
    probed = ready.last_probe_time if ready.last_probe_time.tzinfo else ready.last_probe_time.replace(tzinfo=UTC)
    return (now - probed).total_seconds() <= max(_MISSED_PROBES * period, _MIN_TIMEOUT_SECONDS)


def _missing_cnr_figures(member: Member, live: FederatedCluster) -> Iterator[str]:
    annotation = live.metadata.annotations.get(PLUGINS_ANNOTATION, "")
    asked = KATALYST in member.cluster.resource_plugins and KATALYST in annotation
    if asked and KATALYST_RESOURCES.isdisjoint(live.status.resources.allocatable):
        yield (
            "KubeAdmiral keeps this member's status up, and no CNR figures follow the annotation: "
            "its controller manager needs --enable-katalyst-support, which is off by default"
        )


def _last_written(live: FederatedCluster) -> Resources | None:
    written = live.status.resources
    if written.schedulable_nodes is None:
        return None
    return Resources(
        schedulable_nodes=written.schedulable_nodes,
        allocatable={name: str(quantity) for name, quantity in sorted(written.allocatable.items())},
        available={name: str(quantity) for name, quantity in sorted(written.available.items())},
    )


def _condition_changes(live: FederatedCluster, *, ready: bool) -> Iterator[Change]:
    for wanted in conditions(ready=ready):
        found = live.status.condition(wanted.type)
        if found is None or found.status != wanted.status:
            yield _change(live, ("conditions", wanted.type), found.status if found else None, wanted.status)


def _resource_changes(live: FederatedCluster, wanted: Resources) -> Iterator[Change]:
    written = live.status.resources
    if written.schedulable_nodes != wanted.schedulable_nodes:
        path = ("resources", "schedulableNodes")
        yield _change(live, path, written.schedulable_nodes, str(wanted.schedulable_nodes))
    for field in ("allocatable", "available"):
        old, new = getattr(written, field), getattr(wanted, field)
        for name in sorted({*old, *new}):
            if _value(old.get(name)) != _value(new.get(name)):
                yield _change(live, ("resources", field, name), old.get(name), new.get(name))


def _value(quantity: Quantity | None) -> Quantity | None:
    try:
        return None if quantity is None else milli(quantity)
    except QuantityError:
        return quantity


def _change(live: FederatedCluster, path: tuple[str, ...], old: Quantity | None, new: str | None) -> Change:
    ours = status_is_ours(live)
    # Conditions are shared with KubeAdmiral's join, so another owner there is no sign of an edit.
    editor = live.metadata.editor_of("status", *path) if ours and path[0] == "resources" else None
    return Change(
        kind=FEDERATED_CLUSTERS.name,
        name=live.name,
        target=Target.STATUS,
        key=".".join(path),
        old=None if old is None else str(old),
        new=new,
        cause=Cause.EDIT if editor else Cause.DEMAND if ours else Cause.DECLARATION,
        manager=editor,
    )
