"""Stands in for git. Each commit is a folder of real files, which the real loader reads."""

from pathlib import Path, PurePath

from slackwater.declaration import git
from slackwater.declaration.model import Declaration
from slackwater.declaration.project import load_declaration
from slackwater.errors import SlackwaterError
from slackwater.watch.source import Revision, Source
from tests.simulation.applications.histories.model import Commit
from tests.simulation.applications.histories.project import project_files
from tests.simulation.histories.model import STACK


class Repository:
    """It has one branch. A commit's number is its position there, and stands for its time too."""

    def __init__(self, scratch: Path, first: Commit) -> None:
        self.commits = [first]
        self.fetched = 0
        """The newest commit in the watcher's clone."""
        self.can_fetch = True
        self._scratch = scratch
        self._folders: dict[tuple[Commit, bool], Path] = {}
        self._read: dict[Path, Declaration | SlackwaterError] = {}

    @property
    def head(self) -> Commit:
        return self.commits[-1]

    def folder(self, commit: Commit, *, with_ignored: bool) -> Path:
        with_ignored &= any(application.layout == "ignored" for application in commit.applications)
        if (commit, with_ignored) not in self._folders:
            folder = self._folders[commit, with_ignored] = self._scratch / str(len(self._folders))
            for name, content in project_files(commit, with_ignored=with_ignored).items():
                _write(folder / name, content)
        return self._folders[commit, with_ignored]

    def read(self, project: Path, stack: str | None = None) -> Declaration:
        """A commit's folder never changes."""
        project = project.resolve()
        if project not in self._read:
            try:
                self._read[project] = load_declaration(project, STACK)
            except SlackwaterError as error:
                self._read[project] = error
        if isinstance(found := self._read[project], SlackwaterError):
            raise found
        return found


def commit_numbered(number: int | str) -> git.Commit:
    return git.Commit(str(number), int(number))


class RepositorySource(Source):
    """What decides between commits is the real `Source`'s."""

    def __init__(self, repository: Repository) -> None:
        super().__init__(Path(), stack=STACK, ref="main", overrides={}, scratch=Path())
        self._repository = repository

    def fetch(self) -> None:
        if self._repository.can_fetch:
            self._repository.fetched = len(self._repository.commits) - 1

    def at(self, commit: git.Commit) -> Revision:
        repository = self._repository
        if commit.time > repository.fetched:
            raise SlackwaterError(f"there is no git revision {commit.sha} here")
        folder = repository.folder(repository.commits[commit.time], with_ignored=False)
        # The engine learns the commit from the project's name.
        return Revision(folder / commit.sha, repository.read(folder), commit)

    def _head(self) -> git.Commit:
        return commit_numbered(self._repository.fetched)

    def _history(self) -> list[str]:
        return [str(number) for number in range(self._repository.fetched, -1, -1)]


def _write(path: Path, content: str | PurePath) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        path.symlink_to(content)
