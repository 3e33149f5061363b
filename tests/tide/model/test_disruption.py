"""A loan disrupts a workload no more than its own rollout would. The node x is to be lent, and `keep` has room."""

import pytest

from slackwater.declaration.model import Cluster
from slackwater.kube.pods import DO_NOT_DISRUPT, GROUP_SIZE
from slackwater.kube.quotas import QUOTAS
from slackwater.tide.model.disruption import Disruptions
from slackwater.tide.planner import plan_tide
from testkit.objects import (
    NOW,
    ZONE,
    ago,
    anchor,
    budget,
    controller,
    deployed,
    deployment,
    node,
    pod,
    pod_affinity,
    state_of,
    surged,
    unready,
    with_status,
)
from testkit.tide import STACK, held, plan, pool

NODES = [node("keep", "online", cpu=16), anchor("keep"), node("x", "online")]
LWS = "leaderworkerset.sigs.k8s.io/"


def hold(*items, **rails):
    return held(plan([*NODES, *items], **{"evict_sole_replicas": False} | rails)).get("x")


def web(replicas, *, down=0, **options):
    """One pod is on x. The last `down` have long been unready."""
    pods = [deployed(f"web-{number}", "keep" if number else "x", cpu=0, **options) for number in range(replicas)]
    return [*pods[: replicas - down], *(unready(item, seconds=7200) for item in pods[replicas - down :])]


def stateful(name, on, **options):
    return pod(name, on, side=None, owner="StatefulSet", **options)


def at_once(items, **options):
    """How many of the workload's pods may be moved together, and whether their replacements start first."""
    state = state_of(items)
    disruptions, moved = Disruptions(state, now=NOW), []
    for candidate in state.pods:
        if not disruptions.obstacle(candidate, after=moved, **options):
            moved.append(candidate)
    return len(moved), disruptions.surges(state.pods[0])


@pytest.mark.parametrize(
    ("replicas", "strategy", "expected"),
    [
        (1, {}, (1, True)),
        (2, {}, (1, True)),
        (3, {}, (1, True)),
        (4, {}, (1, False)),
        (8, {}, (2, False)),
        (8, {"unavailable": 0}, (2, True)),
        (8, {"unavailable": 0, "surge": "100%"}, (8, True)),
        (3, {"unavailable": "100%"}, (2, False)),
        (1, {"unavailable": 1}, (1, True)),
        (3, {"unavailable": "10%", "surge": 0}, (1, False)),
        (3, {"strategy": {"type": "Recreate"}}, (1, False)),
    ],
)
def test_a_deployment_is_moved_as_its_strategy_says(replicas, strategy, expected):
    assert at_once([deployment("web", replicas, **strategy), *web(replicas)]) == expected


@pytest.mark.parametrize(("update", "expected"), [({}, 1), ({"maxUnavailable": 2}, 2), ({"maxUnavailable": "100%"}, 4)])
def test_a_stateful_set_loses_one_pod_at_a_time_or_its_own_number(update, expected):
    owner = controller("StatefulSet", "db", replicas=5, updateStrategy={"rollingUpdate": update})

    assert at_once([owner, *(stateful(f"db-{number}", "x") for number in range(5))]) == (expected, False)


def test_an_operators_pods_go_one_at_a_time():
    assert at_once([pod(f"pg-{number}", "x", owner="Cluster") for number in range(3)]) == (1, False)


@pytest.mark.parametrize(("bounds", "surges"), [({"minAvailable": 1}, True), ({"maxUnavailable": 1}, False)])
def test_a_replica_set_surges_unless_a_budget_needs_its_scale(bounds, surges):
    limit = budget("web", allowed=1)
    limit["spec"] |= bounds
    items = [controller("ReplicaSet", "web", replicas=2), limit, pod("web-1", "x"), pod("web-2", "x")]

    assert at_once(items) == (1, surges)


def test_the_replica_sets_of_one_rollout_count_together():
    sets = [controller("ReplicaSet", name, replicas=1) for name in ("old", "new")]
    for replica_set in sets:
        replica_set["metadata"]["ownerReferences"] = [{"kind": "Rollout", "name": "api", "controller": True}]

    assert "Rollout shop/api has 1 of its 2" in hold(*sets, pod("old-1", "x"), unready(pod("new-1", "keep")))


@pytest.mark.parametrize(
    ("replicas", "wanted", "down", "is_held"),
    [(2, 2, 0, False), (2, 2, 1, True), (2, 3, 0, True), (8, 8, 1, False), (8, 8, 2, True), (6, 8, 0, True)],
)
def test_ready_pods_are_counted_against_the_desired_number(replicas, wanted, down, is_held):
    reason = hold(deployment("web", wanted), *web(replicas, down=down))

    assert ("cannot be spared" in reason) if is_held else reason is None


