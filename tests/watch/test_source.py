import subprocess

import pytest

from slackwater.declaration.git import Commit, commit_of
from slackwater.errors import SlackwaterError
from slackwater.watch.source import Source


@pytest.fixture
def source(offline, tmp_path_factory):
    def make(ref=None, project=offline.path):
        return Source(project, stack="prod", ref=ref, overrides={}, scratch=tmp_path_factory.mktemp("scratch"))

    offline.commit()
    return make


def min_online(revision):
    return revision.declaration.clusters[0].pools[0].rails.min_online_nodes


def test_a_ref_is_read_from_git_and_the_folder_as_it_is(offline, source):
    offline.declare(rails={"minOnlineNodes": 5})

    assert (min_online(source("HEAD").newest()), min_online(source().newest())) == (1, 5)


def test_a_branch_stands_for_the_one_that_it_tracks(offline, source, tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", offline.path, clone], check=True)
    branch = subprocess.check_output(["git", "branch", "--show-current"], cwd=clone, text=True).strip()
    following = source(branch, clone)
    offline.declare(rails={"minOnlineNodes": 5})
    offline.commit()

    following.fetch()

    assert min_online(following.newest()) == 5


@pytest.mark.parametrize("ref", [None, "HEAD"])
def test_a_start_on_a_broken_commit_finds_the_last_readable_one(offline, source, ref):
    offline.write("stacks/prod/fleet.yaml", "clusters: [")
    offline.commit()

    with pytest.raises(SlackwaterError, match=r"(^|: )stacks/prod/fleet\.yaml:\d"):
        source(ref).newest()
    assert min_online(source(ref).newest_readable()) == 1


def test_a_commit_is_too_old_by_ancestry_and_by_time_only_when_the_other_is_unknown(offline, source):
    offline.declare(rails={"minOnlineNodes": 5})
    offline.commit()
    first, second = (commit_of(offline.path, ref) for ref in ("HEAD~", "HEAD"))

    assert source("HEAD").newest(applied=Commit(first.sha, second.time + 9)).commit == second
    assert source("HEAD").newest(applied=Commit("f" * 40, second.time - 9)).commit == second
    for applied in (second, Commit("f" * 40, second.time + 9)):
        with pytest.raises(SlackwaterError, match="older than the last commit applied"):
            source("HEAD~").newest(applied=applied)


def test_a_start_passes_over_commits_that_cannot_be_used_unless_none_can(offline, source):
    offline.declare(rails={"minOnlineNodes": 5})
    offline.commit()

    def is_older(declaration):
        return declaration.clusters[0].pools[0].rails.min_online_nodes == 1

    assert min_online(source("HEAD").newest_readable(is_older)) == 1
    assert min_online(source("HEAD").newest_readable(lambda _: False)) == 5
