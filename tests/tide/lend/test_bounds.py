"""The array arithmetic of the linear bounds, against taking nodes one by one."""

from itertools import combinations
from random import Random

import numpy as np
import pytest

from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.simulation import LoanSimulation
from slackwater.tide.state.context import PlanningContext, index_pods
from slackwater.tide.state.pools import PoolReader
from testkit.objects import HOSTNAME, NOW, node, pod, state_of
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
    return LoanBounds(simulation_of(items, names, headroom="20%", min_online_nodes=1))


def simulation_of(items, names, **rails):
    state = state_of(items)
    reader = PoolReader(state.nodes, stack=STACK, now=NOW)
    pools = [reader.read(pool(name, survive_node_loss=True, **rails)) for name in names]
    context = PlanningContext(state, index_pods(state), pools, now=NOW)
    return LoanSimulation(context, context.live)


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


def test_the_room_for_a_lost_node_rules_out_no_set_that_works(seed):
    chance, size = Random(seed), 7
    items = [node(f"n{n}", "online", pool=chance.choice("ppq"), cpu=chance.choice([8, 8, 12])) for n in range(size)]
    items += [pod(f"web-{n}", f"n{n % size}", side=None, cpu=chance.randint(1, 2)) for n in range(3 * size)]
    # No other node admits this pod, so the rail asks no room for it.
    items += [pod("local", "n0", side=None, cpu=2, nodeSelector={HOSTNAME: "n0"})] * (seed % 2)
    simulation = simulation_of(items, "pq", headroom="0%", min_online_nodes=0)
    loose, tight = LoanBounds(simulation), LoanBounds(simulation, node_loss=True)
    sets = (nodes for count in range(size) for nodes in combinations(range(size), count))
    ruled_out = [nodes for nodes in sets if tight.left(nodes).min() < 0 <= loose.left(nodes).min()]

    assert not [nodes for nodes in ruled_out if simulation.attempt(nodes).works]


def test_among_like_nodes_the_bounds_allow_just_as_many_loans_as_survive_a_loss(seed):
    items = [node(f"n{n}", "online", pool="p", cpu=8) for n in range(SIZE)]
    items += [pod(f"web-{n}", f"n{n % SIZE}", side=None, cpu=1) for n in range(20 + 3 * seed)]
    simulation = simulation_of(items, "p", headroom="0%", min_online_nodes=1)
    most = LoanBounds(simulation, node_loss=True).most_nodes([], np.arange(SIZE))

    assert simulation.attempt(range(most)).works
    assert not simulation.attempt(range(most + 1)).works


def test_a_loss_that_failed_before_is_judged_as_if_it_were_new(seed):
    chance, size = Random(seed), 7
    items = [node(f"n{n}", "online", pool="p", cpu=8) for n in range(size)]
    items += [pod(f"web-{n}", f"n{n % size}", side=None, cpu=chance.randint(1, 2)) for n in range(2 * size - 1)]
    items += [pod("large", f"n{size - 1}", side=None, cpu=5)]
    simulation, lost = simulation_of(items, "p", headroom="0%"), 0
    for nodes in (*combinations(range(size - 1), 2), *combinations(range(size - 1), 1)):
        outcome, fresh = simulation.attempt(nodes), simulation_of(items, "p", headroom="0%").attempt(nodes)
        lost += bool(outcome.broken_rails)

        assert outcome.works == fresh.works
        assert outcome.lacking.any() != outcome.works
    assert lost > 1
