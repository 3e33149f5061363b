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


@pytest.mark.parametrize("name", WRITTEN)
def test_every_reclaim_is_made_while_requests_are_slow(name):
    result = python("-m", "tests.simulation", "--history", name)

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(" is reclaimed") == SCALE_UPS, result.stdout


def test_a_seed_tells_the_same_story_each_time():
    first, second = (python("-m", "tests.simulation", "--seed", "4").stdout for _ in range(2))

    assert " is lent" in first
    assert first == second


def test_a_fault_that_is_put_back_is_found():
    result = python("-m", "tests.simulation.faults", "evicts-first", "--seeds", "0:100")

    assert "evicts-first: found by seed" in result.stdout, result.stdout + result.stderr


def test_every_fault_can_still_be_put_back():
    result = python("-m", "tests.simulation.faults", "--seeds", "0:0")

    assert "0 of " in result.stdout, result.stderr
    assert [line for line in result.stdout.splitlines() if "no longer fits" in line] == []


def test_the_checks_and_the_cluster_share_no_code_with_slackwater():
    program = "import sys, tests.simulation.checks, tests.simulation.cluster.cluster; print(*sys.modules)"

    modules = python("-c", program).stdout.split()

    assert "tests.simulation.checks.disruption" in modules
    assert [name for name in modules if "slackwater" in name] == []
