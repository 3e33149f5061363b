"""Starts Slackwater's processes: the watcher, a plain `pulumi up`, and the commands."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import _lru_cache_wrapper, cache, partial
from pathlib import Path
from typing import NamedTuple

import pulumi_slackwater.provider.handlers
import slackwater.cli
import slackwater.cli.inputs
import slackwater.history.prometheus
import slackwater.kube.api.kubeconfig
import slackwater.watch.reconciler
from pulumi_slackwater.run import plan_afresh
from slackwater.engine.handoff import Handoff
from slackwater.errors import SlackwaterError
from slackwater.kube.api.kubeconfig import Connection
from slackwater.plan.reclaim_only import narrowed
from slackwater.watch.controller import Watcher
from slackwater.watch.dependencies import REAL
from tests.simulation.histories.model import STACK, Commit, History
from tests.simulation.product import prometheus
from tests.simulation.product.engine import Backend, Delegation, Engine
from tests.simulation.product.monitoring import Monitoring
from tests.simulation.product.network import SERVER, Network
from tests.simulation.product.repository import Repository, RepositorySource, read_declaration
from tests.simulation.runtime.kernel import KERNEL, Process

slackwater.cli.build_parser = cache(slackwater.cli.build_parser)
slackwater.cli.reduce_gc = lambda: None


class Outcome(NamedTuple):
    """How a command ended."""

    arguments: Sequence[str]
    began: float
    exit_code: int
    output: str
    process: Process


class Processes:
    """What every subject's product has."""

    def __init__(self, period: float, tell: Callable[[Outcome], None]) -> None:
        self.backend = Backend()
        self.monitoring = Monitoring()
        self.processes: list[Process] = []
        self.watcher: Process | None = None
        self.watching_since = 0.0
        self._period = period
        self._tell = tell

    @property
    def is_watching(self) -> bool:
        return self.watcher is not None and not self.watcher.is_dead

    def start_watcher(self) -> None:
        self.monitoring.restart()
        self.watcher = self._start("watch", lambda: self._watcher().run())
        self.watching_since = KERNEL.now

    def forget(self) -> None:
        """Empty the caches that hold a client, or the next history would keep this one alive."""
        for cached in _client_caches():
            cached.cache_clear()

    def _watcher(self) -> Watcher:
        raise NotImplementedError

    def _run(self, arguments: Sequence[str], command: Callable[[], int]) -> None:
        began = KERNEL.now
        exit_code = command()
        process = KERNEL.current.process
        self._tell(Outcome(arguments, began, exit_code, "".join(process.output), process))

    def _start(self, name: str, main: Callable[[], None]) -> Process:
        self.processes.append(KERNEL.start_process(name, main))
        return self.processes[-1]


class Product(Processes):
    def __init__(self, history: History, network: Network, scratch: Path, tell: Callable[[Outcome], None]) -> None:
        super().__init__(history.period, tell)
        self.repository = Repository(scratch, history.commit)
        self._connect(history, network)

    def start_up(self) -> Process:
        return self._start("up", lambda: self._run(["up"], self._up))

    def start_command(self, *arguments: str, commit: Commit | None = None) -> Process:
        line = ["-C", str(self.repository.folder(commit)), *arguments]
        return self._start(arguments[0], lambda: self._run(arguments, lambda: slackwater.cli.main(line)))

    def _watcher(self) -> Watcher:
        dependencies = replace(REAL, engine=partial(Engine, self.backend))
        return Watcher(RepositorySource(self.repository), period=self._period, deps=dependencies)

    def _up(self) -> int:
        """What the `Fleet` component does when no plan is handed to it."""
        time.sleep(1)
        try:
            declaration = read_declaration(self.repository.folder(), STACK)
            planned = plan_afresh(declaration)
            if planned.is_reclaim_only:
                declaration = narrowed(declaration, planned.clusters)
            if planned.is_reclaim_only or not planned.forbidden:
                Engine(self.backend).update(Handoff(declaration, planned))
        except SlackwaterError as error:
            print(f"error: {error}")
            return 1
        return int(planned.forbidden)

    def _connect(self, history: History, network: Network) -> None:
        connection = Connection(SERVER, network, {}, None, lambda: None)
        slackwater.kube.api.kubeconfig.connect = lambda *_, **__: connection
        slackwater.cli.inputs.load_declaration = lambda project, stack: read_declaration(project.resolve(), stack)
        slackwater.history.prometheus.read_history = partial(prometheus.read_history, history.peak)
        delegation = Delegation()
        slackwater.watch.reconciler.serving_drains = delegation.serving_drains
        pulumi_slackwater.provider.handlers.delegate_roles = delegation.delegate_roles


@cache
def _client_caches() -> list[_lru_cache_wrapper]:
    modules = (module for name, module in sys.modules.items() if name.startswith("slackwater."))
    values = (value for module in modules for value in vars(module).values())
    cached = {value for value in values if isinstance(value, _lru_cache_wrapper)}
    return [function for function in cached if function.__name__ in ("_client", "live_cluster")]
