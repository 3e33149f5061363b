"""Lent nodes that lose a device, and devices that no node lists."""

from copy import deepcopy
from datetime import timedelta

import pytest

from testkit.objects import NOW, anchor, controller, daemon, node, pod, refused
from testkit.tide import applied, held, moves, plan
from tests.tide.reclaim.planners import reclaims

GPU = "nvidia.com/gpu"
P5 = {"node.kubernetes.io/instance-type": "p5"}
PLUGIN = controller("DaemonSet", "plugin")
KEEP = [node("keep", "online", resources={GPU: "8"}), anchor("keep")]
LATER = NOW + timedelta(hours=1)


def plugin(on):
    return daemon(f"plugin-{on}", on, cpu=0, tolerations=[])


def listing(items, name, allocatable, *, capacity=None):
    """The objects once the node's status has these extended resources."""
    items = deepcopy(items)
    status = next(item for item in items if item["metadata"]["name"] == name)["status"]
    usual = {resource: amount for resource, amount in status["capacity"].items() if "/" not in resource}
    status |= {"allocatable": usual | allocatable, "capacity": usual | (capacity or allocatable)}
    return items


def without(items, name):
    return [item for item in items if item["metadata"]["name"] != name]


def after_a_loan(**resources):
    items = [*KEEP, PLUGIN, plugin("keep"), node("n1", "online", cpu=16, resources=resources), plugin("n1")]
    planned = plan(items)
    assert moves(planned) == {"n1": "offline"}
    return [*applied(items, planned), pod("train-1", "n1", side="offline")]


class TestALentNode:
    @pytest.mark.parametrize(
        "status",
        [{"allocatable": {GPU: "0"}, "capacity": {GPU: "8"}}, {"allocatable": {GPU: "0"}}, {"allocatable": {}}],
        ids=["unhealthy", "zero", "gone"],
    )
    def test_whose_plugin_a_rollout_deleted_comes_back_and_keeps_its_work(self, status):
        items = without(after_a_loan(**{GPU: "8"}), "plugin-n1")

        assert reclaims(items) == {}
        assert reclaims(listing(items, "n1", **status)) == {"n1": []}

    def test_stays_lent_while_its_plugin_only_restarts(self):
        items = after_a_loan(**{GPU: "8"})

        assert reclaims(listing(items, "n1", {GPU: "0"}, capacity={GPU: "8"})) == {}
        assert reclaims(listing(items, "n1", {GPU: "0"})) == {"n1": []}

    def test_stays_lent_through_the_rollout_of_a_plugin_that_tolerates_the_taint(self):
        tolerant = controller("DaemonSet", "plugin", template={"tolerations": [{"operator": "Exists"}]})
        items = [*without(without(after_a_loan(**{GPU: "8"}), "plugin-n1"), "plugin"), tolerant]

        assert reclaims(listing(items, "n1", {GPU: "0"}, capacity={GPU: "8"})) == {}

    def test_comes_back_only_once_for_a_device_that_it_never_had(self):
        items = [*KEEP, PLUGIN, plugin("keep"), node("n1", "offline")]
        assert reclaims(items) == {"n1": []}
        items = [*applied(items, plan(items)), plugin("n1")]
        lent_again = plan(items, now=LATER)
        assert moves(lent_again) == {"n1": "offline"}

        assert reclaims(without(applied(items, lent_again, now=LATER), "plugin-n1"), now=LATER) == {}

    def test_is_not_lent_again_until_it_has_the_device_back(self):
        items = listing(without(after_a_loan(**{GPU: "8"}), "plugin-n1"), "n1", {GPU: "0"})
        items = [*applied(items, plan(items)), plugin("n1")]

        assert f"it has lost its {GPU}" in held(plan(items, now=LATER))["n1"]
        for resources in ({GPU: "8"}, {}, {GPU: "0", "nvidia.com/mig-1g.10gb": "7"}):
            assert moves(plan(listing(items, "n1", resources), now=LATER)) == {"n1": "offline"}

    def test_has_not_lost_what_it_listed_as_zero_at_the_loan(self):
        assert reclaims(without(after_a_loan(**{GPU: "0"}), "plugin-n1")) == {}

    def test_may_lose_a_device_that_it_got_after_the_loan(self):
        assert reclaims(listing(without(after_a_loan(), "plugin-n1"), "n1", {GPU: "0"})) == {"n1": []}

    @pytest.mark.parametrize("resources", [{GPU: "0"}, {}], ids=["lost", "never listed"])
    def test_with_no_mark_is_compared_with_its_like(self, resources):
        items = [node("keep", "online", labels=P5, resources={GPU: "8"}), anchor("keep"), PLUGIN, plugin("keep")]
        items += [node("n1", "offline", labels=P5, resources=resources), node("plain", "offline")]

        assert reclaims(items) == {"n1": []}

    def test_of_the_offline_reserve_gets_a_warning(self):
        planned = plan([*KEEP, PLUGIN, plugin("keep"), node("n1", "reserve-offline", resources={GPU: "0"})], offline=1)

        assert not planned.moves
        assert any(f"n1 of the offline reserve has lost its {GPU}" in warning for warning in planned.warnings)


