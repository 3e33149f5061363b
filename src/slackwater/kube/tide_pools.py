"""The view of a TideNodePool, and a minimal CRD for clusters that do not run Katalyst."""

from typing import Any

from slackwater.kube.objects import Kind, ManagedMetadata, Object


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


_TEXT = {"type": "string"}
_NAMES = {"type": "array", "items": _TEXT}
_COUNT_OR_PERCENTAGE = {"x-kubernetes-int-or-string": True}
_LABEL = _object("key", "value", key=_TEXT, value=_TEXT)
_TAINT = _object("key", "value", key=_TEXT, value=_TEXT, effect=_TEXT)

_SPEC = _object(
    "nodeConfigs",
    nodeConfigs=_object(
        nodeSelector={"type": "object", "additionalProperties": _TEXT},
        reserve=_object(online=_COUNT_OR_PERCENTAGE, offline=_COUNT_OR_PERCENTAGE),
        onlineLabel=_LABEL,
        offlineLabel=_LABEL,
        tideLabel=_LABEL,
    ),
    evictStrategy=_object(
        "type", type=_TEXT, watermark=_object(evictOnlinePodTaint=_TAINT, evictOfflinePodTaint=_TAINT)
    ),
)
_STATUS = _object(reserveNodes=_object(onlineNodes=_NAMES, offlineNodes=_NAMES), tideNodes=_object(nodes=_NAMES))

POOL_CRD: dict[str, Any] = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "tidenodepools.tide.katalyst.kubewharf.io"},
    "spec": {
        "group": "tide.katalyst.kubewharf.io",
        "scope": "Cluster",
        "names": {
            "kind": "TideNodePool",
            "listKind": "TideNodePoolList",
            "plural": "tidenodepools",
            "singular": "tidenodepool",
            "shortNames": ["tnp"],
        },
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": _object(spec=_SPEC, status=_STATUS)},
            }
        ],
    },
}


class TideNodePool(Object):
    metadata: ManagedMetadata
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class Definition(Object):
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
