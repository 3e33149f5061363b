"""Plans the whole federation: each member's summary, then the splits."""

from collections.abc import Collection, Mapping
from datetime import datetime

import msgspec

from slackwater.changes import Cause
from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.federation.capacity.estimator import Estimators
from slackwater.federation.capacity.template import Replica, find_own_pods
from slackwater.federation.members.deployments import ObservedWorkload, observe_workloads
from slackwater.federation.members.member import Member, Summary, summarise
from slackwater.federation.members.metadata import plan_member
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.model.plan import FederationPlan, Reasoning, Split, WorkloadGoal, WorkloadPlan
from slackwater.federation.placement.context import MemberSet, PlacementContext
from slackwater.federation.plugins import running_plugins
from slackwater.federation.rollout.diff import plan_steps, witness_of
from slackwater.federation.rollout.planner import plan_workload
from slackwater.kube.quantity import Amounts, QuantityError
from slackwater.kube.state import ClusterState, Snapshot, Unreachable


def plan_federation(
    declaration: Declaration,
    snapshot: Snapshot,
    *,
    mid: Mapping[str, Mapping[str, Amounts]],
    lent: Mapping[str, Collection[str]],
    now: datetime,
    rebalance: bool = False,
) -> FederationPlan:
    """`mid` and `lent` are what the same plan decided: nodes' Mid amounts, and the tide nodes that will be offline."""
    host = snapshot.host if declaration.host_context else None
    federated = host.by_key(FEDERATED_CLUSTERS) if isinstance(host, ClusterState) else {}
    members = {
        cluster.name: Member(
            cluster=cluster,
            state=(state := snapshot.clusters[cluster.name]),
            summary=_summary(declaration, cluster, state, mid.get(cluster.name, {})),
            federated=federated.get(cluster.name),
            lent=lent.get(cluster.name, ()),
        )
        for cluster in sorted(declaration.clusters, key=lambda cluster: cluster.name)
    }
    replicas = {workload.key: Replica(workload) for workload in declaration.workloads}
    member_set = MemberSet(
        stack=declaration.stack,
        members=members,
        rooms=Estimators(members, replicas.values()),
        katalyst=declaration.enable_katalyst_support,
        host_unreachable=isinstance(host, Unreachable),
        rebalance=rebalance,
    )
    observed = observe_workloads(members.values(), stack=member_set.stack)
    own_pods = find_own_pods(replicas, members.values())
    workloads = {
        key: plan_workload(
            PlacementContext(
                member_set=member_set,
                replica=replica,
                observed=observed.pop(key, ObservedWorkload()),
                own_pods=own_pods[key],
            )
        )
        for key, replica in replicas.items()
    }
    workloads |= {key: plan for key, seen in observed.items() if (plan := _plan_removal(key, seen, member_set))}
    return FederationPlan(
        members={
            name: plan_member(member, declaration, host_was_read=isinstance(host, ClusterState), now=now)
            for name, member in members.items()
        },
        workloads=dict(sorted(workloads.items())),
    )


def _summary(
    declaration: Declaration, cluster: Cluster, state: ClusterState | Unreachable, mid: Mapping[str, Amounts]
) -> Summary | None:
    if isinstance(state, Unreachable):
        return None
    try:
        return summarise(cluster, state, plugins=running_plugins(declaration, cluster), mid=mid)
    except QuantityError as error:
        raise SlackwaterError(f"cluster {cluster.name}: a pod's request cannot be read: {error}") from error


def _plan_removal(key: str, observed: ObservedWorkload, member_set: MemberSet) -> WorkloadPlan | None:
    """For a Deployment that git does not declare. `None` if it was never this stack's."""
    last = observed.last_split(member_set.stack, member_set.members)
    deployments = observed.ours(member_set.stack, last)
    if not deployments and not observed.notes:
        return None
    stranded = {member: count for member, count in last.shares.items() if member in member_set.unreachable}
    split = last if stranded == last.shares else Split(serial=last.serial + 1, shares=stranded)
    witness = witness_of(split, key, member_set.members)
    namespace, _, name = key.partition("/")
    goal = WorkloadGoal(
        stack=member_set.stack,
        namespace=namespace,
        name=name,
        replicas=stranded,
        split=msgspec.structs.replace(split, receivers={}),
        witness=witness,
        contexts={
            member: each.cluster.context
            for member, each in member_set.members.items()
            if member in (*stranded, witness)
        },
    )
    goal, changes = plan_steps(
        goal, member_set, deployments=deployments, notes=observed.notes, last=last, cause=Cause.DECLARATION
    )
    return WorkloadPlan(
        split_by="",
        weights={},
        replicas=stranded,
        filtered={},
        changes=changes,
        warnings=tuple(f"it has left git, but stays in {member} until that can be reached" for member in stranded),
        removed=True,
        goal=goal,
        reasoning=Reasoning(
            current=stranded | {member: each.live.spec.replicas for member, each in sorted(deployments.items())}
        ),
    )
