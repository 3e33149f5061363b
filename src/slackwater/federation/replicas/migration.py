"""Moves replicas without losing any: a source shrinks only as the receivers' replicas become available."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.marks import ObjectMark, WorkloadMark
from slackwater.federation.model.plan import Split


def own_count(split: Split, member: str, copy: MemberObject | None) -> int:
    """Return what a member of the split is to run once all moves have ended."""
    if not (copy and copy.autoscaled):
        return split.count_for(member)
    # An autoscaler's count is raised once, and is then its own again.
    mark = copy.workload_mark
    is_boosted = mark is not None and mark.split.serial >= split.serial
    return copy.wanted if is_boosted else max(copy.wanted, split.boosts.get(member, 0))


def first_count(split: Split, member: str, copy: MemberObject | None) -> int:
    """Return the count to apply with the manifest. In a move, it neither shrinks a source nor starts a singleton."""
    has = copy.desired_replicas if copy else 0
    if split.stops_first:
        return has
    return max(own_count(split, member, copy), _live_count(copy) if copy and split.receivers else 0)


def _live_count(copy: MemberObject) -> int:
    """Replicas that were added by hand serve too, so a move takes them away only as others become available."""
    return max(copy.desired_replicas, copy.wanted)


def shortfall(split: Split, copies: Mapping[str, MemberObject]) -> dict[str, int]:
    """Return the moved replicas that each receiver does not run yet. An unreachable receiver runs none."""
    missing = {}
    for member, before in split.receivers.items():
        needed = split.count_for(member)
        copy = copies.get(member)
        if copy and copy.autoscaler and member in split.boosts:
            needed = min(needed, copy.autoscaler.spec.max_replicas)
        elif copy and copy.autoscaled:
            needed = min(needed, own_count(split, member, copy))
        missing[member] = needed - max(copy.available if copy else 0, before)
    return {member: count for member, count in missing.items() if count > 0}


def counts_now(split: Split, copies: Mapping[str, MemberObject], *, with_pods: Collection[str] = ()) -> dict[str, int]:
    """Return what each member should run right now. A member that is left out loses its copy.

    `with_pods` are the members that still have a pod of it, even one that is stopping. Only `stops_first` needs them.
    """
    counts = {member: own_count(split, member, copies.get(member)) for member in split.shares}
    if split.stops_first:
        return _stopping_first(counts, copies, with_pods)
    missing = shortfall(split, copies)
    uncovered = sum(missing.values())
    # Members that stay are asked to cover first, so that those that leave are free soonest.
    sources = sorted(copies.keys() - missing.keys(), key=lambda member: (member not in split.shares, member))
    # Replicas that are available cover before those that are not.
    for only_available in (True, False) if uncovered else ():
        for member in sources:
            copy = copies[member]
            count = counts.get(member, 0)
            has = min(_live_count(copy), copy.available) if only_available else _live_count(copy)
            if (kept := min(uncovered, has - count)) > 0:
                counts[member] = copy.desired_replicas if copy.autoscaled else count + kept
                uncovered -= kept
    return counts


def _stopping_first(
    counts: dict[str, int], copies: Mapping[str, MemberObject], with_pods: Collection[str]
) -> dict[str, int]:
    idle = (member for member in copies if not counts.get(member))
    stopping = [member for member in idle if copies[member].wanted or member in with_pods]
    if not stopping:
        return counts
    started = {member: copies[member].desired_replicas if member in copies else 0 for member in counts}
    return started | dict.fromkeys(stopping, 0)


def next_mark(
    created: ObjectMark, split: Split | None, member: str, copy: MemberObject | None, count: int = 0
) -> ObjectMark:
    """`created` is the mark that a new whole copy would get."""
    adopted = copy.was_adopted(split, member) if copy else False
    if split is None:
        return replace(created, adopted=adopted)
    # A member that is leaving keeps its manifest: a rollout would disrupt the replicas that it still serves.
    old = copy.mark if copy and member not in split.shares else None
    return WorkloadMark(
        stack=created.stack,
        key=created.key,
        digest=(old or created).digest,
        adopted=adopted,
        member=member,
        replicas=split.count_for(member) if copy and copy.autoscaled else count,
        split=split,
    )


def receivers_of(shares: Mapping[str, int], *, last: Split, desired_replicas: Mapping[str, int]) -> dict[str, int]:
    """Return the members that grow while another shrinks, with the replicas that each had before."""
    if all(count <= shares.get(member, 0) for member, count in desired_replicas.items()):
        return {}
    # While an earlier move is unfinished, its receivers' new replicas may not be available yet.
    unfinished = any(count > last.shares.get(member, 0) for member, count in desired_replicas.items())
    before = {member: min(desired_replicas.get(member, 0), share) for member, share in shares.items()}
    for member in last.receivers.keys() & before.keys() if unfinished else ():
        before[member] = min(before[member], last.receivers[member])
    return {member: count for member, count in before.items() if count < shares[member]}
