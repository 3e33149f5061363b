"""Plans a stack's Deployments and other objects together, since they share room and follow each other."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from slackwater.changes import Cause
from slackwater.declaration.model import Declaration
from slackwater.declaration.workloads import Workload
from slackwater.federation.capacity.estimator import Estimators, Projection
from slackwater.federation.capacity.quotas import Quotas
from slackwater.federation.capacity.template import Replica, find_own_pods
from slackwater.federation.members.deployments import ObservedWorkload, observe_workloads
from slackwater.federation.members.inventory import ObservedObjects
from slackwater.federation.members.member import Member
from slackwater.federation.members.outages import Outages
from slackwater.federation.model.kinds import QUOTAS, Quota
from slackwater.federation.model.plan import (
    InventoryPlan,
    ObjectPlan,
    Reasoning,
    Split,
    WorkloadGoal,
    WorkloadPlan,
)
from slackwater.federation.model.rendering import Rendering, Renderings
from slackwater.federation.objects.inventories import plan_inventories
from slackwater.federation.objects.planner import ObjectPlanner
from slackwater.federation.placement.context import MemberSet, PlacementContext
from slackwater.federation.placement.filters import objections_to
from slackwater.federation.placement.followers import Followers
from slackwater.federation.rollout.diff import plan_steps, witness_of
from slackwater.federation.rollout.planner import plan_workload
from slackwater.kube.manifests import TEMPLATE_PATHS
from slackwater.kube.objects import NAMESPACES


class ApplicationsPlan(NamedTuple):
    workloads: dict[str, WorkloadPlan]
    objects: dict[str, ObjectPlan]
    inventory: InventoryPlan
    unread_quotas: dict[str, str]
    """By member, why its ResourceQuotas could not be read."""


def plan_applications(
    declaration: Declaration,
    members: Mapping[str, Member],
    *,
    project: Projection,
    host_unreachable: bool,
    now: datetime,
    rebalance: bool,
) -> ApplicationsPlan:
    stack, labels = declaration.stack, {name: member.labels for name, member in members.items()}
    states = {name: member.state for name, member in members.items() if member.summary}
    renderings = {each.key: Renderings(each, labels, stack=stack) for each in declaration.workloads}
    replicas = {each.key: _replicas(each, renderings[each.key]) for each in declaration.workloads}
    all_replicas = [replica for each in replicas.values() for replica in each.values()]
    own_pods, observed = find_own_pods(all_replicas, states), ObservedObjects(states, stack=stack)
    has_failover = any(each.policy.failover_after is not None for each in declaration.workloads)
    member_set = MemberSet(
        stack=stack,
        members=members,
        estimators=Estimators(members, all_replicas, own_pods, project, _quotas(declaration, members, labels)),
        katalyst=declaration.enable_katalyst_support,
        host_unreachable=host_unreachable,
        rebalance=rebalance,
        outages=Outages.observe(members, observed.inventories, now=now) if has_failover else Outages({}, now),
    )
    deployed = observe_workloads(members.values(), stack=stack)

    def context(workload: Workload) -> PlacementContext:
        key, found = workload.key, deployed.pop(workload.key, ObservedWorkload())
        return PlacementContext(member_set, workload, renderings[key], replicas[key], found, own_pods[key])

    workloads, objects = _plan_in_order(declaration, list(map(context, declaration.workloads)), observed, member_set)
    workloads |= {key: plan for key, found in deployed.items() if (plan := _plan_removal(key, found, member_set))}
    return ApplicationsPlan(
        workloads=dict(sorted(workloads.items())),
        objects=dict(sorted(objects.items())),
        inventory=plan_inventories(objects, observed, member_set),
        unread_quotas=observed.coverage(QUOTAS.name, "").faults,
    )


def _replicas(workload: Workload, renderings: Renderings) -> dict[Rendering, Replica]:
    return {each: Replica(workload.key, each.manifest, workload.policy.placement) for each in renderings.all}


def _plan_in_order(
    declaration: Declaration, contexts: Sequence[PlacementContext], observed: ObservedObjects, member_set: MemberSet
) -> tuple[dict[str, WorkloadPlan], dict[str, ObjectPlan]]:
    """Plan what runs pods, each against the room that the earlier ones took, and then what follows it."""

    def precedence(context: PlacementContext) -> tuple[bool, int]:
        """What runs already comes first, and then the largest pods, which are the hardest to place."""
        return not context.last.serial, -context.replica.requests.get(context.resource, 0)

    declared = {each.key: each for each in declaration.objects}
    followers = Followers(declared, observed, member_set, generated=declaration.generated)
    planner, workloads = ObjectPlanner(followers, declaration.objects, observed, member_set), {}
    objects = {key: planner.plan(key, each) for key, each in declared.items() if each.kind in TEMPLATE_PATHS}
    for context in sorted(contexts, key=precedence):
        plan = workloads[context.workload.key] = plan_workload(context, followers)
        context.reserve(plan.replicas)
        if declared:
            _lead(context, plan, planner)
    # A namespace follows all the rest.
    for key in sorted(declared, key=lambda key: declared[key].kind == NAMESPACES.name):
        objects[key] = objects.get(key) or planner.plan(key, declared[key])
    return workloads, objects | dict(planner.removals())


def _lead(context: PlacementContext, plan: WorkloadPlan, planner: ObjectPlanner) -> None:
    workload, split = context.workload, plan.goal.split
    # If the Deployment is written in this run, the writer sees whether it has left. Otherwise it has not.
    draining = set() if plan.goal.pending else context.ours.keys() - split.shares.keys()
    planner.draining[workload.namespace] |= context.ours.keys() if plan.is_left_alone else draining
    members = {*split.shares, *draining} & context.member_set.members.keys()
    follows_demand = not any(change.cause is Cause.DECLARATION for change in plan.changes)
    planner.followers.lead(f"Deployment {workload.key}", context.renderings, members, follows_demand=follows_demand)
    planner.companions.add(workload, workload.policy, split.base, split.shares.keys() - split.base.keys())


def _quotas(declaration: Declaration, members: Mapping[str, Member], labels: Mapping[str, Mapping[str, str]]) -> Quotas:
    """A declared quota counts before it is applied, and in the place of the live one."""
    quotas = {name: dict(member.state.by_key(QUOTAS)) for name, member in members.items()}
    for declared in declaration.objects:
        if declared.kind != QUOTAS.name or not (policy := declared.policy):
            continue
        renderings = Renderings(declared, labels, stack=declaration.stack)
        for name in (name for name in members if not any(objections_to(members[name], policy, needs_katalyst=False))):
            with suppress(msgspec.ValidationError):  # the API server says what is wrong with it
                quota = msgspec.convert(renderings.of(name).manifest, Quota)
                quotas[name][quota.key] = replace(quotas[name].get(quota.key, quota), spec=quota.spec)
    return Quotas({name: each.values() for name, each in quotas.items()})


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
        split=replace(split, receivers={}, stand_ins=None),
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
