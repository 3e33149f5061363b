"""Nodes."""

from slackwater.kube.objects import Condition, Kind, ManagedMetadata, Object, View
from slackwater.kube.pods import DO_NOT_DISRUPT
from slackwater.kube.quantity import Quantities
from slackwater.kube.reservation import RESERVATION
from slackwater.kube.taints import Taint

# The cluster autoscaler's, and Karpenter's since and before its version 1.
_DELETION_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")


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

    @property
    def is_being_deleted(self) -> bool:
        return bool(self.metadata.deletion_timestamp) or any(
            taint.key in _DELETION_TAINTS for taint in self.spec.taints
        )


NODES = Kind(
    api_version="v1",
    name="Node",
    plural="nodes",
    view=Node,
    annotations=(RESERVATION, "node.koordinator.sh/colocation-strategy", DO_NOT_DISRUPT),
)
