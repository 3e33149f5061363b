"""What stays exactly as in Katalyst: roles, labels, taints, reserves and the guide's walk-through."""

from collections import Counter

import pytest

from slackwater.declaration.pools import TIDE, Label, PoolKeys
from slackwater.kube.taints import Taint
from testkit.objects import KEYS, LENT_TAINT, NO_EXECUTE, NO_EXECUTE_TAINT, RECLAIMED_TAINT, daemon, node, pod
from testkit.tide import applied, held, moves, plan

GUIDE = {"online": "10%", "offline": "25%", "min_online_nodes": 1}
CUSTOM = PoolKeys(
    online_label=Label("example.com/serving", "yes"),
    offline_label=Label("example.com/batch", "yes"),
    tide_label=Label("example.com/shared", "yes"),
    evict_online_taint=Taint(key="example.com/lent", value="1", effect="NoExecute"),
    evict_offline_taint=Taint(key="example.com/taken-back", value="1", effect="NoExecute"),
)


def sides(planned):
    online = sum(role.serves_online for role in planned.nodes.values())
    return online, len(planned.nodes) - online


def labels_and_taints(items, name):
    (found,) = (item for item in items if item["metadata"]["name"] == name)
    labels = {key: value for key, value in found["metadata"]["labels"].items() if key.startswith((TIDE, "example"))}
    return {key.removeprefix(TIDE): value for key, value in labels.items()}, found["spec"]["taints"]


def test_the_guides_walk_through_goes_from_2_and_4_to_5_and_1_and_back():
    nodes = [node(f"n{number}") for number in range(6)]
    idle = plan(nodes, **GUIDE)
    nodes = applied(nodes, idle)
    busy = plan([*nodes, *(pod(f"web-{number}", cpu=4) for number in range(30))], **GUIDE)
    nodes = applied(nodes, busy)
    calm = plan(nodes, **GUIDE)

    assert [sides(idle), sides(busy), sides(calm)] == [(2, 4), (5, 1), (2, 4)]
    assert not plan(applied(nodes, calm), **GUIDE).changes


def test_each_role_has_katalysts_labels_and_taint():
    nodes = [node(f"n{number}") for number in range(6)]
    planned = plan(nodes, **GUIDE)
    after = applied(nodes, planned)
    pool, tide = {"node-pool": "general"}, {"reserve": "false", "tide": "true"}

    assert {role: labels_and_taints(after, name) for name, role in planned.nodes.items()} == {
        "reserve-online": (pool | {"node-type": "online", "reserve": "true"}, []),
        "reserve-offline": (pool | {"node-type": "offline", "reserve": "true"}, [LENT_TAINT]),
        "online": (pool | tide | {"node-type": "online"}, []),
        "offline": (pool | tide | {"node-type": "offline"}, [LENT_TAINT]),
    }


@pytest.mark.parametrize(
    ("keys", "taints"), [(KEYS, [[], [LENT_TAINT]]), (NO_EXECUTE, [[RECLAIMED_TAINT], [NO_EXECUTE_TAINT]])]
)
def test_a_reclaimed_node_has_a_taint_only_where_the_manifest_names_one(keys, taints):
    nodes = [node("n1", "offline")]
    back = applied(nodes, plan([*nodes, pod("web-1")], keys=keys))
    lent = applied(back, plan(back, keys=keys))

    assert [labels_and_taints(back, "n1")[1], labels_and_taints(lent, "n1")[1]] == taints


def test_katalysts_taints_are_changed_over_with_no_move_and_no_eviction():
    nodes = [
        node("back", "online", taints=[RECLAIMED_TAINT]),
        node("lent", "offline", taints=[NO_EXECUTE_TAINT]),
        node("first", "offline", taints=[RECLAIMED_TAINT]),
        node("spare", "reserve-offline", taints=[]),
    ]
    pods = [pod("job-1", "lent", side="offline"), pod("dns-1", "spare", side=None), pod("web-1", "back")]
    planned = plan([*nodes, *pods], offline=1)
    after = applied(nodes, planned)

    assert not planned.moves
    assert [labels_and_taints(after, each["metadata"]["name"])[1] for each in nodes] == [[], *[[LENT_TAINT]] * 3]
    assert planned.warnings == ("online pods run on offline nodes, and stay there until they are replaced: shop/dns-1",)


def test_an_offline_pod_that_tolerates_only_no_execute_is_named_with_both_remedies():
    items = [node("n1", "offline"), pod("job-1", "n1", side="offline", tolerations=[NO_EXECUTE_TAINT])]
    (warning,) = plan(items).warnings

    assert all(words in warning for words in ("shop/job", "the toleration {key:", "evictOnlinePodTaint"))
    assert not plan(items, keys=PoolKeys(evict_online_taint=NO_EXECUTE.evict_online_taint)).warnings


def test_daemon_sets_that_will_miss_lent_nodes_are_named_once():
    nodes = [node(f"n{number}", "online") for number in range(9)]
    items = [*nodes, *(daemon(f"{app}-{n}", f"n{n}", tolerations=[]) for app in ("log", "gpu") for n in range(9))]
    planned = plan(items)

    assert len(planned.moves) == 9
    (warning,) = planned.warnings
    assert "DaemonSet shop/gpu, DaemonSet shop/log keep running" in warning
    assert not plan(applied(items, planned)).warnings


