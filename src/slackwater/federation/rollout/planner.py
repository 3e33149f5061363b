"""Plans one workload: its members, their shares, and the writes that follow."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from slackwater.changes import Cause
from slackwater.federation.members.deployments import MemberDeployment
from slackwater.federation.model.plan import Reasoning, Split, StandIns, WorkloadGoal, WorkloadPlan
from slackwater.federation.placement.context import PlacementContext
from slackwater.federation.placement.filters import TAINTS, TERMINATING
from slackwater.federation.placement.followers import Followers
from slackwater.federation.placement.relocation import relocate
from slackwater.federation.placement.select import Choice, choose, preferences_for
from slackwater.federation.placement.shares import method, share_out, share_warnings, unplaced
from slackwater.federation.placement.webster import Division
from slackwater.federation.rollout.diff import plan_steps, witness_of
from slackwater.federation.rollout.managed_fields import takeover_warnings
from slackwater.federation.rollout.migration import counts_now, receivers_of, shortfall


def plan_workload(context: PlacementContext, followers: Followers) -> WorkloadPlan:
    found, renderings, choice = context.observed.deployments, context.renderings, choose(context)
    division = share_out(context, choice)
    error = unplaced(context, choice, division)
    plan = WorkloadPlan(
        split_by="weight" if context.weights_are_given else context.resource,
        weights=choice.weights,
        replicas=context.running,
        filtered=choice.filtered,
        refusals=tuple(filter(None, map(context.refusal, sorted(found.keys() & choice.weights.keys())))),
        errors=(error,) if error else (),
        goal=_goal(context, context.last),
        reasoning=_reasoning(context, choice, division),
    )
    if plan.is_left_alone:
        return plan

    # A Deployment that is already on its way out is not taken back at 0 replicas.
    existing = {*context.current, *(member for member, each in found.items() if not each.mark)}
    base = {
        member: share
        for member, share in division.shares.items()
        if share or member in existing or not context.policy.divide
    }
    relocation = relocate(
        context, choice, base, is_usable=lambda member: not followers.check(renderings, [member], running=found).errors
    )
    shares = relocation.totals
    check = followers.check(renderings, shares, running=found)
    if check.errors:
        return replace(plan, errors=tuple(f"{each}, so it keeps what it has" for each in check.errors))

    deployments = context.ours | {member: found[member] for member in shares if member in found}
    split = _next_split(context, shares, relocation.stand_ins, deployments)
    goal, changes = plan_steps(
        replace(plan.goal, **_split_fields(context, split)),
        context.member_set,
        deployments=deployments,
        notes=context.observed.notes,
        last=context.last,
        cause=_cause(context, choice, split, deployments, is_relocated=relocation.follows_demand),
    )
    autoscaled = {
        member: each.desired_replicas for member, each in deployments.items() if each.autoscaled and member in shares
    }
    warnings = (
        *relocation.warnings,
        *share_warnings(context, choice, Division(dict.fromkeys(division.shares, 0) | relocation.shares)),
        *check.warnings,
        *_migration_warnings(split, deployments),
        *_takeover_warnings(goal, deployments),
    )
    filtered = {member: name for member, name in choice.filtered.items() if member not in shares}
    return replace(plan, replicas=shares | autoscaled, filtered=filtered, changes=changes, warnings=warnings, goal=goal)


def _goal(context: PlacementContext, split: Split) -> WorkloadGoal:
    workload = context.workload
    return WorkloadGoal(
        stack=context.member_set.stack,
        namespace=workload.namespace,
        name=workload.name,
        deployment=workload.manifest,
        digest=context.renderings.plain.digest,
        adopt=workload.adopt,
        **_split_fields(context, split),
    )


def _split_fields(context: PlacementContext, split: Split) -> dict[str, Any]:
    witness = witness_of(split, context.workload.key, context.member_set.members)
    contexts = context.member_set.contexts(*split.shares, witness)
    variants = context.renderings.variants(split.shares)
    return {"replicas": split.shares, "split": split, "witness": witness, "contexts": contexts, "variants": variants}


def _next_split(
    context: PlacementContext,
    shares: dict[str, int],
    stand_ins: StandIns | None,
    deployments: Mapping[str, MemberDeployment],
) -> Split:
    last, stack = context.last, context.member_set.stack
    still_adopted = context.member_set.unreachable.intersection(last.adopted)
    adopted = tuple(
        member
        for member in shares
        if (deployments[member].was_adopted(stack, last) if member in deployments else member in still_adopted)
    )
    split = replace(last, total=context.total, basis=context.basis, shares=shares, adopted=adopted, stand_ins=stand_ins)
    if split == last:
        return last
    # An autoscaler's count is not a surplus that its member could give up.
    desired_replicas = last.shares | {
        member: each.desired_replicas
        for member, each in deployments.items()
        if not (each.autoscaled and member in shares)
    }
    scaled = replace(last, shares=last.shares | context.scaled)
    receivers = receivers_of(shares, last=scaled, desired_replicas=desired_replicas | context.scaled)
    # Stand-ins go only as the replicas that they covered for prove to be available.
    recovered = set(last.stand_ins.covered if last.stand_ins else ()) - set(stand_ins.covered if stand_ins else ())
    receivers |= dict.fromkeys(sorted(recovered & shares.keys()), 0)
    return replace(split, serial=last.serial + 1, receivers=receivers)


def _cause(
    context: PlacementContext,
    choice: Choice,
    split: Split,
    deployments: Mapping[str, MemberDeployment],
    *,
    is_relocated: bool,
) -> Cause:
    """A split changes because of git, unless a rebalance was requested or a member cannot run its replicas."""
    applied = [context.last, *(each.mark.split for each in deployments.values() if each.mark)]
    if any(map(context.is_redeclared, applied)):
        return Cause.DECLARATION
    evicted = any(choice.filtered.get(member) in (TAINTS, TERMINATING) for member in context.last.shares)
    stays = split == context.last or (context.scaled and split.shares == context.last.shares | context.scaled)
    return Cause.DEMAND if stays or context.member_set.rebalance or evicted or is_relocated else Cause.DECLARATION


def _migration_warnings(split: Split, deployments: Mapping[str, MemberDeployment]) -> Iterator[str]:
    receivers = ", ".join(f"{count} more in {member}" for member, count in shortfall(split, deployments).items())
    for member, count in sorted(counts_now(split, deployments).items()) if receivers else ():
        if count > split.shares.get(member, 0) and not (deployments[member].autoscaled and member in split.shares):
            yield f"{member} stays at {count} replicas, and shrinks as {receivers} become available"


def _takeover_warnings(goal: WorkloadGoal, deployments: Mapping[str, MemberDeployment]) -> Iterator[str]:
    for member, step in goal.pending.items():
        if step.deployment and member in deployments and member in goal.replicas:
            yield from takeover_warnings(member, deployments[member].live.metadata, goal.manifest_for(member)[0])


def _reasoning(context: PlacementContext, choice: Choice, division: Division) -> Reasoning:
    placed = context.policy.placement.keys() & choice.weights.keys()
    preferences = {member: preferences_for(member, context) for member in sorted(placed)}
    autoscaled = {name: each.desired_replicas for name, each in context.observed.deployments.items() if each.autoscaled}
    return Reasoning(
        total=context.total,
        divided=context.policy.divide,
        method=method(context, division),
        objections=choice.objections,
        figures=choice.figures,
        bounds={
            member: (each.min_replicas, each.max_replicas)
            for member, each in preferences.items()
            if context.policy.divide and (each.min_replicas or each.max_replicas is not None)
        },
        room={member: room for member, room in division.room.items() if room < context.total},
        current={member: autoscaled.get(member, count) for member, count in context.running.items()},
        autoscaled=tuple(autoscaled),
    )
