"""Reasons, as `slackwater plan` and `slackwater explain` give them for a snapshot."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from testkit.objects import NOW, anchor, budget, node, pod
from tests.tide.random_fleets import random_fleet

FLEET = [
    node("kept", "reserve-online", cpu=32),
    anchor("kept"),
    node("batch", "reserve-offline"),
    node("lent", "offline"),
    *(node(name, "online") for name in ("drained", "guarded", "stuck")),
    *(pod(f"web-{number}", "drained") for number in range(5)),
    pod("db-1", "guarded", cpu=8),
    budget("db", allowed=0),
    *(pod(f"bare{number}", "stuck", owner=None) for number in range(8)),
]


@pytest.fixture
def project(offline):
    offline.declare(online=1, offline=1)
    offline.snapshot(FLEET)
    return offline


def test_the_plan_has_every_role_move_and_hold(project):
    planned = project.on_snapshot("plan", "--format", "json").json["clusters"]["east"]["pools"]["general"]
    (move,), guarded = planned["moves"], planned["held"][0]

    assert planned["nodes"]["drained"] == "offline"
    assert (move["node"], move["from"], move["to"]) == ("drained", "online", "offline")
    assert move["evicts"] == {f"shop/web-{number}": "kept" for number in range(5)}
    assert guarded == {
        "node": "guarded",
        "reason": "shop/db-1 is under the PodDisruptionBudget shop/db, which allows no disruption",
    }


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("drained", ["online -> offline", *(f"evicts shop/web-{number}, which fits on kept" for number in range(5))]),
        ("guarded", ["stays online", "shop/db-1", "PodDisruptionBudget shop/db"]),
        ("stuck", [f"shop/bare{number} has no controller" for number in range(8)]),
        ("kept", ["reserve.online (1)", "receives shop/web-4 from drained"]),
        ("batch", ["reserve.offline (1)"]),
        ("lent", ["no waiting online pod needs it"]),
    ],
)
def test_explain_gives_a_nodes_reason_in_full(project, name, phrases):
    output = project.on_snapshot("explain", name).out

    assert [phrase for phrase in phrases if phrase not in output] == []


def test_the_hash_seed_does_not_change_the_plan(project):
    project.snapshot(max((random_fleet(seed)[0] for seed in range(10)), key=len))
    command = [Path(sys.executable).with_name("slackwater"), "plan", "--snapshot", "snapshot", "--format", "json"]
    command += ["--now", NOW.isoformat()]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")

    assert first == second
    assert b'"evicts"' in first
