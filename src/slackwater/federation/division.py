"""Divides replicas among members: within their bounds, keeping what they have, and where there is room."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from slackwater.federation.webster import Counts, apportion

Room = Callable[[str, int], int]
"""How many replicas a member's nodes can hold. It may stop counting at the number given."""


class Limits(NamedTuple):
    least: int
    most: int
    keep: int = 0
    """What it has. It gives any up only if the total or the bounds require that."""
    fixed: bool = False
    """It has exactly `least`, whatever the total."""


@dataclass(frozen=True)
class Division:
    shares: dict[str, int]
    """They miss the total only where the limits allow nothing else."""
    room: dict[str, int] = field(default_factory=dict)
    """What each member can hold, if that was too little for any."""


def divide(total: int, weights: Counts, limits: Mapping[str, Limits], *, room: Room, workload: str) -> Division:
    kept = {member: max(each.least, min(each.keep, each.most)) for member, each in limits.items()}
    if sum(kept.values()) == total:
        return Division(kept)
    # Counting room is the slow part, so it is first asked only whether the plain answer fits.
    shares = _fill(total, weights, limits, kept=kept, room=dict.fromkeys(limits, total), workload=workload)
    growing = total > sum(kept.values())
    doubtful = (member for member, each in limits.items() if shares[member] > (kept[member] if growing else each.least))
    if all(room(member, shares[member]) >= shares[member] for member in doubtful):
        return Division(shares)
    counted = {member: min(total, room(member, total)) for member in limits}
    return Division(_fill(total, weights, limits, kept=kept, room=counted, workload=workload), counted)


def _fill(
    total: int, weights: Counts, limits: Mapping[str, Limits], *, kept: Counts, room: Counts, workload: str
) -> dict[str, int]:
    """Find the two levels that the total falls between, and apportion between them."""
    fitting = {member: min(room[member], each.most) for member, each in limits.items()}
    top = {member: max(kept[member], fitting[member]) for member in limits}
    if total <= sum(top.values()):
        upper: Counts = top
        for lower in _levels_down_from(kept, limits, fitting):
            if total > sum(lower.values()):
                return apportion(total, weights, least=lower, most=upper, workload=workload)
            upper = lower
        return dict(upper)
    waiting = apportion(
        total - sum(fitting.values()),
        weights,
        least={member: top[member] - fitting[member] for member in limits},
        most={member: each.most - fitting[member] for member, each in limits.items()},
        workload=workload,
    )
    return {member: fitting[member] + waiting[member] for member in limits}


def _levels_down_from(kept: Counts, limits: Mapping[str, Limits], fitting: Counts) -> Iterator[Counts]:
    """What is given up, in turn: replicas without room, then all above the minimums, then new minimums, then all."""
    yield kept
    yield {member: max(each.least, min(kept[member], fitting[member])) for member, each in limits.items()}
    yield {member: each.least for member, each in limits.items()}
    yield {member: each.least if each.fixed else min(each.least, each.keep) for member, each in limits.items()}
    yield {member: each.least if each.fixed else 0 for member, each in limits.items()}