def test_a_pod_counts_only_after_its_min_ready_seconds():
    ready = [{"type": "Ready", "status": "True", "lastTransitionTime": ago(20)}]
    pods = [deployed("web-1", "x"), with_status(deployed("web-2", "keep"), conditions=ready)]

    assert hold(deployment("web", 2, minReadySeconds=30), *pods)
    assert not hold(deployment("web", 2, minReadySeconds=10), *pods)


@pytest.mark.parametrize(("seconds", "is_held"), [(900, True), (7200, False)])
def test_a_pod_that_may_still_be_loading_is_not_restarted(seconds, is_held):
    pods = [unready(deployed("web-1", "x"), seconds=seconds), deployed("web-2", "keep")]

    assert bool(hold(deployment("web", 2), *pods)) == is_held


@pytest.mark.parametrize("down", ["db-0", "db-2"])
def test_a_stateful_sets_pod_stays_while_any_other_is_unready(down):
    pods = [stateful("db-0", "keep"), stateful("db-1", "x"), stateful("db-2", "keep")]
    pods = [unready(item, seconds=7200) if item["metadata"]["name"] == down else item for item in pods]

    assert "has 2 of its 3 replicas" in hold(controller("StatefulSet", "db", replicas=3), *pods)


def test_a_rollout_is_left_alone_even_when_it_is_paused():
    paused = deployment("web", 2) | {"status": {"replicas": 2, "updatedReplicas": 0}}

    assert "being rolled out" in hold(
        deployment("web", 2), deployed("web-1", "x"), deployed("web-2", "keep", revision="b")
    )
    assert "being rolled out" in hold(paused, *web(2))


def test_a_deployment_that_can_neither_spare_nor_surge_holds_its_node_until_it_is_opted_in():
    nodes = [node("keep", "online", zone="a"), anchor("keep"), node("x", "online", zone="b")]
    nodes += [node("y", "online", zone="b"), anchor("y")]
    items = [*nodes, deployment("web", 2), *web(2, affinity=pod_affinity("web", ZONE, anti=True))]

    assert "must be replaced before it goes" in held(plan(items))["x"]
    (move,) = plan(items, evictable=[{}]).moves
    assert "Deployment shop/web will be one pod short" in move.reason


@pytest.mark.parametrize(("strategy", "is_down"), [({}, False), ({"strategy": {"type": "Recreate"}}, True)])
def test_the_plan_says_which_workload_will_be_down(strategy, is_down):
    planned = plan([*NODES, deployment("web", 1, **strategy), *web(1)])

    assert ("Deployment shop/web will be down" in planned.moves[0].reason) == is_down
    assert any("will be down" in warning for warning in planned.warnings) == is_down


def group(index, *nodes, **options):
    labels = {f"{LWS}name": "model", f"{LWS}group-index": str(index)}
    notes = {GROUP_SIZE: "2"} | options.pop("annotations", {})
    return [stateful(f"model-{index}-{on}", on, labels=labels, annotations=notes, **options) for on in nodes]


class TestPodsThatRestartTogether:
    def test_an_only_group_is_an_only_replica(self):
        assert "would restart all of its LeaderWorkerSet" in hold(*group(0, "keep", "x"))
        assert "will be down" in plan([*NODES, *group(0, "keep", "x")]).moves[0].reason

    def test_a_group_goes_only_while_the_others_are_whole(self):
        other = [node("y", "online"), anchor("y")]

        assert not hold(*other, *group(0, "keep", "x"), *group(1, "keep", "y"))
        assert "has 1 of its 2 replicas" in hold(*other, *group(0, "keep", "x"), *group(1, "keep"))

    def test_a_protected_pod_protects_its_group(self):
        leader = group(0, "keep", annotations={DO_NOT_DISRUPT: "true"})

        assert "restarts together with" in hold(*leader, *group(0, "x"), evict_sole_replicas=True)

    @pytest.mark.parametrize(("on_x", "is_held"), [("head", True), ("worker", False)])
    def test_a_ray_cluster_goes_down_with_its_head(self, on_x, is_held):
        kinds = {"ray-1": on_x, "ray-2": "worker", "ray-3": "worker" if on_x == "head" else "head"}
        pods = [
            pod(name, "x" if name == "ray-1" else "keep", owner="RayCluster", labels={"ray.io/node-type": kind})
            for name, kind in kinds.items()
        ]

        assert bool(hold(*pods)) == is_held


