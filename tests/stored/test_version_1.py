"""What the first release stored after applying the example stack. These files are never rewritten."""

import json
from pathlib import Path

from pulumi_slackwater.protocol import decode_goal
from pulumi_slackwater.provider.handlers import HANDLERS
from slackwater.cli import main

STORED = Path(__file__).with_name("v1")


def run(command, capsys, monkeypatch):
    monkeypatch.chdir(STORED)
    code = main([command, "--snapshot", "snapshot", "--now", "2026-12-31T17:42:00Z", "--format", "json"])
    return code, json.loads(capsys.readouterr().out)


def test_the_snapshot_and_the_marks_in_it_say_that_only_the_offline_nodes_taints_and_mid_change(capsys, monkeypatch):
    code, plan = run("plan", capsys, monkeypatch)
    east = plan["clusters"]["east"]

    assert (code, east["pools"]["general"]["moves"], plan["clusters"]["west"]["changes"]) == (0, [], [])
    taints = [change for change in east["changes"] if "NoSchedule" in (change["new"] or "")]
    assert all("kubernetes.io/mid-" in json.dumps(change) for change in east["changes"] if change not in taints)
    assert [node for node, values in east["mid"].items() if values] == ["east-1", "east-2"]
    assert [(change["name"], change["old"], change["new"]) for change in taints] == [
        *((f"east-{number}", "true:NoExecute", "true:NoSchedule") for number in (3, 4, 5)),
        ("east-6", None, "true:NoSchedule"),
    ]
    assert [workload["changes"] for workload in plan["workloads"].values()] == [[], []]
    assert plan["workloads"]["shop/web"]["replicas"] == {"east": 4, "west": 2}
    assert run("drift", capsys, monkeypatch)[0] == 0


def test_each_resource_of_the_state_opens_as_the_goal_that_was_achieved():
    resources = json.loads((STORED / "resources.json").read_text())

    goals = {each["type"]: decode_goal(each["outputs"], HANDLERS[each["type"]].goal) for each in resources}

    assert len(goals) == 5
    assert goals["slackwater:index:NodeRoles"].roles["east-1"] == "reserve-online"
    assert goals["slackwater:index:NodeRoles"].pool.reserve_offline.amount == 25
    assert len(goals["slackwater:index:MidResources"].nodes) == 6


def test_an_applications_snapshot_says_that_only_its_inventory_moves(capsys, monkeypatch):
    monkeypatch.chdir(STORED.with_name("applications-v1"))

    assert main(["plan", "--snapshot", "snapshot", "--format", "json"]) == 0

    plan = json.loads(capsys.readouterr().out)
    planned = plan["workloads"] | plan["objects"]
    assert len(planned) == 7
    assert [key for key, each in planned.items() if each["changes"]] == []
    assert plan["deletions"] == []
