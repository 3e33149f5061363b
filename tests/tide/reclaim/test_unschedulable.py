"""Pods that the scheduler refuses although the planner has a place for them."""

from datetime import timedelta

import pytest

from testkit.objects import NO_EXECUTE, NOW, RECLAIMED_TAINT, anchor, node, pod, refused
from testkit.tide import applied, held, moves, plan

ROOMY = [node("keep", "online"), anchor("keep")]
MESSAGE = "0/3 nodes are available: 1 cannot allocate all claims."


def lent(count, *, busy=True):
    names = [f"n{number:02}" for number in range(count)]
    return [node(name, "offline") for name in names] + [
        pod(f"job-{name}", name, side="offline") for name in names
    ] * busy


def rounds(items, count, *, helps=None, **rails):
    """Each plan, 45 s apart, and the nodes lent after it. The pod is bound once the node that `helps` is back."""
    for number in range(count):
        now = NOW + timedelta(seconds=45 * number)
        planned = plan(items, now=now, **{"cooldown": 600} | rails)
        items = applied(items, planned, now=now)
        if helps and planned.nodes[helps] == "online":
            items = [each for each in items if each["metadata"]["name"] != "odd-1"] + [pod("odd-1", helps, owner=None)]
        yield planned, [name for name, role in planned.nodes.items() if role == "offline"]


def reclaims(planned):
    return [name for name, role in moves(planned).items() if role == "online"]


def test_the_scheduler_gets_30_seconds():
    items = [*ROOMY, *lent(2), node("idle", "online")]
    early, late = (plan([*items, refused("odd-1", seconds=seconds)]) for seconds in (29, 30))

    assert moves(early) == {"idle": "offline"}
    assert moves(late) == {"n00": "online"}
    assert "the scheduler has refused shop/odd-1" in held(late)["idle"]


def test_the_cheapest_node_that_passes_the_known_filters_is_tried_first():
    items = [*ROOMY, *lent(2), node("small", "offline", cpu=1), node("z", "offline")]

    assert moves(plan([*items, refused("odd-1", seconds=60, cpu=2)])) == {"z": "online"}


def test_a_reclaimed_node_gets_its_time_before_the_next_is_tried():
    items = [*ROOMY, *lent(4), refused("odd-1", seconds=60)]
    after = applied(items, plan(items))

    assert not plan(after, now=NOW + timedelta(seconds=39)).moves
    assert len(reclaims(plan(after, now=NOW + timedelta(seconds=40)))) == 2


@pytest.mark.parametrize("helps", ["n00", "n05", "n11"])
def test_the_node_that_the_pod_needs_is_found_and_kept(helps):
    *_, (last, still_lent) = rounds([*ROOMY, *lent(12), refused("odd-1", seconds=60)], 6, helps=helps)

    assert last.nodes[helps] == "online"
    assert len(still_lent) == 11


@pytest.mark.parametrize(("size", "steps"), [(2, [1, 1]), (6, [1, 2, 3]), (40, [1, 2, 4, 8])])
def test_a_hopeless_pod_neither_empties_the_pool_nor_freezes_it(size, steps):
    items = [*ROOMY, *lent(size), node("idle", "online"), refused("odd-1", seconds=60)]
    history = list(rounds(items, 22))
    tried = [name for planned, _ in history for name in reclaims(planned)]

    assert [len(reclaims(planned)) for planned, _ in history if reclaims(planned)] == steps
    assert len(tried) == len(set(tried))
    assert min(len(still_lent) for _, still_lent in history) >= size // 2
    assert len(history[-1][1]) == size + 1


def test_a_new_pod_is_not_denied_the_nodes_that_an_earlier_one_tried():
    items = [*ROOMY, *lent(1, busy=False)]
    for number in range(2):
        now = NOW + timedelta(minutes=number)
        items = applied(items, plan([*items, refused("odd-1", seconds=60)], now=now), now=now)

    assert reclaims(plan([*items, refused("odd-2", seconds=-3600)], now=NOW + timedelta(hours=2))) == ["n00"]


class TestALongWait:
    def test_is_reported_with_the_schedulers_message(self):
        (waiting,) = plan([*ROOMY, *lent(2), refused("odd-1", seconds=300, message=MESSAGE)]).waiting

        assert (waiting.pods, waiting.message) == (("shop/odd-1",), MESSAGE)

    def test_is_not_ours_while_it_is_short_or_if_no_lent_node_could_take_the_pod(self):
        assert not plan(
            [*ROOMY, *lent(2), refused("odd-1", seconds=299), refused("huge-1", seconds=900, cpu=99)]
        ).waiting

    def test_is_ours_beside_the_offline_reserve_or_a_taint_that_the_manifest_names(self):
        waiting = refused("web-1", seconds=600)

        assert plan([node("n1", "reserve-offline"), waiting], offline=1).waiting
        assert plan([node("n1", "online", taints=[RECLAIMED_TAINT]), waiting], keys=NO_EXECUTE).waiting

    def test_shows_in_every_report_and_is_drift(self, offline):
        offline.declare(offline=1)
        offline.snapshot([node("n1", "reserve-offline"), refused("web-1", seconds=600, message=MESSAGE)])

        for form in ("text", "json", "markdown", "html"):
            assert MESSAGE in offline.on_snapshot("plan", "--format", form).out
        drift = offline.on_snapshot("drift", "--format", "json")
        assert (drift.code, MESSAGE in drift.json["waiting"][0]) == (2, True)
