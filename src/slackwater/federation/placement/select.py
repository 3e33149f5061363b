"""Chooses a workload's members, and weighs them."""

from collections.abc import Collection
from dataclasses import dataclass

from slackwater.declaration.propagation import Preferences
from slackwater.federation.katalyst import KATALYST_RESOURCES
from slackwater.federation.model.plan import Objection
from slackwater.federation.placement.context import PlacementContext, Weighed
from slackwater.federation.placement.filters import AFFINITY, HOST_UNREACHABLE, MAX_CLUSTERS
from slackwater.federation.placement.webster import tie_break

_NO_PREFERENCES = Preferences()
_TAINTS_UNKNOWN = Objection(
    filter=HOST_UNREACHABLE, reason="its taints and labels are on the host, which is unreachable"
)


@dataclass(frozen=True, kw_only=True)
class Choice:
    weights: dict[str, int]
    """For each chosen member."""
    figures: dict[str, tuple[int, int]]
    filtered: dict[str, str]
    objections: dict[str, tuple[Objection, ...]]
    """A chosen member with an objection keeps what it has, and gets no more."""


def choose(context: PlacementContext) -> Choice:
    member_set, policy = context.member_set, context.workload.policy
    needs_katalyst = member_set.katalyst and not KATALYST_RESOURCES.isdisjoint(context.replica.requests)
    objections: dict[str, tuple[Objection, ...]] = {}
    filtered: dict[str, str] = {}
    for name, found in member_set.objections(policy, needs_katalyst=needs_katalyst).items():
        if member_set.host_unreachable:
            found = _without_the_host(found, name, context)
        if found:
            objections[name] = found
            if decisive := _decisive(found, name, context):
                filtered[name] = decisive.filter
    chosen = [name for name in member_set.members if name not in filtered]
    if policy.max_clusters is not None and len(chosen) > policy.max_clusters:
        best = _best(context, chosen, policy.max_clusters, closed=objections)
        passed_over = Objection(
            filter=MAX_CLUSTERS, reason=f"maxClusters is {policy.max_clusters}, and others rank higher"
        )
        for name in set(chosen) - best:
            objections[name], filtered[name] = (*objections.get(name, ()), passed_over), MAX_CLUSTERS
        chosen = [name for name in chosen if name in best]
    weights, figures = _weigh(context, chosen)
    return Choice(
        weights=weights,
        figures=figures,
        filtered=dict(sorted(filtered.items())),
        objections=dict(sorted(objections.items())),
    )


def preferences_for(member: str, context: PlacementContext) -> Preferences:
    return context.workload.policy.placement.get(member, _NO_PREFERENCES)


def most_for(member: str, context: PlacementContext, *, closed: bool) -> int:
    """The most replicas that the policy and the filters let a chosen member have."""
    policy, preferences, most = (
        context.workload.policy,
        preferences_for(member, context),
        context.total,
    )
    if policy.divide and preferences.max_replicas is not None:
        most = min(most, preferences.max_replicas)
    if policy.divide and not preferences.weight and context.weights_are_given:
        most = min(most, preferences.min_replicas)
    return min(most, context.current.get(member, 0)) if closed else most


def _decisive(objections: tuple[Objection, ...], member: str, context: PlacementContext) -> Objection | None:
    if member not in context.current:
        return objections[0]
    # Nothing can be taken from a member that cannot be reached, whatever the policy says now.
    return (
        None if member in context.member_set.unreachable else next((each for each in objections if each.evicts), None)
    )


def _without_the_host(
    objections: tuple[Objection, ...], member: str, context: PlacementContext
) -> tuple[Objection, ...]:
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


def _best(context: PlacementContext, members: list[str], count: int, *, closed: Collection[str]) -> set[str]:
    """Those that run it, then by priority and weight; by room instead, where the heaviest cannot hold it."""
    weights, _ = _weigh(context, members)
    workload, current = context.workload, context.current
    stuck = {member for member in members if member in context.member_set.unreachable}
    free = [member for member in members if member not in stuck]
    places = max(0, count - len(stuck))

    def desired_replicas(member: str) -> tuple[bool, int]:
        stays = member in current and (member in closed or not context.fresh)
        return not stays, -preferences_for(member, context).priority

    def allowed(member: str) -> int:
        return most_for(member, context, closed=member in closed)

    def holds(member: str) -> int:
        return min(allowed(member), context.room(member, context.total))

    ranked = sorted(
        free,
        key=lambda each: (desired_replicas(each), -weights[each], -current.get(each, 0), tie_break(workload.key, each)),
    )
    needed = (
        context.total - sum(current[member] for member in stuck) if workload.policy.divide else context.total * places
    )
    if sum(map(holds, ranked[:places])) < needed:
        ranked.sort(key=lambda member: (desired_replicas(member), -holds(member), -allowed(member)))
    return stuck | set(ranked[:places])
