"""Chooses a workload's members, and weighs them."""

from collections.abc import Collection
from dataclasses import dataclass

from slackwater.declaration.propagation import Preferences
from slackwater.federation.katalyst import KATALYST_RESOURCES
from slackwater.federation.model.plan import Objection
from slackwater.federation.placement.context import PlacementContext, Weighed
from slackwater.federation.placement.filters import AFFINITY, HOST_UNREACHABLE, MAX_CLUSTERS, PLACEMENT, VOLUME
from slackwater.federation.placement.webster import tie_break

_NO_PREFERENCES = Preferences()
_TAINTS_UNKNOWN = Objection(
    filter=HOST_UNREACHABLE, reason="its taints and labels are on the host, which is unreachable"
)
_NO_VOLUME = Objection(filter=VOLUME, reason="the workload's data is in other members")


@dataclass(frozen=True)
class Choice:
    weights: dict[str, int]  # For each chosen member.
    figures: dict[str, tuple[int, int]]
    filtered: dict[str, str]
    objections: dict[str, tuple[Objection, ...]]  # A chosen member with one keeps its replicas, but gets no more.


def choose(context: PlacementContext) -> Choice:
    member_set, policy = context.member_set, context.policy
    needs_katalyst = member_set.katalyst and not any(
        KATALYST_RESOURCES.isdisjoint(each.requests) for each in context.replicas.values()
    )
    objections: dict[str, tuple[Objection, ...]] = {}
    filtered: dict[str, str] = {}
    for name, found in member_set.objections(policy, needs_katalyst=needs_katalyst).items():
        if member_set.host_unreachable:
            found = _without_host(found, name, context)
        if found:
            objections[name] = found
            if excluding := _excluding(found, name, context):
                filtered[name] = excluding.filter
    if context.has_volume and context.last.basis == context.basis and context.current.keys() - filtered.keys():
        for name in member_set.members.keys() - context.current.keys() - filtered.keys():
            objections[name], filtered[name] = (_NO_VOLUME,), VOLUME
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


def preferences_for(member: str, context: PlacementContext) -> Preferences:
    return context.policy.placement.get(member, _NO_PREFERENCES)


def most_for(member: str, context: PlacementContext, *, closed: bool) -> int:
    """Return the most replicas that a chosen member may have. A `closed` member may not grow."""
    policy, preferences, most = context.policy, preferences_for(member, context), context.total
    if (overridden := context.renderings.of(member).replicas) is not None:
        most = overridden
    if policy.divide and preferences.max_replicas is not None:
        most = min(most, preferences.max_replicas)
    if policy.divide and not preferences.weight and context.weights_are_given:
        most = min(most, preferences.min_replicas)
    return min(most, context.current.get(member, 0)) if closed else most


def _excluding(objections: tuple[Objection, ...], member: str, context: PlacementContext) -> Objection | None:
    if member not in context.current:
        return objections[0]
    if member in context.member_set.unreachable:
        return None  # Its replicas cannot be removed, whatever the policy says now.
    # Only a placement that leaves the member out parts a workload from its data.
    evicting = (each for each in objections if each.evicts and (each.filter == PLACEMENT or not context.has_volume))
    return next(evicting, None)


def _without_host(objections: tuple[Objection, ...], member: str, context: PlacementContext) -> tuple[Objection, ...]:
    """Labels and taints that cannot be read must neither remove a member nor let a new one in."""
    if context.last.basis != context.basis:
        return objections
    if member in context.current:
        return tuple(each for each in objections if each.filter != AFFINITY)
    return (*objections, _TAINTS_UNKNOWN)


def _weigh(context: PlacementContext, members: list[str]) -> Weighed:
    if context.weights_are_given:
        return Weighed({member: preferences_for(member, context).weight or 0 for member in members}, {})
    return context.weighed(members)


def _top_ranked(context: PlacementContext, members: list[str], count: int, *, closed: Collection[str]) -> set[str]:
    """Rank members that already run it first, then by priority and weight, or by capacity if those are too small."""
    weights, _ = _weigh(context, members)
    workload, current = context.workload, context.current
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
        key=lambda each: (precedence(each), -weights[each], -current.get(each, 0), tie_break(workload.key, each)),
    )
    frozen = sum(current.get(member, 0) for member in unreachable)
    needed = context.total - frozen if workload.policy.divide else context.total * slots
    if sum(map(capacity, ranked[:slots])) < needed:
        ranked.sort(key=lambda member: (precedence(member), -capacity(member), -allowed(member)))
    return unreachable | set(ranked[:slots])
