"""How good the plans are where there are too many sets of loans to try them all."""

from pathlib import Path

from slackwater.tide.lend import search
from testkit import trace_pools
from testkit.objects import HOSTNAME, node, pod, pod_affinity
from testkit.tide import applied, held, moves, plan


def test_a_tight_gpu_pool_is_packed_near_its_totals_and_then_left_alone():
    fleet = trace_pools.build(Path("absent"), load=0.6, seed=1, nodes=40)
    planned = plan(fleet.items())
    lent = sum(share for index, share in enumerate(fleet.capacity) if trace_pools.node_name(index) in moves(planned))

    assert lent > 0.4
    assert not plan(applied(fleet.items(), planned)).moves


def test_a_pool_whose_large_pods_must_survive_a_loss_is_filled_in_another_order():
    fleet = trace_pools.build(Path("absent"), load=0.7, seed=1, nodes=100)
    planned = plan(fleet.items(), headroom="10%", survive_node_loss=True)
    lent = sum(share for index, share in enumerate(fleet.capacity) if trace_pools.node_name(index) in moves(planned))

    assert lent > 0.4  # The fullest order alone gives 0.3.


def test_a_few_candidates_are_polished_when_their_sets_are_too_many_to_try(monkeypatch):
    monkeypatch.setattr(search, "_FOR_SEARCHING", 0.001)
    # Only three nodes can go, since each pod of `apart` needs a node of its own. The empty ones are the smallest.
    items = [node(f"n{n}", "online", cpu=8 + n) for n in range(10)]
    items += [pod(f"apart-{n}", f"n{n}", affinity=pod_affinity("apart", anti=True)) for n in range(3, 10)]

    assert set(moves(plan(items))) == {"n7", "n8", "n9"}


def test_nodes_whose_pods_cannot_leave_do_not_spoil_the_rest():
    nodes = [node(f"n{number:03}", "online") for number in range(300)]
    pinned = [pod(f"db{n}-1", f"n{n:03}", nodeSelector={HOSTNAME: f"n{n:03}"}) for n in range(0, 300, 5)]
    free = [pod(f"web-{n}", f"n{n:03}") for n in range(300) if n % 5]

    assert len(plan([*nodes, *pinned, *free]).moves) == 240


class TestATriflingGain:
    """100 nodes are lent, and of 30 online nodes one or two could be."""

    @staticmethod
    def pool(spare_pods):
        lent = [node(f"lent{number:03}", "offline") for number in range(100)]
        online = [node(f"n{number:02}", "online") for number in range(30)]
        return [*lent, *online, *(pod(f"web-{n}", f"n{n % 30:02}", cpu=4) for n in range(60 - spare_pods))]

    def test_evicts_no_pod(self):
        planned = plan(self.pool(spare_pods=2))

        assert not planned.moves
        assert any("less than 3%" in reason for reason in held(planned).values())

    def test_still_lends_an_empty_node(self):
        assert list(moves(plan([*self.pool(spare_pods=2), node("empty", "online")]))) == ["empty"]

    def test_is_made_when_it_is_the_drain_budget_that_keeps_it_small(self):
        assert len(plan(self.pool(spare_pods=20), max_drains_per_run=1).moves) == 1

    def test_is_made_once_it_has_grown(self):
        assert len(plan(self.pool(spare_pods=8)).moves) == 4
