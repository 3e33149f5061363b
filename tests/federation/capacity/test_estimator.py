import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.federation.placement.weights import GPU
from slackwater.plan import planner
from testkit.manifests import manifest, placed, workload
from testkit.objects import HOSTNAME, NOW, ZONE, node, pod, pod_affinity, spread
from testkit.tide import pool
from tests.federation.world import World, nodes

TWO_CORES = {"cpu": "2"}


def test_many_nodes_with_one_free_core_hold_no_two_core_pod():
    plan = World(east=nodes(200, cpu=1), west=nodes(cpu=20)).declare(10, requests=TWO_CORES).web()
    assert plan.weights["east"] > 900
    assert (plan.replicas, plan.warnings) == ({"west": 10}, ())


def test_each_member_is_capped_at_what_it_holds_beside_the_pods_that_it_has():
    east = [*nodes(2, cpu=5), pod("api-1", "n0", side=None, cpu=2)]
    plan = World(east=east, west=nodes()).declare(10, placed(east=1, west=1), requests=TWO_CORES).web()
    assert (plan.replicas, plan.reasoning.room) == ({"east": 3, "west": 7}, {"east": 3})


def test_what_no_member_can_hold_waits_by_weight_and_the_plan_says_so():
    plan = World(east=nodes(cpu=2), west=nodes(cpu=10)).declare(14, placed(east=3, west=1), requests=TWO_CORES).web()
    assert (plan.replicas, plan.errors) == ({"east": 1 + 6, "west": 5 + 2}, ())
    assert plan.warnings[0] == "east has room for 1 of its 7 replicas; the other 6 will wait there"


def test_without_room_anywhere_minimums_are_still_no_head_start():
    rules = placed(east={"weight": 2, "minReplicas": 2}, west={"weight": 3, "minReplicas": 4})
    assert World(east=[], west=[]).declare(10, rules).web().replicas == {"east": 4, "west": 6}


def test_the_workloads_own_pods_are_room_that_it_holds():
    own = [pod(f"web-{index}", "n0", side=None, cpu=2) for index in range(5)]
    world = World(east=[*nodes(cpu=10), *own], west=nodes()).declare(10, placed(east=1, west=1), requests=TWO_CORES)
    assert world.web().replicas == {"east": 5, "west": 5}


@pytest.mark.parametrize(
    ("spec", "held"),
    [
        ({"nodeSelector": {"disk": "ssd"}}, 0),
        ({"affinity": pod_affinity("web", anti=True)}, 2),
        ({"affinity": pod_affinity("web", anti=True, namespaces=["shop"])}, 2),
        ({"affinity": pod_affinity("web", "no-such-label", anti=True)}, 5),
        ({"containers": [{"name": "main", "ports": [{"containerPort": 80, "hostPort": 80}]}]}, 2),
    ],
)
def test_room_obeys_the_schedulers_other_rules(spec, held):
    world = World(east=nodes(2), west=nodes(10, labels={"disk": "ssd"})).declare(10, placed(east=1, west=1), **spec)
    assert world.web().replicas.get("east", 0) == held


@pytest.mark.parametrize("term", [{}, {"namespaces": ["shop"]}], ids=["counted", "simulated"])
def test_one_replica_for_each_zone_counts_the_zones_that_have_one(term):
    east = [*nodes(2, zone="a"), *nodes(2, zone="b", prefix="b"), pod("web-1", "n0", side=None)]
    west = [each for zone in "cdefg" for each in nodes(zone=zone, prefix=zone)]
    world = World(east=east, west=west)
    world.declare(6, placed(east=1, west=1), affinity=pod_affinity("web", ZONE, anti=True, **term))
    assert world.web().replicas == {"east": 2, "west": 4}


_MEMBER = st.lists(
    st.tuples(
        st.sampled_from(["a", "b", "c", None]), st.integers(1, 9), st.integers(0, 2), st.booleans(), st.booleans()
    ),
    max_size=6,
)


