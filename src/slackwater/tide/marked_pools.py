"""A stack's pools as its nodes' marks tell them, for when the declaration is not at hand."""

from slackwater.declaration.pools import Pool
from slackwater.kube.state import ClusterState
from slackwater.tide.marks import read_mark
from slackwater.tide.roles import POOL_LABEL


def marked_pools(state: ClusterState, *, stack: str) -> list[Pool]:
    """They have their members and keys, but no reserves or guard rails of their own."""
    keys = {mark.pool: mark.keys for node in state.nodes if (mark := read_mark(node)) and mark.stack == stack}
    return [Pool(name=name, node_selector={POOL_LABEL: name}, keys=keys[name]) for name in sorted(keys)]
