"""The view of a Node, and Koordinator's annotation that reserves part of one."""

import re

import msgspec

from slackwater.kube.objects import Condition, Kind, ManagedMetadata, Object, View
from slackwater.kube.pods import DO_NOT_DISRUPT
from slackwater.kube.quantity import Amounts, Quantities, amounts, milli
from slackwater.kube.taints import Taint

RESERVATION = "node.koordinator.sh/reservation"
UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)
"""What `read_reservation` and `Reservation.amounts` raise."""

# Set by Cluster Autoscaler, by Karpenter v1, and by earlier Karpenter.
_DELETION_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")
_CPU_RANGE = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


class NodeSpec(View):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(View):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object):
    metadata: ManagedMetadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        # A plan asks this of every node several times, and a kubelet lists this condition last.
        for condition in reversed(self.status.conditions):
            if condition.type == "Ready":
                return condition.status == "True"
        return False

    @property
    def devices(self) -> dict[str, bool]:
        """Each extended resource that it lists, and whether it has any. A kubelet lists a lost one as 0 for good."""
        return {name: milli(amount) > 0 for name, amount in self.status.allocatable.items() if is_extended(name)}

    @property
    def is_being_deleted(self) -> bool:
        has_taint = any(taint.key in _DELETION_TAINTS for taint in self.spec.taints)
        return has_taint or bool(self.metadata.deletion_timestamp)


NODES = Kind(
    api_version="v1",
    name="Node",
    plural="nodes",
    view=Node,
    annotations=(RESERVATION, "node.koordinator.sh/colocation-strategy", DO_NOT_DISRUPT),
)


class Reservation(View):
    resources: Quantities | None = None
    cpus: str | None = msgspec.field(name="reservedCPUs", default=None)
    apply_policy: str | None = None

    @property
    def binds_scheduler(self) -> bool:
        """True if koord-scheduler subtracts it from the node's allocatable."""
        return self.apply_policy in (None, "", "Default")

    def amounts(self) -> Amounts:
        reserved = amounts(self.resources or {})
        return reserved | {"cpu": 1000 * _cpu_count(self.cpus)} if self.cpus else reserved


def read_reservation(annotations: dict[str, str]) -> Reservation:
    return msgspec.json.decode(annotations.get(RESERVATION) or "{}", type=Reservation)


def _cpu_count(cpu_set: str) -> int:
    cpus: set[int] = set()
    for part in cpu_set.split(","):
        match = _CPU_RANGE.fullmatch(part.strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not span:
            raise ValueError(f"{cpu_set!r} is not a CPU set, such as 0-3,8")
        cpus.update(span)
    return len(cpus)
