"""Runs one history: the cluster, Slackwater, the events and the checks."""

import math
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.simulation.checks import CHECKS
from tests.simulation.checks.audit import Audit
from tests.simulation.cluster.cluster import Cluster
from tests.simulation.cluster.fit import free_room, pods_by_node
from tests.simulation.cluster.objects import Json
from tests.simulation.cluster.server import Request
from tests.simulation.cluster.store import plural_of
from tests.simulation.driver import Driver
from tests.simulation.histories import manifests
from tests.simulation.histories.events import Events
from tests.simulation.histories.model import ANY, Commit, Event, History
from tests.simulation.product.network import Network
from tests.simulation.product.processes import Product
from tests.simulation.runtime.kernel import KERNEL, Process

_SECONDS_OF_WARM_UP = 60
_SECONDS_BETWEEN_SCRAPES = 15


class World:
    def __init__(self, history: History, scratch: Path) -> None:
        KERNEL.reset(-_SECONDS_OF_WARM_UP)
        random.seed(history.seed)  # for the product's jitter
        self.history = history
        self.random = random.Random(f"events {history.seed}")
        self.workloads = {workload.name: workload for workload in history.workloads}
        self.sizes = {workload.name: [(-math.inf, workload.replicas)] for workload in history.workloads}
        self.cluster = Cluster(random.Random(f"cluster {history.seed}"))
        self.network = Network(self.cluster.server, random.Random(f"network {history.seed}"))
        self.audit = Audit(self)
        self.product = Product(history, self.network, scratch, self.audit.hear_outcome)
        self.driver = Driver(history, self.product, self.happen)
        self._events = Events(self)
        self._awaiting_a_write: list[Event] = []
        self._last_written = history.workloads[0].name

    def run(self) -> None:
        for manifest in manifests.cluster_objects(self.history):
            self.cluster.store.create(manifest)
        KERNEL.run_until(0)
        self.audit.start(CHECKS)
        self.cluster.server.auditors += [self._hear, self.driver.hear]
        for event in self.history.events:
            action = self._carry_out if event.after_pod_write is None else self._awaiting_a_write.append
            KERNEL.call_later(event.at, action, event)
        KERNEL.call_later(1, self.driver.run)
        KERNEL.call_later(_SECONDS_BETWEEN_SCRAPES, self._scrape)
        try:
            KERNEL.run_until(self.history.seconds)
            self.audit.finish()
        finally:
            KERNEL.shut_down()
            self.product.forget()

    def happen(self, what: str, action: Callable[[], None]) -> None:
        self.audit.hear_event(what)
        action()
        self.audit.note_conditions()

    def run_command(self, *arguments: str, commit: Commit | None = None) -> Process:
        options = ("--no-preview", "--detail") if arguments[0] == "plan" else ()
        return self.product.start_command(*arguments, *options, commit=commit)

    def controller_of(self, workload: str) -> Json:
        kind = self.workloads[workload].kind
        return self.cluster.store.get(plural_of("Job" if kind in ("Batch", "Mid") else kind), workload, workload)

    def replicas_since(self, workload: str, moment: float) -> list[int]:
        """Each number of replicas that the workload has wanted since then."""
        sizes = self.sizes[workload]
        before = [replicas for at, replicas in sizes if at < moment]
        return [before[-1], *(replicas for at, replicas in sizes if at >= moment)]

    def free_cpu(self, node: str) -> int:
        store = self.cluster.store
        return free_room(store.get("nodes", node), pods_by_node(store)[node])["cpu"]

    def _carry_out(self, event: Event) -> None:
        if event.arguments.get("workload") == ANY:
            event = Event(event.at, event.action, event.arguments | {"workload": self._last_written})
        self.happen(str(event), partial(getattr(self._events, event.action), **event.arguments))

    def _hear(self, request: Request) -> None:
        workload = self.workloads.get(request.target.namespace)
        if not (request.is_write and request.target.plural == "pods" and workload and workload.is_online):
            return
        self._last_written = workload.name
        for event in self._awaiting_a_write:
            KERNEL.call_later(event.after_pod_write, self._carry_out, event)
        self._awaiting_a_write.clear()

    def _scrape(self) -> None:
        KERNEL.call_later(_SECONDS_BETWEEN_SCRAPES, self._scrape)
        if self.product.is_watching:
            self.product.monitoring.scrape()
        self.audit.tick()
