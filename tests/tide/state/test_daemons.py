"""A node that awaits a DaemonSet's pod is not lent."""

import pytest

from slackwater.tide.drain_check import recheck
from slackwater.tide.model.marks import FENCE
from testkit.objects import KEYS, NOW, ago, anchor, controller, daemon, node, state_of, with_status
from testkit.tide import held, moves, plan

EVERYTHING = {"tolerations": [{"operator": "Exists"}]}
KEEP = [node("keep", "online"), anchor("keep"), daemon("plugin-keep", "keep")]


def unready(seconds):
    starting = daemon("plugin-n1", "n1", tolerations=[])
    return with_status(starting, conditions=[{"type": "Ready", "status": "False"}], startTime=ago(seconds))


def planned(*pods, template=None, target=None, **rails):
    daemon_set = controller("DaemonSet", "plugin", template=template)
    return plan([*KEEP, target or node("n1", "online"), daemon_set, *pods], **rails)


@pytest.mark.parametrize("role", ["online", None])
@pytest.mark.parametrize("template", [{}, EVERYTHING])
@pytest.mark.parametrize("pods", [[], [unready(5)], [daemon("plugin-n1", "n1", terminating=30)]])
def test_a_pod_that_is_missing_or_starting_holds_the_node(pods, template, role):
    result = planned(*pods, template=template, target=node("n1", role))

    assert result.nodes["n1"] == "online"
    assert "shop/plugin" in held(result)["n1"]


def test_a_ready_pod_does_not():
    assert moves(planned(daemon("plugin-n1", "n1"))) == {"n1": "offline"}


@pytest.mark.parametrize(
    ("template", "taints"),
    [
        ({"nodeSelector": {"gpu": "true"}}, []),
        ({"nodeSelector": {KEYS.online_label.key: "online"}}, []),
        ({"nodeName": "keep"}, []),
        ({}, [{"key": "dedicated", "effect": "NoSchedule"}]),
    ],
)
def test_nor_does_a_daemonset_that_is_not_for_the_node_or_not_for_lent_ones(template, taints):
    assert moves(planned(template=template, target=node("n1", "online", taints=taints))) == {"n1": "offline"}


def test_a_pod_that_never_gets_ready_is_named_with_the_remedies():
    result = planned(unready(3600))

    (blocker,) = (blocker for blocker in result.outlook.blockers if blocker.workload == "DaemonSet shop/plugin")
    assert (blocker.nodes, bool(blocker.evictable)) == (("n1",), True)
    assert "the toleration" in held(result)["n1"]
    assert moves(planned(unready(3600), template=EVERYTHING)) == {"n1": "offline"}


@pytest.mark.parametrize(("seconds", "role"), [(5, "online"), (3600, "offline")])
def test_an_evictable_entry_lifts_the_hold_only_once_the_pod_has_had_its_time(seconds, role):
    assert planned(unready(seconds), evictable=[{"namespaces": ["shop"]}]).nodes["n1"] == role


def test_a_drain_is_given_up_if_its_fence_keeps_a_rollouts_new_pod_away():
    goal = planned(daemon("plugin-n1", "n1")).goal
    fenced = node("n1", "online", taints=[{"key": FENCE, "value": "true", "effect": "NoSchedule"}])

    found = recheck(state_of([*KEEP, fenced, controller("DaemonSet", "plugin")]), goal, ["n1"], now=NOW, started=True)

    assert "shop/plugin" in found.held["n1"]
