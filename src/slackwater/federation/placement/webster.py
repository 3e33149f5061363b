"""Divides replicas between members by Webster's method, within their bounds and their capacity.

Replicas are handed out in one fixed order, each to the member with the highest weight / (2 * replicas + 1). So a
higher total never shrinks a member, and a minimum is a bound rather than a head start.
"""

import hashlib
import heapq
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

Counts = Mapping[str, int]
Room = Callable[[str, int], int]  # How many replicas a member can hold. It may stop counting at the number given.

_ONE_BY_ONE = 16  # Above this many replicas per member, a binary search places most of them first.


class ReplicaBounds(NamedTuple):
    least: int
    most: int
    keep: int = 0  # Its current replicas, which it loses only if the total or the bounds require it.
    fixed: bool = False  # It gets exactly `least`, whatever the total.


@dataclass(frozen=True)
class Division:
    shares: dict[str, int]  # These add up to the total unless the bounds prevent it.
    room: dict[str, int] = field(default_factory=dict)  # Each member's capacity, if any member had too little.


def divide(total: int, weights: Counts, bounds: Mapping[str, ReplicaBounds], *, room: Room, workload: str) -> Division:
    kept = {member: max(each.least, min(each.keep, each.most)) for member, each in bounds.items()}
    if sum(kept.values()) == total:
        return Division(kept)
    # Counting capacity is slow, so first check only whether the uncapped shares fit.
    shares = _fill(total, weights, bounds, kept=kept, room=dict.fromkeys(bounds, total), workload=workload)
    growing = total > sum(kept.values())
    to_check = (member for member, each in bounds.items() if shares[member] > (kept[member] if growing else each.least))
    if all(room(member, shares[member]) >= shares[member] for member in to_check):
        return Division(shares)
    counted = {member: min(total, room(member, total)) for member in bounds}
    return Division(_fill(total, weights, bounds, kept=kept, room=counted, workload=workload), counted)


def _fill(
    total: int, weights: Counts, bounds: Mapping[str, ReplicaBounds], *, kept: Counts, room: Counts, workload: str
) -> dict[str, int]:
    """Find the two levels that the total falls between, and apportion between them."""
    fitting = {member: min(room[member], each.most) for member, each in bounds.items()}
    top = {member: max(kept[member], fitting[member]) for member in bounds}
    if total <= sum(top.values()):
        upper: Counts = top
        for lower in _levels_down_from(kept, bounds, fitting):
            if total > sum(lower.values()):
                return apportion(total, weights, least=lower, most=upper, workload=workload)
            upper = lower
        return dict(upper)
    waiting = apportion(
        total - sum(fitting.values()),
        weights,
        least={member: top[member] - fitting[member] for member in bounds},
        most={member: each.most - fitting[member] for member, each in bounds.items()},
        workload=workload,
    )
    return {member: fitting[member] + waiting[member] for member in bounds}


def _levels_down_from(kept: Counts, bounds: Mapping[str, ReplicaBounds], fitting: Counts) -> Iterator[Counts]:
    """Yield ever lower shares, dropping replicas that do not fit, those above the minimums, new minimums, and all."""
    yield kept
    yield {member: max(each.least, min(kept[member], fitting[member])) for member, each in bounds.items()}
    yield {member: each.least for member, each in bounds.items()}
    yield {member: each.least if each.fixed else min(each.least, each.keep) for member, each in bounds.items()}
    yield {member: each.least if each.fixed else 0 for member, each in bounds.items()}


def tie_break(workload: str, member: str) -> bytes:
    return hashlib.blake2b(f"{workload} {member}".encode(), digest_size=8).digest()


def apportion(total: int, weights: Counts, *, least: Counts, most: Counts, workload: str) -> dict[str, int]:
    """Return shares from `least` to `most` that sum to `total`, or as near to it as those bounds allow.

    Members without weight share equally what the others cannot take.
    """
    shares = dict(least)
    growing = [member for member in least if most[member] > least[member]]
    weighted = {member: weights[member] for member in growing if weights[member]}
    for group in (weighted, {member: 1 for member in growing if member not in weighted}):
        if group and (left := total - sum(shares.values())) > 0:
            shares |= _hand_out(left, group, least=least, most=most, workload=workload)
    return shares


def _hand_out(replicas: int, weights: Counts, *, least: Counts, most: Counts, workload: str) -> dict[str, int]:
    shares = {member: least[member] for member in weights}
    total = sum(shares.values()) + replicas
    if replicas > _ONE_BY_ONE * len(weights):
        shares = _approximate(total, weights, least=least, most=most)
    left = total - sum(shares.values())
    turns = {member: (2 * share + 1) / weights[member] for member, share in shares.items() if share < most[member]}
    # A member behind `left` others gets nothing, which spares hashing most members of a large fleet.
    last = sorted(turns.values())[left] if left < len(turns) else math.inf
    queue = [(turn, tie_break(workload, member), member) for member, turn in turns.items() if turn <= last]
    heapq.heapify(queue)
    while left and queue:
        _, tie, member = heapq.heappop(queue)
        shares[member] += 1
        left -= 1
        if shares[member] < most[member]:
            heapq.heappush(queue, ((2 * shares[member] + 1) / weights[member], tie, member))
    return shares


def _approximate(total: int, weights: Counts, *, least: Counts, most: Counts) -> dict[str, int]:
    """Return a prefix of the fixed order that is short of `total` by less than one replica per member."""
    heaviest = max(weights.values())

    def shares_at(step: int) -> dict[str, int]:
        return {
            member: max(least[member], min(most[member], (step * weight // heaviest + 1) // 2))
            for member, weight in weights.items()
        }

    steps = range(min(2 * total * heaviest // min(weights.values()) + 2, 2**62))
    return shares_at(bisect_right(steps, total, key=lambda step: sum(shares_at(step).values())) - 1)
