"""Chooses a workload's members, and weighs them."""

from collections.abc import Collection
from dataclasses import dataclass

from slackwater.declaration.propagation import Preferences
from slackwater.federation.katalyst import KATALYST_RESOURCES
from slackwater.federation.model.plan import Objection
from slackwater.federation.placement.context import Situation, Weighed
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


def choose(situation: Situation) -> Choice:
    fleet, policy = situation.fleet, situation.workload.policy
    needs_katalyst = fleet.katalyst and not KATALYST_RESOURCES.isdisjoint(situation.replica.requests)
    objections: dict[str, tuple[Objection, ...]] = {}
    filtered: dict[str, str] = {}
    for name, found in fleet.objections(policy, needs_katalyst=needs_katalyst).items():
        if fleet.host_unreachable:
            found = _without_the_host(found, name, situation)
        if found:
            objections[name] = found
            if decisive := _decisive(found, name, situation):
                filtered[name] = decisive.filter
    chosen = [name for name in fleet.members if name not in filtered]
    if policy.max_clusters is not None and len(chosen) > policy.max_clusters:
        best = _best(situation, chosen, policy.max_clusters, closed=objections)
        passed_over = Objection(
            filter=MAX_CLUSTERS, reason=f"maxClusters is {policy.max_clusters}, and others rank higher"
        )
        for name in set(chosen) - best:
            objections[name], filtered[name] = (*objections.get(name, ()), passed_over), MAX_CLUSTERS
        chosen = [name for name in chosen if name in best]
    weights, figures = _weigh(situation, chosen)
    return Choice(
        weights=weights,
        figures=figures,
        filtered=dict(sorted(filtered.items())),
        objections=dict(sorted(objections.items())),
    )


def preferences_for(member: str, situation: Situation) -> Preferences:
    return situation.workload.policy.placement.get(member, _NO_PREFERENCES)


def most_for(member: str, situation: Situation, *, closed: bool) -> int:
    """The most replicas that the policy and the filters let a chosen member have."""
    policy, preferences, most = (
        situation.workload.policy,
        preferences_for(member, situation),
        situation.total,
    )
    if policy.divide and preferences.max_replicas is not None:
        most = min(most, preferences.max_replicas)
    if policy.divide and not preferences.weight and situation.weights_are_given:
        most = min(most, preferences.min_replicas)
    return min(most, situation.current.get(member, 0)) if closed else most


def _decisive(objections: tuple[Objection, ...], member: str, situation: Situation) -> Objection | None:
    if member not in situation.current:
        return objections[0]
    # Nothing can be taken from a member that cannot be reached, whatever the policy says now.
    return None if member in situation.fleet.unreachable else next((each for each in objections if each.evicts), None)


def _without_the_host(objections: tuple[Objection, ...], member: str, situation: Situation) -> tuple[Objection, ...]:
    """Labels and taints that cannot be read must neither remove a member nor let a new one in."""
    if situation.last.basis != situation.basis:
        return objections
    if member in situation.current:
        return tuple(each for each in objections if each.filter != AFFINITY)
    return (*objections, _TAINTS_UNKNOWN)


def _weigh(situation: Situation, members: list[str]) -> Weighed:
    if situation.weights_are_given:
        return Weighed({member: preferences_for(member, situation).weight or 0 for member in members}, {})
    return situation.weighed(members)


def _best(situation: Situation, members: list[str], count: int, *, closed: Collection[str]) -> set[str]:
    """Those that run it, then by priority and weight; by room instead, where the heaviest cannot hold it."""
    weights, _ = _weigh(situation, members)
    workload, current = situation.workload, situation.current
    stuck = {member for member in members if member in situation.fleet.unreachable}
    free = [member for member in members if member not in stuck]
    places = max(0, count - len(stuck))

    def standing(member: str) -> tuple[bool, int]:
        stays = member in current and (member in closed or not situation.fresh)
        return not stays, -preferences_for(member, situation).priority

    def allowed(member: str) -> int:
        return most_for(member, situation, closed=member in closed)

    def holds(member: str) -> int:
        return min(allowed(member), situation.room(member, situation.total))

    ranked = sorted(
        free, key=lambda each: (standing(each), -weights[each], -current.get(each, 0), tie_break(workload.key, each))
    )
    needed = (
        situation.total - sum(current[member] for member in stuck)
        if workload.policy.divide
        else situation.total * places
    )
    if sum(map(holds, ranked[:places])) < needed:
        ranked.sort(key=lambda member: (standing(member), -holds(member), -allowed(member)))
    return stuck | set(ranked[:places])
