"""The simulation replaces its process's clock and threads, so each test runs it as a program."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.histories.written import SCALE_UPS, WRITTEN


def python(*arguments):
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True, check=False)


def test_no_history_breaks_a_promise():
    result = python("-m", "tests.simulation", "--seeds", "0:400", "--jobs", "2")

    assert result.returncode == 0, result.stdout + result.stderr
    assert "400 histories, 0 of which broke a promise" in result.stdout


def test_no_history_of_applications_breaks_a_promise():
    result = python("-m", "tests.simulation", "applications", "--seeds", "0:300", "--jobs", "2")

    assert result.returncode == 0, result.stdout + result.stderr
    assert "300 histories, 0 of which broke a promise" in result.stdout


def test_a_failover_by_the_last_good_declaration_logs_what_it_deletes():
    result = python("-m", "tests.simulation", "--history", "failover-under-a-typo", "--logs")

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Workload shop/web leaves east, and is deleted there" in result.stdout


@pytest.mark.parametrize("name", ["failover-after-a-failed-write", "outage-under-a-typo"])
def test_a_broken_commit_stops_neither_a_failover_nor_the_metric_of_a_dead_member(name):
    result = python("-m", "tests.simulation", "--history", name)

    assert result.returncode == 0, result.stdout + result.stderr


def test_a_watcher_logs_the_plans_errors_when_they_make_the_update_fail():
    result = python("-m", "tests.simulation", "--history", "move-with-an-upgrade", "--logs")

    watched, _, _ = result.stdout.partition("the history ends")
    assert "apply one before the other" in watched, result.stdout + result.stderr


@pytest.mark.parametrize("name", WRITTEN)
def test_every_reclaim_is_made_while_requests_are_slow(name):
    result = python("-m", "tests.simulation", "--history", name)

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(" is reclaimed") == SCALE_UPS, result.stdout


@pytest.mark.parametrize(("subject", "happening"), [("lending", " is lent"), ("applications", "creation: ")])
def test_a_seed_tells_the_same_story_each_time(subject, happening):
    first, second = (python("-m", "tests.simulation", subject, "--seed", "4").stdout for _ in range(2))

    assert happening in first
    assert first == second


@pytest.mark.parametrize("fault", ["evicts-first", "namespace-changed"])
def test_a_fault_that_is_put_back_is_found(fault):
    result = python("-m", "tests.simulation.faults", fault, "--seeds", "0:100")

    assert f"{fault}: found by seed" in result.stdout, result.stdout + result.stderr


def test_every_fault_can_still_be_put_back():
    result = python("-m", "tests.simulation.faults", "--seeds", "0:0")

    assert "0 of " in result.stdout, result.stderr
    assert [line for line in result.stdout.splitlines() if "no longer fits" in line] == []


def test_the_checks_and_the_cluster_share_no_code_with_slackwater():
    packages = ("checks", "cluster.cluster", "applications.checks", "applications.member.cluster")
    program = f"import sys, {', '.join(f'tests.simulation.{name}' for name in packages)}; print(*sys.modules)"

    modules = python("-c", program).stdout.split()

    assert {"tests.simulation.checks.disruption", "tests.simulation.applications.checks.hooks"} <= set(modules)
    assert [name for name in modules if "slackwater" in name] == []
