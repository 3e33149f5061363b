"""Divides one workload: its members, their shares, and what each runs until the replicas have moved."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.changes import Cause
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.plan import Reasoning, Split, StandIns
from slackwater.federation.placement.filters import TAINTS, TERMINATING
from slackwater.federation.placement.webster import Division, apportion
from slackwater.federation.placement.whole import Placement
from slackwater.federation.replicas.context import SplitContext
from slackwater.federation.replicas.migration import counts_now, own_count, receivers_of, shortfall
from slackwater.federation.replicas.relocation import relocate
from slackwater.federation.replicas.select import Choice, choose, preferences_for
from slackwater.federation.replicas.shares import method, share_out, share_warnings, unplaced
from slackwater.text import listed


class Shares(NamedTuple):
    """The part of an object's plan that only a divided workload has."""

    placement: Placement
    split: Split
    copies: Mapping[str, MemberObject]
    """Those that are ours, or are about to be."""
    counts: Mapping[str, int]
    """What each member should run right now."""
    cause: Cause
    weights: dict[str, int]
    reasoning: Reasoning
    errors: list[str]
    warnings: list[str]

    @property
    def replicas(self) -> dict[str, int]:
        return {member: own_count(self.split, member, self.copies.get(member)) for member in self.split.shares}


def divide_replicas(context: SplitContext, *, is_usable: Callable[[str], bool]) -> Shares:
    """`is_usable` says whether a member has all that the workload's pods refer to."""
    found = context.found
    choice = choose(context)
    division = share_out(context, choice)

    # A copy that is already on its way out is not taken back at 0 replicas.
    existing = {*context.current, *(member for member, copy in found.items() if not copy.mark)}
    # Something else scales a workload that git gives no replica, or reads its template, so it has to be there.
    is_everywhere = not context.divides or (context.declared.replicas == 0 and not context.holds_data)
    base = {member: share for member, share in division.shares.items() if share or member in existing or is_everywhere}
    relocation = relocate(context, choice, base, is_usable=is_usable)
    shares = relocation.totals
    copies = context.ours | {member: found[member] for member in shares if member in found}
    split = _next_split(context, choice, shares, relocation.stand_ins, copies)
    counts = counts_now(split, copies, with_pods=context.own_pods)

    return Shares(
        placement=Placement(shares, choice.filtered, method(context, division)),
        split=split,
        copies=copies,
        counts=counts,
        cause=_cause(context, choice, split, copies, is_relocated=relocation.follows_demand),
        weights=choice.weights,
        reasoning=_reasoning(context, choice, division),
        errors=list(filter(None, (unplaced(context, choice, division), _undivided_copies(context)))),
        warnings=[
            *relocation.warnings,
            *share_warnings(context, choice, Division(dict.fromkeys(division.shares, 0) | relocation.shares)),
            *_migration_warnings(split, copies, counts),
        ],
    )


def _undivided_copies(context: SplitContext) -> str | None:
    """Each member has a whole copy if the kind could not be divided when it was applied. Nobody asked for fewer."""
    whole = [member for member, copy in context.ours.items() if copy.mark and not copy.workload_mark]
    is_surplus = whole and context.divides and sum(context.current.values()) > context.total
    if not is_surplus or context.member_set.rebalance:
        return None
    return (
        f"{listed(sorted(whole))} each run its full count, and keep that; "
        "apply with --rebalance to divide it, or give it a policy with schedulingMode: Duplicate"
    )


def _next_split(
    context: SplitContext,
    choice: Choice,
    shares: dict[str, int],
    stand_ins: StandIns | None,
    copies: Mapping[str, MemberObject],
) -> Split:
    last = context.last
    still_adopted = context.member_set.unreachable.intersection(last.adopted)
    adopted = tuple(
        member
        for member in shares
        if (copies[member].was_adopted(last, member) if member in copies else member in still_adopted)
    )
    split = replace(last, total=context.total, basis=context.basis, shares=shares, adopted=adopted, stand_ins=stand_ins)
    # A split may have been made without seeing a member that serves. Its replicas then say nothing of what is ready.
    others = [mark.split for copy in copies.values() if (mark := copy.workload_mark) and mark.split != last]
    is_disputed = any(other.serial == last.serial or not last.receivers for other in others)
    has_source = any(copy.available and copy.wanted and not shares.get(member) for member, copy in copies.items())
    overlooked = is_disputed and has_source
    if split == last and not (overlooked and any(shares.values())):
        return last

    # An autoscaler's count is not a surplus that its member could give up.
    desired_replicas = last.shares | {
        member: copy.desired_replicas for member, copy in copies.items() if not (copy.autoscaled and member in shares)
    }
    scaled = replace(last, shares=last.shares | context.scaled)
    receivers = receivers_of(shares, last=scaled, desired_replicas=desired_replicas | context.scaled)
    receivers |= {member: 0 for member, share in shares.items() if share and overlooked}
    boosts, before_boosts = _boosts(context, choice, split)
    receivers |= before_boosts
    for member, count in _inherited(context, split).items():
        boosts[member] = max(count, boosts.get(member, 0))
    # Stand-ins go only as the replicas that they covered for prove to be available.
    recovered = set(last.stand_ins.covered if last.stand_ins else ()) - set(stand_ins.covered if stand_ins else ())
    receivers |= dict.fromkeys(sorted(recovered & shares.keys()), 0)
    # No member that can be seen is to run it. The others keep their replicas until one of those is back.
    unseen = [member for member, share in shares.items() if share and member in context.member_set.unreachable]
    if sum(shares[member] for member in unseen) == sum(shares.values()) and copies.keys() - shares.keys():
        receivers |= dict.fromkeys(unseen, 0)
    stops_first = bool(receivers) and _is_singleton(context) and not stand_ins
    return replace(split, serial=last.serial + 1, receivers=receivers, boosts=boosts, stops_first=stops_first)


