"""A submodule's files are read as its recorded commit has them, or their absence is an error."""

import json
import subprocess

import pytest

from slackwater.declaration.git import declaration_at
from slackwater.declaration.project import load_declaration
from slackwater.errors import SlackwaterError
from slackwater.watch.source import Source
from testkit.manifests import manifest
from tests.support.offline import commit

MISSING = "stacks/prod/apps/shop: the files of this git submodule are missing"


def git(folder, *arguments):
    subprocess.run(["git", *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def declare(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.yaml").write_text(json.dumps(manifest("ConfigMap", name)))


def names(declaration):
    return [found.name for found in declaration.objects]


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """Its workloads folder has the submodule `shop`, which has the submodule `base`."""
    # Git clones a submodule from a local folder only if it is told to.
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    declare(tmp_path / "base", "base")
    commit(tmp_path / "base")
    declare(tmp_path / "shop", "shop")
    git(tmp_path / "shop", "init")
    git(tmp_path / "shop", "submodule", "add", tmp_path / "base")
    commit(tmp_path / "shop")
    origin = tmp_path / "origin"
    declare(origin / "stacks/prod/apps", "own")
    (origin / "stacks/prod/fleet.yaml").write_text("{clusters: {east: {}}, workloads: [apps]}")
    git(origin, "init")
    git(origin, "submodule", "add", "--name", "the.shop", tmp_path / "shop", "stacks/prod/apps/shop")
    git(origin, "submodule", "update", "--init", "--recursive")
    commit(origin)
    return origin


@pytest.fixture
def clone(origin):
    git(origin.parent, "clone", origin, "clone")
    return origin.with_name("clone")


def test_the_recorded_commit_is_read_and_the_repository_is_left_alone(origin):
    declare(origin / "stacks/prod/apps/shop", "later")
    commit(origin / "stacks/prod/apps/shop")
    before = {file: file.read_bytes() for file in origin.rglob("*") if file.is_file()}

    assert names(declaration_at(origin, "HEAD", stack="prod")) == ["base", "own", "shop"]
    assert {file: file.read_bytes() for file in origin.rglob("*") if file.is_file()} == before


def test_a_submodule_that_was_removed_since_is_still_read(origin):
    git(origin, "rm", "stacks/prod/apps/shop")
    commit(origin)
    assert names(declaration_at(origin, "HEAD~", stack="prod")) == ["base", "own", "shop"]


def test_a_missing_submodule_is_an_error_only_for_a_stack_that_reads_it(clone):
    with pytest.raises(SlackwaterError, match=f"at HEAD: {MISSING}"):
        declaration_at(clone, "HEAD", stack="prod")
    with pytest.raises(SlackwaterError, match=MISSING):
        load_declaration(clone, "prod")

    (clone / "stacks/prod/fleet.yaml").write_text("{clusters: {east: {}}, workloads: [apps/own.yaml]}")
    commit(clone)
    assert names(declaration_at(clone, "HEAD", stack="prod")) == ["own"]


def test_a_watcher_fetches_a_submodules_commit_that_is_pushed_late(origin, clone, tmp_path):
    git(clone, "submodule", "update", "--init", "--recursive")
    source = Source(clone, stack="prod", ref="origin/HEAD", overrides={}, scratch=tmp_path / "scratch")
    declare(origin / "stacks/prod/apps/shop", "later")
    commit(origin / "stacks/prod/apps/shop")
    commit(origin)
    source.fetch()
    with pytest.raises(SlackwaterError, match=MISSING):
        source.newest()

    git(origin / "stacks/prod/apps/shop", "push", "origin", "HEAD:refs/heads/later")
    source.fetch()

    assert names(source.newest().declaration) == ["base", "later", "own", "shop"]
