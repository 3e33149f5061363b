"""The pods that keep their node from being drained."""

import pytest

from slackwater.kube.pods import DO_NOT_DISRUPT, MIRROR, SAFE_TO_EVICT, SAFE_VOLUMES
from testkit.objects import (
    LENT_TAINT,
    NO_EXECUTE,
    RECLAIMED_TAINT,
    ago,
    anchor,
    budget,
    controller,
    daemon,
    node,
    pod,
    toleration,
    with_status,
)
from testkit.tide import applied, held, moves, plan

SAFE = {"annotations": {SAFE_TO_EVICT: "true"}}
DISK = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
HOST_PATH = {"volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]}


def planned_with(*items, **rails):
    """n1 is lent unless something holds it. The workload `web` has another pod elsewhere."""
    fleet = [node("n0", "reserve-online"), node("n1", "online"), pod("web-0", "n0"), anchor("n0")]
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
        (DISK | {"owner": "StatefulSet"}, "emptyDir"),
        ({"annotations": {SAFE_TO_EVICT: "on-completion"}}, "on-completion"),
        ({"annotations": {DO_NOT_DISRUPT: "4h"}}, "4h to run"),
        ({"restartPolicy": "Never"}, "runs to completion"),
        ({"restartPolicy": "OnFailure", "owner": "SparkApplication", "side": None}, "runs to completion"),
        ({"owner": "Job"}, "runs to completion"),
        (HOST_PATH | {"annotations": {SAFE_VOLUMES: "other"}}, "hostPath"),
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
        DISK,
        DISK | SAFE | {"owner": "StatefulSet"},
        HOST_PATH | {"annotations": {SAFE_VOLUMES: "cache, logs"}},
        {"restartPolicy": "Never", **SAFE},
        HOST_PATH | SAFE,
        {"volumes": [{"name": "cache", "emptyDir": {"medium": "Memory"}}]},
        {"annotations": {DO_NOT_DISRUPT: "false"}},
        {"schedulerName": "koord-scheduler"},
    ],
)
def test_other_pods_are_evicted(options):
    assert planned_with(pod("web-1", "n1", **options)).moves[0].evicts == {"shop/web-1": "n0"}


def test_a_workloads_only_pod_holds_its_node_unless_that_is_allowed():
    assert "only pod of its ReplicaSet" in held(planned_with(pod("db-1", "n1")))["n1"]
    assert planned_with(pod("db-1", "n1", **SAFE)).moves
    assert planned_with(pod("db-1", "n1"), evict_sole_replicas=True).moves


@pytest.mark.parametrize(
    "sibling",
    [pod("db-2", "n0", phase="Failed"), pod("db-2", "n0", terminating=True), pod("db-2", "n0", namespace="other")],
)
def test_a_pod_that_is_over_or_in_another_namespace_is_no_second_replica(sibling):
    assert not planned_with(pod("db-1", "n1"), sibling).moves


def test_a_sole_replicas_scratch_data_holds_its_node_even_where_sole_replicas_may_go():
    assert "emptyDir" in held(planned_with(pod("db-1", "n1", **DISK), evict_sole_replicas=True))["n1"]


