"""Slackwater installed outside the checkout, with the newest of what it declares and of what its users have too."""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest

from tests.support.offline import commit

CHECKOUT = Path(__file__).parents[2]
WALK = """
slackwater sandbox up
trap 'slackwater sandbox down' EXIT
. .sandbox/env
pulumi up --yes --skip-preview --non-interactive
kubectl --context east get nodes -l tide.katalyst.kubewharf.io/node-type=offline -o name
"""


def run(*command, cwd=None, path=()):
    environment = os.environ | {"PATH": os.pathsep.join([*map(str, path), *os.get_exec_path()])}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path_factory):
    """A git repository of the checkout as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("src", "components", "stacks", "policy"):
        shutil.copytree(CHECKOUT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "Pulumi.yaml", "__main__.py", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    commit(folder)
    return folder


@pytest.fixture
def wheel(source, tmp_path_factory):
    """Built from the sdist, as release tools build it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=source)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as sdist:
        assert [member.name for member in sdist if not member.isfile()] == []
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", *folder.glob("*.gz"), cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture
def environment(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder, symlinks=True)
    install(folder, wheel, "pulumi-kubernetes>=4.34", "kubernetes>=37")
    return folder


def install(environment, *arguments):
    run(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--no-compile", *arguments)


def installed_files(environment):
    files = environment.glob("lib/*/site-packages/*slackwater/**/*")
    return {file: file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc"}


def requirement(environment, project):
    run(environment / "bin/slackwater", "init", project)
    return (project / "requirements.txt").read_text().splitlines()[-1]


def check_the_demo_and_init_run_from_a_wheel(environment, wheel, tmp_path):
    assert "ok: " in run(environment / "bin/slackwater", "demo", cwd=tmp_path)
    assert requirement(environment, tmp_path) == f"slackwater @ {wheel.as_uri()}"


def check_a_git_url_installs_the_same_files_and_its_repository_works_at_once(environment, source, tmp_path):
    from_wheel = installed_files(environment)
    install(environment, "--force-reinstall", "--no-deps", f"git+{source.as_uri()}")
    head = run("git", "rev-parse", "HEAD", cwd=source).strip()

    assert installed_files(environment) == from_wheel
    assert requirement(environment, tmp_path) == f"slackwater @ git+{source.as_uri()}@{head}"
    assert "node/east-" in run("sh", "-ec", WALK, cwd=tmp_path, path=[environment / "bin"])


def test_installing_from_a_wheel_and_then_from_git(environment, wheel, source, tmp_path_factory):
    check_the_demo_and_init_run_from_a_wheel(environment, wheel, tmp_path_factory.mktemp("from-wheel"))
    check_a_git_url_installs_the_same_files_and_its_repository_works_at_once(
        environment, source, tmp_path_factory.mktemp("from-git")
    )
