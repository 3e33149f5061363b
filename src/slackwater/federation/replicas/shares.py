"""Computes each chosen member's share of a workload's replicas, and explains the result."""

from collections.abc import Iterator
from operator import itemgetter

from slackwater.federation.placement.webster import Division, ReplicaBounds, apportion, divide
from slackwater.federation.replicas.context import SplitContext
from slackwater.federation.replicas.select import Choice, most_for, preferences_for
from slackwater.text import counted


def share_out(context: SplitContext, choice: Choice) -> Division:
    workload = context.declared
    bounds = _bounds(context, choice)
    if not context.divides:
        kept_counts = context.current if workload.replicas is None else {}
        kept_counts = {
            name: count for name, count in kept_counts.items() if context.renderings.of(name).replicas is None
        }
        return Division({member: kept_counts.get(member, each.most) for member, each in bounds.items()})
    division = divide(context.total, choice.weights, bounds, room=context.room, workload=workload.short_key)
    if not (context.may_rebalance and context.current):
        return division
    for member, each in bounds.items():
        kept = division.shares[member]
        is_frozen = member in choice.objections
        bounds[member] = ReplicaBounds(least=kept, most=kept, fixed=True) if is_frozen else each._replace(keep=0)
    return divide(context.total, choice.weights, bounds, room=context.room, workload=workload.short_key)


def unplaced(context: SplitContext, choice: Choice, division: Division) -> str | None:
    """Return the error for replicas that no member may take, with the reason for each member."""
    total = context.total
    placed = sum(division.shares.values()) if context.divides or not division.shares else total
    if placed >= total:
        return None
    reasons = "; ".join(f"{member}: {_why_no_more(member, context, choice)}" for member in context.member_set.members)
    return f"{total - placed} of its {total} replicas have no member, so it keeps what it has ({reasons})"


def method(context: SplitContext, division: Division) -> str:
    had = sum(context.current.values())
    if not context.divides:
        return "each chosen member gets the full count"
    if context.may_rebalance or not context.current:
        return "a fresh split by Webster's method"
    if had == context.total and all(division.shares.get(name, 0) == count for name, count in context.current.items()):
        return "the split last applied stays, however the weights have moved"
    if had == context.total:
        return "only the replicas that the filters or bounds displace are moved, by Webster's method"
    verb = "adds to" if had < context.total else "removes from"
    return f"going from {had} to {context.total} {verb} the split last applied, by Webster's method"


def share_warnings(context: SplitContext, choice: Choice, division: Division) -> Iterator[str]:
    policy, shares, unreachable = context.policy, division.shares, context.member_set.unreachable
    for member, share in filter(itemgetter(1), shares.items()):
        if member in choice.objections:
            objection = choice.objections[member][-1 if member in unreachable else 0]
            kept = counted(share, "replica")
            yield f"{member} keeps its {kept} and gets no more ({objection.filter}: {objection.reason})"
        copy = context.found.get(member)
        running = copy.available if copy else 0
        if share > running and not (copy and copy.autoscaled) and (room := context.room(member, share)) < share:
            yield f"{member} has room for {room} of its {share} replicas; the other {share - room} will wait there"
    if not context.divides:
        return
    if (excess := sum(shares.values()) - context.total) > 0:
        yield f"{excess} replicas more than declared stay until their member can be reached"
    minimums = sum(each.min_replicas for member, each in policy.placement.items() if member in shares)
    if minimums > context.total > 0:
        yield f"the minimums add up to {minimums}, more than its {context.total} replicas, so not all are met"
    if context.last.basis not in ("", context.basis) and _ignores_weights(context, choice, division):
        yield "the policy's weights give another split, but replicas are not moved for that; --rebalance moves them"


def _bounds(context: SplitContext, choice: Choice) -> dict[str, ReplicaBounds]:
    # In a large fleet, most members have no bounds of their own.
    bounds = dict.fromkeys(choice.weights, ReplicaBounds(least=0, most=context.total))
    special = {*context.current, *context.policy.placement, *choice.objections}
    for member in bounds.keys() & (bounds if context.declared.overrides else special):
        has = context.current.get(member, 0)
        if member in context.member_set.unreachable:
            bounds[member] = ReplicaBounds(least=has, most=has, fixed=True)
        else:
            most = most_for(member, context, closed=member in choice.objections)
            least = min(most, preferences_for(member, context).min_replicas)
            bounds[member] = ReplicaBounds(least=least, most=most, keep=has)
    return bounds


def _ignores_weights(context: SplitContext, choice: Choice, division: Division) -> bool:
    if context.may_rebalance or not context.weights_are_given:
        return False
    bounds = _bounds(context, choice)
    least, most = ({member: getattr(each, bound) for member, each in bounds.items()} for bound in ("least", "most"))
    workload = context.declared
    return division.shares != apportion(
        context.total, choice.weights, least=least, most=most, workload=workload.short_key
    )


def _why_no_more(member: str, context: SplitContext, choice: Choice) -> str:
    if objections := choice.objections.get(member):
        return " and ".join(f"{each.filter}, {each.reason}" for each in objections)
    preferences = preferences_for(member, context)
    if context.weights_are_given and not preferences.weight:
        return "the policy gives it no weight"
    return f"maxReplicas is {preferences.max_replicas}"
