"""Groups pods that differ only in name, node and age, so that no planner has to work pod by pod."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from slackwater.kube.pods import (
    DO_NOT_DISRUPT,
    MIRROR,
    SAFE_TO_EVICT,
    SAFE_VOLUMES,
    Pod,
    PodSpec,
    effective_requests,
)
from slackwater.kube.quantity import Amounts

_CONDITION = attrgetter("type", "status", "reason")


@dataclass(frozen=True)
class PodGroup:
    """Pods that planners can treat alike, by looking at the first. They are all bound, or all unbound."""

    pods: list[Pod]
    nodes: list[str]
    """The name of each pod's node, or "" for an unbound pod."""

    @property
    def example(self) -> Pod:
        return self.pods[0]

    @cached_property
    def requests(self) -> Amounts:
        return effective_requests(self.example.spec)

    def on(self, nodes: Collection[str]) -> list[str]:
        """Return the node of each pod that is on one of `nodes`."""
        return list(filter(nodes.__contains__, self.nodes))

    def moved(self, places: Mapping[str, str | None]) -> "PodGroup":
        """Return the group with each pod in `places` on its new node, or gone for `None`."""
        later = PodGroup([], [])
        for pod, node in zip(self.pods, self.nodes, strict=True):
            if (place := places.get(pod.key, node)) is not None:
                later.pods.append(pod if place == node else replace(pod, spec=replace(pod.spec, node_name=place)))
                later.nodes.append(place)
        return later


def group_pods(pods: Iterable[Pod]) -> list[PodGroup]:
    groups: dict[bytes, PodGroup] = {}
    last: tuple[object, ...] = ()
    for pod in pods:
        meta, status, node = pod.metadata, pod.status, pod.spec.node_name
        traits = (
            (meta.namespace, meta.labels, meta.owner_references, meta.deletion_timestamp is None),
            _eviction_annotations(pod) if meta.annotations else None,
            None if node else _unbound_traits(pod),
            (status.phase, status.qos_class, status.container_statuses, status.init_container_statuses),
            (status.resources, status.allocated_resources) if pod.spec.resources else None,
            *map(_CONDITION, status.conditions),
            portable_spec(pod),
        )
        # A workload's pods come one after another, and comparing is much cheaper than encoding.
        if traits != last:
            last = traits
            group = groups.setdefault(msgspec.msgpack.encode(traits, order="deterministic"), PodGroup([], []))
        group.pods.append(pod)
        group.nodes.append(node)
    return list(groups.values())


def requested(groups: Iterable[PodGroup], nodes: Collection[str]) -> Amounts:
    """Add up the requests of the pods on `nodes`."""
    total: Amounts = {}
    for group in groups:
        count = len(group.on(nodes))
        for resource, amount in group.requests.items():
            total[resource] = total.get(resource, 0) + amount * count
    return total


def _eviction_annotations(pod: Pod) -> tuple[object, ...]:
    annotations = pod.metadata.annotations
    protection = annotations.get(DO_NOT_DISRUPT)
    # A do-not-disrupt duration ends at a different time for each pod.
    since = pod.status.start_time if protection not in (None, "true") else None
    return annotations.get(SAFE_TO_EVICT), annotations.get(SAFE_VOLUMES), protection, since, MIRROR in annotations


def _unbound_traits(pod: Pod) -> tuple[object, ...]:
    has_own_claim = any(volume.ephemeral for volume in pod.spec.volumes)
    return pod.status.nominated_node_name, has_own_claim and pod.name


def portable_spec(pod: Pod) -> PodSpec:
    """Return the spec without the pod's node, which a DaemonSet also writes into the node affinity."""
    spec, owners = pod.spec, pod.metadata.owner_references
    if spec.affinity and spec.node_name and owners and owners[0].kind == "DaemonSet":
        return replace(spec, node_name="", affinity=replace(spec.affinity, node_affinity=None))
    return replace(spec, node_name="")
