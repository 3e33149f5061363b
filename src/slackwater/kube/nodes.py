"""Nodes."""

from slackwater.kube.objects import Condition, Kind, ManagedMetadata, Object, View
from slackwater.kube.quantity import Quantities
from slackwater.kube.taints import Taint


class NodeSpec(View, frozen=True, kw_only=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(View, frozen=True, kw_only=True):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True, kw_only=True):
    metadata: ManagedMetadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        return any(condition.type == "Ready" and condition.status == "True" for condition in self.status.conditions)


NODES = Kind(
    api_version="v1",
    name="Node",
    plural="nodes",
    view=Node,
    annotations=("node.koordinator.sh/reservation", "node.koordinator.sh/colocation-strategy"),
)
