"""Each day `web` jumps from 16 pods to 56 at 08:00. It is 07:58 on the fifth day, and three nodes are online."""

from datetime import timedelta

import pytest

from slackwater.declaration.project import load_declaration
from slackwater.observe.snapshot import load_snapshot, save_snapshot
from testkit.history import START, history_csv
from testkit.objects import node, pod

DAY = [*[16] * 480, *[56] * 120, *[16] * 840]
COUNTS = [*DAY * 4, *DAY[:479]]
NOW = START + timedelta(minutes=len(COUNTS) - 1)


@pytest.fixture
def morning(offline):
    nodes = (node(f"n{number}", "online" if number < 3 else "offline") for number in range(10))
    offline.snapshot([*nodes, *(pod(f"web-{number}", f"n{number % 3}") for number in range(16))])
    offline.declare(rails={"headroom": "10%"})
    offline.write("snapshot/_history.csv", history_csv({"web": COUNTS}))
    offline.write("snapshot/_snapshot.json", {"time": NOW.isoformat()})
    return offline


def planned(offline, *options):
    report = offline.run("plan", "--snapshot=snapshot", "--format=json", *options).json
    pool = report["clusters"]["east"]["pools"]["general"]
    return pool, sum(role == "online" for role in pool["nodes"].values()), " ".join(report["warnings"])


def test_nodes_come_back_before_the_peak_and_explain_says_why(morning):
    pool, online, _ = planned(morning)

    assert (online, pool["forecast"]["rise"]["cpu"]) == (7, pytest.approx(40_000, rel=0.01))
    assert "the forecast for the next 5m, at 95%, asks for 39" in pool["moves"][0]["reason"]
    assert (
        f"at most this much more: {pool['forecast']['rise']['cpu']}m of cpu"
        in morning.run("explain", "n9", "--snapshot=snapshot").out
    )
    assert morning.run("drift", "--snapshot=snapshot", "--format=json").json["overdue"] == []


@pytest.mark.parametrize(
    ("rails", "online"),
    [
        ({"forecast": False}, 3),
        ({"headroom": "400%"}, 10),
        ({"windows": [{"name": "off", "timeZone": "UTC", "forecast": False}]}, 3),
    ],
)
def test_it_only_adds_room_and_can_be_turned_off(morning, rails, online):
    morning.declare(rails={"headroom": "10%"} | rails)

    assert planned(morning)[1] == online


def test_with_too_little_or_too_old_a_history_it_reacts_and_says_so(morning):
    _, online, warnings = planned(morning, f"--now={(NOW + timedelta(minutes=16)).isoformat()}")
    assert (online, "only reacts to demand: its history ended 16m ago" in warnings) == (3, True)

    _, online, warnings = planned(morning, f"--now={(NOW - timedelta(days=3)).isoformat()}")
    assert (online, "it has 31 hours of history, and needs 48" in warnings) == (3, True)


def test_a_saved_snapshot_gives_the_same_plan(morning):
    first = planned(morning)
    snapshot = load_snapshot(load_declaration(morning.path, "prod"), morning.path / "snapshot")

    save_snapshot(snapshot, load_declaration(morning.path, "prod"), morning.path / "snapshot", now=NOW)

    assert planned(morning) == first


def test_a_saved_snapshot_keeps_why_there_was_no_history(morning):
    snapshot = load_snapshot(load_declaration(morning.path, "prod"), morning.path / "snapshot")
    snapshot.reachable["east"].history = "Prometheus is down"

    save_snapshot(snapshot, load_declaration(morning.path, "prod"), morning.path / "snapshot", now=NOW)

    assert "only reacts to demand: Prometheus is down" in planned(morning)[2]


@pytest.mark.parametrize(
    ("forecast", "message"),
    [({"lead": "5h"}, "must be from 1m to 4h"), ({"confidence": "100%"}, "from 50% to 99.9%"), ("on", "forecast")],
)
def test_bad_settings_are_errors_with_their_line(offline, forecast, message):
    offline.declare(rails={"forecast": forecast})

    code, _, err = offline.run("validate")

    assert (code, "fleet.yaml:" in err, message in err) == (1, True, True), err
