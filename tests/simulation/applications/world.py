"""Runs one history of applications: the members, Slackwater, the events and the checks."""

import math
import os
import random
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.simulation.applications.checks import CHECKS
from tests.simulation.applications.checks.audit import Audit
from tests.simulation.applications.histories import setting
from tests.simulation.applications.histories.events import Events
from tests.simulation.applications.histories.model import CLUSTERS, HOST, History
from tests.simulation.applications.member.admission import with_defaults
from tests.simulation.applications.member.cluster import MemberCluster
from tests.simulation.applications.product.processes import Product
from tests.simulation.cluster.server import Request
from tests.simulation.driver import Driver
from tests.simulation.runtime.kernel import KERNEL

_SECONDS_OF_WARM_UP = 10
_SECONDS_BETWEEN_TICKS = 20
_SECONDS_OF_A_RUN = 60
_MOST_LAST_APPLIES = 8
_SECONDS_BETWEEN_LAST_APPLIES = 150


class FleetDriver(Driver):
    def _is_heartbeat(self, request: Request) -> bool:
        """The inventories are Leases too, and a kill may follow their writes."""
        return request.target.plural == "leases" and "inventory" not in str(request.body["metadata"].get("name"))


class World:
    def __init__(self, history: History, scratch: Path) -> None:
        KERNEL.reset(-_SECONDS_OF_WARM_UP)
        random.seed(history.seed)  # for the product's jitter
        self.history = history
        self.scratch = scratch / "fleet"
        self.clusters = {name: MemberCluster(name, history.seed) for name in CLUSTERS}
        self.host = MemberCluster(HOST, history.seed)
        self.tainted_until: dict[str, float] = {}
        self.audit = Audit(self)
        self.product = Product(history, self.clusters | {HOST: self.host}, self.scratch, self.audit)
        self.driver = FleetDriver(history, self.product, self.happen)

    def run(self) -> None:
        self._set_up()
        events = Events(self)
        for event in self.history.events:
            action = partial(getattr(events, event.action), **event.arguments)
            KERNEL.call_later(event.at, self.happen, str(event), action)
        KERNEL.call_later(1, self.driver.run)
        KERNEL.call_later(_SECONDS_BETWEEN_TICKS, self._tick)
        began_in = Path.cwd()
        try:
            KERNEL.run_until(self.history.seconds)
            self._apply_until_at_rest()
            self.audit.finish()
        finally:
            KERNEL.shut_down()
            self.product.forget()
            os.chdir(began_in)
            shutil.rmtree(self.scratch, ignore_errors=True)

    def happen(self, what: str, action: Callable[[], None]) -> None:
        self.audit.hear_event(what)
        action()
        self.audit.hear_end_of_event()

    def may_be_unread(self, cluster: MemberCluster) -> bool:
        """Whether the plan of an update that is running now may have found the cluster unreachable."""
        lacks_context = any(context.startswith(cluster.name) for context in self.product.missing_contexts)
        return lacks_context or cluster.was_down_since(KERNEL.now - _SECONDS_OF_A_RUN)

    def is_tainted(self, cluster: str) -> bool:
        """A taint that has just ended counts, since the running update may have planned with it."""
        return KERNEL.now < self.tainted_until.get(cluster, -math.inf) + _SECONDS_OF_A_RUN

    def _set_up(self) -> None:
        for cluster in (*self.clusters.values(), self.host):
            for manifest in setting.cluster_objects(cluster.name):
                cluster.store.create(manifest)
        first = self.clusters[CLUSTERS[0]].store
        for deployment in setting.helm_releases(self.history):
            if not first.get("namespaces", namespace := deployment["metadata"]["namespace"]):
                first.create(setting.plain("Namespace", namespace))
            first.create(with_defaults(deployment))
        KERNEL.run_until(0)
        self.audit.start(CHECKS)
        for cluster in self.clusters.values():
            cluster.server.auditors.append(self.driver.hear)

    def _apply_until_at_rest(self) -> None:
        """All trouble has ended. Reviewed applies release what the watcher has held, and must come to an end."""
        self.happen("the history ends", self.driver.stop)
        for _ in range(_MOST_LAST_APPLIES):
            if self.audit.is_at_rest:
                return
            self.product.start_command("apply", "--yes")
            KERNEL.run_until(KERNEL.now + _SECONDS_BETWEEN_LAST_APPLIES)

    def _tick(self) -> None:
        KERNEL.call_later(_SECONDS_BETWEEN_TICKS, self._tick)
        self.audit.tick()
