"""Plans in each of the three ways, which must agree on what is reclaimed."""

from testkit.objects import NOW
from testkit.tide import plan, pool
from tests.tide.state.test_index import Follower


def reclaims(items, *, now=NOW, **settings):
    """Return the names of the pods that are ended, by reclaimed node."""
    full = _victims(plan(items, now=now, **settings))
    assert _victims(Follower().plan(items, pool(**settings), now=now)) == full
    return full


def _victims(planned):
    steps = (step for step in planned.goal.pending if step.action == "reclaim")
    return {step.node: sorted(key.removeprefix("shop/") for key in step.victims) for step in steps}
