"""What was read from the clusters: the planner's only knowledge of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import Kind, Object, ObjectT
from slackwater.kube.pods import PODS, Pod


class ClusterState:
    """One cluster's objects, in order of namespace and name whatever order they were read in."""

    def __init__(self, objects: Mapping[Kind[Any], Iterable[Object]], *, unhealthy: str | None = None) -> None:
        self.unhealthy = unhealthy
        """What `/healthz` said, where it failed though the objects could be read."""
        order = attrgetter("metadata.namespace", "metadata.name")
        self.objects: Mapping[Kind[Any], Sequence[Any]] = {
            kind: sorted(items, key=order) for kind, items in objects.items()
        }

    def all(self, kind: Kind[ObjectT]) -> Sequence[ObjectT]:
        return self.objects.get(kind, ())

    def by_key(self, kind: Kind[ObjectT]) -> dict[str, ObjectT]:
        """The objects by `name`, or by `namespace/name` where they have a namespace."""
        return {item.key: item for item in self.all(kind)}

    @property
    def nodes(self) -> Sequence[Node]:
        return self.all(NODES)

    @cached_property
    def pods(self) -> Sequence[Pod]:
        """The pods that take room, or wait for some. Finished pods do neither."""
        return [pod for pod in self.all(PODS) if not pod.finished]

    def pods_on(self, node: str) -> Sequence[Pod]:
        """The unfinished pods bound to a node; for `""`, the unbound ones."""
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
    """Not simply down: the credentials or kubeconfig are at fault, or it is up and fails a read. The run fails."""


def if_healthy(state: ClusterState | Unreachable) -> ClusterState | Unreachable:
    """For work that is not urgent, a cluster whose `/healthz` fails counts as unreachable."""
    return Unreachable(state.unhealthy) if isinstance(state, ClusterState) and state.unhealthy else state


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    clusters: Mapping[str, ClusterState | Unreachable]
    host: ClusterState | Unreachable | None = None
