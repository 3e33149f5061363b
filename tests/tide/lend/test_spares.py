"""`surviveNodeLoss` keeps a node empty for a pod that takes much of one, and the rest are lent."""

from collections import Counter

import pytest

from slackwater.tide.drain_check import recheck
from slackwater.tide.model.marks import FENCE
from slackwater.tide.model.plan import Action
from testkit.objects import NOW, ZONE, anchor, node, pod, state_of
from testkit.tide import applied, held, moves, plan, plan_all, pool

GPU = "nvidia.com/gpu"
RAILS = {"survive_node_loss": True, "headroom": "10%"}


def gpu_node(name, **options):
    return node(name, "online", **{"cpu": 96, "memory": "1000Gi", "resources": {GPU: "8"}} | options)


def server(name, on, gpus, **options):
    return pod(name, on, requests={GPU: str(gpus)}, **options)


def cluster(size, large, *, empty=0):
    """The first nodes each hold one of the `large` pods, the last are `empty`, and the others run a pod of one GPU."""
    items = [gpu_node(f"n{number:03}") for number in range(size)]
    for number, gpus in enumerate(large):
        items += [server(f"big{number}-0", f"n{number:03}", gpus), anchor(f"n{number:03}")]
    return items + [server(f"small-{number}", f"n{number:03}", 1, cpu=2) for number in range(len(large), size - empty)]


def lent(planned):
    return [name for name, role in planned.nodes.items() if role == "offline"]


def empty_online_nodes(items, planned):
    busy = {item["spec"].get("nodeName") for item in applied(items, planned) if item["kind"] == "Pod"}
    return [name for name, role in planned.nodes.items() if role.serves_online and name not in busy]


@pytest.mark.parametrize(
    ("size", "large", "loans"),
    [(8, [8], 5), (8, [8, 8, 8], 3), (8, [7], 5), (16, [8, 7, 6], 10), (40, [8], 33), (200, [8, 8], 170)],
)
def test_one_node_is_kept_empty_and_the_rest_are_lent(size, large, loans):
    items = cluster(size, large)
    planned = plan(items, **RAILS)

    (spare,) = empty_online_nodes(items, planned)
    assert len(lent(planned)) == planned.outlook.lendable == loans
    assert "surviveNodeLoss (true) keeps it empty" in held(planned)[spare]
    assert not plan(applied(items, planned), **RAILS).moves


def test_a_spare_with_pods_is_drained_and_stays_online():
    items = cluster(8, [8])
    planned = plan(items, **RAILS)

    (spare,) = empty_online_nodes(items, planned)
    (step,) = (step for step in planned.goal.pending if step.node == spare)
    assert (step.action, step.next_loan, moves(planned)[spare]) == (Action.DRAIN, True, "online")


def test_a_node_that_is_empty_already_is_the_spare_and_is_only_fenced():
    planned = plan(cluster(8, [8], empty=1), **RAILS)

    (step,) = (step for step in planned.goal.pending if step.node == "n007")
    assert (step.action, step.next_loan) == (Action.WRITE, True)
    assert "n007" not in moves(planned)
    assert len(lent(planned)) == 5


def test_with_one_drain_a_run_the_spare_is_emptied_first_and_no_pod_moves_twice():
    items, evictions, roles = cluster(8, [8]), Counter(), []
    while (planned := plan(items, max_drains_per_run=1, **RAILS)).moves:
        evictions.update(key for move in planned.moves for key in move.evicts)
        roles.append([move.to_role for move in planned.moves])
        items = applied(items, planned)

    assert roles == [["online"], *[["offline"]] * 5]
    assert set(evictions.values()) == {1}


def test_no_node_is_emptied_unless_another_is_lent_for_it():
    assert not plan(cluster(3, [8]), **RAILS).moves
    assert not plan(cluster(8, [8]), min_online_nodes=8, **RAILS).moves
    assert not plan(cluster(8, [8]), lend="onDemand", **RAILS).moves


def test_small_pods_get_no_spare():
    items = cluster(8, [1])
    planned = plan(items, **RAILS)

    assert len(lent(planned)) == 6
    assert not empty_online_nodes(items, planned)


def test_pods_that_are_bound_to_their_zones_get_a_spare_in_each():
    items = [gpu_node(f"{zone}{number}", zone=zone) for zone in "ab" for number in range(7)]
    for zone in "ab":
        items += [server(f"big{zone}-0", f"{zone}0", 8, nodeSelector={ZONE: zone}), anchor(f"{zone}0")]
        items += [server(f"small-{zone}{number}", f"{zone}{number}", 1) for number in range(1, 7)]
    planned = plan(items, **RAILS)

    assert [name[0] for name in empty_online_nodes(items, planned)] == ["a", "b"]
    assert len(lent(planned)) == 8


def test_the_spare_is_large_enough_for_the_pod():
    items = [*cluster(6, [8]), gpu_node("half", cpu=48, memory="500Gi", resources={GPU: "4"})]
    planned = plan(items, **RAILS)

    assert [name[0] for name in empty_online_nodes(items, planned)] == ["n"]
    assert len(lent(planned)) == 4


def test_only_the_pool_with_the_large_pod_keeps_a_spare():
    items = cluster(8, [8]) + [node(f"c{number}", "online", pool="cpu") for number in range(4)]
    items += [pod(f"web-{number}", f"c{number}", nodeSelector={"pool": "cpu"}) for number in range(4)]
    plans = plan_all(items, pool(**RAILS), pool("cpu", **RAILS))

    assert {name: len(lent(planned)) for name, planned in plans.items()} == {"general": 5, "cpu": 2}
    assert set(moves(plans["cpu"]).values()) == {"offline"}


class TestARunningDrain:
    def rechecked(self, planned, items):
        """With every fence up."""
        steps = [step for step in planned.goal.pending if step.action is Action.DRAIN or step.next_loan]
        for item in (item for item in items if item["metadata"]["name"] in {step.node for step in steps}):
            item["spec"]["taints"] = [{"key": FENCE, "value": "true", "effect": "NoSchedule"}]
        drained = [step.node for step in steps if step.action is Action.DRAIN]
        return recheck(state_of(items), planned.goal, drained, now=NOW)

    @pytest.mark.parametrize("empty", [0, 1])
    def test_counts_on_the_fenced_spare_and_sends_it_no_pod(self, empty):
        items = cluster(8, [8], empty=empty)
        planned = plan(items, **RAILS)
        (spare,) = empty_online_nodes(items, planned)

        verdict = self.rechecked(planned, items)

        assert not verdict.held
        assert len(verdict.evictions) == 6 - empty
        assert spare not in {eviction.place for eviction in verdict.evictions}

    def test_evicts_nothing_once_the_spare_is_held(self):
        items = cluster(8, [8])
        planned = plan(items, **RAILS)
        (spare,) = empty_online_nodes(items, planned)

        assert not self.rechecked(planned, [*items, anchor(spare)]).evictions
