"""Prefers a plan after which the next plan lends nothing.

A plan lends only if some one node could be lent alone. So a plan is the last one if, after it, none could. In a large
pool the search cannot always find such a plan, so the next one also passes over a trifling gain.
"""

from collections.abc import Sequence

from slackwater.scheduling.arrays import Codes
from slackwater.tide.finds import Finds
from slackwater.tide.limits import Limits
from slackwater.tide.scene import Scene
from slackwater.tide.trial import Outcome, Trial

LEAST_GAIN = 0.03
"""As a share of the capacity that is lent already."""
_SMALL_POOL = 20
_EXCHANGES = 8


def is_stuck(trial: Trial, chosen: Sequence[int], nodes: Codes) -> bool:
    """Whether it is certain that none of `nodes` could be lent on top of `chosen`."""
    return all(trial.effort and not trial.attempt([*chosen, node]).works for node in nodes.tolist())


def is_trifling(scene: Scene, loans: Sequence[int], *, candidates: int) -> bool:
    """Whether the loans are too few to evict pods for."""
    lent = scene.mask(member for member in scene.members.values() if not member.role.serves_online)
    is_small = scene.capacity[list(loans)].sum() < LEAST_GAIN * scene.capacity[lent].sum()
    return bool(candidates > _SMALL_POOL and is_small)


def settled(finds: Finds) -> Outcome:
    """The best of the finds that leaves nothing for the next plan, or else the best."""
    for outcome in finds.working():
        if (node := _next_loan(finds, outcome)) is not None:
            _suggest_with(finds, outcome, node)
        elif finds.trial.effort:
            return outcome
    return finds.best


def _next_loan(finds: Finds, outcome: Outcome) -> int | None:
    nodes = finds.limits.allowing(outcome.nodes, finds.others(outcome.nodes, finds.candidates), lasting_only=True)
    if not len(nodes):
        return None
    later = finds.trial.after(outcome)
    allowed = Limits(later, counts_only=True).allowing([], nodes).tolist()
    return next((node for node in allowed if later.effort and later.attempt([node]).works), None)


def _suggest_with(finds: Finds, outcome: Outcome, node: int) -> None:
    """The same loans with that node too, or with it in place of one that is about as large."""
    capacity = finds.trial.scene.capacity
    loans = sorted(outcome.nodes[len(finds.base.nodes) :], key=lambda loan: abs(capacity[loan] - capacity[node]))
    finds.suggest([*(each for each in outcome.nodes if each != loan), node] for loan in (None, *loans[:_EXCHANGES]))
