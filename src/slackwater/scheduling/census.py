"""Sorts a cluster's pods into families and shapes, once, so that nothing later works pod by pod."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import msgspec
import numpy as np
from msgspec.structs import replace

from slackwater.kube.objects import NAMESPACES
from slackwater.kube.pods import DO_NOT_DISRUPT, MIRROR, SAFE_TO_EVICT, Pod, PodSpec
from slackwater.kube.quantity import Amounts, amounts
from slackwater.kube.requests import effective_requests
from slackwater.kube.state import ClusterState
from slackwater.kube.volumes import CLAIMS, VOLUMES
from slackwater.scheduling.arrays import Numbers
from slackwater.scheduling.rules import RuleBook
from slackwater.scheduling.shapes import Shape, reachable_from, watched_label_keys

UNBOUND = -1

# For scoring alone, the scheduler takes a pod that asks for nothing to ask for this.
_SCORED = {"cpu": 100, "memory": 200 * 2**20}
_VERDICT = attrgetter("type", "status", "reason")


@dataclass(frozen=True, kw_only=True)
class Family:
    """Pods that differ only in name, node and age, so that what holds for the first holds for all."""

    shape: Shape
    pods: Sequence[Pod]
    nodes: Sequence[int]
    """Each pod's node, or `UNBOUND`."""


class Census:
    """A cluster's unfinished pods and its nodes' sizes. An array of amounts has a row for each of `resources`,
    and then two for CPU and memory as they are scored."""

    def __init__(self, state: ClusterState) -> None:
        self.node_names = [node.name for node in state.nodes]
        self.node_index = {name: index for index, name in enumerate(self.node_names)}
        volumes = state.by_key(VOLUMES)
        self._volumes = {key: volumes.get(claim.spec.volume_name) for key, claim in state.by_key(CLAIMS).items()}
        self._requests: dict[bytes, Amounts] = {}
        self._shapes: dict[bytes, Shape] = {}

        groups = _alike(state.pods, self.node_index | {"": UNBOUND})
        watched = {key for pods, _ in groups for key in watched_label_keys(pods[0].spec)}
        self.families = [Family(shape=self._shape(pods[0], watched), pods=pods, nodes=nodes) for pods, nodes in groups]
        self.shapes = list(self._shapes.values())
        self.rules = RuleBook(self.shapes, {item.name: item.metadata.labels for item in state.all(NAMESPACES)})

        sizes = [amounts(node.status.allocatable) for node in state.nodes]
        self.resources = sorted({"cpu", "memory", "pods"}.union(*sizes, *self._requests.values()))
        self.rows = {resource: row for row, resource in enumerate(self.resources)}
        self.gpu_rows = [row for resource, row in self.rows.items() if resource.endswith("/gpu")]
        self.allocatable = self._matrix(sizes, unset=dict.fromkeys(_SCORED, 1))
        self.requests = self._matrix([shape.requests for shape in self.shapes], unset=_SCORED)
        """A column for each shape."""

    def unknown_claims(self, pod: Pod) -> list[str]:
        """The pod's volume claims for which no volume is known, so that nothing says where it may go."""
        return [name for name in pod.spec.claim_names if not self._volumes.get(f"{pod.metadata.namespace}/{name}")]

    def _shape(self, pod: Pod, watched: set[str]) -> Shape:
        metadata, spec = pod.metadata, replace(_portable_spec(pod), volumes=())
        labels = {key: value for key, value in metadata.labels.items() if key in watched}
        terminating = metadata.deletion_timestamp is not None
        volumes = (self._volumes.get(f"{metadata.namespace}/{name}") for name in pod.spec.claim_names)
        volume_nodes = tuple(selector for volume in volumes if volume for selector in reachable_from(volume))
        key = msgspec.json.encode((metadata.namespace, labels, spec, terminating, volume_nodes), order="deterministic")
        if key not in self._shapes:
            self._shapes[key] = Shape(
                index=len(self._shapes),
                namespace=metadata.namespace,
                labels=labels,
                spec=spec,
                terminating=terminating,
                requests=self._requests_of(spec),
                volume_nodes=volume_nodes,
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
        notes = meta.annotations
        traits = (
            (meta.namespace, meta.labels, meta.owner_references, meta.deletion_timestamp is None),
            (notes.get(SAFE_TO_EVICT), notes.get(DO_NOT_DISRUPT), MIRROR in notes) if notes else None,
            (place == UNBOUND, status.phase, *map(_VERDICT, status.conditions)),
            _portable_spec(pod),
        )
        # A workload's pods come one after another, and comparing is much cheaper than encoding.
        if traits != last:
            last = traits
            members, nodes = groups.setdefault(msgspec.msgpack.encode(traits, order="deterministic"), ([], []))
        members.append(pod)
        nodes.append(place)
    return list(groups.values())


def _portable_spec(pod: Pod) -> PodSpec:
    """Without the pod's node, which a DaemonSet also writes into the node affinity of each of its pods."""
    spec, owners = pod.spec, pod.metadata.owner_references
    if spec.affinity and spec.node_name and owners and owners[0].kind == "DaemonSet":
        return replace(spec, node_name="", affinity=replace(spec.affinity, node_affinity=None))
    return replace(spec, node_name="")
