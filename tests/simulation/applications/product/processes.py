"""Starts Slackwater's processes for a fleet: the watcher and the commands."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import slackwater.cli
import slackwater.cli.apply
import slackwater.cli.inputs
import slackwater.kube.api.kubeconfig
import slackwater.watch.reconciler
import slackwater.watch.source
import slackwater.writers.applied_commit
from slackwater.errors import SlackwaterError
from slackwater.kube.api.kubeconfig import Connection
from slackwater.watch.controller import Watcher
from slackwater.watch.dependencies import REAL
from tests.simulation.applications.histories.model import Commit, History
from tests.simulation.applications.member.cluster import MemberCluster
from tests.simulation.applications.product.engine import COMMIT, Engine
from tests.simulation.applications.product.git import Repository, RepositorySource, commit_numbered
from tests.simulation.product.engine import Delegation
from tests.simulation.product.network import SERVER
from tests.simulation.product.processes import Processes
from tests.simulation.runtime.kernel import KERNEL, Process


class Product(Processes):
    def __init__(self, history: History, clusters: Mapping[str, MemberCluster], scratch: Path, audit) -> None:
        super().__init__(history.period, audit.hear_outcome)
        self.repository = Repository(scratch, history.commit)
        self.missing_contexts: set[str] = set()
        """Those that the kubeconfig lacks."""
        self._audit = audit
        self._clusters = clusters
        self._engine = partial(Engine, self.backend, audit)
        self._connect()

    def start_up(self) -> Process | None:
        """An apply that would find everything as the last one left it is skipped, which saves time."""
        return None if self._audit.is_at_rest else self.start_command("apply", "--yes")

    def start_command(self, *arguments: str, commit: Commit | None = None) -> Process:
        repository = self.repository
        folder = repository.folder(commit or repository.head, with_ignored=True)
        line = ["-C", str(folder), *arguments]
        process = self._start(arguments[0], lambda: self._run(arguments, lambda: slackwater.cli.main(line)))
        process.environment[COMMIT] = str(len(repository.commits) - 1)
        return process

    def _watcher(self) -> Watcher:
        dependencies = replace(REAL, engine=self._engine)
        return Watcher(RepositorySource(self.repository), period=self._period, deps=dependencies)

    def _connect(self) -> None:
        slackwater.kube.api.kubeconfig.connect = self._connection
        slackwater.cli.inputs.load_declaration = self.repository.read
        slackwater.cli.apply.Engine = self._engine
        slackwater.watch.reconciler.serving_drains = Delegation().serving_drains
        slackwater.watch.source.is_older = lambda _, commit, than: commit.time < than.time
        slackwater.watch.source.commit_of = lambda _, sha: commit_numbered(sha)
        slackwater.writers.applied_commit.commit_of = _working_commit

    def _connection(self, context: str, **_: object) -> Connection:
        if context in self.missing_contexts:
            raise SlackwaterError(f"the kubeconfig has no context {context!r}")
        return Connection(SERVER, self._clusters[context.partition("-")[0]].network, {}, None, lambda: None)


def _working_commit(*_: object):
    return commit_numbered(KERNEL.current.process.environment[COMMIT])
