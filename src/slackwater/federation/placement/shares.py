"""Each chosen member's share of a workload's replicas."""

from collections.abc import Iterator
from operator import itemgetter

from slackwater.federation.placement.context import Situation
from slackwater.federation.placement.select import Choice, most_for, preferences_for
from slackwater.federation.placement.webster import Division, Limits, apportion, divide


def share_out(situation: Situation, choice: Choice) -> Division:
    workload = situation.workload
    limits = _limits(situation, choice)
    if not workload.policy.divide:
        kept_counts = situation.current if workload.replicas is None else {}
        return Division({member: kept_counts.get(member, each.most) for member, each in limits.items()})
    division = divide(situation.total, choice.weights, limits, room=situation.room, workload=workload.key)
    if not (situation.fresh and situation.current):
        return division
    for member, each in limits.items():
        kept = division.shares[member]
        limits[member] = (
            Limits(least=kept, most=kept, fixed=True) if member in choice.objections else each._replace(keep=0)
        )
    return divide(situation.total, choice.weights, limits, room=situation.room, workload=workload.key)


def unplaced(situation: Situation, choice: Choice, division: Division) -> str | None:
    """The error for replicas that no member may take, with each member's reason."""
    total = situation.total
    placed = sum(division.shares.values()) if situation.workload.policy.divide or not division.shares else total
    if placed >= total:
        return None
    reasons = "; ".join(f"{member}: {_why_no_more(member, situation, choice)}" for member in situation.fleet.members)
    return f"{total - placed} of its {total} replicas have no member, so it keeps what it has ({reasons})"


def method(situation: Situation, division: Division) -> str:
    workload, had = situation.workload, sum(situation.current.values())
    if not workload.policy.divide:
        return "each chosen member gets the full count"
    if situation.fresh or not situation.current:
        return "a fresh split by Webster's method"
    if (
        all(division.shares.get(member, 0) == count for member, count in situation.current.items())
        and had == situation.total
    ):
        return "the split last applied stays, however the weights have moved"
    if had == situation.total:
        return "only the replicas that the filters or bounds displace are moved, by Webster's method"
    verb = "adds to" if had < situation.total else "removes from"
    return f"going from {had} to {situation.total} {verb} the split last applied, by Webster's method"


def share_warnings(situation: Situation, choice: Choice, division: Division) -> Iterator[str]:
    workload, shares, unreachable = situation.workload, division.shares, situation.fleet.unreachable
    for member, share in filter(itemgetter(1), shares.items()):
        if member in choice.objections:
            objection = choice.objections[member][-1 if member in unreachable else 0]
            yield f"{member} keeps its {share} replicas and gets no more ({objection.filter}: {objection.reason})"
        holding = situation.sightings.holdings.get(member)
        running = holding.live.status.available_replicas if holding else 0
        if share > running and not (holding and holding.autoscaled) and (room := situation.room(member, share)) < share:
            yield f"{member} has room for {room} of its {share} replicas; the other {share - room} will wait there"
    if not workload.policy.divide:
        return
    if (excess := sum(shares.values()) - situation.total) > 0:
        yield f"{excess} replicas more than declared stay until their member can be reached"
    minimums = sum(each.min_replicas for member, each in workload.policy.placement.items() if member in shares)
    if minimums > situation.total > 0:
        yield f"the minimums add up to {minimums}, more than its {situation.total} replicas, so not all are met"
    if situation.last.basis not in ("", situation.basis) and _ignores_weights(situation, choice, division):
        yield "the policy's weights give another split, but replicas are not moved for that; --rebalance moves them"


def _limits(situation: Situation, choice: Choice) -> dict[str, Limits]:
    # In a large fleet, most members are alike in having no limit of their own.
    limits = dict.fromkeys(choice.weights, Limits(least=0, most=situation.total))
    for member in limits.keys() & {*situation.current, *situation.workload.policy.placement, *choice.objections}:
        has = situation.current.get(member, 0)
        if member in situation.fleet.unreachable:
            limits[member] = Limits(least=has, most=has, fixed=True)
        else:
            most = most_for(member, situation, closed=member in choice.objections)
            limits[member] = Limits(
                least=min(most, preferences_for(member, situation).min_replicas), most=most, keep=has
            )
    return limits


def _ignores_weights(situation: Situation, choice: Choice, division: Division) -> bool:
    if situation.fresh or not situation.weights_are_given:
        return False
    limits = _limits(situation, choice)
    least, most = ({member: getattr(each, bound) for member, each in limits.items()} for bound in ("least", "most"))
    workload = situation.workload
    return division.shares != apportion(situation.total, choice.weights, least=least, most=most, workload=workload.key)


def _why_no_more(member: str, situation: Situation, choice: Choice) -> str:
    if objections := choice.objections.get(member):
        return " and ".join(f"{each.filter}, {each.reason}" for each in objections)
    preferences = preferences_for(member, situation)
    if situation.weights_are_given and not preferences.weight:
        return "the policy gives it no weight"
    return f"maxReplicas is {preferences.max_replicas}"
