"""A surged pod: one that goes on serving outside its ReplicaSet while its replacement starts.

A ReplicaSet ignores a pod that something else controls, and so starts another. The pod keeps every label, so Services,
network policies and PodDisruptionBudgets select it as before.
"""

from slackwater.kube.marks import Mark
from slackwater.kube.objects import PREFIX, Owner, Time
from slackwater.kube.pods import Pod

SURGE = f"{PREFIX}surge"
DETACHED = f"{PREFIX}detached"
"""In format version 1, this label held a surged pod's `pod-template-hash`, and the pod had no controller."""


class Surge(Mark):
    ANNOTATION = SURGE

    stack: str
    replica_set: Owner
    """The reference as it was, since the garbage collector removes it from the pod if the ReplicaSet is deleted."""
    makes_room_until: Time | None = None
    """Its replacement's deadline, if it makes room for a waiting pod. Any other surge lasts as long as its fence."""


def replica_set_of(pod: Pod) -> Owner | None:
    """Return the ReplicaSet that made the pod, whether or not it controls the pod now."""
    if surge := Surge.read(pod):
        return surge.replica_set
    return next((owner for owner in pod.metadata.owner_references if owner.kind == "ReplicaSet"), None)


def controller_of(pod: Pod) -> Owner | None:
    """Return the controller that replaces the pod. For a surged pod, that is its ReplicaSet."""
    if SURGE in pod.metadata.annotations or DETACHED in pod.metadata.labels:
        return replica_set_of(pod) or pod.metadata.controller
    return pod.metadata.controller


def is_surged(pod: Pod) -> bool:
    """A pod that its ReplicaSet has adopted again may still have the annotation, and is not surged."""
    metadata = pod.metadata
    if metadata.deletion_timestamp or not (SURGE in metadata.annotations or DETACHED in metadata.labels):
        return False
    controller = metadata.controller
    return controller is None or controller.kind != "ReplicaSet"
