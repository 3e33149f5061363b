"""Whether a pool is someone else's to run."""

from datetime import datetime

from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.scheduling import Census
from slackwater.tide import katalyst
from slackwater.tide.marks import read_mark, recorded_owner
from slackwater.tide.pool_object import MARK, read_pool_mark


def pool_refusal(pool: str, state: ClusterState, census: Census, *, stack: str, now: datetime) -> str | None:
    return katalyst.refusal(pool, state, census, now=now) or _other_stacks_claim(pool, state, stack=stack)


def _other_stacks_claim(pool: str, state: ClusterState, *, stack: str) -> str | None:
    """A stack that has nodes in the pool is never refused, since it must be able to reclaim them."""
    live = state.by_key(TIDE_POOLS).get(pool)
    mark = read_pool_mark(live.metadata) if live else None
    if mark is None or mark.stack == stack:
        return None
    if any(recorded_owner(node, read_mark(node)) == (stack, pool) for node in state.nodes):
        return None
    return (
        f"this pool belongs to the stack {mark.stack!r} (annotation {MARK}): "
        "remove it from that stack and apply that first, or give this one another name"
    )
