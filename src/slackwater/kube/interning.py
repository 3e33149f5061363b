"""Makes the pods of one workload share their equal parts, which is nearly everything.

This takes a fifth of the memory, and makes comparisons fast. It is safe because views never change once read.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import force_setattr, replace

from slackwater.kube.objects import Kind, ObjectT
from slackwater.kube.pods import Pod, PodSpec

_SPEC_PARTS = tuple(name for name in PodSpec.__struct_fields__ if name != "node_name")
_METADATA_PARTS = ("namespace", "labels", "annotations", "owner_references")
# Start-up steps that nothing reads. PodScheduled and Ready are kept.
_UNREAD_CONDITIONS = frozenset({"PodReadyToStartContainers", "Initialized", "ContainersReady"})


def interner(kind: Kind[ObjectT]) -> Callable[[ObjectT], ObjectT]:
    """Return a function to call on each object of one list, as soon as it is decoded."""
    share: Callable[[Any], Any] = _PodInterner().share if kind.view is Pod else lambda item: item
    return share


class _PodInterner:
    def __init__(self) -> None:
        self._first: dict[str, Pod] = {}

    def share(self, pod: Pod) -> Pod:
        metadata, spec, status = pod.metadata, pod.spec, pod.status
        conditions = [condition for condition in status.conditions if condition.type not in _UNREAD_CONDITIONS]
        force_setattr(status, "conditions", tuple(conditions))
        owners = metadata.owner_references
        first = self._first.setdefault(owners[0].uid if owners else metadata.namespace, pod)
        _share(metadata, first.metadata, _METADATA_PARTS)
        if status.container_statuses == first.status.container_statuses:
            force_setattr(status, "container_statuses", first.status.container_statuses)
        if status.init_container_statuses:
            _share(status, first.status, ("init_container_statuses",))
        if status.resources or status.allocated_resources:
            _share(status, first.status, ("resources", "allocated_resources"))
        # One comparison settles the common case, that only the node differs.
        like_first = replace(first.spec, node_name=spec.node_name)
        if like_first == spec:
            force_setattr(pod, "spec", like_first)
        else:
            _share(spec, first.spec, _SPEC_PARTS)
        return pod


def _share(view: Any, first: Any, parts: tuple[str, ...]) -> None:
    for name in parts:
        if (part := getattr(first, name)) == getattr(view, name):
            force_setattr(view, name, part)
