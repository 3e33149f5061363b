"""A stack's pools as its nodes' marks tell them, and how those differ from the pools that git declares."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from slackwater.declaration.pools import Pool, PoolKeys
from slackwater.kube.nodes import Node
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.tide.marks import read_fence, read_mark
from slackwater.tide.roles import POOL_LABEL


def marked_pools(state: ClusterState, *, stack: str) -> list[Pool]:
    """They have their members and keys, but no reserves or guard rails of their own."""
    keys = {mark.pool: mark.keys for node in state.nodes if (mark := read_mark(node)) and mark.stack == stack}
    return [by_its_marks(Pool(name=name, node_selector={}, keys=keys[name])) for name in sorted(keys)]


def by_its_marks(pool: Pool) -> Pool:
    """It selects the nodes that it has now."""
    return replace(pool, node_selector={POOL_LABEL: pool.name})


def has_lost_its_nodes(pool: Pool, state: ClusterState, *, stack: str) -> bool:
    """Its selector matches nothing while nodes carry its mark, which is far more often a typo than a wish."""
    return not selects_any(pool, state.nodes) and any(
        each.name == pool.name for each in marked_pools(state, stack=stack)
    )


def lending_pools(state: ClusterState, *, stack: str) -> set[str]:
    """Those in which the stack has made a node offline."""
    marks = filter(None, map(read_mark, state.nodes))
    return {mark.pool for mark in marks if mark.stack == stack and not mark.role.serves_online}


def compare_with_marks(declared: Sequence[Pool], state: ClusterState, *, stack: str) -> tuple[list[Pool], list[Pool]]:
    """The declared pools, each with the names that it had before, and the pools that have left git."""
    known = {pool.name for pool in declared}
    keys: dict[str, PoolKeys] = {}
    nodes: dict[str, list[Node]] = {}
    for node in state.nodes:
        mark = read_mark(node)
        record = mark or read_fence(node)
        if record and record.stack == stack and record.pool not in known:
            nodes.setdefault(record.pool, []).append(node)
            keys |= {record.pool: mark.keys} if mark else {}
    heirs = [
        replace(pool, formerly=tuple(name for name in sorted(nodes) if selects_any(pool, nodes[name])))
        for pool in declared
    ]
    return heirs, [Pool(name=name, node_selector={}, keys=keys.get(name, PoolKeys())) for name in sorted(nodes)]


def selects_any(pool: Pool, nodes: Collection[Node]) -> bool:
    return any(has_labels(node.metadata.labels, pool.node_selector) for node in nodes)
