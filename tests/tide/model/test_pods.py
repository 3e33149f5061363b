"""Which pods are online, and which of those are demand."""

from typing import ClassVar

import pytest

from slackwater.declaration.pools import POD_TYPE_LABEL
from slackwater.tide.drain_check import has_demand
from testkit.objects import (
    KEYS,
    LENT_TAINT,
    RECLAIMED_TAINT,
    ZONE,
    ago,
    controller,
    daemon,
    node,
    pod,
    state_of,
    toleration,
    with_status,
)
from testkit.tide import held, moves, plan
from tests.support.storage import claim, mounting, storage_class

SIDE = KEYS.offline_label.key
FULL = [node("n0", "online"), pod("bare", "n0", owner=None, cpu=8)]
LENT = [node("n1", "offline"), node("n2", "offline", zone="b"), pod("job-1", "n2", side="offline")]


def requiring(*values):
    terms = [{"matchExpressions": [{"key": SIDE, "operator": "In", "values": list(values)}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


@pytest.mark.parametrize(
    ("options", "is_demand"),
    [
        ({}, True),
        ({"owner": "Job", "restartPolicy": "Never"}, True),
        ({"priority": -10}, True),
        ({"tolerations": [{"operator": "Exists"}]}, True),
        ({"tolerations": [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}]}, True),
        ({"tolerations": [toleration(LENT_TAINT), toleration(RECLAIMED_TAINT)]}, True),
        ({"tolerations": [toleration(LENT_TAINT)], "labels": {POD_TYPE_LABEL: "online"}}, True),
        ({"affinity": requiring("online", "offline")}, True),
        ({"labels": {POD_TYPE_LABEL: "offline"}}, False),
        ({"nodeSelector": {SIDE: "offline"}}, False),
        ({"affinity": requiring("offline")}, False),
        ({"tolerations": [toleration(LENT_TAINT)]}, False),
        ({"tolerations": [toleration(LENT_TAINT) | {"effect": "NoExecute"}]}, False),
        ({"priority": -11}, False),
        ({"schedulingGates": [{"name": "queue"}]}, False),
    ],
)
def test_every_pod_is_demand_unless_it_says_otherwise(options, is_demand):
    planned = plan([*FULL, *LENT, pod("new-1", side=None, **options)])

    assert moves(planned) == ({"n1": "online"} if is_demand else {})


@pytest.mark.parametrize(("options", "reclaimed"), [({}, 2), ({"cpu": 7}, 1), ({"priority": 100}, 1)])
def test_a_pod_that_the_scheduler_has_not_tried_is_demand_if_it_has_refused_one_like_it(options, reclaimed):
    untried = pod("new-2", **{"cpu": 8, **options}) | {"status": {"phase": "Pending"}}
    lent = [node("n1", "offline"), node("n2", "offline"), node("n3", "offline")]

    assert len(moves(plan([*FULL, *lent, pod("new-1", cpu=8), untried]))) == reclaimed
    assert moves(plan([*FULL, *lent, untried])) == {}


def test_a_gated_pod_takes_no_room():
    assert moves(plan([*FULL, node("n1", "online"), pod("job-1", side=None, schedulingGates=[{}])])) == {
        "n1": "offline"
    }


class TestANominatedPod:
    @staticmethod
    def nominated(to):
        return with_status(pod("urgent-1", side=None, cpu=7, priority=1000), nominatedNodeName=to)

    def test_is_no_demand_takes_its_room_and_holds_its_node(self):
        items = [node("n0", "online"), node("n3", "online"), pod("web-1", "n3", cpu=2), *LENT, self.nominated("n0")]
        planned = plan(items)

        assert not planned.moves
        assert "nominated" in held(planned)["n0"]
        assert "not enough cpu" in held(planned)["n3"]

    @pytest.mark.parametrize("to", ["gone", "n2"])
    def test_is_demand_if_its_node_is_gone_or_lent(self, to):
        assert moves(plan([*FULL, *LENT, self.nominated(to)])) == {"n1": "online"}

    def test_is_demand_if_its_victim_never_stops(self):
        stuck = [node("n0", "online"), pod("victim-1", "n0", cpu=8, terminating=-600)]

        assert moves(plan([*stuck, *LENT, self.nominated("n0")]))["n1"] == "online"


@pytest.mark.parametrize(
    ("storage", "cause"),
    [
        ([], "its claim data does not exist"),
        ([claim("data", storageClassName="fast")], "no StorageClass that exists"),
        ([claim("data", volumeName="lost")], "the volume lost of its claim data does not exist"),
        (
            [claim("data", storageClassName="fast"), storage_class("fast", volumeBindingMode="Immediate")],
            "still waiting",
        ),
    ],
)
def test_no_node_is_reclaimed_for_a_pod_whose_storage_is_missing(storage, cause):
    planned = plan([*FULL, *LENT, *storage, pod("db-1", side=None, **mounting("data"))])

    assert not planned.moves
    assert cause in planned.warnings[0]


@pytest.mark.parametrize("is_ephemeral", [False, True])
@pytest.mark.parametrize("named", [{"storageClassName": "fast"}, {}], ids=["named", "default"])
def test_a_storage_class_picks_the_zone(is_ephemeral, named):
    zone_b = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
    ephemeral = {"volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": named}}}]}
    storage = [claim("data", **named), storage_class("fast", allowedTopologies=zone_b, is_default=True)]
    waiting = pod("db-1", side=None, **(ephemeral if is_ephemeral else mounting("data")))

    assert moves(plan([*FULL, *LENT, *storage, waiting])) == {"n2": "online"}


