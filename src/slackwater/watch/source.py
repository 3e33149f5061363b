"""Where the watcher's declaration comes from: the working folder, or a git ref."""

import contextlib
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from slackwater.declaration.git import Commit, as_in_repository, check_out, commit_of, git, is_older
from slackwater.declaration.model import Declaration
from slackwater.declaration.project import load_declaration
from slackwater.errors import SlackwaterError
from slackwater.scaffold.installation import link_environment

_FETCH_SECONDS = 20
_COMMITS_SEARCHED = 50

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Revision:
    project: Path
    """Holds its Pulumi program and policy pack."""
    declaration: Declaration
    commit: Commit | None = None


class Source:
    """A commit is read from a copy under `scratch`, so the working folder is never changed."""

    def __init__(
        self, project: Path, *, stack: str, ref: str | None, overrides: Mapping[str, Any], scratch: Path
    ) -> None:
        self.stack, self.follows_ref = stack, ref is not None
        self._project, self._ref, self._overrides, self._scratch = project, ref or "HEAD", overrides, scratch
        self._checkouts: dict[str, Path] = {}

    def fetch(self) -> None:
        try:
            if self.follows_ref:
                # By default, git would not ask again for a submodule's commit that it once failed to get.
                options = ("--all", "--quiet", "--recurse-submodules=yes")
                git(self._project, "fetch", *options, timeout=_FETCH_SECONDS, GIT_TERMINAL_PROMPT="0")
        except SlackwaterError as error:
            log.warning(f"going on with the commits at hand: {error}")

    def newest(self, *, applied: Commit | None = None) -> Revision:
        """Raises if it is broken, or older than the commit that was `applied`."""
        if not self.follows_ref:
            return self._load(self._project)
        commit = self._head()
        if applied and is_older(self._project, commit, than=applied):
            raise SlackwaterError(
                f"{self._ref} is at {commit.sha[:12]}, older than the last commit applied, {applied.sha[:12]}; "
                "to go back, revert in a new commit"
            )
        return self.at(commit)

    def at(self, commit: Commit) -> Revision:
        folder = self._scratch / commit.sha
        if (project := self._checkouts.get(commit.sha)) is None:
            project = check_out(self._project, commit.sha, folder)
            link_environment(project / ".venv")
        try:
            revision = self._load(project, commit)
        except SlackwaterError as error:
            if commit.sha not in self._checkouts:
                # The next fetch may bring a submodule that this copy lacks.
                shutil.rmtree(folder)
            raise SlackwaterError(f"at {commit.sha[:12]}: {as_in_repository(error, folder)}") from error
        self._checkouts[commit.sha] = project
        return revision

    def newest_readable(self, is_usable: Callable[[Declaration], bool] = lambda _: True) -> Revision:
        """Fall back to earlier commits if the newest is broken, so that a starting watcher can still reclaim."""
        readable = None
        for revision in self._readable():
            if is_usable(revision.declaration):
                return revision
            readable = readable or revision
        return readable or self.newest()

    def _readable(self) -> Iterator[Revision]:
        with contextlib.suppress(SlackwaterError):
            yield self.newest()
        for sha in self._history():
            with contextlib.suppress(SlackwaterError):
                yield self.at(commit_of(self._project, sha))

    def keep_only(self, revision: Revision) -> None:
        for sha in self._checkouts.keys() - {revision.commit and revision.commit.sha}:
            del self._checkouts[sha]
            shutil.rmtree(self._scratch / sha)

    def _head(self) -> Commit:
        """A local branch does not move when it is fetched, so it stands for the branch that it tracks."""
        with contextlib.suppress(SlackwaterError):
            if self.follows_ref:
                return commit_of(self._project, f"{self._ref}@{{upstream}}")
        return commit_of(self._project, self._ref)

    def _history(self) -> list[str]:
        try:
            listed = git(self._project, "rev-list", "--first-parent", f"-{_COMMITS_SEARCHED}", self._head().sha)
        except SlackwaterError:
            return []
        return listed.decode().split()

    def _load(self, project: Path, commit: Commit | None = None) -> Revision:
        return Revision(project, replace(load_declaration(project, self.stack), **self._overrides), commit)