@pytest.mark.parametrize("card", ["example.com/gpu", "deviceclass.resource.kubernetes.io/card.example"])
class TestADeviceThatNoNodeLists:
    LENT = (node("keep", "online"), anchor("keep"), node("a", "offline"), node("b", "offline", cpu=16))

    def test_is_tried_for_and_alerted_on(self, card):
        def items(seconds):
            return [
                *self.LENT,
                pod("job-1", "a", side="offline"),
                refused("llm-1", seconds=seconds, requests={card: "1"}),
            ]

        assert reclaims(items(5)) == {}
        assert reclaims(items(30)) == {"b": []}
        assert plan(items(300)).waiting[0].pods == ("shop/llm-1",)

    def test_is_not_tried_for_if_the_scheduler_looks_for_it_in_the_nodes_status(self, card):
        message = f"0/3 nodes are available: 1 Insufficient {card}, 2 node(s) had untolerated taint(s)."
        items = [*self.LENT, refused("llm-1", seconds=600, requests={card: "1"}, message=message)]

        assert reclaims(items) == {}
        assert not plan(items).waiting

    def test_is_taken_from_the_offline_pod_that_holds_it(self, card):
        job = pod("train-1", "b", side="offline", requests={card: "2"})

        assert reclaims([*self.LENT, job, refused("llm-1", seconds=30, requests={card: "2"})]) == {"b": ["train-1"]}

    def test_is_sought_first_on_nodes_like_one_that_has_it(self, card):
        serving = [node("big", "online", cpu=16), pod("llm-0", "big", requests={card: "1"})]

        assert reclaims([*self.LENT, *serving, refused("llm-1", seconds=60, requests={card: "1"})]) == {"b": []}

    def test_is_sought_although_other_nodes_have_a_plugin_for_it(self, card):
        full = [node("old", "online", resources={card: "1"}), pod("llm-0", "old", requests={card: "1"})]
        message = f"0/4 nodes are available: 1 Insufficient {card}, 1 cannot allocate all claims."
        waiting = refused("llm-1", seconds=60, requests={card: "1"}, message=message)

        assert reclaims([*self.LENT, *full, waiting]) == {"a": []}

    def test_is_sought_although_a_hopeless_pod_has_used_up_the_days_trials(self, card):
        items = [node("keep", "online"), anchor("keep"), node("a", "offline"), node("b", "offline")]
        items += [pod(f"train-{name}", name, side="offline") for name in "ab"]
        items = applied(items, plan([*items, refused("odd-1", seconds=60)]))
        items += [pod("llm-0", "a", requests={card: "8"}), refused("llm-1", seconds=0, requests={card: "8"})]

        planned = plan(items, now=NOW + timedelta(seconds=120), cooldown=600)

        assert [move.node for move in planned.moves] == ["b"]

    def test_is_found_on_every_node_that_a_rising_workload_needs(self, card):
        names = [f"n{number}" for number in range(8)]
        items = [node("keep", "online"), anchor("keep"), *(node(name, "offline") for name in names)]
        items += [pod(f"train-{name}", name, side="offline", requests={card: "8"}) for name in names]
        waiting = [refused(f"llm-{name}", seconds=30, requests={card: "8"}) for name in names]
        steps = []
        while waiting and len(steps) < 8:
            now = NOW + timedelta(seconds=45 * len(steps))
            planned = plan([*items, *waiting], now=now, cooldown=600)
            items = applied(items, planned, now=now)
            steps.append(len(planned.moves))
            for move in planned.moves:
                items.append(pod(waiting.pop()["metadata"]["name"], move.node, requests={card: "8"}))

        assert steps == [1, 2, 4, 1]
