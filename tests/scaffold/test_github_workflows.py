"""The workflows that `init` writes: linted, and their scripts run as a runner would run them."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from slackwater.toolchain import fetch, pins, scripts_folder
from testkit.objects import NOW, node


@pytest.fixture(autouse=True)
def repository(offline):
    offline.run("init")
    offline.commit()


def workflow(name):
    return YAML(typ="safe").load(Path(f".github/workflows/slackwater-{name}.yml"))


def run_step(step, *program):
    variables = {"STACK": "prod", "GITHUB_STEP_SUMMARY": "written", "GITHUB_OUTPUT": "written"}
    path = os.pathsep.join([str(scripts_folder()), *os.get_exec_path()])
    Path("written").unlink(missing_ok=True)
    program = program or ("bash", "-eo", "pipefail")
    code = subprocess.run([*program, "-c", step["run"]], env=variables | {"PATH": path}, capture_output=True).returncode
    return code, Path("written").read_text()


@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="no pinned actionlint")
def test_actionlint_finds_nothing():
    actionlint = fetch.fetch("actionlint", (pins.ACTIONLINT,)) / "actionlint"

    result = subprocess.run([actionlint, "-verbose"], capture_output=True, text=True)

    assert (result.returncode, result.stdout) == (0, "")
    assert "Found 0 errors in 4 files" in result.stderr


def test_each_job_has_the_least_that_it_needs():
    workflows = {name: workflow(name) for name in ("preview", "apply", "drift", "stacks")}
    jobs = {name: job for each in workflows.values() for name, job in each["jobs"].items()}
    steps = [step for job in jobs.values() for step in job.get("steps", ())]

    assert all(each["permissions"] == {"contents": "read"} for each in workflows.values())
    assert {name: job["permissions"] for name, job in jobs.items() if "permissions" in job} == {
        "live": {"contents": "read", "pull-requests": "write"}
    }
    assert workflows["preview"]["on"] == "pull_request"
    assert "pull_request_target" not in str(workflows)
    assert "secrets." not in str(jobs["snapshot"])
    assert [name for name, job in jobs.items() if "secrets.APPLY" in str(job)] == ["apply"]
    assert all(step["with"]["persist-credentials"] is False for step in steps if "checkout" in step.get("uses", ""))
    # An expression in a script would let a name from a pull request become a command.
    assert not any("${{" in step.get("run", "") for step in steps)


def test_the_stacks_are_listed(offline):
    offline.run("init", "--stack", "staging")

    assert run_step(workflow("stacks")["jobs"]["list"]["steps"][-1], sys.executable) == (
        0,
        'names=["prod", "staging"]\n',
    )


def test_a_fork_gets_a_plan_from_a_snapshot_with_no_credentials(offline):
    step = workflow("preview")["jobs"]["snapshot"]["steps"][-1]
    offline.declare(rails={"minOnlineNodes": 2})
    offline.commit()
    assert run_step(step) == (0, "The files are valid. There is no snapshot to plan against; see README.md.\n")

    offline.write("snapshots/prod/east.json", {"items": [node("n1", "online"), node("n2", "offline")]})
    offline.write("snapshots/prod/_snapshot.json", {"time": f"{NOW:%FT%TZ}"})
    code, summary = run_step(step)
    assert (code, "| Caused by this change | 0 | 1 | 0 | 0 | 0 |" in summary) == (0, True)

    offline.write("policy/prod.yaml", {"maxLentShare": "0%"})
    offline.write("snapshots/prod/east.json", {"items": [node(name, "online") for name in ("n1", "n2", "n3")]})
    code, summary = run_step(step)
    assert (code, "**Policy: blocked**" in summary) == (1, True)


def test_the_image_and_the_workflows_install_alike_and_git_gets_the_token(tmp_path):
    """A stand-in for Python asks git what pip's clone would ask."""
    (tmp_path / "bin").mkdir()
    (python := tmp_path / "bin/python").write_text(
        '#!/bin/sh\ncase $2 in\nvenv) mkdir -p "$3/bin"; cp "$0" "$3/bin" ;;\n'
        "pip) git ls-remote --get-url ssh://git@git.test/s; echo url=https://git.test/s | git credential fill ;;\n"
        '*) echo "$3" ;;\nesac\n'
    )
    python.chmod(0o755)
    environment = {"PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]), "SLACKWATER_GIT_TOKEN": "a $b%s"}

    result = subprocess.run(["sh", "deploy/install.sh", "new"], env=environment, capture_output=True, text=True)

    assert result.stdout == "--pinned-engine\n"
    assert {"https://git.test/s", "password=a $b%s"} <= set(result.stderr.splitlines())
    for file in ("deploy/Containerfile", ".github/actions/slackwater/action.yml"):
        assert re.search(r"sh (deploy/)?install\.sh", Path(file).read_text())
