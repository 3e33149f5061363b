"""Sorts a cluster's pods into families and shapes, once, so that nothing later works pod by pod."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import msgspec
import numpy as np
from msgspec.structs import replace

from slackwater.kube.nodes import RESERVATION, UNREADABLE, Node, read_reservation
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.pods import (
    DO_NOT_DISRUPT,
    MIRROR,
    SAFE_TO_EVICT,
    SAFE_VOLUMES,
    Pod,
    PodSpec,
    effective_requests,
    resized,
)
from slackwater.kube.quantity import Amounts, amounts
from slackwater.kube.state import ClusterState
from slackwater.scheduling.arrays import Numbers
from slackwater.scheduling.pod_constraints import ConstraintIndex
from slackwater.scheduling.shapes import Shape, watched_label_keys
from slackwater.scheduling.volumes import Storage

UNBOUND = -1

# For scoring alone, the scheduler takes a pod that asks for nothing to ask for this.
_SCORED = {"cpu": 100, "memory": 200 * 2**20}
_VERDICT = attrgetter("type", "status", "reason")


@dataclass(frozen=True, kw_only=True)
class ShapeGroup:
    """Pods that differ only in name, node and age, so that what holds for the first holds for all."""

    shape: Shape
    pods: Sequence[Pod]
    nodes: Sequence[int]
    """Each pod's node, or `UNBOUND`."""


class PodIndex:
    """A cluster's unfinished pods and its nodes' sizes. An array of amounts has a row for each of `resources`,
    and then two for CPU and memory as they are scored."""

    def __init__(self, state: ClusterState, *, templates: Sequence[Pod] = ()) -> None:
        """`templates` are pods that do not exist yet. They get shapes, and no family."""
        self.node_names = [node.name for node in state.nodes]
        self.node_index = {name: index for index, name in enumerate(self.node_names)}
        self.storage = Storage(state)
        self._requests: dict[bytes, Amounts] = {}
        self._shapes: dict[bytes, Shape] = {}

        groups = _alike(state.pods, self.node_index | {"": UNBOUND})
        examples = [*(pods[0] for pods, _ in groups), *templates]
        watched = {key for pod in examples for key in watched_label_keys(pod.spec)}
        self.groups = [
            ShapeGroup(shape=self._shape(pods[0], watched), pods=pods, nodes=nodes) for pods, nodes in groups
        ]
        self.template_shapes = [self._shape(pod, watched) for pod in templates]
        self.shapes = list(self._shapes.values())
        self.rules = ConstraintIndex(self.shapes, {item.name: item.metadata.labels for item in state.all(NAMESPACES)})

        sizes = [amounts(node.status.allocatable) | self.storage.attach_limits(node.name) for node in state.nodes]
        self.resources = sorted({"cpu", "memory", "pods"}.union(*sizes, *(shape.requests for shape in self.shapes)))
        self.rows = {resource: row for row, resource in enumerate(self.resources)}
        self.gpu_rows = [row for resource, row in self.rows.items() if resource.endswith("/gpu")]
        self.allocatable = self._matrix(sizes, unset=dict.fromkeys(_SCORED, 1))
        self.requests = self._matrix([shape.requests for shape in self.shapes], unset=_SCORED)
        """A column for each shape."""
        reserved = list(map(_koordinator_reservation, state.nodes))
        self.reserved = self._matrix(reserved, unset=dict.fromkeys(_SCORED, 0)) if any(reserved) else None
        """What koord-scheduler keeps from its pods on each node."""

    def _shape(self, pod: Pod, watched: set[str]) -> Shape:
        metadata, spec = pod.metadata, replace(resized(_portable_spec(pod), pod), volumes=())
        labels = {key: value for key, value in metadata.labels.items() if key in watched}
        terminating = metadata.deletion_timestamp is not None
        volumes = self.storage.needs(pod)
        attachments = self.storage.attachments(volumes)
        traits = metadata.namespace, labels, spec, terminating, volumes.nodes, attachments
        if (key := msgspec.json.encode(traits, order="deterministic")) not in self._shapes:
            self._shapes[key] = Shape(
                index=len(self._shapes),
                namespace=metadata.namespace,
                labels=labels,
                spec=spec,
                terminating=terminating,
                requests=self._requests_of(spec) | attachments,
                volume_nodes=tuple(volumes.nodes),
            )
        return self._shapes[key]

    def _requests_of(self, spec: PodSpec) -> Amounts:
        key = msgspec.json.encode((spec.containers, spec.init_containers, spec.overhead, spec.resources))
        if key not in self._requests:
            self._requests[key] = effective_requests(spec) | {"pods": 1}
        return self._requests[key]

    def _matrix(self, columns: Sequence[Amounts], *, unset: Amounts) -> Numbers:
        rows = [[column.get(resource, 0) for column in columns] for resource in self.resources]
        scored = [[column.get(resource) or default for column in columns] for resource, default in unset.items()]
        return np.array(rows + scored, dtype=np.float64)


def _alike(pods: Sequence[Pod], places: Mapping[str, int]) -> list[tuple[list[Pod], list[int]]]:
    """Groups of pods, with their places. A pod whose node is gone is left out."""
    groups: dict[bytes, tuple[list[Pod], list[int]]] = {}
    last: tuple[object, ...] = ()
    for pod in pods:
        if (place := places.get(pod.spec.node_name)) is None:
            continue
        meta, status = pod.metadata, pod.status
        traits = (
            (meta.namespace, meta.labels, meta.owner_references, meta.deletion_timestamp is None),
            _eviction_notes(pod) if meta.annotations else None,
            _waiting_traits(pod) if place == UNBOUND else None,
            (
                status.phase,
                status.container_statuses,
                status.init_container_statuses,
                *map(_VERDICT, status.conditions),
            ),
            _portable_spec(pod),
        )
        # A workload's pods come one after another, and comparing is much cheaper than encoding.
        if traits != last:
            last = traits
            members, nodes = groups.setdefault(msgspec.msgpack.encode(traits, order="deterministic"), ([], []))
        members.append(pod)
        nodes.append(place)
    return list(groups.values())


def _eviction_notes(pod: Pod) -> tuple[object, ...]:
    notes = pod.metadata.annotations
    protection = notes.get(DO_NOT_DISRUPT)
    # A protection for some time ends for each pod by its own age.
    since = pod.status.start_time if protection not in (None, "true") else None
    return notes.get(SAFE_TO_EVICT), notes.get(SAFE_VOLUMES), protection, since, MIRROR in notes


def _waiting_traits(pod: Pod) -> tuple[object, ...]:
    has_own_claim = any(volume.ephemeral for volume in pod.spec.volumes)
    return pod.status.nominated_node_name, has_own_claim and pod.name


def _koordinator_reservation(node: Node) -> Amounts:
    if RESERVATION not in node.metadata.annotations:
        return {}
    try:
        reservation = read_reservation(node.metadata.annotations)
        return reservation.amounts() if reservation.binds_scheduler else {}
    except UNREADABLE:  # koord-scheduler passes over it too
        return {}


def _portable_spec(pod: Pod) -> PodSpec:
    """Without the pod's node, which a DaemonSet also writes into the node affinity of each of its pods."""
    spec, owners = pod.spec, pod.metadata.owner_references
    if spec.affinity and spec.node_name and owners and owners[0].kind == "DaemonSet":
        return replace(spec, node_name="", affinity=replace(spec.affinity, node_affinity=None))
    return replace(spec, node_name="")
