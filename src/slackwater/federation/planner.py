"""Plans the whole federation: each member's summary, then the splits."""

from collections.abc import Mapping
from datetime import datetime

import msgspec

from slackwater.changes import Cause
from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.federation.capacity.estimator import Estimators, Projection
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
    replicas = {workload.key: Replica(workload) for workload in declaration.workloads}
    own_pods = find_own_pods(replicas, {name: member.state for name, member in members.items()})
    member_set = MemberSet(
        stack=declaration.stack,
        members=members,
        estimators=Estimators(members, replicas, own_pods, project or (lambda name, reclaimed: states[name])),
        katalyst=declaration.enable_katalyst_support,
        host_unreachable=bool(declaration.host_context and snapshot.unreachable_host),
        rebalance=rebalance,
    )
    observed = observe_workloads(members.values(), stack=member_set.stack)
    workloads = {
        key: plan_workload(PlacementContext(member_set, replica, observed.pop(key, ObservedWorkload()), own_pods[key]))
        for key, replica in replicas.items()
    }
    workloads |= {key: plan for key, seen in observed.items() if (plan := _plan_removal(key, seen, member_set))}
    host_was_read = host is not None
    plans = {
        name: plan_member(each, declaration, host_was_read=host_was_read, now=now) for name, each in members.items()
    }
    return FederationPlan(members=plans, workloads=dict(sorted(workloads.items())))


def _summary(declaration: Declaration, cluster: Cluster, state: ClusterState, mid: Mapping[str, Amounts]) -> Summary:
    try:
        return summarise(cluster, state, plugins=running_plugins(declaration, cluster), mid=mid)
    except QuantityError as error:
        raise SlackwaterError(f"cluster {cluster.name}: a pod's request cannot be read: {error}") from error


def _plan_removal(key: str, observed: ObservedWorkload, member_set: MemberSet) -> WorkloadPlan | None:
    """Plan the removal of a Deployment that git does not declare. Return `None` if this stack never owned it."""
    last = observed.last_split(member_set.stack, member_set.members)
    deployments = observed.ours(member_set.stack, last)
    if not deployments and not observed.notes:
        return None
    unreachable = {member: count for member, count in last.shares.items() if member in member_set.unreachable}
    split = last if unreachable == last.shares else Split(serial=last.serial + 1, shares=unreachable)
    witness = witness_of(split, key, member_set.members)
    namespace, _, name = key.partition("/")
    goal = WorkloadGoal(
        stack=member_set.stack,
        namespace=namespace,
        name=name,
        replicas=unreachable,
        split=msgspec.structs.replace(split, receivers={}),
        witness=witness,
        contexts=member_set.contexts(*unreachable, witness),
    )
    goal, changes = plan_steps(
        goal, member_set, deployments=deployments, notes=observed.notes, last=last, cause=Cause.DECLARATION
    )
    live = {member: each.live.spec.replicas for member, each in sorted(deployments.items())}
    return WorkloadPlan(
        split_by="",
        weights={},
        replicas=unreachable,
        filtered={},
        changes=changes,
        warnings=tuple(f"it has left git, but stays in {member} until that can be reached" for member in unreachable),
        removed=True,
        goal=goal,
        reasoning=Reasoning(current=unreachable | live),
    )
