"""Plans the whole federation: each member's summary, then the splits."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

import msgspec

from slackwater.changes import Cause, Change, Target
from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.federation.capacity.estimator import Estimators, Projection
from slackwater.federation.capacity.quotas import Quotas
from slackwater.federation.capacity.template import Replica, find_own_pods
from slackwater.federation.members.deployments import ObservedWorkload, observe_workloads
from slackwater.federation.members.inventory import ObservedObjects, inventories
from slackwater.federation.members.member import Member, Summary, summarise
from slackwater.federation.members.metadata import plan_member
from slackwater.federation.members.outages import Outages
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS, QUOTAS, Quota
from slackwater.federation.model.marks import NOTE_NAMESPACE
from slackwater.federation.model.plan import (
    FederationPlan,
    InventoryPlan,
    ObjectPlan,
    Reasoning,
    Split,
    WorkloadGoal,
    WorkloadPlan,
)
from slackwater.federation.model.rendering import Renderings
from slackwater.federation.objects.planner import ObjectPlanner
from slackwater.federation.placement.context import MemberSet, PlacementContext
from slackwater.federation.placement.filters import objections_to
from slackwater.federation.plugins import running_plugins
from slackwater.federation.rollout.diff import plan_steps, witness_of
from slackwater.federation.rollout.planner import plan_workload
from slackwater.kube.manifests import TEMPLATE_PATHS
from slackwater.kube.objects import NAMESPACES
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
    member_plans = {
        name: plan_member(each, declaration, host_was_read=host is not None, now=now) for name, each in members.items()
    }
    stack, labels = declaration.stack, {name: member.labels for name, member in members.items()}
    renderings = {each.key: Renderings(each, labels, stack=stack) for each in declaration.workloads}
    replicas = {
        workload.key: {
            each: Replica(workload.key, each.manifest, workload.policy.placement)
            for each in renderings[workload.key].all
        }
        for workload in declaration.workloads
    }
    all_replicas = [replica for each in replicas.values() for replica in each.values()]
    own_pods = find_own_pods(all_replicas, states)
    observed_objects = ObservedObjects(states, stack=stack)
    has_failover = any(each.policy.failover_after is not None for each in declaration.workloads)
    projection = project or (lambda name, reclaimed: states[name])
    member_set = MemberSet(
        stack=stack,
        members=members,
        estimators=Estimators(members, all_replicas, own_pods, projection, _quotas(declaration, members)),
        katalyst=declaration.enable_katalyst_support,
        host_unreachable=bool(declaration.host_context and snapshot.unreachable_host),
        rebalance=rebalance,
        outages=Outages.observe(members, observed_objects.inventories, now=now) if has_failover else Outages({}, now),
    )
    observed = observe_workloads(members.values(), stack=stack)
    contexts = [
        PlacementContext(
            member_set, each, renderings[key], replicas[key], observed.pop(key, ObservedWorkload()), own_pods[key]
        )
        for each in declaration.workloads
        for key in [each.key]
    ]
    workloads, objects = _plan_applications(declaration, contexts, observed_objects, member_set)
    workloads |= {key: plan for key, seen in observed.items() if (plan := _plan_removal(key, seen, member_set))}
    for name, fault in observed_objects.coverage(QUOTAS.name, "").faults.items():
        warning = f"its ResourceQuotas cannot be read, so replica splits ignore them: {fault}"
        member_plans[name] = msgspec.structs.replace(
            member_plans[name], warnings=(*member_plans[name].warnings, warning)
        )
    return FederationPlan(
        members=member_plans,
        workloads=dict(sorted(workloads.items())),
        objects=dict(sorted(objects.items())),
        inventory=_plan_inventories(objects, observed_objects, member_set),
    )


def _plan_applications(
    declaration: Declaration, contexts: Sequence[PlacementContext], observed: ObservedObjects, member_set: MemberSet
) -> tuple[dict[str, WorkloadPlan], dict[str, ObjectPlan]]:
    """Plan what runs pods, each against the room that the earlier ones took, and then what follows it."""
    declared = {each.key: each for each in declaration.objects}
    planner, workloads = ObjectPlanner(declared, observed, member_set), {}
    objects = {key: planner.plan(key, each) for key, each in declared.items() if each.kind in TEMPLATE_PATHS}
    # What runs already comes first, and then the largest pods, which are the hardest to place.
    for context in sorted(
        contexts, key=lambda each: (not each.last.serial, -each.replica.requests.get(each.resource, 0))
    ):
        plan = workloads[context.workload.key] = plan_workload(context, planner.followers)
        context.reserve(plan.replicas)
        if declared:
            _lead(context, plan, planner)
    rest = sorted(
        (key for key in declared if key not in objects), key=lambda key: declared[key].kind == NAMESPACES.name
    )
    objects |= {key: planner.plan(key, declared[key]) for key in rest}
    return workloads, objects | dict(planner.removals())


def _lead(context: PlacementContext, plan: WorkloadPlan, planner: ObjectPlanner) -> None:
    workload, split = context.workload, plan.goal.split
    # If the Deployment is written in this run, the writer sees whether it has left. Otherwise it has not.
    draining = set() if plan.goal.pending else context.ours.keys() - split.shares.keys()
    planner.draining[workload.namespace] |= draining
    members = {*split.shares, *draining} & context.member_set.members.keys()
    follows_demand = not any(change.cause is Cause.DECLARATION for change in plan.changes)
    planner.followers.lead(f"Deployment {workload.key}", context.renderings, members, follows_demand=follows_demand)
    base = split.stand_ins.base if split.stand_ins else split.shares
    planner.companions.add(workload, workload.policy, base, split.shares.keys() - base.keys())


def _quotas(declaration: Declaration, members: Mapping[str, Member]) -> Quotas:
    """A declared quota counts before it is applied, and in the place of the live one."""
    quotas = {name: dict(member.state.by_key(QUOTAS)) for name, member in members.items()}
    for declared in (each for each in declaration.objects if each.kind == QUOTAS.name and each.policy):
        renderings = Renderings(
            declared, {name: each.labels for name, each in members.items()}, stack=declaration.stack
        )
        for name, member in members.items():
            if declared.policy and not any(objections_to(member, declared.policy, needs_katalyst=False)):
                with suppress(msgspec.ValidationError):  # the API server says what is wrong with it
                    quota = msgspec.convert(renderings.of(name).manifest, Quota)
                    quotas[name][quota.key] = msgspec.structs.replace(
                        quotas[name].get(quota.key, quota), spec=quota.spec
                    )
    return Quotas({name: each.values() for name, each in quotas.items()})


def _plan_inventories(
    objects: Mapping[str, ObjectPlan], observed: ObservedObjects, member_set: MemberSet
) -> InventoryPlan:
    outages, goals = member_set.outages.since, {key: each.goal for key, each in objects.items() if each.goal}
    # A snapshot that lists no namespaces cannot show an inventory.
    members = [name for name, each in member_set.members.items() if NOTE_NAMESPACE in each.namespaces]
    wanted = inventories(goals, members, stack=member_set.stack, outages=outages)
    pending = tuple(name for name in members if wanted[name] != observed.inventories.get(name))
    objects_change, changes = any(each.shared_changes for each in objects.values()), []
    for name in pending:
        recorded = observed.inventories[name].outages if name in observed.inventories else {}
        change = partial(Change, kind=NAMESPACES.name, name=name, target=Target.FIELD, cause=Cause.DEMAND)
        for down in sorted(each for each in {*recorded, *outages} if recorded.get(each) != outages.get(each)):
            old, new = (
                side[down].isoformat(timespec="seconds") if down in side else None for side in (recorded, outages)
            )
            changes.append(change(key=f"{down} is down since", old=old, new=new))
        if recorded == outages and not objects_change:
            changes.append(change(key="inventory", old="(out of date)", new="(as planned)"))
    return InventoryPlan(outages=outages, pending=pending, changes=tuple(changes))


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
        split=msgspec.structs.replace(split, receivers={}, stand_ins=None),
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
