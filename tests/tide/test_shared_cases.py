"""The reference cases, where a copy lies beside the checkout."""

import json

import pytest

from slackwater.cli import main
from tests.support.upstream import SHARED

STAYS_ONLINE = [
    "a-worker-of-a-models-only-group",
    "a-statefulsets-pod-comes-back-with-the-new-template",
    "an-earlier-pod-of-the-statefulset-is-not-ready",
]
RECLAIMS = {
    "a-card-that-a-deviceclass-offers-by-name": ["o1"],
    "a-lent-node-has-lost-its-device-plugin": ["o0"],
}
LENT = {
    "one-pod-fills-a-node": (4, 5),
    "headroom-that-no-replica-fits-in": (2, 3),
    "two-minutes-before-a-window": (0,),
}


@pytest.fixture
def planned(case, capsys, monkeypatch):
    if not (SHARED / "cases" / case).is_dir():
        pytest.skip("the reference case is absent")
    monkeypatch.chdir(SHARED / "cases" / case)
    assert main(["plan", "--snapshot", "snapshot", "--now", "2027-01-15T03:00:00Z", "--format", "json"]) == 0
    return json.loads(capsys.readouterr().out)["clusters"]["east"]["pools"]["general"]


@pytest.mark.parametrize("case", STAYS_ONLINE)
def test_the_node_stays_online(case, planned):
    assert planned["nodes"]["x"] == "online"


@pytest.mark.parametrize("case", RECLAIMS)
def test_which_nodes_are_reclaimed(case, planned):
    assert [move["node"] for move in planned["moves"] if move["from"] == "offline"] == RECLAIMS[case]


@pytest.mark.parametrize("case", LENT)
def test_how_many_nodes_are_lent(case, planned):
    assert list(planned["nodes"].values()).count("offline") in LENT[case]
