"""`headroom` counts only room that the pool's pods can use."""

from random import Random

import numpy as np
import pytest

from slackwater.tide.reclaim_only import plan_reclaims
from slackwater.tide.state.pod_sizes import PodSizes, size_examples
from testkit.objects import node, pod
from testkit.tide import applied, held, moves, plan, plan_all, pool
from tests.tide.state.test_index import Follower

GPU = "nvidia.com/gpu"


def gpu_pool(sizes, *, busy=12, rest="offline"):
    """Each busy node runs a pod of each size, and four more nodes are empty."""
    roles = ["online"] * busy + [rest] * 4
    items = [node(f"n{at:02}", role, cpu=96, memory="1000Gi", resources={GPU: "8"}) for at, role in enumerate(roles)]
    for at in range(busy):
        items += [pod(f"m{kind}-{at}", f"n{at:02}", requests={GPU: str(gpus)}) for kind, gpus in enumerate(sizes)]
    return items


def count_lent(planned):
    return list(planned.nodes.values()).count("offline")


@pytest.mark.parametrize(
    ("sizes", "lent"),
    [([3, 4], 2), ([7], 2), ([1, 2, 4], 4), ([2, 4], 4), ([3, 3], 2)],
    ids=["one free GPU", "one size", "a pod of one GPU", "a pod of two fits", "two free GPUs"],
)
def test_every_planner_keeps_the_same_usable_room_and_then_rests(sizes, lent):
    declared = pool(headroom="10%")
    items = gpu_pool(sizes)

    full = plan_all(items, declared)["general"]
    reclaims = plan_all(items, declared, planner=plan_reclaims)["general"]
    indexed = Follower().plan(items, declared)

    assert count_lent(reclaims) == count_lent(indexed) == lent
    assert count_lent(full) >= lent
    assert not plan_all(applied(items, full), declared)["general"].moves
    assert not plan_all(applied(items, full), declared, planner=plan_reclaims)["general"].moves


def test_a_loan_leaves_what_a_reclaim_would_take_back():
    items = gpu_pool([3, 4], rest="online")
    planned = plan(items, headroom="10%")

    assert count_lent(planned) == 2
    assert "headroom (10%) asks for 9 (another 12 is in gaps that the pool's pods cannot use)" in held(planned)["n12"]
    assert not plan(applied(items, planned), headroom="10%").moves


def test_a_pod_with_no_gpu_makes_no_gpu_usable():
    assert count_lent(plan([*gpu_pool([3, 4]), pod("proxy-0", "n00", cpu="10m")], headroom="10%")) == 2


def test_a_small_pod_of_another_pool_makes_nothing_usable_in_this_one():
    other = [node("t4", "online", pool="small", resources={GPU: "1"}), pod("tiny-0", "t4", requests={GPU: "1"})]

    assert count_lent(plan_all([*gpu_pool([3, 4]), *other], pool(headroom="10%"), pool("small"))["general"]) == 2


def test_the_index_knows_the_smallest_pod_wherever_it_runs():
    items = [*gpu_pool([3, 4]), pod("a-0", "n05", requests={GPU: "1"})]

    assert not Follower().plan(items, pool(headroom="10%")).moves


@pytest.mark.parametrize(
    "full", [{"memory": "4Gi"}, {"resources": {"pods": "4"}}], ids=["no memory left", "no place for a pod"]
)
def test_free_cpu_is_no_headroom_without_the_rest_that_a_pod_needs(full):
    items = [node("n0", "online", **full), node("n1", "offline"), *(pod(f"web-{at}", "n0") for at in range(4))]

    assert moves(plan(items, headroom="10%", cooldown=600)) == {"n1": "online"}


def test_a_node_that_is_too_small_for_any_pod_is_not_reclaimed_for_headroom():
    items = [node("n0", "online"), pod("web-0", "n0", cpu=8), node("small", "offline", cpu=4), node("n1", "offline")]

    assert moves(plan(items, headroom="10%")) == {"n1": "online"}


def test_a_loan_that_takes_the_only_small_pods_out_of_the_pool_is_not_reclaimed():
    """While the pool has a pod of one CPU, the two free CPUs of n0 count."""
    items = [node("n0", "online"), pod("big-0", "n0", cpu=6, nodeSelector={"pool": "general"})]
    items += [node("n1", "online"), pod("web-0", "n1", side=None), node("outside", pool=None, cpu=4)]
    planned = plan(items, headroom="10%")

    assert not plan(applied(items, planned), headroom="10%").moves


@pytest.mark.parametrize("seed", range(20))
def test_a_few_examples_stand_for_all_sizes(seed):
    chance = Random(seed)
    resources = "cpu", "memory", GPU
    drawn = [[chance.choice([0, 4, 6, 9, 12, 30]) for _ in resources] for _ in range(60)]
    sizes = {
        tuple((name, amount) for name, amount in zip(resources, size, strict=True) if amount): size for size in drawn
    }
    free = np.array([[chance.randrange(40) for _ in range(50)] for _ in resources], dtype=np.float64)

    def usable(pods):
        requests = np.array(list(pods.values()), dtype=np.float64).T
        summed = PodSizes(requests, np.zeros(len(pods), dtype=np.intp), np.zeros(50, dtype=np.intp))
        return summed.usable(free, np.full(50, 110.0)).tolist()

    assert usable(size_examples(sizes)) == usable(sizes)
    assert len(size_examples(sizes)) < len(sizes) / 2