class TestAReplacementIsPlannedAtItsTemplatesSize:
    @staticmethod
    def template(cpu):
        return {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}

    @pytest.mark.parametrize(("cpu", "is_held"), [(15, False), (16, True)])
    def test_after_an_in_place_resize(self, cpu, is_held):
        pods = [deployed("web-1", "x"), deployed("web-2", "keep")]

        assert bool(hold(deployment("web", 2, template=self.template(cpu)), *pods)) == is_held

    @pytest.mark.parametrize(
        ("strategy", "changed", "is_held"),
        [
            ({"type": "OnDelete"}, template(2), False),
            ({"type": "OnDelete"}, template(16), True),
            ({"type": "OnDelete"}, {"nodeSelector": {"disk": "none"}}, True),
            ({"rollingUpdate": {"partition": 2}}, template(16), False),
        ],
    )
    def test_where_a_stateful_set_has_a_newer_one(self, strategy, changed, is_held):
        owner = controller("StatefulSet", "db", replicas=2, template=changed, updateStrategy=strategy)
        old = {"controller-revision-hash": "old"}
        pods = [stateful("db-0", "keep", labels=old), stateful("db-1", "x", labels=old)]

        planned = plan([*NODES, owner | {"status": {"updateRevision": "new"}}, *pods])

        assert ("x" in held(planned)) == is_held
        is_updated = "type" in strategy and not is_held
        assert any("db-1 back with its newer template" in warning for warning in planned.warnings) == is_updated


@pytest.mark.parametrize(
    ("replacement", "is_replaced"), [(deployed, True), (lambda *at: unready(deployed(*at)), False)]
)
def test_a_surged_pod_goes_once_its_workload_is_whole_without_it(replacement, is_replaced):
    items = [deployment("web", 2), surged(deployed("web-1", "x")), deployed("web-2", "x"), replacement("web-3", "keep")]
    state = state_of(items)
    disruptions = Disruptions(state, now=NOW)

    assert disruptions.is_replaced(state.pods[0]) == is_replaced
    assert disruptions.obstacle(state.pods[1])


@pytest.mark.parametrize(
    ("size", "is_ready", "spec", "stays_out"),
    [
        (0, False, {}, True),
        (None, False, {}, True),
        (1, False, {}, False),
        (0, True, {}, False),
        (0, False, {"strategy": {"type": "Recreate"}}, False),
    ],
)
def test_a_surged_pod_stays_out_of_a_replica_set_that_would_delete_it_too_soon(size, is_ready, spec, stays_out):
    newer = deployed("web-2", "keep", revision="def")
    items = [deployment("web", 1, **spec), surged(deployed("web-1", "x")), newer if is_ready else unready(newer)]
    state = state_of(items)

    assert Disruptions(state, now=NOW).must_stay_out(state.pods[0], replica_set_size=size) == stays_out


@pytest.mark.parametrize(
    ("hard", "replicas", "is_held"),
    [
        ({"pods": "1"}, 1, True),
        ({"pods": "2"}, 1, False),
        ({"requests.memory": "1536Mi"}, 1, True),
        ({"pods": "1"}, 8, False),
        ({"requests.memory": "512Mi"}, 8, True),
    ],
)
def test_a_pod_holds_its_node_while_its_quota_would_refuse_its_replacement(hard, replicas, is_held):
    status = {"used": {"pods": "1", "requests.memory": "1Gi"}}
    quota = {"kind": "ResourceQuota", "metadata": {"name": "team", "namespace": "shop"}, "spec": {"hard": hard}}
    state = state_of([*NODES, deployment("web", replicas), *web(replicas), quota | {"status": status}], kinds=[QUOTAS])

    planned = plan_tide(Cluster(name="east", context="east", pools=(pool(),)), state, stack=STACK, now=NOW)["general"]

    assert ("the ResourceQuota shop/team has no room" in held(planned).get("x", "")) == is_held


@pytest.mark.parametrize(
    ("priority", "rails", "is_held"), [(0, {}, True), (2_000_000_000, {}, False), (0, {"evictable": [{}]}, False)]
)
def test_a_service_that_tolerates_every_taint_is_not_left_to_be_preempted(priority, rails, is_held):
    gateway = pod("gateway-1", "x", side=None, tolerations=[{"operator": "Exists"}], priority=priority)

    assert ("batch work can preempt it" in (hold(gateway, **rails) or "")) == is_held


def test_a_tainted_pool_keeps_its_online_nodes_while_its_services_are_scaled_to_zero():
    nodes = [node(f"g{number}", "online") for number in range(4)]
    for each in nodes:
        each["spec"]["taints"] = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]

    assert len(plan(nodes, min_online_nodes=3).moves) == 1


def with_claim(on, *, modes=("ReadWriteOnce",), **source):
    """Two replicas mount one claim. The first is on x."""
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    spec = {"volumeName": "disk", "accessModes": list(modes)}
    return [
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "data", "namespace": "shop"}, "spec": spec},
        {"kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": source},
        stateful("db-0", "x", volumes=volumes),
        stateful("db-1", on, volumes=volumes),
    ]


def test_a_claim_on_a_host_path_holds_its_node():
    assert "hostPath volume would not follow it" in hold(*with_claim("keep", hostPath={"path": "/data"}))
    assert hold(*with_claim("keep")) is None


def test_pods_that_share_a_claim_which_one_node_can_attach_hold_that_node():
    assert "shares the claim data with another pod" in hold(*with_claim("x"))
    assert hold(*with_claim("x", modes=["ReadWriteMany"])) is None
