"""Rule 4, and what rule 3 does not model: the pods that hold their node."""

import pytest

from slackwater.kube.pods import DO_NOT_DISRUPT, MIRROR, SAFE_TO_EVICT
from tests.support.objects import LENT_TAINT, RECLAIMED_TAINT, budget, daemon, node, pod, toleration
from tests.tide.planning import held, moves, plan

SAFE = {"annotations": {SAFE_TO_EVICT: "true"}}
DISK = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
HOST_PATH = {"volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]}


def planned_with(*items, **rails):
    """n1 is lent unless something holds it. The workload `web` has another pod elsewhere."""
    fleet = [node("n0", "reserve-online"), node("n1", "online"), pod("web-0", "n0")]
    return plan([*fleet, *items], online=1, **{"evict_sole_replicas": False} | rails)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"owner": None}, "no controller"),
        ({"owner": None, **SAFE}, "no controller"),
        ({"owner": None, "side": None}, "no controller"),
        ({"annotations": {SAFE_TO_EVICT: "false"}}, SAFE_TO_EVICT),
        ({"annotations": {DO_NOT_DISRUPT: "true"}}, DO_NOT_DISRUPT),
        ({"annotations": {DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "true"}}, DO_NOT_DISRUPT),
        (DISK, "emptyDir"),
        (HOST_PATH, "hostPath"),
        ({"resourceClaims": [{"name": "gpu"}], **SAFE}, "resource claims"),
        ({"schedulerName": "volcano", **SAFE}, "volcano"),
        ({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "lost"}}]}, "the claim lost"),
        ({"tolerations": [{"operator": "Exists"}]}, "the fence"),
    ],
)
def test_a_pod_holds_its_node_and_the_reason_names_it(options, cause):
    planned = planned_with(pod("web-1", "n1", **options))

    assert not planned.moves
    assert "shop/web-1" in held(planned)["n1"]
    assert cause in held(planned)["n1"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        DISK | SAFE,
        HOST_PATH | SAFE,
        {"volumes": [{"name": "cache", "emptyDir": {"medium": "Memory"}}]},
        {"annotations": {DO_NOT_DISRUPT: "false"}},
        {"schedulerName": "koord-scheduler"},
    ],
)
def test_other_pods_are_evicted(options):
    assert planned_with(pod("web-1", "n1", **options)).moves[0].evicts == {"shop/web-1": "n0"}


def test_a_workloads_only_pod_holds_its_node_unless_that_is_allowed():
    assert "only pod of the ReplicaSet db" in held(planned_with(pod("db-1", "n1")))["n1"]
    assert planned_with(pod("db-1", "n1", **SAFE)).moves
    assert planned_with(pod("db-1", "n1"), evict_sole_replicas=True).moves


@pytest.mark.parametrize(
    "sibling",
    [pod("db-2", "n0", phase="Failed"), pod("db-2", "n0", terminating=True), pod("db-2", "n0", namespace="other")],
)
def test_a_pod_that_is_over_or_in_another_namespace_is_no_second_replica(sibling):
    assert not planned_with(pod("db-1", "n1"), sibling).moves


class TestBudgets:
    def test_one_that_allows_none_holds_the_node(self):
        planned = planned_with(pod("web-1", "n1", **SAFE), budget("web", allowed=0, name="strict"))

        assert "PodDisruptionBudget shop/strict" in held(planned)["n1"]

    def test_one_that_allows_some_only_paces_the_drain(self):
        planned = planned_with(*(pod(f"web-{n}", "n1") for n in (1, 2, 3)), budget("web", allowed=1))

        assert len(planned.moves[0].evicts) == 3

    def test_one_in_another_namespace_holds_nothing(self):
        assert planned_with(pod("web-1", "n1"), budget("web", allowed=0, namespace="other")).moves

    @pytest.mark.parametrize(("spec", "holds"), [({"selector": {}}, True), ({}, False)])
    def test_an_empty_selector_covers_every_pod_and_an_absent_one_none(self, spec, holds):
        assert bool(planned_with(pod("web-1", "n1"), budget("web", allowed=0) | {"spec": spec}).held) == holds

    def test_two_on_one_pod_hold_the_node(self):
        planned = planned_with(pod("web-1", "n1"), budget("web", allowed=1), budget("web", allowed=1, name="more"))

        assert "shop/more, shop/web" in held(planned)["n1"]

    def test_one_whose_status_is_out_of_date_holds_the_node(self):
        stale = budget("web", allowed=1, observedGeneration=1)
        stale["metadata"]["generation"] = 2

        assert "out of date" in held(planned_with(pod("web-1", "n1"), stale))["n1"]

    @pytest.mark.parametrize(("healthy", "holds"), [(1, False), (0, True)])
    def test_an_unready_pod_may_go_while_the_budget_is_met(self, healthy, holds):
        unready = pod("web-1", "n1")
        unready["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
        closed = budget("web", allowed=0, currentHealthy=healthy, desiredHealthy=1)

        assert bool(planned_with(unready, closed).held) == holds


class TestPodsOfTheNode:
    @pytest.mark.parametrize("taints", [(LENT_TAINT, RECLAIMED_TAINT), (RECLAIMED_TAINT, LENT_TAINT)])
    def test_a_daemon_set_must_tolerate_both_taints_and_is_told_which_to_add(self, taints):
        present, missing = taints
        reason = held(planned_with(daemon("log-1", "n1", tolerations=[toleration(present)])))["n1"]

        assert f"add the toleration {{key: {missing['key']}" in reason
        assert present["key"] not in reason

    def test_a_toleration_that_runs_out_is_not_enough(self):
        brief = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}]

        assert not planned_with(daemon("log-1", "n1", tolerations=brief)).moves

    @pytest.mark.parametrize(
        "tenant",
        [
            daemon("log-1", "n1", **HOST_PATH),
            daemon("log-1", "n1", tolerations=[], **SAFE),
            pod("etcd-n1", "n1", side=None, owner="Node", **HOST_PATH),
            pod("etcd-n1", "n1", side=None, owner=None, annotations={MIRROR: "hash"}),
            pod("done", "n1", owner=None, phase="Succeeded"),
            pod("crashed", "n1", owner=None, phase="Failed"),
        ],
    )
    def test_others_hold_nothing_and_leave_the_node_empty(self, tenant):
        planned = planned_with(tenant, max_drains_per_run=0)

        assert moves(planned) == {"n1": "offline"}
        assert not planned.moves[0].evicts
