"""Which way a move goes."""

from slackwater.tide.results import Move


def is_loan(move: Move) -> bool:
    """The node goes to offline work, from online work or from outside the pool."""
    before, after = move.from_role, move.to_role
    return (before is None or before.serves_online) and after is not None and not after.serves_online


def is_reclaim(move: Move) -> bool:
    before, after = move.from_role, move.to_role
    return before is not None and not before.serves_online and after is not None and after.serves_online


def serves_demand(move: Move) -> bool:
    """A reclaim, or an eviction for waiting pods from a node that is online already."""
    return is_reclaim(move) or (move.to_role is not None and move.to_role.serves_online and bool(move.evicts))
