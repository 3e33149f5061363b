"""Plans the whole federation: each member's summary, and then the applications."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.federation.applications import Circumstances, plan_applications
from slackwater.federation.capacity.estimator import Projection
from slackwater.federation.members.member import Member, Summary, id_of, summarise
from slackwater.federation.members.metadata import plan_member
from slackwater.federation.members.roster import membership
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.model.plan import FederationPlan
from slackwater.federation.plugins import running_plugins
from slackwater.kube.quantity import Amounts, QuantityError
from slackwater.kube.state import ClusterState, Snapshot, Unreachable

_IS_DECLARED = Unreachable("it is the same cluster as a member that fleet.yaml has")
_MAY_BE_RENAMED = Unreachable("a new member has not been read yet, and may be this one under another name")


def plan_federation(
    declaration: Declaration,
    snapshot: Snapshot,
    *,
    mid: Mapping[str, Mapping[str, Amounts]],
    project: Projection | None = None,
    now: datetime,
    rebalance: bool = False,
    is_unattended: bool = False,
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
    known = membership(declaration, states)
    # It may have come back between the two reads, and would then lose all that it has.
    is_ambiguous = not all(address.cluster_id for address in known.members.values())
    reads = dict.fromkeys(known.departed, _MAY_BE_RENAMED) if is_ambiguous else snapshot.departed
    declared_ids = {address.cluster_id for address in known.members.values()} - {""}
    twins = [name for name, read in reads.items() if isinstance(read, ClusterState) and id_of(read) in declared_ids]
    reads = {**reads, **dict.fromkeys(twins, _IS_DECLARED)}
    departed = {
        name: _departed(declaration, Cluster(name=name, context=address.context), reads.get(name))
        for name, address in known.departed.items()
    }

    def projection(name: str, *, reclaimed: bool) -> ClusterState:
        if name in departed:
            return departed[name].state
        return project(name, reclaimed=reclaimed) if project else states[name]

    circumstances = Circumstances(
        now=now,
        host_unreachable=bool(declaration.host_context and snapshot.unreachable_host),
        rebalance=rebalance,
        is_unattended=is_unattended,
    )
    planned = plan_applications(declaration, members | departed, known, circumstances, project=projection)
    plans = {
        name: plan_member(each, declaration, host_was_read=host is not None, now=now) for name, each in members.items()
    }
    for name in planned.unread_quotas.keys() & plans.keys():
        fault = planned.unread_quotas[name]
        warning = f"its ResourceQuotas cannot be read, so loans and replica splits ignore them: {fault}"
        plans[name] = replace(plans[name], warnings=(*plans[name].warnings, warning))
    return FederationPlan(members=plans, objects=planned.objects, inventory=planned.inventory)


def _departed(declaration: Declaration, cluster: Cluster, read: ClusterState | Unreachable | None) -> Member:
    return Member(
        cluster=cluster,
        state=read if isinstance(read, ClusterState) else ClusterState({}),
        unreachable=None if isinstance(read, ClusterState) else read or Unreachable("it was not read"),
        summary=_summary(declaration, cluster, read, {}) if isinstance(read, ClusterState) else None,
        federated=None,
        has_departed=True,
    )


def _summary(declaration: Declaration, cluster: Cluster, state: ClusterState, mid: Mapping[str, Amounts]) -> Summary:
    try:
        return summarise(cluster, state, plugins=running_plugins(declaration, cluster), mid=mid)
    except QuantityError as error:
        raise SlackwaterError(f"cluster {cluster.name}: a pod's request cannot be read: {error}") from error