def test_protection_for_a_time_ends_for_each_pod_by_its_own_age():
    def aged(name, on, minutes):
        return with_status(pod(name, on, annotations={DO_NOT_DISRUPT: "1h30m"}), startTime=ago(60 * minutes))

    planned = planned_with(node("n2", "online"), aged("web-1", "n1", 80), aged("web-2", "n2", 91))

    assert moves(planned) == {"n2": "offline"}
    assert "10m to run" in held(planned)["n1"]


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
def test_a_template_that_names_the_node_holds_it(kind):
    pinned = controller(kind, "web", template={"nodeName": "n1"})

    assert "sets nodeName" in held(planned_with(pod("web-1", "n1", owner=kind, **SAFE), pinned))["n1"]
    assert planned_with(pod("web-1", "n1", owner=kind, **SAFE), controller(kind, "web")).moves


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"annotations": {DO_NOT_DISRUPT: "true"}}, DO_NOT_DISRUPT),
        ({"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}, "being deleted"),
        ({"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}, "being deleted"),
    ],
)
def test_a_node_may_hold_itself(options, cause):
    assert cause in held(plan([node("n1", "online", **options)]))["n1"]


def test_room_is_kept_for_the_pods_of_a_node_that_is_being_deleted_even_outside_the_pool():
    doomed = node("gone", pool=None, taints=[{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}])
    pods = [
        pod("web-1", "gone", side=None, cpu=5),
        pod("web-2", "gone", side=None, cpu=5),
        daemon("log-1", "gone", cpu=5),
    ]
    planned = plan([doomed, *(node(f"n{n}", "online") for n in range(3)), *pods])

    assert [move.evicts for move in planned.moves] == [{}]
    assert all("being deleted" in reason for reason in held(planned).values())


def test_a_deployment_speaks_for_its_replica_sets():
    pods = [pod(f"api-7d-{number}", "n1", labels={"pod-template-hash": "7d"}) for number in (1, 2)]

    assert (
        "sets nodeName" in held(planned_with(*pods, controller("Deployment", "api", template={"nodeName": "n1"})))["n1"]
    )


class TestRulesInFleetYaml:
    sole = pod("db-1", "n1", namespace="team-a", owner="StatefulSet", **DISK)

    @pytest.mark.parametrize(
        ("rule", "covers"),
        [
            ({"namespaces": ["shop", "team-*"]}, True),
            ({"namespaces": ["team"]}, False),
            ({"selector": {"matchLabels": {"app": "db"}}}, True),
            ({"namespaces": ["team-?"], "selector": {"matchLabels": {"app": "web"}}}, False),
        ],
    )
    def test_evictable_frees_the_pods_that_it_covers(self, rule, covers):
        assert bool(planned_with(self.sole, evictable=[rule]).moves) == covers

    def test_protection_from_either_side_wins(self):
        everywhere, pinned = [{"namespaces": ["*"]}], {DO_NOT_DISRUPT: "true"}

        assert "`protected`" in held(planned_with(pod("web-1", "n1", **SAFE), protected=everywhere))["n1"]
        assert not planned_with(self.sole, evictable=everywhere, protected=everywhere).moves
        assert not planned_with(pod("web-1", "n1", annotations=pinned), evictable=everywhere).moves


class TestTheOnlineReserve:
    nodes = (node("n0", "reserve-online"), node("n1", "online"))

    def test_exchanges_a_node_that_could_be_lent_for_one_that_could_not(self):
        items = [*self.nodes, pod("bare", "n1", owner=None)]
        planned = plan(items, online=1)

        assert moves(planned) == {"n0": "offline", "n1": "reserve-online"}
        assert not plan(applied(items, planned), online=1).moves

    def test_does_not_for_a_hold_that_ends_by_itself_or_where_nothing_may_be_lent(self):
        assert not plan([*self.nodes, pod("job-1", "n1", owner="Job")], online=1).moves
        assert not plan([*self.nodes, pod("bare", "n1", owner=None)], online=1, min_online_nodes=1).moves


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
    def test_a_daemon_set_must_tolerate_the_no_execute_taints_that_a_pool_names(self, taints):
        present, missing = taints
        reason = held(planned_with(daemon("log-1", "n1", tolerations=[toleration(present)]), keys=NO_EXECUTE))["n1"]

        assert f"the toleration {{key: {missing['key']}" in reason
        assert present["key"] not in reason

    def test_a_toleration_that_runs_out_is_not_enough(self):
        brief = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}]

        assert not planned_with(daemon("log-1", "n1", tolerations=brief), keys=NO_EXECUTE).moves

    @pytest.mark.parametrize(
        "resident",
        [
            daemon("log-1", "n1", **HOST_PATH),
            daemon("log-1", "n1", tolerations=[]),
            daemon("log-1", "n1", tolerations=[toleration(LENT_TAINT)]),
            pod("etcd-n1", "n1", side=None, owner="Node", **HOST_PATH),
            pod("etcd-n1", "n1", side=None, owner=None, annotations={MIRROR: "hash"}),
            pod("done", "n1", owner=None, phase="Succeeded"),
            pod("crashed", "n1", owner=None, phase="Failed"),
        ],
    )
    def test_others_hold_nothing_and_leave_the_node_empty(self, resident):
        planned = planned_with(resident, max_drains_per_run=0)

        assert moves(planned) == {"n1": "offline"}
        assert not planned.moves[0].evicts
