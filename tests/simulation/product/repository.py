"""Stands in for git. Each commit is a folder of real files, which the real loader reads."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from slackwater.declaration.project import load_declaration
from slackwater.errors import SlackwaterError
from slackwater.watch.source import Revision, Source
from tests.simulation.histories.model import STACK, Commit
from tests.simulation.histories.project import project_files

read_declaration = cache(load_declaration)
"""A commit's folder never changes."""


class Repository:
    def __init__(self, scratch: Path, first: Commit) -> None:
        self.commits = [first]
        self._scratch = scratch

    @property
    def head(self) -> Commit:
        return self.commits[-1]

    def folder(self, commit: Commit | None = None) -> Path:
        files = project_files(commit or self.head)
        folder = self._scratch / hashlib.sha1(json.dumps(files).encode()).hexdigest()
        if not folder.exists():
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text)
        return folder


class RepositorySource(Source):
    def __init__(self, repository: Repository) -> None:
        super().__init__(Path(), stack=STACK, ref=None, overrides={}, scratch=Path())
        self._repository = repository

    def newest(self, *, applied: object = None) -> Revision:
        return self._revision(self._repository.head)

    def _readable(self) -> Iterator[Revision]:
        for commit in reversed(self._repository.commits):
            with suppress(SlackwaterError):
                yield self._revision(commit)

    def _revision(self, commit: Commit) -> Revision:
        folder = self._repository.folder(commit)
        return Revision(folder, read_declaration(folder, STACK))
