"""Plans the whole federation: each member's summary, and then the applications."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.federation.applications import plan_applications
from slackwater.federation.capacity.estimator import Projection
from slackwater.federation.members.member import Member, Summary, summarise
from slackwater.federation.members.metadata import plan_member
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.model.plan import (
    FederationPlan,
)
from slackwater.federation.plugins import running_plugins
from slackwater.kube.quantity import Amounts, QuantityError
from slackwater.kube.state import ClusterState, Snapshot


def plan_federation(
    declaration: Declaration,
    snapshot: Snapshot,
    *,
    mid: Mapping[str, Mapping[str, Amounts]],
    project: Projection | None = None,
    now: datetime,
    rebalance: bool = False,
) -> FederationPlan:
    """`mid` has the Mid amounts that the same plan gives each node, and `project` applies its tide moves."""
    host = snapshot.reachable_host if declaration.host_context else None
    federated = host.by_key(FEDERATED_CLUSTERS) if host else {}
    states = snapshot.reachable
    members = {
        name: Member(
            cluster=cluster,
            state=states.get(name) or ClusterState({}),
            unreachable=snapshot.unreachable.get(name),
            summary=_summary(declaration, cluster, states[name], mid.get(name, {})) if name in states else None,
            federated=federated.get(name),
        )
        for name, cluster in sorted((cluster.name, cluster) for cluster in declaration.clusters)
    }
    planned = plan_applications(
        declaration,
        members,
        project=project or (lambda name, reclaimed: states[name]),
        host_unreachable=bool(declaration.host_context and snapshot.unreachable_host),
        now=now,
        rebalance=rebalance,
    )
    plans = {
        name: plan_member(each, declaration, host_was_read=host is not None, now=now) for name, each in members.items()
    }
    for name, fault in planned.unread_quotas.items():
        warning = f"its ResourceQuotas cannot be read, so replica splits ignore them: {fault}"
        plans[name] = replace(plans[name], warnings=(*plans[name].warnings, warning))
    return FederationPlan(
        members=plans, workloads=planned.workloads, objects=planned.objects, inventory=planned.inventory
    )


def _summary(declaration: Declaration, cluster: Cluster, state: ClusterState, mid: Mapping[str, Amounts]) -> Summary:
    try:
        return summarise(cluster, state, plugins=running_plugins(declaration, cluster), mid=mid)
    except QuantityError as error:
        raise SlackwaterError(f"cluster {cluster.name}: a pod's request cannot be read: {error}") from error
