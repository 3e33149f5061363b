"""After a loan that was reclaimed soon, lend as many nodes fewer as came back, for longer each time.

It counts nodes and not room, since the pods that took them back may have been unable to use the room that there was.
"""

from datetime import datetime, timedelta

from slackwater.declaration.guard_rails import GuardRails
from slackwater.text import counted
from slackwater.tide.lend.candidates import shrink
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.lend.spares import without_needless_spares
from slackwater.tide.state.pools import ShortLoans

_LONGEST = 4 * 3600
_MOST_DOUBLINGS = 16


def nodes_held_back(short_loans: ShortLoans | None, rails: GuardRails, now: datetime) -> int:
    return short_loans.nodes if short_loans and now < _end(short_loans, rails) else 0


def hold_back(simulation: LoanSimulation, required: Outcome, goal: Outcome) -> Outcome:
    """Take those nodes out of the `goal`, and record their holds. The next plan finds and holds the same."""
    context = simulation.context

    def need(node: int) -> tuple[float, float, int]:
        """The last to be reclaimed are the likeliest to suit the pods that come."""
        reclaim = context.pool_nodes[node].last_reclaim
        return reclaim.at.timestamp() if reclaim else 0, context.evictions[node], -node

    optional = goal.loans[len(required.nodes) :]
    kept: set[int] = set()
    for pool in context.pools:
        if pool.short_loans and (count := nodes_held_back(pool.short_loans, pool.rails, context.now)):
            own = [node for node in optional if context.pool_of[node] is pool]
            for node in sorted(own, key=need)[-count:]:
                context.pool_nodes[node].hold = _reason(pool.short_loans, pool.rails)
                kept.add(node)
    if not kept:
        return goal
    simulation = simulation.keeping(goal.spares)
    simulation.reset_budget(0.1)
    base = simulation.attempt([*required.nodes, *goal.spares]) if goal.spares else required
    rest, _ = shrink(simulation, base, [node for node in optional if node not in kept])
    return without_needless_spares(simulation, rest)


def _end(short_loans: ShortLoans, rails: GuardRails) -> datetime:
    seconds = rails.cooldown * 2 ** min(short_loans.count, _MOST_DOUBLINGS)
    return short_loans.at + timedelta(seconds=min(seconds, max(_LONGEST, 2 * rails.cooldown)))


def _reason(short_loans: ShortLoans, rails: GuardRails) -> str:
    until = _end(short_loans, rails).isoformat(timespec="seconds")
    return (
        f"the back-off after {counted(short_loans.count, 'loan')} that ended soon keeps "
        f"{counted(short_loans.nodes, 'more node')} online until {until}"
    )