def test_custom_labels_and_taints_replace_the_usual_ones():
    nodes = [node("n1")]
    lent = applied(nodes, plan(nodes, keys=CUSTOM))
    waiting = pod("web-1", nodeSelector={"example.com/serving": "yes"}, tolerations=[{"operator": "Exists"}])
    back = applied(lent, plan([*lent, waiting], keys=CUSTOM))
    common = {"node-pool": "general", "reserve": "false", "example.com/shared": "yes"}

    assert labels_and_taints(lent, "n1") == (
        common | {"example.com/batch": "yes"},
        [{"key": "example.com/lent", "value": "1", "effect": "NoExecute"}],
    )
    assert labels_and_taints(back, "n1") == (
        common | {"example.com/serving": "yes"},
        [{"key": "example.com/taken-back", "value": "1", "effect": "NoExecute"}],
    )


def test_changing_the_keys_takes_the_old_ones_off():
    nodes = [node("n1")]
    usual = applied(nodes, plan(nodes))
    labels, taints = labels_and_taints(applied(usual, plan(usual, keys=CUSTOM)), "n1")

    assert labels.keys() == {"node-pool", "reserve", "example.com/shared", "example.com/batch"}
    assert [taint["key"] for taint in taints] == ["example.com/lent"]


@pytest.mark.parametrize(
    ("online", "offline", "least", "roles"),
    [
        (0, 0, 0, (0, 0, 0, 10)),
        (2, 3, 1, (2, 3, 1, 4)),
        ("11%", "19%", 0, (2, 1, 0, 7)),
        ("70%", "70%", 1, (7, 3, 0, 0)),
        (12, 1, 1, (10, 0, 0, 0)),
        (4, 4, 5, (4, 4, 2, 0)),
        (0, "100%", 1, (0, 10, 0, 0)),
    ],
)
def test_reserves_round_as_in_katalyst_and_come_before_min_online_nodes(online, offline, least, roles):
    planned = plan([node(f"n{number}") for number in range(10)], online=online, offline=offline, min_online_nodes=least)
    counts = Counter(planned.nodes.values())

    assert tuple(counts[role] for role in ("reserve-online", "reserve-offline", "online", "offline")) == roles


def test_nodes_that_katalyst_labelled_are_left_as_they_are():
    roles = ("reserve-online", "reserve-offline", "online", "offline", "offline", "offline")
    planned = plan([node(f"n{number}", role) for number, role in enumerate(roles)], **GUIDE)

    assert not planned.changed
    assert tuple(planned.nodes.values()) == roles


def test_a_short_reserve_is_refilled_from_tide_nodes():
    planned = plan([node("n1", "online"), node("n2", "offline"), node("n3", "offline")], online=1, offline=1)

    assert sorted(planned.nodes.values()) == ["offline", "reserve-offline", "reserve-online"]
    assert planned.nodes["n1"] == "reserve-online"


def test_a_reserve_that_has_shrunk_gives_its_nodes_to_the_tide():
    nodes = [node("n1", "reserve-online"), node("n2", "reserve-offline")]
    planned = plan(nodes)

    assert moves(planned) == {"n1": "offline", "n2": "offline"}
    assert labels_and_taints(applied(nodes, planned), "n2")[1] == [LENT_TAINT]


def test_a_reserve_that_has_shrunk_serves_waiting_pods_at_once():
    assert moves(plan([node("n1", "reserve-offline"), pod("web-1")])) == {"n1": "online"}


def test_a_node_with_another_pools_name_is_not_taken():
    planned = plan([node("n1"), node("n2", labels={f"{TIDE}node-pool": "other"})])

    assert list(planned.nodes) == ["n1"]
    assert "the pool other: n2" in planned.warnings[0]


class TestALentNodeThatLacksThePoolsNoExecuteTaint:
    wrong = node("n1", "offline", taints=[RECLAIMED_TAINT])

    def test_is_repaired_when_empty(self):
        planned = plan([self.wrong], keys=NO_EXECUTE)

        assert planned.changed
        assert labels_and_taints(applied([self.wrong], planned), "n1")[1] == [NO_EXECUTE_TAINT]

    def test_is_drained_first_when_online_pods_are_on_it(self):
        planned = plan([self.wrong, node("n2", "reserve-online"), pod("web-1", "n1")], online=1, keys=NO_EXECUTE)

        assert [(move.node, move.evicts) for move in planned.moves] == [("n1", {"shop/web-1": "n2"})]

    @pytest.mark.parametrize("resident", [pod("web-1", "n1", owner=None), pod("web-1", "n1", cpu=7)])
    def test_is_left_while_a_pod_holds_it_or_has_nowhere_to_go(self, resident):
        planned = plan([self.wrong, node("n2", "reserve-online", cpu=4), resident], online=1, keys=NO_EXECUTE)

        assert not planned.changed
        assert "shop/web-1" in held(planned)["n1"]
