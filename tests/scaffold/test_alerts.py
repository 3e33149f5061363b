"""The alert rules that `init` writes, run by Prometheus' own tester."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from slackwater.watch import metrics  # noqa: F401 (registers them)
from tests.support.programs import require_program

HEALTHY = {
    "slackwater_leader": "1x40",
    "slackwater_last_success_timestamp_seconds": "0+60x40",
    "slackwater_declaration_rejected": "0x40",
    "slackwater_stack_locked": "0x40",
    "slackwater_held_deletions": "0x40",
    "slackwater_reclaim_due_seconds": "5x40",
    "slackwater_cluster_reachable": "1x40",
    "slackwater_paused": "0x40",
    "slackwater_credential_expiry_timestamp_seconds": "700000x40",
    "slackwater_waiting_pods": "0x40",
    "slackwater_fence_overdue_seconds": "60x40",
    "slackwater_failed_loans": "2x40",
    "slackwater_mid_short_nodes": "0x28 1x5 0x5",
    "slackwater_mid_unmeasured_nodes": "0x40",
}
# A copy that once led keeps the values that it had then.
STANDING_BY = HEALTHY | {
    "slackwater_leader": "0x40",
    "slackwater_last_success_timestamp_seconds": "0x40",
    "slackwater_declaration_rejected": "1x40",
    "slackwater_stack_locked": "1x40",
    "slackwater_cluster_reachable": "0x40",
    "slackwater_mid_unmeasured_nodes": "2x40",
}


@pytest.fixture(autouse=True)
def repository(offline):
    offline.run("init")


def assert_firing(alerts, copies, *, at="35m"):
    promtool = require_program("promtool")
    series = [
        {"series": f'{name}{{stack="{copy[:-2]}",instance="{copy}"}}', "values": values}
        for copy, own in copies.items()
        for name, values in own.items()
    ]
    expected = [{"labels": f'{{alertname="Slackwater{name}"}}', "value": 1} for name in alerts]
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": at, "exp_samples": expected}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [query]}
    Path("test.yaml").write_text(json.dumps({"rule_files": ["deploy/alerts.yaml"], "tests": [test]}))
    result = subprocess.run([promtool, "test", "rules", "test.yaml"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules_read_only_metrics_that_watch_serves():
    used = set(re.findall(r"slackwater_\w+", Path("deploy/alerts.yaml").read_text()))

    assert used == HEALTHY.keys()
    assert all(f"# TYPE {name} gauge" in generate_latest().decode() for name in used)


@pytest.mark.parametrize(
    ("leader", "alerts"),
    [
        ({}, []),
        ({"slackwater_leader": "0x40"}, ["NoLeader"]),
        ({"slackwater_reclaim_due_seconds": "0+60x40"}, ["ReclaimOverdue"]),
        ({"slackwater_waiting_pods": "3x40"}, ["PodsWaiting"]),
        ({"slackwater_fence_overdue_seconds": "0+60x40"}, ["FenceOverdue"]),
        ({"slackwater_failed_loans": "3x40"}, ["LoansFailing"]),
        ({"slackwater_mid_short_nodes": "1x40"}, ["MidEvictionOverdue"]),
        ({"slackwater_mid_unmeasured_nodes": "2x40"}, ["MidUnmeasured"]),
        ({"slackwater_cluster_reachable": "0x40"}, ["ClusterUnreachable"]),
        ({"slackwater_last_success_timestamp_seconds": "60x40"}, ["NotReconciling"]),
        ({"slackwater_declaration_rejected": "1x40"}, ["DeclarationRejected"]),
        ({"slackwater_credential_expiry_timestamp_seconds": "86400x40"}, ["CredentialExpiring"]),
        ({"slackwater_stack_locked": "1x40"}, ["StackLocked"]),
    ],
)
def test_each_fault_fires_its_alert_and_no_other(leader, alerts):
    assert_firing(alerts, {"prod-1": HEALTHY | leader, "prod-2": STANDING_BY})


def test_a_watcher_that_never_came_or_has_gone_is_missed():
    assert_firing(["NoLeader"], {})
    assert_firing(["NoLeader"], {"prod-1": HEALTHY, "test-1": {"slackwater_leader": "1x5"}})


def test_a_pause_is_recalled_after_a_day():
    paused = {"prod-1": {"slackwater_leader": "1x1500", "slackwater_paused": "1x1500"}}

    assert_firing([], paused, at="23h")
    assert_firing(["Paused"], paused, at="25h")
