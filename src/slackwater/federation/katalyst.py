"""The plugin for Katalyst, whose agent reports reclaimed resources in a CustomNodeResource for each node."""

from typing import Any

from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.state import ClusterState

_PREFIX = "resource.katalyst.kubewharf.io/"
RECLAIMED_CPU = f"{_PREFIX}reclaimed_millicpu"
KATALYST_RESOURCES = frozenset({RECLAIMED_CPU, f"{_PREFIX}reclaimed_memory", f"{_PREFIX}net_bandwidth"})

# The view takes a value of any shape, so that one malformed object does not fail the whole list.
_Malformed = str | int | float | bool | list[Any]


class CnrResources(View):
    allocatable: Any = None


class CnrStatus(View):
    resources: CnrResources | _Malformed | None = None


class Cnr(Object):
    status: CnrStatus | _Malformed | None = None

    @property
    def allocatable(self) -> object:
        resources = self.status.resources if isinstance(self.status, CnrStatus) else self.status
        return resources.allocatable if isinstance(resources, CnrResources) else resources


CNRS = Kind(
    api_version="node.katalyst.kubewharf.io/v1alpha1",
    name="CustomNodeResource",
    plural="customnoderesources",
    view=Cnr,
    custom=True,
)


class KatalystPlugin:
    kinds = (CNRS,)

    def allocatable(self, state: ClusterState) -> dict[str, object]:
        return {cnr.name: cnr.allocatable for cnr in state.all(CNRS) if cnr.allocatable is not None}