@settings(max_examples=150)
@given(_MEMBER, _MEMBER, st.integers(0, 3), st.sampled_from([None, 1, 3]), st.sampled_from([ZONE, HOSTNAME]))
def test_counting_room_by_domain_agrees_with_simulating_the_scheduler(east, west, skew, min_domains, key):
    def member(rows):
        for index, (zone, cpu, own, selected, cordoned) in enumerate(rows):
            made = node(f"n{index}", cpu=cpu, zone=zone, labels={"disk": "ssd"} if selected else {}, cordoned=cordoned)
            made["metadata"]["labels"] = {name: value for name, value in made["metadata"]["labels"].items() if value}
            yield made
            yield from (pod(f"web-{index}x{each}", f"n{index}", side=None) for each in range(own))

    def room(**selector):
        """An expression that changes nothing still makes the rule an uncommon one."""
        labels = {"labelSelector": {"matchLabels": {"app": "web"}, **selector}}
        rule = (
            {"topologySpreadConstraints": spread("web", key, maxSkew=skew, minDomains=min_domains, **labels)}
            if skew
            else {"affinity": pod_affinity("web", key, anti=True, **labels)}
        )
        world = World(east=list(member(east)), west=list(member(west)))
        world.declare(200, placed(east=1, west=1), requests=TWO_CORES, nodeSelector={"disk": "ssd"}, **rule)
        return world.web().reasoning.room

    assert room() == room(matchExpressions=[{"key": "app", "operator": "Exists"}])


def test_a_tainted_node_is_room_for_a_pod_that_tolerates_it():
    east = nodes(resources={GPU: "4"}, taints=[{"key": GPU, "effect": "NoSchedule"}])
    world = World(east=east, west=nodes(resources={GPU: "1"}))
    world.declare(5, requests={GPU: "1"}, tolerations=[{"key": GPU, "operator": "Exists"}])
    assert world.web().replicas == {"east": 4, "west": 1}


@pytest.mark.parametrize(
    ("side", "role", "lent", "held"),
    [
        pytest.param("online", "offline", ["n1"], 4, id="an online pod can reclaim a lent node from its offline work"),
        pytest.param(None, "offline", ["n1"], 4, id="so can a plain pod"),
        pytest.param("offline", "offline", ["n1"], 1, id="an offline pod shares it"),
        pytest.param("offline", "offline", [], 0, id="unless this plan reclaims it"),
        pytest.param("offline", "online", ["n1"], 1, id="a node that this plan lends"),
        pytest.param("online", "reserve-offline", [], 0, id="the offline reserve is never reclaimed"),
    ],
)
def test_tide_nodes_are_room_by_the_role_that_they_will_have(side, role, lent, held):
    template = pod("web-1", side=side)
    world = World(
        east=[node("n1", role), pod("batch-1", "n1", side="offline", cpu=6)],
        west=nodes(labels=template["spec"].get("nodeSelector")),
    )
    world.settings["east"] = {
        "pools": (pool(offline=int(role == "reserve-offline"), min_online_nodes=0 if lent else 1),)
    }
    spec = {key: value for key, value in template["spec"].items() if key != "containers"}
    world.declare(10, placed(east=1, west=1), requests=TWO_CORES, labels=template["metadata"]["labels"], **spec)
    assert planner.plan(*world.inputs(), NOW).workloads["shop/web"].replicas.get("east", 0) == held


def test_the_pods_that_a_loan_evicts_still_take_room():
    busy = [pod("api-1", "n1", cpu=4), pod("api-2", "n2", cpu=4)]
    world = World(east=[node("n1", "online"), node("n2", "online"), *busy], west=nodes())
    world.settings["east"] = {"pools": (pool(),)}
    world.declare(20, placed(east=1, west=1), requests=TWO_CORES)

    planned = planner.plan(*world.inputs(), NOW)

    assert len(planned.clusters["east"].pools["general"].moves) == 1
    assert planned.workloads["shop/web"].replicas == {"east": 4, "west": 16}


def test_scaling_down_first_removes_replicas_that_have_no_room():
    world = World().declare(10, placed(east=1, west=1))
    world.apply()
    world.objects["west"] = []
    assert world.declare(6, placed(east=1, west=1)).web().replicas == {"east": 5, "west": 1}


def summed(plan):
    return {name: sum(each.replicas.get(name, 0) for each in plan.workloads.values()) for name in plan.members}


@pytest.mark.parametrize("rules", [{}, placed(east=100, west=1)])
def test_each_workload_is_placed_against_what_the_others_took(rules):
    world = World(east=nodes(cpu=10), west=nodes(cpu=5))
    world.documents = [each for n in range(15) for each in workload(f"w{n}", 1, requests={"cpu": "1"}, rules=rules)]
    plan = world.plan()
    assert summed(plan) == {"east": 10, "west": 5}
    assert not any(each.warnings for each in plan.workloads.values())


