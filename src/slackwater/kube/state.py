"""The objects that were read from the clusters, which are all that the planners know of them."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from typing import Any

from slackwater.kube.history import History
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import Kind, Object, ObjectT
from slackwater.kube.pod_groups import PodGroup, group_pods
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.selectors import LabelIndex
from slackwater.kube.usage import Usage

_ORDER = attrgetter("metadata.namespace", "metadata.name")


class ClusterState:
    """One cluster's objects, in order of namespace and name whatever order they were read in."""

    def __init__(
        self,
        objects: Mapping[Kind[Any], Iterable[Object]],
        *,
        unhealthy: str | None = None,
        history: History | str | None = None,
        usage: Usage | None = None,
    ) -> None:
        self.history = history
        """The workloads' past replica counts, or why they could not be read."""
        self.usage = usage
        """What Prometheus has measured, if it was read for Mid."""
        self.unhealthy = unhealthy
        """The error from `/healthz`, if it failed although the objects could be read."""
        self.objects: Mapping[Kind[Any], Sequence[Any]] = {
            kind: sorted(items, key=_ORDER) for kind, items in objects.items()
        }
        self._by_key: dict[Kind[Any], Mapping[str, Any]] = {}

    def all(self, kind: Kind[ObjectT]) -> Sequence[ObjectT]:
        return self.objects.get(kind, ())

    def replacing(self, objects: Mapping[Kind[Any], Iterable[Object]]) -> "ClusterState":
        """Return a copy with these kinds replaced or added. It keeps the health, the history and the usage."""
        later = ClusterState(objects, unhealthy=self.unhealthy, history=self.history, usage=self.usage)
        later.objects = {**self.objects, **later.objects}  # the other kinds are in order already
        return later

    def observed(
        self, *, unhealthy: str | None = None, history: History | str | None = None, usage: Usage | None = None
    ) -> "ClusterState":
        """Return a copy that also has what was read apart from the objects."""
        later = copy(self)  # with what has been worked out from the objects
        later.unhealthy = unhealthy or self.unhealthy
        later.history = history or self.history
        later.usage = usage or self.usage
        return later

    def by_key(self, kind: Kind[ObjectT]) -> Mapping[str, ObjectT]:
        """The objects by `name`, or by `namespace/name` where they have a namespace."""
        if kind not in self._by_key:
            self._by_key[kind] = {item.key: item for item in self.all(kind)}
        return self._by_key[kind]

    @property
    def nodes(self) -> Sequence[Node]:
        return self.all(NODES)

    def nodes_with(self, labels: Mapping[str, str]) -> list[Node]:
        return [self.nodes[index] for index in self._node_labels.having(labels)]

    @cached_property
    def _node_labels(self) -> LabelIndex:
        return LabelIndex(self.nodes)

    @cached_property
    def pods(self) -> Sequence[Pod]:
        """The pods that have not finished."""
        return [pod for pod in self.all(PODS) if not pod.finished]

    @cached_property
    def pod_groups(self) -> Sequence[PodGroup]:
        return group_pods(self.pods)

    def changed(self, nodes: Mapping[str, Node], places: Mapping[str, str | None]) -> "ClusterState":
        """Return a copy with these nodes replaced, and each pod in `places` on its new node, or gone for `None`."""
        objects: dict[Kind[Any], Iterable[Object]] = {NODES: [nodes.get(node.name, node) for node in self.nodes]}
        groups = self.pod_groups
        if places:
            groups = [moved for group in groups if (moved := group.moved(places)).pods]
            objects[PODS] = [pod for group in groups for pod in group.pods]
        later = self.replacing(objects)
        later.pod_groups = groups  # Grouping them again would be slow.
        return later

    def pods_on(self, node: str) -> Sequence[Pod]:
        """Return the unfinished pods on a node, or the unbound ones for `""`."""
        return self._pods_by_node.get(node, ())

    @cached_property
    def _pods_by_node(self) -> dict[str, list[Pod]]:
        by_node: dict[str, list[Pod]] = {}
        for pod in self.pods:
            by_node.setdefault(pod.spec.node_name, []).append(pod)
        return by_node


@dataclass(frozen=True)
class Unreachable:
    """A cluster that could not be read. Nothing is known of it, so nothing of it may change."""

    cause: str
    refused: bool = False
    """True if it is not simply down: the credentials or kubeconfig are wrong, or a read failed. This fails the run."""
    answers: bool = False
    """True if it could be read, and only its `/healthz` fails."""


def if_healthy(state: ClusterState | Unreachable) -> ClusterState | Unreachable:
    """Treat a cluster whose `/healthz` fails as unreachable, for work that is not urgent."""
    return Unreachable(state.unhealthy, answers=True) if isinstance(state, ClusterState) and state.unhealthy else state


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """Every cluster of a stack. Planners use the properties, which split the clusters by whether they were read."""

    clusters: Mapping[str, ClusterState | Unreachable]
    host: ClusterState | Unreachable | None = None
    departed: Mapping[str, ClusterState | Unreachable] = field(default_factory=dict)
    """The members that have left fleet.yaml, and that the others' inventories still name."""
    taken_at: datetime | None = None
    """Set on one that was saved with its time."""

    @cached_property
    def reachable(self) -> dict[str, ClusterState]:
        return {name: state for name, state in self.clusters.items() if isinstance(state, ClusterState)}

    @cached_property
    def unreachable(self) -> dict[str, Unreachable]:
        return {name: state for name, state in self.clusters.items() if isinstance(state, Unreachable)}

    @property
    def reachable_host(self) -> ClusterState | None:
        return self.host if isinstance(self.host, ClusterState) else None

    @property
    def unreachable_host(self) -> Unreachable | None:
        return self.host if isinstance(self.host, Unreachable) else None
