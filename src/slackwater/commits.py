"""Which commit a run applies, and whether it is a step back."""

from pathlib import Path

from slackwater.errors import SlackwaterError
from slackwater.revisions import git, resolve
from slackwater.writers.applied_commit import Commit


def commit_of(project: Path, ref: str) -> Commit:
    sha = resolve(project, ref)
    return Commit(sha, int(git(project, "show", "--no-patch", "--no-show-signature", "--format=%ct", sha)))


def is_older(project: Path, commit: Commit, *, than: Commit) -> bool:
    """By ancestry. Only where the other commit is not in this repository do their times decide."""
    try:
        known = resolve(project, than.sha)
    except SlackwaterError:
        return commit.time < than.time
    return commit.sha != known and not git(project, "rev-list", "-1", commit.sha, f"^{known}")
