"""Nodes that leave a pool, pools that leave git, and pools that Katalyst's controller runs."""

import pytest
from msgspec.structs import replace

from slackwater.declaration.pools import TIDE
from slackwater.report.messages import describe_refusal
from slackwater.tide.model.ownership import FINALIZER
from slackwater.tide.planner import plan_tide
from slackwater.tide.reclaim_only import plan_reclaims
from testkit.objects import NOW, node, pod
from testkit.tide import applied, moves, plan, plan_all, pool

FOREIGN = {"key": "example.com/maintenance", "value": "soon", "effect": "PreferNoSchedule"}


def ours(item):
    return {key: value for key, value in item["metadata"]["labels"].items() if key.startswith(TIDE)}


@pytest.fixture
def running():
    nodes = [node("n1"), node("n2", taints=[FOREIGN])]
    return applied(nodes, plan(nodes, min_online_nodes=1))


def test_a_node_that_stops_matching_the_selector_is_released(running):
    del running[1]["metadata"]["labels"]["pool"]
    planned = plan([*running, pod("job-1", "n2", side="offline")], min_online_nodes=1)
    released = applied(running, planned)[1]

    assert [(move.node, move.from_role, move.to_role, move.evicts) for move in planned.moves] == [
        ("n2", "offline", None, {})
    ]
    assert (ours(released), released["spec"]["taints"], released["metadata"]["annotations"]) == ({}, [FOREIGN], {})


def test_removing_a_pool_takes_off_everything_that_it_put_on(running):
    planned = plan_all(running)["general"]
    after = applied(running, planned)

    assert moves(planned) == {"n1": None, "n2": None}
    assert [(ours(each), each["spec"]["taints"]) for each in after] == [({}, []), ({}, [FOREIGN])]
    assert not plan_all(after)


def test_removing_a_pool_leaves_its_nodes_online_while_a_pod_selects_the_node_type(running):
    planned = plan_all([*running, pod("web-1", "n1")])["general"]

    assert [ours(each) for each in applied(running, planned)] == [{f"{TIDE}node-type": "online"}] * 2
    assert not any(move.evicts for move in planned.moves)


def test_a_pool_that_this_stack_never_applied_is_left_alone():
    assert not plan_all([node("n1", "offline")])


def live_pool(name, *finalizers):
    return {"kind": "TideNodePool", "metadata": {"name": name, "finalizers": finalizers}}


def pool_applied_by(stack):
    live = live_pool("general")
    live["metadata"]["annotations"] = {"slackwater.dev/pool": f'{{"stack": "{stack}", "digest": "", "created": true}}'}
    return live


def test_a_pool_that_another_stack_has_applied_is_refused():
    refused = plan([node("n1"), pool_applied_by("other")])

    assert "belongs to the stack 'other'" in describe_refusal(refused.refusal)
    assert not refused.goal.pending
    assert moves(plan([node("n1"), pool_applied_by("test")])) == {"n1": "offline"}


def test_a_stack_reclaims_its_nodes_whichever_stack_applied_the_pool_last():
    nodes = applied([node("n1")], plan([node("n1")]))

    assert moves(plan([*nodes, pod("web-1"), pool_applied_by("other")])) == {"n1": "online"}


def controller(*args):
    container = {"name": "katalyst-controller", "args": args}
    return pod("katalyst-1", "n1", side=None, containers=[container])


LEASE = {
    "kind": "Lease",
    "metadata": {"name": "katalyst-controller", "namespace": "kube-system"},
    "spec": {"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": NOW.isoformat()},
}


@pytest.mark.parametrize(
    "sign",
    [
        live_pool("general", FINALIZER),
        live_pool("other", FINALIZER),
        controller(),
        controller("--controllers=*"),
        LEASE,
    ],
)
def test_a_pool_that_katalysts_controller_runs_or_would_claim_is_refused(sign):
    planned = plan([node("n1", "online"), node("n2", "online"), sign])

    assert "--controllers=*,-tide" in describe_refusal(planned.refusal)
    assert not planned.moves
    assert not planned.goal.pending


@pytest.mark.parametrize("signs", [[controller("--controllers=*,-tide"), LEASE], [live_pool("general"), LEASE]])
def test_a_pool_is_taken_once_katalysts_tide_controller_is_off(signs):
    assert plan([node("n1", "online"), node("n2", "online"), *signs]).moves


@pytest.mark.parametrize(
    ("flag", "remedy"),
    [
        ("tide", "scale katalyst-controller to 0"),
        ("vpa,tide,kcc", "--controllers=vpa,kcc,"),
        ("*,-vpa", "--controllers=*,-vpa,-tide,"),
    ],
)
def test_the_hand_over_starts_no_controller_that_was_off(flag, remedy):
    assert remedy in describe_refusal(plan([node("n1", "online"), controller(f"--controllers={flag}")]).refusal)


def test_a_selector_that_matches_nothing_releases_nothing_and_reclaims_go_on(running):
    typo = replace(pool(min_online_nodes=1), node_selector={"pool": "genral"})

    quiet = plan_all(running, typo)["general"]
    busy = plan_all([*running, pod("web-1", "n1", cpu=8), pod("web-2", cpu=8)], typo)["general"]

    assert "(pool=genral) matches no node" in quiet.error
    assert (quiet.nodes, quiet.goal.pending) == ({"n1": "online", "n2": "offline"}, ())
    assert moves(busy) == {"n2": "online"}
    assert plan_all([node("n1")], typo)["general"].error is None


@pytest.mark.parametrize("planner", [plan_tide, plan_reclaims])
def test_a_renamed_pool_keeps_its_nodes_roles(running, planner):
    renamed = replace(pool(min_online_nodes=1), name="main")

    plans = plan_all(running, renamed, planner=planner)

    assert plans["main"].nodes == {"n1": "online", "n2": "offline"}
    assert not any(each.moves for each in plans.values())


def test_a_renamed_pool_relabels_its_nodes_once_and_releases_those_that_it_does_not_select(running):
    running[1]["metadata"]["labels"]["kept"] = "yes"
    renamed = replace(pool(min_online_nodes=0), name="main", node_selector={"kept": "yes"})

    plans = plan_all(running, renamed)
    after = applied(running, *plans.values())

    assert (moves(plans["general"]), moves(plans["main"])) == ({"n1": None}, {})
    assert (ours(after[1])[f"{TIDE}node-pool"], after[1]["spec"]["taints"]) == ("main", running[1]["spec"]["taints"])
    assert {name: each.goal.pending for name, each in plan_all(after, renamed).items()} == {"main": ()}
