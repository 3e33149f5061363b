"""Plans one workload: its members, their shares, and the writes that follow."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from slackwater.changes import Cause
from slackwater.federation.members.deployments import Holding
from slackwater.federation.model.marks import manifest_digest
from slackwater.federation.model.plan import Reasoning, Split, WorkloadGoal, WorkloadPlan
from slackwater.federation.placement.context import Situation
from slackwater.federation.placement.filters import TAINTS, TERMINATING
from slackwater.federation.placement.select import Choice, choose, preferences_for
from slackwater.federation.placement.shares import method, share_out, share_warnings, unplaced
from slackwater.federation.placement.webster import Division
from slackwater.federation.rollout.diff import plan_steps, witness_of
from slackwater.federation.rollout.managed_fields import earlier_managers, undeclared
from slackwater.federation.rollout.migration import counts_now, receivers_of, shortfall
from slackwater.text import listed


def plan_workload(situation: Situation) -> WorkloadPlan:
    choice = choose(situation)
    division = share_out(situation, choice)
    refusals = [
        f"{refusal}; the workload is left as it is" for refusal in map(situation.refusal, choice.weights) if refusal
    ]
    homeless = unplaced(situation, choice, division)
    errors = (*refusals, *([homeless] if homeless else ()))
    plan = WorkloadPlan(
        split_by="weight" if situation.weights_are_given else situation.resource,
        weights=choice.weights,
        replicas=dict(sorted(situation.current.items())),
        filtered=choice.filtered,
        errors=errors,
        goal=_goal(situation, situation.last),
        reasoning=_reasoning(situation, choice, division),
    )
    if errors:
        return plan

    found = situation.sightings.holdings
    shares = {
        member: share
        for member, share in division.shares.items()
        if share or member in found or member in situation.current or not situation.workload.policy.divide
    }
    holdings = situation.ours | {member: found[member] for member in shares if member in found}
    split = _next_split(situation, shares, holdings)
    goal, changes = plan_steps(
        msgspec.structs.replace(plan.goal, **_placed(situation, split)),
        situation.fleet,
        holdings=holdings,
        notes=situation.sightings.notes,
        last=situation.last,
        cause=_cause(situation, choice, split, holdings),
    )
    autoscaled = {member: each.standing for member, each in holdings.items() if each.autoscaled and member in shares}
    warnings = (
        *share_warnings(situation, choice, division),
        *_handover_warnings(split, holdings),
        *_takeover_warnings(goal, holdings),
    )
    return msgspec.structs.replace(plan, replicas=shares | autoscaled, changes=changes, warnings=warnings, goal=goal)


def _goal(situation: Situation, split: Split) -> WorkloadGoal:
    workload, stack = situation.workload, situation.fleet.stack
    return WorkloadGoal(
        stack=stack,
        namespace=workload.namespace,
        name=workload.name,
        deployment=workload.manifest,
        digest=manifest_digest(workload.manifest, stack=stack),
        adopt=workload.adopt,
        **_placed(situation, split),
    )


def _placed(situation: Situation, split: Split) -> dict[str, Any]:
    members = situation.fleet.members
    witness = witness_of(split, situation.workload.key, members)
    contexts = {name: members[name].cluster.context for name in (*split.shares, witness) if name and name in members}
    return {"replicas": split.shares, "split": split, "witness": witness, "contexts": dict(sorted(contexts.items()))}


def _next_split(situation: Situation, shares: dict[str, int], holdings: Mapping[str, Holding]) -> Split:
    last, stack = situation.last, situation.fleet.stack
    adopted = tuple(
        member
        for member in shares
        if (
            holdings[member].was_adopted(stack, last)
            if member in holdings
            else member in last.adopted and member in situation.fleet.unreachable
        )
    )
    split = msgspec.structs.replace(last, total=situation.total, basis=situation.basis, shares=shares, adopted=adopted)
    if split == last:
        return last
    # An autoscaler's count is not a surplus that its member could give up.
    standing = last.shares | {
        member: each.standing for member, each in holdings.items() if not (each.autoscaled and member in shares)
    }
    receivers = receivers_of(
        shares,
        last=msgspec.structs.replace(last, shares=last.shares | situation.scaled),
        standing=standing | situation.scaled,
    )
    return msgspec.structs.replace(split, serial=last.serial + 1, receivers=receivers)


def _cause(situation: Situation, choice: Choice, split: Split, holdings: Mapping[str, Holding]) -> Cause:
    """Only git moves a split, unless it is asked for or the host has turned a member out."""
    applied = [situation.last, *(each.mark.split for each in holdings.values() if each.mark)]
    if any(map(situation.is_redeclared, applied)):
        return Cause.DECLARATION
    turned_out = any(choice.filtered.get(member) in (TAINTS, TERMINATING) for member in situation.last.shares)
    stays = split == situation.last or (situation.scaled and split.shares == situation.last.shares | situation.scaled)
    return Cause.DEMAND if stays or situation.fleet.rebalance or turned_out else Cause.DECLARATION


def _handover_warnings(split: Split, holdings: Mapping[str, Holding]) -> Iterator[str]:
    receivers = ", ".join(f"{count} more in {member}" for member, count in shortfall(split, holdings).items())
    for member, count in sorted(counts_now(split, holdings).items()) if receivers else ():
        if count > split.shares.get(member, 0) and not (holdings[member].autoscaled and member in split.shares):
            yield f"{member} stays at {count} replicas, and shrinks as {receivers} become available"


def _takeover_warnings(goal: WorkloadGoal, holdings: Mapping[str, Holding]) -> Iterator[str]:
    for member, step in goal.pending.items():
        is_applied = step.deployment and member in holdings and member in goal.replicas
        for entry in earlier_managers(holdings[member].live.metadata.managed_fields) if is_applied else ():
            lost = f", as with {listed(paths)}" if (paths := list(undeclared(entry.fields(), goal.deployment))) else ""
            yield (
                f"in {member} it takes over the fields of {entry.manager}, "
                f"and those that git does not declare are removed or go back to their defaults{lost}"
            )


def _autoscaled(situation: Situation) -> dict[str, int]:
    holdings = situation.sightings.holdings.items()
    return {member: each.standing for member, each in holdings if each.autoscaled and member in situation.current}


def _reasoning(situation: Situation, choice: Choice, division: Division) -> Reasoning:
    placed = situation.workload.policy.placement.keys() & choice.weights.keys()
    preferences = {member: preferences_for(member, situation) for member in sorted(placed)}
    return Reasoning(
        total=situation.total,
        divided=situation.workload.policy.divide,
        method=method(situation, division),
        objections=choice.objections,
        figures=choice.figures,
        bounds={
            member: (each.min_replicas, each.max_replicas)
            for member, each in preferences.items()
            if situation.workload.policy.divide and (each.min_replicas or each.max_replicas is not None)
        },
        room={member: room for member, room in division.room.items() if room < situation.total},
        current=dict(sorted((situation.current | _autoscaled(situation)).items())),
        autoscaled=tuple(member for member, each in situation.sightings.holdings.items() if each.autoscaled),
    )
