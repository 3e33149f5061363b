"""Koordinator's formula, in whole numbers, and the cases in which a node offers nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from slackwater.declaration.colocation import Strategy
from slackwater.kube.nodes import Node
from slackwater.kube.pods import Pod
from slackwater.kube.quantity import Amounts
from slackwater.mid.marks import MidValues
from slackwater.mid.metrics import RESOURCES, NodeMetric, Reading, cpu_and_memory, read_metric
from slackwater.mid.pods import high_priority, requested


@dataclass(frozen=True)
class NoOffer:
    reason: str
    disabled: bool = False
    """By the settings. Otherwise the NodeMetric is at fault."""
    unreadable: bool = False
    stale_since: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Offer:
    """Each term of the formula for one node, as a function of the resource."""

    node: Node
    pods: Sequence[Pod]
    reading: Reading
    reservation: Amounts
    strategy: Strategy

    @cached_property
    def values(self) -> MidValues:
        return MidValues(*(min(self.uncapped(resource), self.cap(resource)) for resource in RESOURCES))

    @cached_property
    def capacity(self) -> Counter[str]:
        return Counter(cpu_and_memory(self.node.status.capacity))

    @cached_property
    def requests(self) -> Counter[str]:
        return requested(high_priority(self.pods))

    @property
    def usage_known(self) -> bool:
        return all(resource in self.reading.node_usage for resource in RESOURCES)

    def reservations(self, resource: str) -> tuple[int, int, int]:
        """The kubelet's, the annotation's, and what the system uses."""
        kubelet = self.capacity[resource] - cpu_and_memory(self.node.status.allocatable).get(resource, 0)
        return kubelet, self.reservation.get(resource, 0), self.reading.system_usage[resource]

    def unallocated(self, resource: str) -> int:
        return max(0, self.capacity[resource] - max(self.reservations(resource)) - self.requests[resource])

    def unused(self, resource: str) -> int:
        return self.capacity[resource] - self.reading.node_usage[resource] if self.usage_known else 0

    def reclaimable(self, resource: str) -> int:
        return self.reading.reclaimable.get(resource, 0)

    def unallocated_share(self, resource: str) -> int:
        # Adding up the pods is the costly part, and by default it counts for nothing.
        percent = self.strategy.unallocated_percent
        return self.unallocated(resource) * percent // 100 if percent else 0

    def static_percent(self, resource: str) -> int:
        return self.strategy.static_cpu_percent if resource == "cpu" else self.strategy.static_memory_percent

    def uncapped(self, resource: str) -> int:
        if self.strategy.static:
            return self.capacity[resource] * self.static_percent(resource) // 100
        return max(0, min(self.reclaimable(resource), self.unused(resource))) + self.unallocated_share(resource)

    def cap_percent(self, resource: str) -> int:
        return self.strategy.cpu_cap_percent if resource == "cpu" else self.strategy.memory_cap_percent

    def cap(self, resource: str) -> int:
        return self.capacity[resource] * self.cap_percent(resource) // 100


def make_offer(
    node: Node,
    *,
    pods: Sequence[Pod],
    metric: NodeMetric | None,
    reservation: Amounts,
    strategy: Strategy,
    now: datetime,
) -> Offer | NoOffer:
    if not strategy.enable:
        return NoOffer("`enable` is false for this node", disabled=True)
    if metric is None:
        return NoOffer("it has no NodeMetric")
    try:
        reading = read_metric(metric)
    except ValueError as error:
        return NoOffer(f"its NodeMetric is unreadable: {error}", unreadable=True)
    if reading.updated is None:
        return NoOffer("its NodeMetric has no status.updateTime")
    if (now - reading.updated).total_seconds() > strategy.degrade_minutes * 60:
        return NoOffer(
            f"its NodeMetric is stale: more than {strategy.degrade_minutes} minutes old (degradeTimeMinutes)",
            stale_since=reading.updated + timedelta(minutes=strategy.degrade_minutes),
        )
    return Offer(node=node, pods=pods, reading=reading, reservation=reservation, strategy=strategy)
