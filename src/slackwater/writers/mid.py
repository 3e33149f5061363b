"""Publishes and withdraws the Mid resources on nodes' status."""

from collections.abc import Callable

import msgspec

from slackwater.kube.api.client import CONNECTIONS, Client
from slackwater.kube.api.read import concurrently
from slackwater.kube.nodes import NODES
from slackwater.mid.marks import KEYS, MAPS, MARK, MidMark, Published, fields_of
from slackwater.mid.plan import MidGoal, MidWrite
from slackwater.text import counted
from slackwater.writers.node_patches import NodeCache

# Roles are written at the same time, and are more urgent.
_AT_ONCE = CONNECTIONS // 2


def apply_mid(client: Client, goal: MidGoal, *, progress: Callable[[str], None]) -> MidGoal:
    """Write what is pending. A node that has gone, or become someone else's since the plan, drops out of the goal."""
    if not goal.pending:
        return goal
    progress(f"writing Mid on {counted(len(goal.pending), 'node')}")
    cache = NodeCache(client, [write.node for write in goal.pending])

    def written(write: MidWrite) -> bool:
        cached = cache.newest(write.node)
        return cached is not None and _write(cache, Published.on(cached.as_node()), write.mark, stack=goal.stack)

    # Withdrawals go first: they stop pods from landing on room that may not be there.
    writes = sorted(goal.pending, key=lambda write: write.node in goal.nodes)
    results = concurrently(written, writes, at_once=_AT_ONCE)
    missed = {write.node for write, done in zip(writes, results, strict=True) if not done}
    achieved = {node: values for node, values in goal.nodes.items() if node not in missed}
    return msgspec.structs.replace(goal, nodes=achieved, pending=())


def withdraw_mid(client: Client, goal: MidGoal) -> None:
    """Remove this stack's keys and marks. Keys that Koordinator owns stay."""
    published = map(Published.on, client.list(NODES))
    # Values that were right when we found them carry no mark, but were ours to keep fresh from then on.
    ours = [live for live in published if live.mark or (live.fields and live.node.name in goal.nodes)]
    cache = NodeCache(client, ())
    concurrently(lambda live: _write(cache, live, None, stack=goal.stack), ours)


def _write(cache: NodeCache, live: Published, mark: MidMark | None, *, stack: str) -> bool:
    held = live.held_by_koordinator
    may_take = mark is not None and mark.took_over and not live.taken_before
    if live.other_stack(stack) or (held and mark and not may_take):
        return False
    fields = fields_of(mark.values if mark else None)
    status = {name: {key: _quantity(fields.get((name, key))) for key in KEYS} for name in MAPS}
    # A node's status subresource takes annotations too, so the values and their mark change atomically.
    patch = {
        "metadata": {"annotations": {MARK: mark.encode() if mark else None}},
        "status": {} if held and not mark else status,
    }
    return cache.patch(live.node.name, patch, subresource="status")


def _quantity(amount: int | None) -> str | None:
    return None if amount is None else str(amount)
