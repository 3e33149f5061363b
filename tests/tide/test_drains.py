"""Plans of a cluster in which an earlier run has surged web-1 off the node x, and web-3 is starting."""

from datetime import timedelta
from functools import partial

import pytest
from msgspec.structs import replace

from slackwater.declaration.model import Cluster
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.tide.drain_check import room_needed
from slackwater.tide.model.marks import FENCE, FENCE_TAINT, MARK, Failure, Fence, Moved, NodeRoleMark
from slackwater.tide.model.plan import Action
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim_only import plan_reclaims
from slackwater.tide.state.index import ClusterIndex
from testkit.objects import NOW, anchor, deployed, deployment, node, pod, refused, state_of, surged, unready
from testkit.tide import STACK, applied, held, plan, plan_all, pool
from tests.support.offline import marked

WEB = "Deployment shop/web"
MINUTE = timedelta(minutes=1)


def fenced(name, to_role=Role.OFFLINE, *, until=NOW + MINUTE, moved=True):
    records = {WEB: Moved(replicas=2, deadline=NOW + MINUTE, failures=1)} if moved else {}
    fence = Fence(stack=STACK, pool="general", to_role=to_role, since=NOW - MINUTE, until=until, moved=records)
    item = marked(node(name, "online"), stack=STACK)
    item["metadata"]["annotations"][FENCE] = fence.encode()
    item["spec"]["taints"] = [{"key": FENCE_TAINT.key, "value": "true", "effect": "NoSchedule"}]
    return item


def draining(x=None, *, replicas=2):
    pods = [
        surged(deployed("web-1", "x")),
        deployed("web-2", "x"),
        unready(deployed("web-3", "keep")),
    ]
    keep = marked(node("keep", "online"), stack=STACK)
    return [keep, anchor("keep"), x or fenced("x"), deployment("web", replicas), *pods]


def steps(planned):
    return {step.node: step for step in planned.goal.pending}


def reclaim_only(items):
    """As the watcher plans it, from its index."""
    state, index = state_of(items), ClusterIndex()
    for item in state.pods:
        index.update(item.key, None, item)
    partial = index.state({kind: objects for kind, objects in state.objects.items() if kind is not PODS})
    cluster = Cluster(name="east", context="east", pools=(pool(),))
    return plan_reclaims(cluster, partial, stack=STACK, now=NOW, index=index)["general"]


def test_the_next_plan_carries_the_drain_on_and_begins_no_other():
    others = [fenced("later", Role.ONLINE, moved=False), node("new", "online"), pod("a-1", "new"), pod("a-2", "new")]
    planned = plan([*draining(), *others])
    drain = steps(planned)["x"]

    assert (drain.action, drain.reattach) == (Action.DRAIN, False)
    assert set(drain.victims) == {"shop/web-1", "shop/web-2"}
    assert steps(planned)["later"].next_loan
    assert "a drain to finish first" in held(planned)["new"]


@pytest.mark.parametrize("rails", [{"min_online_nodes": 2}, {"max_drains_per_run": 0}, {"headroom": "100%"}])
def test_a_drain_that_is_no_longer_wanted_is_undone_and_counts_as_a_failure(rails):
    items = [*draining(), pod("api-1", "keep", cpu=5)]
    planned = plan(items, **rails)
    mark = NodeRoleMark.read(state_of(applied(items, planned)).by_key(NODES)["x"])

    assert (steps(planned)["x"].action, steps(planned)["x"].reattach) == (Action.WRITE, True)
    assert (mark.role, mark.online_since, mark.failures) == (Role.ONLINE, NOW, {WEB: Failure(count=2, at=NOW)})


def test_a_finished_loan_ends_the_run_of_failures():
    after = state_of(applied(draining(), plan(draining()))).by_key(NODES)["x"]

    assert NodeRoleMark.read(after).failures == {WEB: Failure(count=0, at=NOW)}


def test_the_watcher_leaves_a_drain_that_can_go_on():
    assert not reclaim_only(draining()).goal.pending


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (draining(replicas=0), "scaled to 0"),
        ([*draining(), unready(deployed("web-4", "keep", revision="new"))], "being rolled out"),
        (draining(fenced("x", until=NOW - MINUTE)), "no run has finished"),
        (draining(marked(node("x", "online"), stack=STACK)), "its drain has ended"),
        ([*draining(), refused("big-1", seconds=1, cpu=7.5)], "online pods need room"),
    ],
)
def test_the_watcher_ends_one_that_cannot_with_no_full_run(items, cause):
    (step,) = reclaim_only(items).goal.pending

    assert (step.node, step.action, step.reattach) == ("x", Action.UNFENCE, True)
    assert cause in step.reason


