"""Devices that pods request as extended resources, and that no node's status lists.

A DeviceClass's `extendedResourceName` or a scheduler extender serves them. Trial reclaims find them, which needs
no other kind to be read and serves both. Running pods that hold one show where to look first.
"""

import numpy as np

from slackwater.scheduling.arrays import Mask, Numbers
from slackwater.scheduling.pod_index import ShapeGroup
from slackwater.scheduling.shapes import Shape
from slackwater.tide.state.context import PlanningContext, is_device

_DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
"""With a DeviceClass's name, this is a resource that every class serves."""
_NO_FREE_DEVICE = "cannot allocate all claims"


def with_unknown_devices(context: PlanningContext, group: ShapeGroup, free: Numbers) -> Numbers | None:
    """Return `free` as if the nodes that list none of the pods' devices had enough. `None` if they cannot have any."""
    rows = [context.pod_index.rows[name] for name in _devices(group.shape) if _may_be_unlisted(context, group, name)]
    if not rows:
        return None
    hoped = free.copy()
    hoped[rows] = np.where(context.pod_index.allocatable[rows] > 0, free[rows], np.inf)
    return hoped


def likely_to_serve(context: PlanningContext, shape: Shape) -> Mask:
    """The nodes of the same size as one whose pods hold an unlisted device that this pod asks for."""
    _, size_of = context.pod_index.node_sizes
    known = devices_in_use(context, shape, context.live.free) > 0
    return np.isin(size_of, size_of[known])


def devices_in_use(context: PlanningContext, shape: Shape, free: Numbers) -> Numbers:
    """By node, how many unlisted devices that this pod asks for are held by the pods that `free` accounts for."""
    rows = [context.pod_index.rows[name] for name in _devices(shape)]
    in_use: Numbers = np.where(context.pod_index.allocatable[rows] == 0, -free[rows], 0).sum(axis=0)
    return in_use


def _devices(shape: Shape) -> list[str]:
    return [name for name in shape.requests if is_device(name) or name.startswith(_DEVICE_CLASS)]


def _may_be_unlisted(context: PlanningContext, group: ShapeGroup, name: str) -> bool:
    """The scheduler says "Insufficient" only of a resource that it looks for in the nodes' status."""
    pod = next((pod for pod in group.pods if pod.refusal), group.pods[0])
    message = pod.refusal.message if pod.refusal else ""
    if _NO_FREE_DEVICE in message and not pod.spec.resource_claims:
        return True
    is_listed = context.pod_index.allocatable[context.pod_index.rows[name]].any()
    return not (is_listed or f"Insufficient {name}" in message)
