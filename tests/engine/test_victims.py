"""A saved plan applies while what it ends is needed and would serve. tests/e2e/test_saved_plans.py applies some."""

from pathlib import Path

import pytest

from slackwater.declaration.project import load_declaration
from slackwater.engine.saved_plan import load_plan
from slackwater.engine.staleness import stale_moves
from slackwater.kube.pods import DO_NOT_DISRUPT
from slackwater.observe.snapshot import load_snapshot
from slackwater.plan.planner import plan
from testkit.objects import NOW, node, pod, refused
from tests.support.offline import marked
from tests.tide.random_fleets import random_fleet

GPU = "nvidia.com/gpu"


class Saved:
    """A plan that is saved for some objects, and then checked against changes to them."""

    def __init__(self, offline, items, **settings):
        self._offline = offline
        self._items = {item["metadata"]["name"]: item for item in items}
        offline.declare(**settings)
        offline.snapshot(items)
        offline.on_snapshot("plan", "--out", "plan.json")
        self._declaration = load_declaration(Path(), "prod")
        self._plan = load_plan(Path("plan.json")).plan
        self.ends = _ends(self._plan)

    def causes(self, *added, without=()):
        items = self._items | {item["metadata"]["name"]: item for item in added}
        self._offline.snapshot([item for name, item in items.items() if name not in without])
        snapshot = load_snapshot(self._declaration, Path("snapshot"))
        self.would_now_end = _ends(plan(self._declaration, snapshot, NOW))
        causes = stale_moves(self._plan, self._declaration, snapshot, NOW)
        return [cause.removeprefix("pool east/general: it would ") for cause in causes]


def _ends(planned):
    return {move.node: sorted(move.evicts) for pool in planned.pools().values() for move in pool.moves}


def job(name, on, cpu=4, **options):
    return pod(f"job-{name}", on, side="offline", cpu=cpu, **options)


def lent_nodes():
    """The job on n2 loses less than the one on n3."""
    nodes = [marked(node(name, "offline", labels={"disk": name})) for name in ("n2", "n3")]
    return [*nodes, job("a", "n2", cpu=3), job("b", "n3")]


def full_pool():
    return [marked(node("n1", "online")), pod("bare", "n1", cpu=8, owner=None), *lent_nodes()]


class TestAReclaim:
    @pytest.fixture
    def saved(self, offline):
        saved = Saved(offline, [*full_pool(), pod("web-1", cpu=6)])
        assert saved.ends == {"n2": ["shop/job-a"]}
        return saved

    @pytest.mark.parametrize(
        ("added", "gone"),
        [
            pytest.param([job("b", "n3", cpu=1)], [], id="a cheaper node"),
            pytest.param([], ["job-b"], id="an empty node"),
            pytest.param([job("c", "n2", cpu=2)], [], id="a new pod that leaves enough room"),
        ],
    )
    def test_applies_though_a_new_plan_would_choose_another_node(self, saved, added, gone):
        assert saved.causes(*added, without=gone) == []
        assert list(saved.would_now_end) == ["n3"]

    def test_applies_when_other_pods_or_more_pods_wait(self, saved):
        assert saved.causes(pod("api-1", cpu=7), without=["web-1"]) == []
        assert saved.causes(pod("web-2", cpu=6)) == []

    def test_applies_when_it_has_nothing_left_to_end(self, saved):
        assert saved.causes(without=["web-1", "job-a"]) == []
        assert saved.causes(job("a", "n2", terminating=600), without=["web-1"]) == []

    @pytest.mark.parametrize(
        ("added", "gone", "cause"),
        [
            ([], ["web-1"], "no online pod waits any more, and no guard rail or reserve needs the node"),
            ([], ["bare"], "the pods that wait have room without that"),
            ([pod("web-1", cpu=6, nodeSelector={"disk": "n3"})], [], "the waiting shop/web-1 could not use the room"),
            ([pod("web-1", cpu=9)], [], "the waiting shop/web-1 could not use the room"),
            (
                [job("c", "n2")],
                [],
                "the waiting shop/web-1 could not use the room beside shop/job-c, which the plan does not end",
            ),
            (
                [job("a", "n2", cpu=3, priority=2_000_000_000)],
                [],
                "no online work that ranks as high needs the room",
            ),
        ],
    )
    def test_is_refused_with_its_cause(self, saved, added, gone, cause):
        assert saved.causes(*added, without=gone) == [f"end shop/job-a on n2, but {cause}"]

    def test_is_refused_when_it_has_become_a_trial_that_nothing_would_record(self, saved):
        (cause,) = saved.causes(refused("web-1", seconds=60, cpu=6), without=["bare"])

        assert cause.endswith("it is no longer known that the waiting pods can use the room")