def test_a_pod_that_the_first_format_detached_goes_back():
    old = deployed("web-1", "x")
    old["metadata"]["labels"]["slackwater.dev/detached"] = old["metadata"]["labels"].pop("pod-template-hash")
    old["metadata"]["ownerReferences"][0]["controller"] = False
    items = [node("keep", "online"), anchor("keep"), fenced("x", moved=False), deployment("web", 1), old]

    step = steps(plan(items))["x"]

    assert (step.action, step.reattach) == (Action.WRITE, True)


@pytest.mark.parametrize(
    ("count", "minutes", "is_held"), [(1, 19, True), (1, 21, False), (3, 79, True), (3, 81, False)]
)
def test_each_failure_doubles_the_wait_of_the_workload_on_every_node(count, minutes, is_held):
    keep = marked(node("keep", "online"), stack=STACK)
    mark = NodeRoleMark.read(state_of([keep]).nodes[0])
    failures = {WEB: Failure(count=count, at=NOW - minutes * MINUTE)}
    keep["metadata"]["annotations"][MARK] = replace(mark, failures=failures).encode()
    pods = [deployed("web-1", "x"), deployed("web-2", "keep")]

    planned = plan([keep, anchor("keep"), node("x", "online"), deployment("web", 2), *pods], cooldown=600)

    assert ("the next try is in" in held(planned).get("x", "")) == is_held
    assert planned.failing == {WEB: count}


def test_a_pod_that_waits_for_another_pool_ends_no_drain():
    other = [node("v1", "online", pool="other"), pod("api-1", "v1", cpu=8), node("v2", "offline", pool="other")]
    waiting = refused("api-2", seconds=1, cpu=4, nodeSelector={"pool": "other"})
    items = [*draining(), *other, waiting]

    plans = plan_all(items, pool(), pool("other"), planner=plan_reclaims)

    assert (list(steps(plans["other"])), plans["general"].goal.pending) == (["v2"], ())
    assert not room_needed(state_of(items), [pool(), pool("other")], ["x"], stack=STACK, now=NOW)


def test_the_watcher_records_the_failure_on_a_node_that_had_no_mark_yet():
    first = fenced("x")
    del first["metadata"]["annotations"][MARK]
    items = draining(first, replicas=0)

    after = state_of(applied(items, reclaim_only(items))).by_key(NODES)["x"]

    assert NodeRoleMark.read(after).failures[WEB].count == 2


@pytest.mark.parametrize("planner", [plan, reclaim_only])
@pytest.mark.parametrize(("left", "has_failed"), [(MINUTE, False), (-MINUTE, True)])
def test_a_surge_that_makes_room_fails_at_its_replacements_deadline(planner, left, has_failed):
    keep, held_by, _, controller, _, *others = draining()
    surge = surged(deployed("web-1", "x"), makes_room_until=NOW + left)
    items = [keep, held_by, marked(node("x", "online"), stack=STACK), controller, surge, *others]

    planned = planner(items)

    mark = NodeRoleMark.read(state_of(applied(items, planned)).by_key(NODES)["x"])
    assert any(step.reattach for step in planned.goal.pending) == has_failed
    assert mark.failures == ({WEB: Failure(count=1, at=NOW)} if has_failed else {})


@pytest.mark.parametrize("is_observed", [False, True])
def test_a_drain_ends_at_once_when_tide_is_only_observed(is_observed):
    planned = plan_all(draining(), pool(), planner=partial(plan_reclaims, is_observed=is_observed))["general"]

    ended = [(step.node, step.action, step.reattach) for step in planned.goal.pending]
    assert ended == ([("x", Action.UNFENCE, True)] if is_observed else [])


def test_a_drain_that_is_given_up_for_a_waiting_pod_keeps_the_room_from_a_backlog():
    queued = refused("job-1", seconds=60, side="offline", nodeSelector={})

    step = steps(plan([*draining(), pod("api-1", "keep", cpu=5), queued, refused("big-1", seconds=1, cpu=4)]))["x"]

    assert (step.action, step.keeps_room, step.admits) == (Action.WRITE, True, ("shop/big-1",))


@pytest.mark.parametrize(("cpu", "is_ended"), [(7.5, True), (1, False), (100, False)])
def test_the_watcher_ends_the_drain_of_a_node_with_no_role_yet_for_a_pod_that_needs_it(cpu, is_ended):
    joiner = node("x")
    joiner["metadata"]["annotations"] = {FENCE: fenced("x")["metadata"]["annotations"][FENCE]}
    joiner["spec"]["taints"] = fenced("x")["spec"]["taints"]

    planned = reclaim_only([*draining(joiner), refused("big-1", seconds=1, cpu=cpu, side=None)])

    assert {name: step.action for name, step in steps(planned).items()} == ({"x": Action.UNFENCE} if is_ended else {})
