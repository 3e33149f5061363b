"""The reference cases, where a copy lies beside the checkout."""

import json

import pytest

from slackwater.cli import main
from tests.support.upstream import SHARED, needs_shared

LOANS = {
    "protected-for-four-hours-ten-minutes-in": False,
    "every-emptydir-is-listed-as-expendable": True,
    "the-template-names-the-node": False,
    "the-receiver-attaches-no-more-volumes": False,
    "a-shrinking-pod-still-holds-its-cores": False,
    "pods-of-a-node-being-deleted-need-the-room": False,
    "koord-scheduler-the-receiver-reserves-cores": False,
    "a-running-job": False,
    "a-deployments-scratch-space": True,
    "a-daemonset-with-no-toleration": True,
    "gated-pods-take-no-room": True,
    "headroom-in-nvidia-com-mig-1g-10gb": False,
}
RECLAIMS = {
    "a-nominated-pod-has-its-node": [],
    "a-claim-that-does-not-exist": [],
    "the-class-picks-the-zone": ["o1"],
    "the-claimed-device-is-on-a-lent-node": ["o0"],
    "a-daemonset-returns-with-the-node": ["o1"],
    "an-ordinary-pod-waits": ["o0"],
    "fifty-minutes-of-grace-left": ["o0"],
    "the-lower-priority-goes": ["o1"],
}

pytestmark = needs_shared


@pytest.fixture
def planned(case, capsys, monkeypatch):
    monkeypatch.chdir(SHARED / "cases" / case)
    assert main(["plan", "--snapshot", "snapshot", "--now", "2027-01-15T03:00:00Z", "--format", "json"]) == 0
    return json.loads(capsys.readouterr().out)["clusters"]["east"]["pools"]["general"]


@pytest.mark.parametrize("case", LOANS)
def test_whether_the_node_is_lent(case, planned):
    assert planned["nodes"]["x"] == ("offline" if LOANS[case] else "online")


@pytest.mark.parametrize("case", RECLAIMS)
def test_which_nodes_are_reclaimed(case, planned):
    assert [move["node"] for move in planned["moves"] if move["from"] == "offline"] == RECLAIMS[case]