def test_only_the_reclaim_that_demand_no_longer_needs_is_named(offline):
    saved = Saved(offline, [*full_pool(), pod("web-1", cpu=6), pod("web-2", cpu=6)])

    assert saved.causes(without=["web-2"]) == ["end shop/job-b on n3, but the pods that wait have room without that"]


@pytest.mark.parametrize("settings", [{"rails": {"minOnlineNodes": 2}}, {"rails": {"headroom": "10%"}}])
def test_a_reclaim_for_a_guard_rail_outlives_a_cheaper_node(offline, settings):
    saved = Saved(offline, full_pool(), **settings)

    assert saved.ends["n2"] == ["shop/job-a"]
    assert saved.causes(job("b", "n3", cpu=1)) == []
    assert "n2" not in saved.would_now_end


def test_a_reclaim_for_the_reserve_outlives_a_cheaper_node(offline):
    saved = Saved(offline, [marked(node("n1", "reserve-online")), *lent_nodes()], online=2, rails={"minOnlineNodes": 0})

    assert saved.ends == {"n2": ["shop/job-a"]}
    assert saved.causes(job("b", "n3", cpu=1)) == []
    assert list(saved.would_now_end) == ["n3"]


def test_offline_pods_on_an_online_node_still_count_as_headroom(offline):
    saved = Saved(offline, full_pool(), rails={"headroom": "10%"})

    (cause,) = saved.causes(job("c", "n1", cpu=7), pod("bare", "n1", cpu=1, owner=None))

    assert cause.endswith("no guard rail or reserve needs the node")


def test_a_trial_outlives_a_cheaper_node_but_not_its_pod(offline):
    with_room = [marked(node("n1", "online")), pod("bare", "n1", owner=None)]
    saved = Saved(offline, [*with_room, *lent_nodes(), refused("web-1", seconds=60, cpu=6)])

    assert saved.ends == {"n2": ["shop/job-a"]}
    assert saved.causes(job("b", "n3", cpu=1)) == []
    assert saved.causes(refused("web-1", seconds=1, cpu=6)) == [
        "end shop/job-a on n2, but the node is no longer due for a trial"
    ]


class TestMakingRoom:
    EVICT = "evict shop/web-0, shop/web-1 from gpu, but "

    @pytest.fixture
    def saved(self, offline):
        packed = [pod(f"web-{number}", "gpu", side=None, cpu=2) for number in range(4)]
        model = refused("model-1", seconds=5, cpu=4, requests={GPU: "1"})
        saved = Saved(offline, [marked(node("gpu", "online", resources={GPU: "1"})), *packed, *lent_nodes(), model])
        assert saved.ends == {"gpu": ["shop/web-0", "shop/web-1"], "n2": ["shop/job-a"]}
        return saved

    def test_applies_though_another_node_is_now_cheaper_for_the_evicted_pods(self, saved):
        assert saved.causes(job("b", "n3", cpu=1)) == []
        assert list(saved.would_now_end) == ["gpu", "n3"]

    def test_is_refused_with_its_reclaim_once_no_pod_waits(self, saved):
        evictions, reclaim = saved.causes(without=["model-1"])

        assert evictions == f"{self.EVICT}no online pod waits any more"
        assert reclaim.startswith("end shop/job-a on n2, but no online pod waits")

    def test_is_refused_when_a_reclaim_alone_would_now_do(self, saved):
        with_gpu = marked(node("n3", "offline", resources={GPU: "1"}))

        assert saved.causes(with_gpu) == [f"{self.EVICT}the pods that wait can get room without that"]

    def test_is_refused_when_the_room_would_be_too_small(self, saved):
        larger = refused("model-1", seconds=5, cpu=6, requests={GPU: "1"})

        assert saved.causes(larger) == [f"{self.EVICT}making room there now takes shop/web-2"]

    def test_is_refused_when_its_pods_have_become_protected(self, saved):
        annotations = {DO_NOT_DISRUPT: "true"}
        protected = [pod(f"web-{number}", "gpu", side=None, cpu=2, annotations=annotations) for number in range(4)]

        assert saved.causes(*protected)[0].startswith(f"{self.EVICT}shop/web-0 is annotated {DO_NOT_DISRUPT}")


@pytest.mark.parametrize("seed", range(30))
def test_a_plan_is_never_refused_for_the_cluster_that_it_was_made_for(offline, seed):
    waiting = [pod(f"burst-{number}", cpu=4) for number in range(seed % 6)]

    assert Saved(offline, [*random_fleet(seed)[0], *waiting]).causes() == []
