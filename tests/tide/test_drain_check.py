"""What a drain asks of live state."""

from msgspec.structs import replace

from slackwater.report.messages import field_name
from slackwater.tide.drain_check import recheck, room_needed
from slackwater.tide.model.marks import FENCE
from testkit.objects import NOW, anchor, budget, node, pod, state_of
from testkit.tide import STACK, moves, plan, pool

FENCED = [{"key": FENCE, "value": "true", "effect": "NoSchedule"}]
PODS = [pod("web-1", "n1", cpu=2), pod("db-1", "n2", cpu=4)]


def fleet(taints=()):
    return [node("n0", "reserve-online"), node("n1", "online", taints=taints), node("n2", "online", taints=taints)]


def rechecked(*items, started=False):
    goal = plan([*fleet(), *PODS], online=1).goal
    return recheck(state_of(items), goal, ["n1", "n2"], now=NOW, started=started)


def test_an_unchanged_cluster_gives_the_plans_evictions_hardest_first():
    result = rechecked(*fleet(FENCED), *PODS)

    assert not result.held
    assert [(each.pod.name, each.node, each.place) for each in result.evictions] == [
        ("db-1", "n2", "n0"),
        ("web-1", "n1", "n0"),
    ]


def test_a_protected_pod_that_has_landed_saves_its_node_alone():
    result = rechecked(*fleet(FENCED), *PODS, pod("bare", "n1", owner=None))

    assert list(result.held) == ["n1"]
    assert [each.node for each in result.evictions] == ["n2"]


def test_a_node_that_is_gone_is_given_up():
    assert "gone" in rechecked(*fleet(FENCED)[:2], PODS[0]).held["n2"]


def test_a_replacement_that_is_not_yet_bound_keeps_its_room():
    result = rechecked(*fleet(FENCED), *PODS, pod("api-1", cpu=3), started=True)

    assert len(result.held) == 1


def test_a_budget_that_the_drain_has_closed_holds_nothing():
    items = [*fleet(FENCED), *PODS, budget("web", allowed=0)]

    assert list(rechecked(*items).held) == ["n1"]
    assert not rechecked(*items, started=True).held


def test_a_drain_that_shares_a_workload_keeps_the_guard_rails_until_its_own_first_move():
    goal = plan([*fleet(), *PODS], online=1).goal
    stricter = replace(goal, pool=pool(online=1, min_online_nodes=2))
    state = state_of([*fleet(FENCED), *PODS, budget("web", allowed=0)])

    assert not recheck(state, goal, ["n1", "n2"], now=NOW, is_shared=True).held
    assert len(recheck(state, stricter, ["n1", "n2"], now=NOW, is_shared=True).held) == 2


def test_only_a_pod_that_needs_the_fenced_room_ends_a_drain():
    def needed(*waiting):
        return room_needed(state_of([*fleet(FENCED), *waiting]), [pool(online=1)], ["n1", "n2"], stack=STACK, now=NOW)

    assert "shop/web-" in needed(pod("web-1", cpu=6), pod("web-2", cpu=6))
    assert needed(pod("web-1", cpu=6)) is None
    assert needed(pod("huge-1", cpu=64)) is None


def test_a_node_that_cannot_join_until_the_drain_ends_is_no_room_for_a_waiting_pod():
    state = state_of([*fleet(FENCED), node("new"), pod("web-1", "n0", cpu=6), pod("web-2", cpu=6)])

    assert "shop/web-2" in room_needed(state, [pool(online=1)], ["n1", "n2"], stack=STACK, now=NOW)


def test_a_fence_that_a_killed_run_left_is_finished_or_taken_off():
    planned = plan([*fleet(FENCED), *PODS, pod("bare", "n1", owner=None), anchor("n0")], online=1)

    assert moves(planned) == {"n2": "offline"}
    assert {change.name for change in planned.changes if field_name(change.target, change.key) == f"taint {FENCE}"} == {
        "n1",
        "n2",
    }
