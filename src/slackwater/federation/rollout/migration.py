"""Moves replicas without losing any: a source shrinks only as the receivers' replicas become available."""

from collections.abc import Mapping

from slackwater.federation.members.deployments import MemberDeployment
from slackwater.federation.model.plan import Split


def shortfall(split: Split, deployments: Mapping[str, MemberDeployment]) -> dict[str, int]:
    """Return the moved replicas that each receiver does not run yet. An unreachable receiver runs none."""
    missing = {}
    for member, before in split.receivers.items():
        needed, available = split.shares.get(member, 0), 0
        if deployed := deployments.get(member):
            available = deployed.live.status.available_replicas
            if deployed.autoscaled:
                needed = min(needed, deployed.live.spec.replicas)
        missing[member] = needed - max(available, before)
    return {member: count for member, count in missing.items() if count > 0}


def counts_now(split: Split, deployments: Mapping[str, MemberDeployment]) -> dict[str, int]:
    """Return what each member should run right now. A member that is left out loses its Deployment."""
    missing = shortfall(split, deployments)
    uncovered = sum(missing.values())
    counts = dict(split.shares)
    for member, deployed in deployments.items():
        if deployed.autoscaled and member in counts:
            counts[member] = deployed.desired_replicas
    # Members that stay are asked to cover first, so that those that leave are free soonest.
    sources = sorted(deployments.keys() - missing.keys(), key=lambda member: (member not in split.shares, member))
    # Replicas that are available cover before those that are not.
    for only_available in (True, False):
        for member in sources:
            deployed, count = deployments[member], counts.get(member, 0)
            has = deployed.desired_replicas
            if only_available:
                has = min(has, deployed.live.status.available_replicas)
            if (kept := min(uncovered, has - count)) > 0:
                counts[member] = deployed.desired_replicas if deployed.autoscaled else count + kept
                uncovered -= kept
    return counts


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
