"""The kinds that federation reads."""

from datetime import datetime
from typing import Any

from slackwater.kube.objects import Kind, ManagedMetadata, Object, View
from slackwater.kube.quantity import Quantities
from slackwater.kube.taints import Taint
from slackwater.kube.workloads import KUBEADMIRAL

PLUGINS_ANNOTATION = f"{KUBEADMIRAL}cluster-resource-plugins"


class ScaleTarget(View):
    kind: str = ""
    name: str = ""


class AutoscalerSpec(View):
    scale_target_ref: ScaleTarget = ScaleTarget()
    max_replicas: int = 2**31 - 1


class Autoscaler(Object):
    spec: AutoscalerSpec = AutoscalerSpec()

    @property
    def target(self) -> tuple[str, str]:
        """The kind and key of what it scales."""
        target = self.spec.scale_target_ref
        return target.kind, f"{self.metadata.namespace}/{target.name}"


class ClusterCondition(View):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_probe_time: datetime | None = None


class ClusterResources(View):
    schedulable_nodes: int | None = None
    allocatable: Quantities = {}
    available: Quantities = {}


class FederatedClusterSpec(View):
    taints: tuple[Taint, ...] = ()


class FederatedClusterStatus(View):
    conditions: tuple[ClusterCondition, ...] = ()
    resources: ClusterResources = ClusterResources()

    def condition(self, kind: str) -> ClusterCondition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)


class FederatedCluster(Object):
    metadata: ManagedMetadata
    spec: FederatedClusterSpec = FederatedClusterSpec()
    status: FederatedClusterStatus = FederatedClusterStatus()


AUTOSCALERS = Kind(
    api_version="autoscaling/v2", name="HorizontalPodAutoscaler", plural="horizontalpodautoscalers", view=Autoscaler
)
FEDERATED_CLUSTERS = Kind(
    api_version="core.kubeadmiral.io/v1alpha1",
    name="FederatedCluster",
    plural="federatedclusters",
    view=FederatedCluster,
    custom=True,
    annotations=(PLUGINS_ANNOTATION,),
)
HOST_KINDS: tuple[Kind[Any], ...] = (FEDERATED_CLUSTERS,)
