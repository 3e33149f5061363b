"""The whole goal, and each run's step towards it."""

from random import Random

import pytest

from slackwater.declaration.model import Cluster
from slackwater.tide.planner import plan_tide
from testkit.objects import NOW, anchor, node, pod, state_of
from testkit.tide import STACK, applied, held, moves, plan, pool

GPU = "nvidia.com/gpu"


def thinly_spread(nodes, *, seed=0):
    chance = Random(seed)
    items = [node(f"n{number:02}", "online") for number in range(nodes)]
    for number in range(nodes):
        items += [
            pod(f"app{app}-{number}", f"n{number:02}", cpu="500m", side=None) for app in range(chance.randint(2, 6))
        ]
    return items


def evicted(planned):
    return [pod for move in planned.moves for pod in move.evicts]


def batch(count, **options):
    return [pod(f"job-{number}", side="offline", **{"cpu": 8} | options) for number in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_a_budget_reaches_the_goal_of_one_run_and_evicts_no_pod_twice(seed):
    items, pods, runs = thinly_spread(10, seed=seed), [], 0
    whole = plan(items)
    while (step := plan(items, max_drains_per_run="20%")).moves:
        items, pods, runs = applied(items, step), [*pods, *evicted(step)], runs + 1

    assert runs == -(-len(whole.moves) // 2)
    assert list(step.nodes.values()).count("offline") == len(whole.moves)
    assert len(pods) == len(set(pods)) == len(evicted(whole))


def test_the_nodes_of_later_runs_are_fenced_and_receive_no_pod():
    planned = plan(thinly_spread(10), max_drains_per_run=1)
    later = {step.node for step in planned.goal.pending if step.next_loan}

    assert later == {name for name, reason in held(planned).items() if "left to a later run" in reason}
    assert len(later) == planned.outlook.lendable - 1
    assert later.isdisjoint(planned.moves[0].evicts.values())


def test_a_plan_with_no_budget_shows_the_whole_goal():
    items = thinly_spread(10)
    cluster = Cluster(name="east", context="east", pools=(pool(max_drains_per_run=1),))
    observed = plan_tide(cluster, state_of(items), stack=STACK, now=NOW, budgeted=False)["general"]

    assert moves(observed) == moves(plan(items))


@pytest.mark.parametrize("rails", [{"lend": "onDemand"}, {"max_drains_per_run": 0}])
def test_an_empty_node_is_not_kept_for_drains_that_are_not_coming(rails):
    items = [node("big", "online", cpu=32), pod("web-1", "big"), node("empty", "online")]

    assert moves(plan(items)) == {"big": "offline"}
    assert moves(plan(items, **rails)) == {"empty": "offline"}


class TestOnDemand:
    def test_evicts_nothing_while_no_offline_pod_waits_and_says_what_it_could_lend(self):
        planned = plan(thinly_spread(10), lend="onDemand")

        assert not planned.moves
        assert all("lend (onDemand)" in reason for reason in held(planned).values())
        assert planned.outlook.lendable == len(plan(thinly_spread(10)).moves)

    @pytest.mark.parametrize(("waiting", "loans"), [(batch(2), 2), (batch(4, cpu=2), 1), (batch(3, cpu=9), 0)])
    def test_drains_as_many_nodes_as_the_pods_that_would_fit_need(self, waiting, loans):
        assert len(plan([*thinly_spread(10), *waiting], lend="onDemand").moves) == loans

    def test_counts_empty_and_lent_nodes_first(self):
        items = [*thinly_spread(10), node("empty", "online"), node("lent", "offline"), *batch(3)]

        assert sorted(bool(move.evicts) for move in plan(items, lend="onDemand").moves) == [False, True]

    def test_drains_the_kind_of_node_that_the_pods_need(self):
        nodes = [node("keep", "online"), node("big", "online", cpu=64), node("gpu", "online", resources={GPU: "1"})]
        pods = [anchor("keep"), pod("web-1", "big"), pod("web-2", "gpu"), *batch(1, requests={GPU: "1"})]

        assert moves(plan([*nodes, *pods], lend="onDemand")) == {"gpu": "offline"}

    def test_follows_new_offline_demand_after_a_loan(self):
        items = thinly_spread(10)
        items = applied(items, plan([*items, *batch(1)], lend="onDemand"))

        assert len(plan([*items, *batch(3)], lend="onDemand").moves) == 2