def test_small_workloads_spread_by_weight_long_before_a_member_is_full():
    world = World(east=nodes(cpu=41), west=nodes(cpu=40))
    world.documents = [each for n in range(10) for each in workload(f"w{n}", 1, requests={"cpu": "1"})]
    assert min(summed(world.plan()).values()) >= 4


def test_replicas_whose_pods_do_not_exist_yet_keep_their_room():
    world = World(east=nodes(cpu=10), west=nodes(cpu=10)).declare(5, placed(east=1), requests=TWO_CORES)
    world.apply()
    world.documents += workload("api", 4, requests=TWO_CORES, rules=placed(east=100, west=1))
    assert world.plan().workloads["shop/api"].replicas == {"west": 4}


def quota(hard, used=None, **spec):
    return manifest("ResourceQuota", "team", spec={"hard": hard, **spec}, status={"used": used or {}})


def of_class(operator, *values):
    return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("limit", "held"),
    [
        (quota({"requests.cpu": "5"}), 2),
        (quota({"cpu": "8"}, {"cpu": "5500m"}), 1),
        (quota({"limits.cpu": "6"}), 3),
        (quota({"limits.memory": "4Gi"}), 4),
        (quota({"pods": "4"}, {"pods": "9"}), 0),
        (quota({"count/pods": "3"}), 3),
        (quota({"services": "0", f"requests.{GPU}": "0"}), 5),
        (quota({"pods": "1"}, scopes=["BestEffort"]), 5),
        (quota({"pods": "1"}, scopes=["NotBestEffort", "NotTerminating"]), 1),
        (quota({"pods": "1"}, scopeSelector=of_class("In", "batch")), 1),
        (quota({"pods": "1"}, scopeSelector=of_class("NotIn", "batch")), 5),
    ],
)
def test_a_member_gets_no_more_than_the_namespaces_quota_admits(limit, held):
    world = World(east=[*nodes(), limit], west=nodes())
    world.declare(10, placed(east=1, west=1), requests={"cpu": "2", "memory": "1Gi"}, priorityClassName="batch")
    assert world.web().replicas.get("east", 0) == held


def test_a_quota_is_shared_by_the_namespaces_workloads_and_counts_before_it_is_applied():
    world = World().declare(4, placed(east=100, west=1))
    world.documents += workload("api", 4, rules=placed(east=100, west=1))
    world.documents += [manifest("ResourceQuota", "team", policy="web", spec={"hard": {"pods": 5}})]
    assert summed(world.plan()) == {"east": 5, "west": 3}


def test_a_workloads_own_pods_are_within_its_quota():
    own = [pod(f"web-{index}", "n0", side=None) for index in range(3)]
    world = World(east=[*nodes(), *own, quota({"pods": "4"}, {"pods": "3"})], west=nodes())
    assert world.declare(10, placed(east=1, west=1)).web().replicas == {"east": 4, "west": 6}


@pytest.mark.parametrize(("field", "held"), [("mismatchLabelKeys", 5), ("matchLabelKeys", 1)])
def test_label_keys_are_merged_into_an_affinity_term_as_the_api_server_does(field, held):
    term = {"labelSelector": {"matchExpressions": [{"key": "tenant", "operator": "Exists"}]}, field: ["tenant"]}
    world = World(east=nodes(), west=nodes(10))
    world.declare(10, placed(east=1, west=1), labels={"tenant": "t1"}, affinity=pod_affinity("web", anti=True, **term))
    assert world.web().replicas["east"] == held


def test_a_template_that_names_a_node_goes_to_the_member_that_has_it():
    assert World(east=nodes(), west=nodes(prefix="w")).declare(4, nodeName="w0").web().replicas == {"west": 4}


@pytest.mark.parametrize(
    "options", [{"cpu": 1000}, {"cpu": 90, "nodeSelector": {"disk": "tape"}}, {"cpu": 90, "schedulingGates": [{}]}]
)
def test_a_pod_that_can_never_run_takes_nothing_from_a_members_weight(options):
    plan = World(east=[*nodes(), pod("huge-1", side=None, **options)], west=nodes()).declare(10).web()
    assert plan.replicas == {"east": 5, "west": 5}
