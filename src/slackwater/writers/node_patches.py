"""Sends edits of labels and taints. Taints are one list, so each write is made under the version that it read.

The newest copy of each node that a client has seen, in a list or in the answer to a write.

Roles and Mid are written to the same nodes at once. Without these copies, each of Mid's writes would outdate the
version that a role's write depends on, and cost it a conflict and a read.
"""

import dataclasses
import threading
import time
from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.read import LIST_FROM, concurrently, read_named
from slackwater.kube.nodes import NODES, Node, NodeSpec, NodeStatus
from slackwater.kube.objects import Kind, ManagedMetadata, Object, View
from slackwater.tide.model.node_patch import NodePatch

# Beyond this, so many kubelets have reported that their conflicts cost more than a new list.
_SECONDS_FRESH = 30


class _VerbatimSpec(View, frozen=True, kw_only=True):
    taints: tuple[dict[str, Any], ...] = ()


class CachedNode(Object, frozen=True, kw_only=True):
    """Its taints keep every field, since other people's must be written back as they were."""

    metadata: ManagedMetadata
    spec: _VerbatimSpec = _VerbatimSpec()
    status: NodeStatus = NodeStatus()

    def as_node(self) -> Node:
        spec = msgspec.convert(self.spec, NodeSpec, from_attributes=True)
        return Node(metadata=self.metadata, spec=spec, status=self.status)


_COPIES = Kind(api_version=NODES.api_version, name=NODES.name, plural=NODES.plural, view=CachedNode)


class _Seen(NamedTuple):
    at: float
    copy: CachedNode | None
    """`None` if the node is gone."""
    is_trusted: bool = True


class _Shelf(dict[str, _Seen]):
    def __init__(self) -> None:
        self.listing, self._storing = threading.Lock(), threading.Lock()

    def store(self, name: str, copy: CachedNode | None, *, asked: float) -> None:
        """Answers to requests that overlapped may come in either order, so then neither is trusted."""
        with self._storing:
            self[name] = _Seen(time.monotonic(), copy, is_trusted=name not in self or self[name].at < asked)

    def distrust(self, name: str) -> None:
        with self._storing:
            self[name] = _Seen(time.monotonic(), None, is_trusted=False)

    def is_fresh(self, name: str) -> bool:
        return name in self and time.monotonic() - self[name].at < _SECONDS_FRESH


_shelves: WeakKeyDictionary[Client, _Shelf] = WeakKeyDictionary()


class NodeCache:
    """Safe to use from any thread."""

    def __init__(self, client: Client, names: Collection[str]) -> None:
        """A few nodes are always read afresh, and never wait for another writer's list."""
        self._client, self._shelf = client, _shelves.setdefault(client, _Shelf())
        if len(names) < LIST_FROM:
            self._read(names)
            return
        with self._shelf.listing:
            self._read([name for name in names if not self._shelf.is_fresh(name)])

    def newest(self, name: str) -> CachedNode | None:
        seen = self._shelf.get(name)
        return seen.copy if seen and seen.is_trusted else self._client.get(_COPIES, name)

    def patch(self, name: str, patch: object, *, subresource: str = "") -> bool:
        """Whether the node was there."""
        asked = time.monotonic()
        try:
            answer = self._client.patched(_COPIES, name, patch, subresource=subresource)
        except Exception:
            # It has changed, or may have.
            self._shelf.distrust(name)
            raise
        self._shelf.store(name, answer, asked=asked)
        return answer is not None

    def _read(self, names: Collection[str]) -> None:
        asked = time.monotonic()
        found = read_named(self._client, _COPIES, names)
        for name in names:
            self._shelf.store(name, found.get(name), asked=asked)


_ATTEMPTS = 20


@dataclasses.dataclass(frozen=True)
class PatchResult:
    written: dict[str, Node]
    """The nodes that now have their edit, as they were just before it."""
    declined: dict[str, Node]
    gone: list[str]


def patch_nodes(client: Client, names: Collection[str], edit: Callable[[Node], NodePatch | None]) -> PatchResult:
    """`edit` sees a node afresh after each conflict, and declines with `None`."""
    cache, edited = NodeCache(client, names), PatchResult({}, {}, [])
    for name, (node, done) in zip(names, concurrently(lambda name: _edit(cache, name, edit), names), strict=True):
        if node is None:
            edited.gone.append(name)
        else:
            (edited.written if done else edited.declined)[name] = node
    return edited


def objection_to(client: Client, node: Node, edit: NodePatch) -> str | None:
    """What admission has against the edit, from a dry run."""
    # Without a version, so that a kubelet's report cannot cause a conflict. Nothing is stored.
    patch = {
        "metadata": {"labels": edit.labels, "annotations": edit.annotations},
        "spec": {"taints": edit.taints_after(node)},
    }
    try:
        client.rehearse_patch(NODES.path(node.name), patch)
    except ClusterError as error:
        if not error.is_denied_by_admission:
            raise
        return error.cause
    return None


def _edit(cache: NodeCache, name: str, edit: Callable[[Node], NodePatch | None]) -> tuple[Node | None, bool]:
    attempts_left = _ATTEMPTS
    while copy := cache.newest(name):
        node = copy.as_node()
        if not (wanted := edit(node)):
            return node, wanted is not None
        try:
            return (node, True) if cache.patch(name, _patch(copy, node, wanted)) else (None, False)
        except ClusterError as error:
            attempts_left -= 1
            if error.status != HTTPStatus.CONFLICT or not attempts_left:
                raise
    return None, False


def _patch(copy: CachedNode, node: Node, edit: NodePatch) -> dict[str, Any]:
    metadata = {
        "resourceVersion": copy.metadata.resource_version,
        "labels": edit.labels,
        "annotations": edit.annotations,
    }
    if not (edit.add_taints or edit.remove_taints):
        return {"metadata": metadata}
    pairs = zip(copy.spec.taints, node.spec.taints, strict=True)
    kept = [verbatim for verbatim, taint in pairs if taint not in edit.remove_taints]
    return {"metadata": metadata, "spec": {"taints": [*kept, *edit.add_taints] or None}}
