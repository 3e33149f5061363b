"""One cluster of a fleet, with the network that leads to it."""

import math
from random import Random

from tests.simulation.applications.histories.manifests import WORKLOADS, Key, application_of
from tests.simulation.applications.member.controllers import Controllers
from tests.simulation.applications.member.server import MemberServer
from tests.simulation.cluster.cluster import Cluster
from tests.simulation.cluster.objects import Json
from tests.simulation.cluster.store import plural_of
from tests.simulation.product.network import Network
from tests.simulation.runtime.kernel import KERNEL


class MemberCluster(Cluster):
    def __init__(self, name: str, seed: int) -> None:
        self.name = name
        self.controllers = Controllers()
        super().__init__(Random(f"{name} {seed}"), server=MemberServer, controllers=self.controllers.all)
        self.network = Network(self.server, Random(f"network {name} {seed}"))
        self.down_since = math.inf
        self.outages: list[tuple[float, float]] = []
        """When each of those that are over began and ended."""
        self.is_lost = False
        """Its pods have stopped too."""

    @property
    def is_down(self) -> bool:
        return bool(self.network.outage)

    @property
    def is_hindered(self) -> bool:
        """It answers, but refuses writes or has no node for a pod."""
        has_no_node = any(node["spec"]["taints"] for node in self.store.all("nodes"))
        return bool(has_no_node or self.server.denied or self.network.refusal)

    def was_down_since(self, moment: float) -> bool:
        return self.is_down or any(until >= moment for _, until in self.outages)

    def find(self, key: Key) -> Json | None:
        kind, namespace, name = key
        return self.store.get(plural_of(kind), name, namespace)

    def workloads(self, application: str) -> list[Json]:
        """Return the application's workloads, under whatever names."""
        found = (item for kind in WORKLOADS for item in self.store.all(plural_of(kind)))
        return [item for item in found if application_of(item) == application]

    def set_load(self, application: str, replicas: int) -> None:
        self.controllers.load[application] = replicas
        for workload in self.workloads(application):
            self._wake(workload["metadata"]["namespace"])

    def go_down(self, manner: str) -> None:
        self.network.cut(manner)
        self.down_since = KERNEL.now

    def come_back(self) -> None:
        self.network.outage = ""
        self.outages.append((self.down_since, KERNEL.now))
        self.down_since = math.inf
        KERNEL.call_later(5, self.server.expire_watches)
