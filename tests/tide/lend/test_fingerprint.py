"""Here a2 can be lent only once c1 has been: until then, c1's empty zone stops the spread pods from moving."""

import pytest

from slackwater.kube.pods import DO_NOT_DISRUPT
from testkit.objects import node, pod, spread
from testkit.tide import applied, held, moves, plan


def web(number, on):
    return pod(f"web-{number}", on, cpu=2, topologySpreadConstraints=spread("web"))


def fleet():
    nodes = [node("a1", "online"), node("a2", "online"), node("b1", "online", zone="b")]
    pinned = [pod(f"db{on}-1", on, annotations={DO_NOT_DISRUPT: "true"}) for on in ("a1", "b1")]
    pods = [web(1, "a1"), web(2, "a2"), web(3, "b1"), web(4, "b1"), pod("api-1", "a1"), *pinned]
    return [*nodes, node("c1", "online", zone="c", cpu="500m"), *pods]


def after_the_first_plan(**settings):
    first = plan(fleet(), **settings)
    assert moves(first) == {"c1": "offline"}
    return applied(fleet(), first)


def named(items, name):
    return next(each for each in items if each["metadata"]["name"] == name)


def test_the_next_plan_moves_nothing_and_says_why():
    second = plan(after_the_first_plan())

    assert not second.goal.pending
    assert "a settled pool is not drained again" in held(second)["a2"]


def test_pods_that_are_replaced_and_offline_work_that_arrives_change_nothing():
    items = after_the_first_plan()
    items.remove(named(items, "api-1"))

    assert not plan([*items, pod("api-2", "b1"), pod("batch-1", "c1", side="offline", cpu="100m")]).moves


@pytest.mark.parametrize(
    "change",
    [
        lambda items: items.remove(named(items, "api-1")),
        lambda items: items.append(node("a3", "offline")),
        lambda items: named(items, "a1")["metadata"]["labels"].update(disk="ssd"),
        lambda items: named(items, "a1")["status"].update(allocatable={"cpu": "9", "memory": "32Gi", "pods": "110"}),
        lambda items: named(items, "dba1-1")["metadata"]["annotations"].clear(),
    ],
    ids=["fewer replicas", "another node", "a label", "a larger node", "a hold that ends"],
)
def test_a_change_in_the_pods_or_the_nodes_lets_it_lend_again(change):
    items = after_the_first_plan()
    change(items)

    assert "offline" in moves(plan(items)).values()


def test_a_change_in_the_guard_rails_lets_it_lend_again():
    assert moves(plan(after_the_first_plan(), min_online_nodes=1)) == {"a2": "offline"}


def test_a_plan_that_a_drain_budget_has_cut_short_is_followed_up():
    items = [*(node(f"n{n}", "online") for n in range(4)), *(pod(f"web-{n}", f"n{n}") for n in range(4))]
    for is_last in (False, False, True):
        planned = plan(items, max_drains_per_run=1)
        assert [bool(step.fingerprint) for step in planned.goal.pending if step.action == "drain"] == [is_last]
        items = applied(items, planned)


def test_a_loan_that_was_given_up_is_tried_again():
    items = [*(node(f"n{n}", "online") for n in range(3)), pod("web-1", "n0")]
    after = applied(items, plan(items))
    after[after.index(named(after, "n1"))] = node("n1", "online")

    assert moves(plan(after)) == {"n1": "offline"}