def test_the_daemon_sets_that_will_start_on_a_reclaimed_node_are_counted_once():
    agent = controller("DaemonSet", "agent", template=daemon("agent-0", "", cpu=2, tolerations=[])["spec"])
    nodes = [node("n1", "offline"), node("n2", "offline", cpu=9), daemon("agent-2", "n2", cpu=2, tolerations=[])]

    assert moves(plan([agent, *nodes, pod("job-1", "n2", side="offline"), pod("web-1", cpu=7)])) == {"n2": "online"}


def test_a_daemon_sets_pod_that_fits_nowhere_stops_no_loan():
    pinned = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n0"]}]}]}
    pending = daemon("log-1", "", affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": pinned}})

    assert moves(plan([*FULL, node("n1", "online"), pending])) == {"n1": "offline"}


def test_headroom_covers_each_extended_resource_that_online_pods_request():
    nodes = [node(name, "online", resources={"example.com/card": "4"}) for name in ("n0", "n1")]
    pods = [pod(f"web-{n}", "n0", cpu="100m", requests={"example.com/card": "1"}) for n in range(4)]

    assert "example.com/card" in held(plan([*nodes, *pods], headroom="50%"))["n1"]
    assert moves(plan([nodes[0], node("n1", "offline", resources={"example.com/card": "4"}), *pods], headroom="50%"))


class TestAPodThatWaitsForMid:
    """Mid is on offer on the lent node n2, but only for as long as its offline work runs."""

    MID: ClassVar = {"kubernetes.io/mid-cpu": "2000", "kubernetes.io/mid-memory": "2Gi"}

    def cluster(self, *, online_offer=None, **options):
        waiting = pod("mid-1", side=None, **{"cpu": 0, "memory": "0", "requests": self.MID} | options)
        waiting["status"]["conditions"][0]["lastTransitionTime"] = ago(600)
        online = node("n0", "online", resources=online_offer), pod("bare", "n0", owner=None)
        return [*online, node("n2", "offline", resources=self.MID), pod("job-1", "n2", side="offline"), waiting]

    @pytest.mark.parametrize("online_offer", [None, MID], ids=["modelled", "on trial"])
    @pytest.mark.parametrize("sidecar", [{}, {"cpu": "100m", "memory": "128Mi"}], ids=["alone", "meshed"])
    def test_ends_no_offline_work_stops_no_loan_and_raises_no_alarm(self, online_offer, sidecar):
        items = [*self.cluster(online_offer=online_offer, **sidecar), node("n3", "online")]
        planned = plan(items)

        assert (moves(planned), planned.warnings, planned.waiting) == ({"n3": "offline"}, (), ())
        assert not has_demand(state_of(items))

    @pytest.mark.parametrize("options", [{"labels": {POD_TYPE_LABEL: "online"}}, {"cpu": 4, "memory": "4Gi"}])
    def test_is_demand_if_it_is_labelled_online_or_asks_mostly_for_ordinary_resources(self, options):
        assert moves(plan(self.cluster(**options))) == {"n2": "online"}

    def test_keeps_its_room_until_the_scheduler_has_tried_it(self):
        untried = self.cluster()[-1] | {"status": {"phase": "Pending"}}

        assert not plan([*FULL, node("n1", "online", resources=self.MID), untried]).moves
