"""Detects a stack of the same name in another repository, by comparing the marks with Pulumi's state."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from slackwater.kube.object_kinds import short_key
from slackwater.plan.model import Plan
from slackwater.text import listed

NAMESAKE = "another repository may use the same stack name"


class Recorded(NamedTuple):
    """What a stack's state holds."""

    pools: Collection[str]
    has_mid: bool
    objects: Collection[str]


class Stray(NamedTuple):
    """An object with the stack's mark that the plan would remove, although this stack never applied it."""

    subject: str
    is_written: bool
    """False if the removal only shows in the plan, since Pulumi deletes only what its state holds."""


def find_strays(plan: Plan, recorded: Recorded) -> Iterator[Stray]:
    for name, cluster in plan.clusters.items():
        for pool_name, pool in cluster.pools.items():
            loses_nodes = pool.removed or any(move.to_role is None for move in pool.moves)
            taken = [*pool.goal.pool.formerly, *([pool_name] if loses_nodes else [])]
            yield from (
                Stray(f"the pool {name}/{each}", not pool.removed) for each in taken if each not in recorded.pools
            )
        if cluster.mid and cluster.mid.removed and not recorded.has_mid:
            yield Stray(f"Mid in {name}", False)
    for key, planned in plan.objects.items():
        # A member that was down may still record the split of a workload that is nowhere any more.
        if planned.removed and (planned.removals or planned.goal.members) and key not in recorded.objects:
            yield Stray(f"the workload {short_key(key)}" if planned.goal.split else f"the {key}", False)


def describe_strays(strays: Collection[Stray], *, stack: str) -> str:
    subjects = listed(list(dict.fromkeys(each.subject for each in strays)))
    return (
        f"the marks of a stack named {stack} are on {subjects}, which this stack's state does not hold: {NAMESAKE}, "
        "so give this stack another; if its state was lost, declare the same as before and apply that first"
    )
