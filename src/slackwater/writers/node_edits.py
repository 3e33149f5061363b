"""Sends edits of labels and taints. Taints are one list, so each write is made under the version that it read."""

import dataclasses
from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import Any

from slackwater.kube.client import Client, ClusterError
from slackwater.kube.nodes import NODES, Node
from slackwater.tide.edits import NodeEdit
from slackwater.writers.node_copies import NodeCopies, NodeCopy
from slackwater.writers.nodes import concurrently

_ATTEMPTS = 20


@dataclasses.dataclass(frozen=True)
class Edited:
    written: dict[str, Node]
    """The nodes that now have their edit, as they were just before it."""
    declined: dict[str, Node]
    gone: list[str]


def edit_nodes(client: Client, names: Collection[str], edit: Callable[[Node], NodeEdit | None]) -> Edited:
    """`edit` sees a node afresh after each conflict, and declines with `None`."""
    copies, edited = NodeCopies(client, names), Edited({}, {}, [])
    for name, (node, done) in zip(names, concurrently(lambda name: _edit(copies, name, edit), names), strict=True):
        if node is None:
            edited.gone.append(name)
        else:
            (edited.written if done else edited.declined)[name] = node
    return edited


def objection_to(client: Client, node: Node, edit: NodeEdit) -> str | None:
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


def _edit(copies: NodeCopies, name: str, edit: Callable[[Node], NodeEdit | None]) -> tuple[Node | None, bool]:
    attempts_left = _ATTEMPTS
    while copy := copies.newest(name):
        node = copy.as_node()
        if not (wanted := edit(node)):
            return node, wanted is not None
        try:
            return (node, True) if copies.patch(name, _patch(copy, node, wanted)) else (None, False)
        except ClusterError as error:
            attempts_left -= 1
            if error.status != HTTPStatus.CONFLICT or not attempts_left:
                raise
    return None, False


def _patch(copy: NodeCopy, node: Node, edit: NodeEdit) -> dict[str, Any]:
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