def _is_singleton(context: SplitContext) -> bool:
    strategy = context.declared.manifest["spec"].get("strategy", {})
    is_one = context.total == 1 and (context.divides or context.policy.max_clusters == 1)
    return is_one and strategy.get("type") == "Recreate" and not context.autoscaled_counts


def _boosts(context: SplitContext, choice: Choice, split: Split) -> tuple[dict[str, int], dict[str, int]]:
    """Hand on the live replicas of the autoscaled members that leave or fail. Return the counts after and before."""
    last = context.last
    live = context.autoscaled_counts
    if not live:
        return {}, {}
    failed = split.stand_ins.failed if split.stand_ins else ()
    had_failed = last.stand_ins.failed if last.stand_ins else ()
    gone = [member for member in live if member in failed or member not in split.shares]
    lost = sum(live[member] for member in gone if member in last.base and member not in had_failed)
    takers = [member for member in split.shares if member in context.member_set.reachable]
    takers = [member for member in takers if split.shares[member]] or takers
    takers = takers or [member for member in split.shares if member not in failed]

    # An earlier hand-over may be unfinished.
    is_unfinished = any(member in had_failed or member not in last.shares for member in gone)
    # Its source may be a member that is down, whose copy cannot be seen.
    is_unfinished |= not context.member_set.unreachable <= last.shares.keys()
    earlier = {member: last.boosts[member] for member in takers if is_unfinished and member in last.boosts}
    has = {member: live.get(member, last.shares.get(member, 0)) for member in context.member_set.unreachable}
    has = {
        member: context.ours[member].desired_replicas if member in context.ours else has.get(member, 0)
        for member in takers
    }
    weights = {member: choice.weights.get(member, 0) for member in takers}
    bounds = {"least": dict.fromkeys(takers, 0), "most": dict.fromkeys(takers, lost)}
    gains = apportion(lost, weights, workload=context.declared.short_key, **bounds)
    boosts = {
        member: max(split.shares[member], max(has[member], earlier.get(member, 0)) + gains[member])
        for member in takers
        if gains[member] or member in earlier
    }
    # A taker that has failed over meanwhile still has to take over when it is back.
    waiting = (split.shares.keys() & last.boosts.keys()) - set(takers) if is_unfinished else ()
    earlier |= {member: last.boosts[member] for member in waiting}
    boosts |= {member: earlier[member] for member in sorted(waiting)}
    before = {member: last.receivers.get(member, 0) if member in earlier else has[member] for member in boosts}
    return boosts, before


def _inherited(context: SplitContext, split: Split) -> dict[str, int]:
    """No traffic reaches a new name yet, so it starts with the counts of the old one, and not at its minimum."""
    takers = [member for member in split.shares if member in context.member_set.reachable]
    if not ((replaced := context.replaced) and takers):
        return {}
    moved = sum(count for member, count in replaced.items() if member not in takers)
    bounds = {"least": dict.fromkeys(takers, 0), "most": dict.fromkeys(takers, moved)}
    gains = apportion(moved, dict.fromkeys(takers, 1), workload=context.declared.short_key, **bounds)
    counts = {member: replaced.get(member, 0) + gains[member] for member in takers}
    return {member: count for member, count in counts.items() if count > split.shares[member]}


def _cause(
    context: SplitContext, choice: Choice, split: Split, copies: Mapping[str, MemberObject], *, is_relocated: bool
) -> Cause:
    """A split changes because of git, unless a rebalance was requested or a member cannot run its replicas."""
    applied = [context.last, *(mark.split for copy in copies.values() if (mark := copy.workload_mark))]
    if any(map(context.is_redeclared, applied)):
        return Cause.DECLARATION
    evicted = any(choice.filtered.get(member) in (TAINTS, TERMINATING) for member in context.last.shares)
    stays = split == context.last or (context.scaled and split.shares == context.last.shares | context.scaled)
    return Cause.DEMAND if stays or context.member_set.rebalance or evicted or is_relocated else Cause.DECLARATION


def _migration_warnings(split: Split, copies: Mapping[str, MemberObject], counts: Mapping[str, int]) -> Iterator[str]:
    missing = shortfall(split, copies)
    if split.stops_first:
        if waiting := [member for member in missing if not counts.get(member)]:
            yield f"it will be down while it moves: under Recreate it stops before it starts in {listed(waiting)}"
        return
    receivers = ", ".join(f"{count} more in {member}" for member, count in missing.items())
    for member, count in sorted(counts.items()) if receivers else ():
        if member not in split.shares or count > own_count(split, member, copies.get(member)):
            yield f"{member} stays at {count} replicas, and shrinks as {receivers} become available"


def _reasoning(context: SplitContext, choice: Choice, division: Division) -> Reasoning:
    placed = context.policy.placement.keys() & choice.weights.keys()
    preferences = {member: preferences_for(member, context) for member in sorted(placed)}
    autoscaled = {member: copy.wanted for member, copy in context.found.items() if copy.autoscaled}
    return Reasoning(
        total=context.total,
        divided=context.divides,
        objections=choice.objections,
        figures=choice.figures,
        bounds={
            member: (each.min_replicas, each.max_replicas)
            for member, each in preferences.items()
            if context.divides and (each.min_replicas or each.max_replicas is not None)
        },
        room={member: room for member, room in division.room.items() if room < context.total},
        current={member: autoscaled.get(member, count) for member, count in context.running.items()},
        autoscaled=tuple(autoscaled),
    )
