"""The array arithmetic of the linear bounds, against taking nodes one by one."""

from itertools import combinations
from random import Random

import numpy as np
import pytest

from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.simulation import LoanSimulation
from slackwater.tide.state.context import PlanningContext, index_pods
from slackwater.tide.state.pools import PoolReader
from testkit.objects import NOW, node, pod, state_of
from testkit.tide import STACK, pool

SIZE = 10

pytestmark = pytest.mark.parametrize("seed", range(12))


def random_bounds(chance):
    names = ["p", "q", "r"][: chance.randint(1, 3)]
    items = [
        node(f"n{n}", "online", pool=chance.choice(names), cpu=chance.choice([8, 16]), zone=chance.choice("ab"))
        for n in range(SIZE)
    ]
    items += [pod(f"web-{n}", f"n{n % SIZE}", side=None, cpu=chance.randint(1, 2)) for n in range(3 * SIZE)]
    state, rails = state_of(items), {"headroom": "20%", "survive_node_loss": True, "min_online_nodes": 1}
    pools = [PoolReader(state.nodes, stack=STACK, now=NOW).read(pool(name, **rails)) for name in names]
    context = PlanningContext(state, index_pods(state), pools, now=NOW)
    return LoanBounds(LoanSimulation(context, context.live))


def test_a_fill_takes_each_node_that_the_bounds_still_allow(seed):
    bounds, expected = random_bounds(chance := Random(seed)), []
    for each in (order := chance.sample(range(SIZE), SIZE)):
        expected += [each] if bounds.left([*expected, each]).min() >= 0 else []

    assert 0 < len(expected) < SIZE
    assert bounds.fill([], order) == expected
    assert bounds.fill(expected[:1], [each for each in order if each != expected[0]]) == expected[1:]


def test_no_set_has_more_than_the_most_nodes(seed):
    bounds = random_bounds(Random(seed))
    most = bounds.most_nodes([], np.arange(SIZE))

    assert most < SIZE
    assert all(bounds.left(nodes).min() < 0 for nodes in combinations(range(SIZE), most + 1))
