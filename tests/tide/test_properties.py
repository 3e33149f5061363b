"""Safety and stability over random fleets. SLACKWATER_FLEETS=3000 asks for more of them."""

import math
import os
from collections import Counter
from functools import cache
from random import Random

import msgspec
import pytest

from slackwater.kube.pods import SAFE_TO_EVICT
from slackwater.tide.model.plan import is_reclaim, serves_demand
from slackwater.tide.model.roles import POOL_LABEL
from slackwater.tide.reclaim_only import plan_reclaims
from testkit.objects import KEYS, node, pod
from testkit.tide import STACK, applied, held, plan, plan_all, pool
from tests.support.offline import marked
from tests.tide.random_fleets import in_service, name, objections, random_fleet

# In two pools, 837 swaps a node of the online reserve one plan late, and 962 postpones a loan to make room.
SEEDS = sorted({*range(int(os.environ.get("SLACKWATER_FLEETS", 120))), 837, 962})

pytestmark = pytest.mark.parametrize("seed", SEEDS, scope="module")


@cache
def planned_fleet(seed):
    items, settings, protected = random_fleet(seed)
    return items, settings, protected, plan(items, **settings)


def is_settled(first, second):
    """Whether the second plan moves nothing, but for the exceptions that docs/tide.md lists under Stability."""
    made_room = any(step.makes_room for each in first for step in each.goal.pending)

    def is_excepted(move, before):
        is_postponed = "to make room" in held(before).get(move.node, "")
        is_swap = {move.from_role, move.to_role} == {"online", "reserve-online"} and not move.evicts
        return (
            (made_room and move.to_role == "online") or is_postponed or (is_swap and any(map(is_reclaim, before.moves)))
        )

    pairs = zip(first, second, strict=True)
    return all(is_excepted(move, before) for before, after in pairs for move in after.moves)


def test_no_pod_is_put_where_it_does_not_fit_or_left_under_a_taint(seed):
    items, _, _, planned = planned_fleet(seed)
    after = applied(items, planned)
    nodes = {name(each): each for each in after if each["kind"] == "Node"}
    pods = [each for each in after if each["kind"] == "Pod" and "nodeName" in each["spec"]]
    places = {place for move in planned.moves for place in move.evicts.values() if place}

    assert [found for each in pods if (found := objections(each, nodes[each["spec"]["nodeName"]], pods))] == []
    assert all(in_service(nodes[place]) and planned.nodes[place] != "offline" for place in places)


def test_only_offline_pods_are_evicted_with_no_place(seed):
    items, _, _, planned = planned_fleet(seed)
    offline = {f"shop/{name(each)}" for each in items if "offline" in each["metadata"].get("labels", {}).values()}

    assert {pod for move in planned.moves for pod, place in move.evicts.items() if not place} <= offline


def test_reserves_and_min_online_nodes_are_kept(seed):
    _, settings, _, planned = planned_fleet(seed)
    roles, size = Counter(planned.nodes.values()), len(planned.nodes)
    online = math.ceil(size / 5) if settings["online"] == "20%" else settings["online"]
    offline = size // 5 if settings["offline"] == "20%" else settings["offline"]
    is_lending = any(move.to_role == "offline" and move.from_role != "reserve-offline" for move in planned.moves)

    assert roles["reserve-online"] == online
    assert roles["reserve-offline"] == offline or any("reserve.offline" in each for each in planned.warnings)
    assert roles["online"] >= settings["min_online_nodes"] or not is_lending


def test_a_protected_pods_node_is_never_lent_and_every_online_tide_node_has_a_reason(seed):
    items, _, protected, planned = planned_fleet(seed)
    kept = {
        f"shop/{name(each)}" for each in items if each["metadata"].get("annotations", {}).get(SAFE_TO_EVICT) == "false"
    }

    assert all(
        move.to_role.serves_online and kept.isdisjoint(move.evicts) for move in planned.moves if move.node in protected
    )
    reasons = held(planned) | {move.node: move.reason for move in planned.moves if serves_demand(move)}
    assert all(reasons[node] for node, role in planned.nodes.items() if role == "online")
    assert not any(move.node in held(planned) for move in planned.moves if is_reclaim(move))
    assert all(move.reason for move in planned.moves)


def test_the_order_of_the_input_does_not_matter(seed):
    items, settings, _, planned = planned_fleet(seed)
    shuffled = Random(seed).sample(items, len(items))

    assert msgspec.json.encode(plan(shuffled, **settings)) == msgspec.json.encode(planned)


def test_the_plan_after_an_applied_one_moves_nothing(seed):
    items, settings, _, planned = planned_fleet(seed)

    assert is_settled([planned], [plan(applied(items, planned), **settings)])


def test_a_reclaim_only_plan_alone_leaves_no_pod_waiting_for_a_node_that_is_lent_or_edited(seed):
    items, settings, _ = random_fleet(seed)
    chance, nodes = Random(seed), [each for each in items if each["kind"] == "Node"]
    for each in chance.sample(nodes, len(nodes) // 2):
        if each["metadata"]["labels"].get(KEYS.online_label.key) == "online":
            del marked(each, stack=STACK)["metadata"]["labels"][KEYS.online_label.key]
    # Larger than any node but the one that is yet to join, as well as smaller.
    items += [node("new", cpu=64), *(pod(f"late-{cpu}", cpu=cpu) for cpu in (chance.choice([7, 15, 31]), 40))]

    reclaims = plan_all(items, pool(**settings), planner=plan_reclaims)["general"]

    after = applied(items, reclaims)
    pods = [each for each in after if each["kind"] == "Pod"]
    late = next(each for each in pods if name(each).startswith("late"))
    nodes = [each for each in after if each["kind"] == "Node" and in_service(each)]
    lent = [each for each in nodes if reclaims.nodes.get(name(each)) == "offline"]
    is_served = any(not objections(late, each, pods) for each in nodes)
    daemons = [each for each in pods if name(each).startswith("log")]
    meant = [each for each in nodes if reclaims.nodes.get(name(each)) in ("online", "reserve-online")]
    assert is_served or all("over-filled" in objections(late, each, daemons) for each in lent)
    assert is_served or all("over-filled" in objections(late, each, pods) for each in meant)
    assert "new" not in reclaims.nodes
    assert not reclaims.goal.drains
    assert not plan_all(after, pool(**settings), planner=plan_reclaims)["general"].goal.pending


def test_the_plan_after_an_applied_one_moves_nothing_in_two_pools_that_share_their_pods(seed):
    items, settings, _ = random_fleet(seed)
    for labels in [each["metadata"]["labels"] for each in items if each["kind"] == "Node"][::2]:
        labels |= {key: "second" for key in ("pool", POOL_LABEL) if key in labels}
    pools = pool(**settings), pool("second", **settings)
    first = plan_all(items, *pools).values()

    assert is_settled(first, plan_all(applied(items, *first), *pools).values())
