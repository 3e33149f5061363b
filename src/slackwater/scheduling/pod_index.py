"""Sorts a cluster's pod groups into shapes, and lays out requests and allocatable as arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from msgspec.structs import replace

from slackwater.kube.nodes import RESERVATION, UNREADABLE, Node, read_reservation
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.pod_groups import PodGroup, portable_spec
from slackwater.kube.pods import Pod, effective_requests, resized
from slackwater.kube.quantity import Amounts, amounts
from slackwater.kube.state import ClusterState
from slackwater.scheduling.arrays import Codes, Numbers
from slackwater.scheduling.pod_constraints import ConstraintIndex
from slackwater.scheduling.shapes import Shape, watched_label_keys
from slackwater.scheduling.volumes import Storage

UNBOUND = -1

# The scheduler scores a pod without requests as if it had these.
_SCORED = {"cpu": 100, "memory": 200 * 2**20}
_SCORE_KEYS = {f"{resource}, as scored": resource for resource in _SCORED}


@dataclass(frozen=True, slots=True)
class ShapeGroup:
    """Pods of one shape. In `PodIndex.groups` they also share a `PodGroup`, so the first speaks for all."""

    shape: Shape
    pods: list[Pod]
    nodes: list[int]  # The index of each pod's node, or UNBOUND.


class PodIndex:
    """Each array of amounts has a row for each of `resources`, then two for CPU and memory as they are scored."""

    def __init__(self, state: ClusterState, *, templates: Sequence[Pod] = ()) -> None:
        """`templates` are pods that do not exist yet. They get shapes, but join no group."""
        self.node_names = [node.name for node in state.nodes]
        self.node_index = {name: index for index, name in enumerate(self.node_names)}
        self.storage = Storage(state)
        self._shapes: dict[bytes, Shape] = {}

        groups = list(_locate(state.pod_groups, self.node_index | {"": UNBOUND}))
        examples = [*(pods[0] for pods, _ in groups), *templates]
        watched = {key for pod in examples for key in watched_label_keys(pod.spec)}
        self.groups = [ShapeGroup(self._shape(pods[0], watched), pods, nodes) for pods, nodes in groups]
        self.template_shapes = [self._shape(pod, watched) for pod in templates]
        self.shapes = list(self._shapes.values())
        self.rules = ConstraintIndex(self.shapes, {item.name: item.metadata.labels for item in state.all(NAMESPACES)})

        sizes = [amounts(node.status.allocatable) | self.storage.attach_limits(node.name) for node in state.nodes]
        self.resources = sorted({"cpu", "memory", "pods"}.union(*sizes, *(shape.requests for shape in self.shapes)))
        self.rows = {resource: row for row, resource in enumerate(self.resources)}
        self.gpu_rows = [row for resource, row in self.rows.items() if resource.endswith("/gpu")]
        self.allocatable = self._matrix(sizes, unset=dict.fromkeys(_SCORED, 1))
        self.requests = self._matrix([shape.requests for shape in self.shapes], unset=_SCORED)  # One column per shape.
        # What koord-scheduler withholds from its pods on each node.
        reserved = list(map(_koordinator_reservation, state.nodes))
        self.reserved = self._matrix(reserved, unset=dict.fromkeys(_SCORED, 0)) if any(reserved) else None
        self.rooms_when_empty: dict[Shape, Numbers] = {}
        """Filled in by `EvictionOrder`, of which a plan makes several."""

    def room(self, shape: Shape, free: Numbers) -> Numbers:
        """Return how many such pods each column of `free` has the resources for, not rounded down."""
        places: Numbers = free[self.rows["pods"]]
        room = places
        for name, asked in shape.requests.items():
            if asked and name != "pods":
                room = np.minimum(room, free[self.rows[name]] / float(asked))
        return places.copy() if room is places else room

    def total(self, groups: Iterable[ShapeGroup]) -> Numbers:
        """Sum the pods' requests."""
        return sum(
            (self.requests[:, each.shape.index] * len(each.pods) for each in groups), np.zeros(len(self.requests))
        )

    def withheld_from(self, shape: Shape) -> Numbers | None:
        """Return what the pod's own scheduler keeps back on each node, if anything."""
        return self.reserved if shape.spec.scheduler_name == "koord-scheduler" else None

    @cached_property
    def node_sizes(self) -> tuple[Codes, Codes]:
        """One node of each distinct size, and for every node the position of its size among those."""
        figures = self.allocatable if self.reserved is None else np.vstack([self.allocatable, self.reserved])
        firsts: dict[tuple[float, ...], int] = {}
        same_as = [firsts.setdefault(size, node) for node, size in enumerate(zip(*figures.tolist(), strict=True))]
        return np.unique(np.array(same_as, dtype=np.intp), return_inverse=True)

    def rows_of(self, sums: Sequence[Amounts]) -> Numbers:
        """Lay out sums of `as_scheduled` requests, with a column for each."""
        return np.array([[each.get(row, 0) for each in sums] for row in (*self.resources, *_SCORE_KEYS)], np.float64)

    def _shape(self, pod: Pod, watched: set[str]) -> Shape:
        metadata, spec = pod.metadata, replace(resized(portable_spec(pod), pod), volumes=())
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
                requests=effective_requests(spec) | {"pods": 1} | attachments,
                volume_nodes=tuple(volumes.nodes),
            )
        return self._shapes[key]

    def _matrix(self, columns: Sequence[Amounts], *, unset: Amounts) -> Numbers:
        rows = [[column.get(resource, 0) for column in columns] for resource in self.resources]
        scored = [[column.get(resource) or default for column in columns] for resource, default in unset.items()]
        return np.array(rows + scored, dtype=np.float64)


def as_scheduled(pod: Pod) -> Amounts:
    """Return what the pod adds to each row of a `PodIndex`, but for its volume attachments."""
    requests = effective_requests(resized(pod.spec, pod))
    return requests | {"pods": 1} | {key: requests.get(name) or _SCORED[name] for key, name in _SCORE_KEYS.items()}


def _locate(groups: Sequence[PodGroup], places: Mapping[str, int]) -> Iterator[tuple[list[Pod], list[int]]]:
    """Yield each group's pods with their nodes' indices. A pod whose node is gone is left out."""
    for group in groups:
        nodes = [places[name] for name in group.nodes if name in places]
        if len(nodes) == len(group.pods):
            yield group.pods, nodes
        elif nodes:
            yield [pod for pod in group.pods if pod.spec.node_name in places], nodes


def _koordinator_reservation(node: Node) -> Amounts:
    if RESERVATION not in node.metadata.annotations:
        return {}
    try:
        reservation = read_reservation(node.metadata.annotations)
        return reservation.amounts() if reservation.binds_scheduler else {}
    except UNREADABLE:  # koord-scheduler ignores it too
        return {}
