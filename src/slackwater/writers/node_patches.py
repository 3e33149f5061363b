"""Patches nodes' labels and taints. Taints are one list, so each patch carries the resourceVersion that it read."""

import dataclasses
import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import msgspec

from slackwater.kube.api.client import Client, ClusterError, retrying_conflicts
from slackwater.kube.api.read import LIST_FROM, concurrently, read_named
from slackwater.kube.nodes import NODES, Node, NodeSpec, NodeStatus
from slackwater.kube.objects import Kind, ManagedMetadata, Object, View
from slackwater.tide.model.node_patch import NodePatch

_TRIES = 20
# Beyond this, so many kubelets have reported that their conflicts cost more than a new list.
_SECONDS_FRESH = 30


@dataclasses.dataclass(frozen=True)
class PatchResult:
    written: dict[str, Node]
    """The nodes that now have their edit, as they were just before it."""
    declined: dict[str, Node]
    gone: list[str]


def patch_nodes(
    client: Client, names: Collection[str], edit: Callable[[Node], NodePatch | None], *, known: Iterable[Node] = ()
) -> PatchResult:
    """Patch each node with what `edit` returns, or skip it on `None`. `edit` runs again after each conflict.

    The `known` nodes are not read first. Their taints must all be ours, since a `Node` omits some fields of a taint.
    """
    cache, edited = NodeCache(client, names, known), PatchResult({}, {}, [])
    outcomes = concurrently(lambda name: retrying_conflicts(lambda: _edit(cache, name, edit), attempts=_TRIES), names)
    for name, (node, done) in zip(names, outcomes, strict=True):
        if node is None:
            edited.gone.append(name)
        else:
            (edited.written if done else edited.declined)[name] = node
    return edited


def admission_denial(client: Client, node: Node, edit: NodePatch) -> str | None:
    """Dry-run the patch, and return why admission denies it, if it does."""
    # Without a version, so that a kubelet's report cannot cause a conflict. Nothing is stored.
    patch = {
        "metadata": {"labels": edit.labels, "annotations": edit.annotations},
        "spec": {"taints": edit.taints_after(node)},
    }
    try:
        client.dry_run_patch(NODES.path(node.name), patch)
    except ClusterError as error:
        if not error.is_denied_by_admission:
            raise
        return error.cause
    return None


class _VerbatimSpec(View):
    taints: tuple[dict[str, Any], ...] = ()


class CachedNode(Object):
    """Its taints keep every field, since other people's must be written back as they were."""

    metadata: ManagedMetadata
    spec: _VerbatimSpec = _VerbatimSpec()
    status: NodeStatus = NodeStatus()

    @classmethod
    def of(cls, node: Node) -> Self:
        spec = _VerbatimSpec(taints=tuple(msgspec.to_builtins(node.spec.taints)))
        return cls(metadata=node.metadata, spec=spec, status=node.status)

    def as_node(self) -> Node:
        spec = msgspec.convert(self.spec, NodeSpec, from_attributes=True)
        return Node(metadata=self.metadata, spec=spec, status=self.status)


_CACHED_NODES = Kind(api_version=NODES.api_version, name=NODES.name, plural=NODES.plural, view=CachedNode)


class _Entry(NamedTuple):
    at: float
    copy: CachedNode | None
    """`None` if the node is gone."""
    is_trusted: bool = True


class _Store(dict[str, _Entry]):
    def __init__(self) -> None:
        self.listing, self._lock = threading.Lock(), threading.Lock()

    def put(self, name: str, copy: CachedNode | None, *, asked: float) -> None:
        """Answers to requests that overlapped may come in either order, so then neither is trusted."""
        with self._lock:
            self[name] = _Entry(time.monotonic(), copy, is_trusted=name not in self or self[name].at < asked)

    def invalidate(self, name: str) -> None:
        with self._lock:
            self[name] = _Entry(time.monotonic(), None, is_trusted=False)

    def is_fresh(self, name: str) -> bool:
        return name in self and time.monotonic() - self[name].at < _SECONDS_FRESH


_stores: WeakKeyDictionary[Client, _Store] = WeakKeyDictionary()


class NodeCache:
    """A thread-safe, write-through Node cache, shared by all writers that use one client.

    Roles and Mid are written to the same nodes at once. Without the cache, each Mid write would cost a role's write
    a resourceVersion conflict and a read.
    """

    def __init__(self, client: Client, names: Collection[str], known: Iterable[Node] = ()) -> None:
        """Load the other nodes. A small set is always read again, and never waits for another writer's list."""
        self._client, self._store = client, _stores.setdefault(client, _Store())
        self._known = {node.name: CachedNode.of(node) for node in known}
        names = [name for name in names if name not in self._known]
        if len(names) < LIST_FROM:
            self._read(names)
            return
        with self._store.listing:
            self._read([name for name in names if not self._store.is_fresh(name)])

    def newest(self, name: str) -> CachedNode | None:
        if known := self._known.pop(name, None):
            return known
        entry = self._store.get(name)
        return entry.copy if entry and entry.is_trusted else self._client.get(_CACHED_NODES, name)

    def patch(self, name: str, patch: object, *, subresource: str = "") -> bool:
        """Return whether the node exists."""
        asked = time.monotonic()
        try:
            answer = self._client.patched(_CACHED_NODES, name, patch, subresource=subresource)
        except Exception:
            # It has changed, or may have.
            self._store.invalidate(name)
            raise
        self._store.put(name, answer, asked=asked)
        return answer is not None

    def _read(self, names: Collection[str]) -> None:
        asked = time.monotonic()
        found = read_named(self._client, _CACHED_NODES, names)
        for name in names:
            self._store.put(name, found.get(name), asked=asked)


def _edit(cache: NodeCache, name: str, edit: Callable[[Node], NodePatch | None]) -> tuple[Node | None, bool]:
    """Return the node as it was, or `None` if it is gone, and whether it now has its edit."""
    if not (copy := cache.newest(name)):
        return None, False
    node = copy.as_node()
    if not (wanted := edit(node)):
        return node, wanted is not None
    return (node, True) if cache.patch(name, _patch(copy, node, wanted)) else (None, False)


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
