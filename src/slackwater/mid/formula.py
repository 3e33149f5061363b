"""Koordinator's Mid formula in integer arithmetic, and the cases in which a node offers nothing."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from slackwater.declaration.colocation import Strategy
from slackwater.kube.nodes import Node
from slackwater.kube.quantity import Amounts
from slackwater.mid.marks import MidValues
from slackwater.mid.node_metrics import RESOURCES, NodeMetric, Reading, cpu_and_memory, read_metric
from slackwater.mid.pods import MidPods


@dataclass(frozen=True)
class NoOffer:
    reason: str
    disabled: bool = False  # By the settings. Otherwise the measurements are at fault.
    unreadable: bool = False
    stale_since: datetime | None = None
    keeps_values: bool = False  # The fault may be a blip, so what the node advertises stays.


DISABLED_FOR_NODE = NoOffer("`enable` is false for this node", disabled=True)


class Offer:
    """Each term of the formula for one node, as a function of the resource."""

    def __init__(self, node: Node, pods: MidPods, reading: Reading, reservation: Amounts, strategy: Strategy) -> None:
        self._node, self._pods, self._reservation = node, pods, reservation
        self.reading, self.strategy = reading, strategy
        self.capacity = capacity_of(node)
        self.usage_known = reading.node_usage.keys() >= self.capacity.keys()
        self.values = MidValues(*map(self.value, RESOURCES))

    def value(self, resource: str) -> int:
        cap = self.cap(resource)
        return min(self.uncapped(resource), cap, self.reading.room.get(resource, cap))

    def requests(self, resource: str) -> int:
        return self._pods.high_priority_requests(self._node.name, resource)

    def reservations(self, resource: str) -> tuple[int, int, int]:
        """Return the kubelet's reservation, the annotation's reservation, and the system's usage."""
        kubelet = self.capacity[resource] - cpu_and_memory(self._node.status.allocatable).get(resource, 0)
        return kubelet, self._reservation.get(resource, 0), self.reading.system_usage[resource]

    def unallocated(self, resource: str) -> int:
        return max(0, self.capacity[resource] - max(self.reservations(resource)) - self.requests(resource))

    def unused(self, resource: str) -> int:
        return self.capacity[resource] - self.reading.node_usage[resource] if self.usage_known else 0

    def reclaimable(self, resource: str) -> int:
        return self.reading.reclaimable.get(resource, 0)

    def unallocated_share(self, resource: str) -> int:
        # Adding up the pods is expensive, and the percentage is 0 by default.
        percent = self.strategy.unallocated_percent
        return self.unallocated(resource) * percent // 100 if percent else 0

    def static_percent(self, resource: str) -> int:
        return self.strategy.static_cpu_percent if resource == "cpu" else self.strategy.static_memory_percent

    def uncapped(self, resource: str) -> int:
        if self.strategy.static:
            return self.capacity[resource] * self.static_percent(resource) // 100
        offer = max(0, min(self.reclaimable(resource), self.unused(resource))) + self.unallocated_share(resource)
        if resource not in self.reading.production_peak:
            return offer
        idle = self.capacity[resource] - max(self.reservations(resource)) - self.reading.production_peak[resource]
        return max(offer, idle)

    def cap(self, resource: str) -> int:
        return self.strategy.cap(resource, self.capacity[resource])


def capacity_of(node: Node) -> Amounts:
    return {"cpu": 0, "memory": 0} | cpu_and_memory(node.status.capacity)


def make_offer(
    node: Node, pods: MidPods, metric: NodeMetric | None, reservation: Amounts, strategy: Strategy, *, now: datetime
) -> Offer | NoOffer:
    if not strategy.enable:
        return DISABLED_FOR_NODE
    if metric is None:
        return NoOffer("it has no NodeMetric")
    try:
        reading = read_metric(metric)
    except ValueError as error:
        return NoOffer(f"its NodeMetric is unreadable: {error}", unreadable=True)
    if reading.updated is None:
        return NoOffer("its NodeMetric has no status.updateTime")
    return if_stale("its NodeMetric", reading.updated, strategy, now) or Offer(
        node, pods, reading, reservation, strategy
    )


def if_stale(subject: str, updated: datetime, strategy: Strategy, now: datetime) -> NoOffer | None:
    if (now - updated).total_seconds() <= strategy.degrade_minutes * 60:
        return None
    return NoOffer(
        f"{subject} is stale: more than {strategy.degrade_minutes} minutes old (degradeTimeMinutes)",
        stale_since=updated + timedelta(minutes=strategy.degrade_minutes),
    )
