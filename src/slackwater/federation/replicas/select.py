"""Chooses a workload's members, and weighs them."""

from collections.abc import Collection
from dataclasses import dataclass

from slackwater.declaration.propagation import Preferences
from slackwater.federation.model.plan import Objection
from slackwater.federation.placement.context import Weighed
from slackwater.federation.placement.eligibility import NO_VOLUME, eligible
from slackwater.federation.placement.filters import MAX_CLUSTERS, VOLUME
from slackwater.federation.placement.webster import tie_break
from slackwater.federation.replicas.context import SplitContext

_NO_PREFERENCES = Preferences()


@dataclass(frozen=True)
class Choice:
    weights: dict[str, int]  # For each chosen member.
    figures: dict[str, tuple[int, int]]
    filtered: dict[str, str]
    objections: dict[str, tuple[Objection, ...]]  # A chosen member with one keeps its replicas, but gets no more.


def choose(context: SplitContext) -> Choice:
    member_set, policy = context.member_set, context.policy
    usual = eligible(context, policy, context.current)
    objections = dict(usual.objections)
    filtered = dict(usual.filtered)
    if context.holds_data and context.last.basis == context.basis and context.current.keys() - filtered.keys():
        for name in member_set.members.keys() - context.current.keys() - filtered.keys():
            objections[name], filtered[name] = (NO_VOLUME,), VOLUME
    chosen = [name for name in member_set.members if name not in filtered]
    if policy.max_clusters is not None and len(chosen) > policy.max_clusters:
        best = _top_ranked(context, chosen, policy.max_clusters, closed=objections)
        reason = f"maxClusters is {policy.max_clusters}, and others rank higher"
        outranked = Objection(filter=MAX_CLUSTERS, reason=reason)
        for name in set(chosen) - best:
            objections[name], filtered[name] = (*objections.get(name, ()), outranked), MAX_CLUSTERS
        chosen = [name for name in chosen if name in best]
    weights, figures = _weigh(context, chosen)
    return Choice(weights, figures, dict(sorted(filtered.items())), dict(sorted(objections.items())))


def preferences_for(member: str, context: SplitContext) -> Preferences:
    return context.policy.placement.get(member, _NO_PREFERENCES)


def most_for(member: str, context: SplitContext, *, closed: bool) -> int:
    """Return the most replicas that a chosen member may have. A `closed` member may not grow."""
    preferences = preferences_for(member, context)
    most = context.total
    if (overridden := context.renderings.of(member).replicas) is not None:
        most = overridden
    if context.divides and preferences.max_replicas is not None:
        most = min(most, preferences.max_replicas)
    if context.divides and not preferences.weight and context.weights_are_given:
        most = min(most, preferences.min_replicas)
    return min(most, context.current.get(member, 0)) if closed else most


def _weigh(context: SplitContext, members: list[str]) -> Weighed:
    if context.weights_are_given:
        return Weighed({member: preferences_for(member, context).weight or 0 for member in members}, {})
    return context.weighed(members)


def _top_ranked(context: SplitContext, members: list[str], count: int, *, closed: Collection[str]) -> set[str]:
    """Rank members that already run it first, then by priority and weight, or by capacity if those are too small."""
    weights, _ = _weigh(context, members)
    workload, current = context.declared, context.current
    unreachable = {member for member in members if member in context.member_set.unreachable}
    reachable = [member for member in members if member not in unreachable]
    slots = max(0, count - len(unreachable))

    def precedence(member: str) -> tuple[bool, int]:
        stays = member in current and (member in closed or not context.may_rebalance)
        return not stays, -preferences_for(member, context).priority

    def allowed(member: str) -> int:
        return most_for(member, context, closed=member in closed)

    def capacity(member: str) -> int:
        return min(allowed(member), context.room(member, context.total))

    ranked = sorted(
        reachable,
        key=lambda each: (precedence(each), -weights[each], -current.get(each, 0), tie_break(workload.short_key, each)),
    )
    frozen = sum(current.get(member, 0) for member in unreachable)
    needed = context.total - frozen if context.divides else context.total * slots
    if sum(map(capacity, ranked[:slots])) < needed:
        ranked.sort(key=lambda member: (precedence(member), -capacity(member), -allowed(member)))
    return unreachable | set(ranked[:slots])
