"""TideNodePool objects as they are in a cluster, and their CRD."""

from typing import Any

from slackwater.kube.objects import Kind, ManagedMetadata, Object
from slackwater.kube.pool_crd import POOL_CRD


class TideNodePool(Object, frozen=True, kw_only=True):
    metadata: ManagedMetadata
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class Definition(Object, frozen=True, kw_only=True):
    metadata: ManagedMetadata


TIDE_POOLS = Kind(
    api_version="tide.katalyst.kubewharf.io/v1alpha1",
    name="TideNodePool",
    plural="tidenodepools",
    view=TideNodePool,
    custom=True,
)
TIDE_POOL_CRDS = Kind(
    api_version="apiextensions.k8s.io/v1",
    name="CustomResourceDefinition",
    plural="customresourcedefinitions",
    view=Definition,
    field_selector=f"metadata.name={POOL_CRD['metadata']['name']}",
)
