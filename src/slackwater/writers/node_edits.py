"""Sends edits of labels and taints. Taints are one list, so each write is made under the version that it read."""

import dataclasses
import threading
from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import Any

import msgspec

from slackwater.kube.client import Client, ClusterError
from slackwater.kube.nodes import NODES, Node, NodeSpec
from slackwater.kube.objects import Kind, ManagedMetadata, Object, View
from slackwater.tide.edits import NodeEdit
from slackwater.writers.nodes import concurrently, read_named

_ATTEMPTS = 20


class _RawSpec(View, frozen=True, kw_only=True):
    taints: tuple[dict[str, Any], ...] = ()


class _RawNode(Object, frozen=True, kw_only=True):
    metadata: ManagedMetadata
    spec: _RawSpec = _RawSpec()


_RAW_NODES = Kind(api_version=NODES.api_version, name=NODES.name, plural=NODES.plural, view=_RawNode)


@dataclasses.dataclass(frozen=True)
class Edited:
    written: dict[str, Node]
    """The nodes that now have their edit, as they were just before it."""
    declined: dict[str, Node]
    gone: list[str]


def edit_nodes(client: Client, names: Collection[str], edit: Callable[[Node], NodeEdit | None]) -> Edited:
    """`edit` sees a node's metadata and taints afresh after each conflict, and declines with `None`."""
    read = read_named(client, _RAW_NODES, names)
    outdated = threading.Event()

    def edit_one(name: str) -> tuple[Node | None, bool]:
        # One conflict means that the list is old, as when Mid is being written, and a read costs less than a conflict.
        return _edit(client, client.get(_RAW_NODES, name) if outdated.is_set() else read.get(name), edit, outdated)

    edited = Edited({}, {}, [])
    for name, (node, done) in zip(names, concurrently(edit_one, names), strict=True):
        if node is None:
            edited.gone.append(name)
        else:
            (edited.written if done else edited.declined)[name] = node
    return edited


def _edit(
    client: Client, raw: _RawNode | None, edit: Callable[[Node], NodeEdit | None], outdated: threading.Event
) -> tuple[Node | None, bool]:
    attempts_left = _ATTEMPTS
    while raw:
        node = Node(metadata=raw.metadata, spec=msgspec.convert(raw.spec, NodeSpec, from_attributes=True))
        if not (wanted := edit(node)):
            return node, wanted is not None
        try:
            return (
                (node, True) if client.merge_patch(NODES.path(raw.name), _patch(raw, node, wanted)) else (None, False)
            )
        except ClusterError as error:
            attempts_left -= 1
            if error.status != HTTPStatus.CONFLICT or not attempts_left:
                raise
        outdated.set()
        raw = client.get(_RAW_NODES, raw.name)
    return None, False


def _patch(raw: _RawNode, node: Node, edit: NodeEdit) -> dict[str, Any]:
    metadata = {
        "resourceVersion": raw.metadata.resource_version,
        "labels": edit.labels,
        "annotations": edit.annotations,
    }
    if not (edit.add_taints or edit.remove_taints):
        return {"metadata": metadata}
    pairs = zip(raw.spec.taints, node.spec.taints, strict=True)
    kept = [verbatim for verbatim, taint in pairs if taint not in edit.remove_taints]
    return {"metadata": metadata, "spec": {"taints": [*kept, *edit.add_taints] or None}}
