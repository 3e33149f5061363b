"""A node's edit, field by field, with the cause of each difference."""

from collections.abc import Iterator

from slackwater.changes import Cause, Change
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.taints import Taint
from slackwater.tide.edits import NodeEdit
from slackwater.tide.marks import FENCE, MARK, Mark
from slackwater.tide.results import MARK_FIELD
from slackwater.tide.roles import label_keys


def node_changes(node: Node, edit: NodeEdit, mark: Mark | None, *, cause: Cause) -> Iterator[Change]:
    """`cause` is for the fields that are as we left them."""

    def change(field: str, old: str | None, new: str | None, why: Cause, *path: str) -> Change:
        manager = node.metadata.editor_of(*path) if why is Cause.EDIT else None
        return Change(kind=NODES.name, name=node.name, field=field, old=old, new=new, cause=why, manager=manager)

    for key, new in edit.labels.items():
        old = node.metadata.labels.get(key)
        edited = mark and key in label_keys(mark.keys) and old != mark.labels.get(key)
        yield change(f"label {key}", old, new, Cause.EDIT if edited else cause, "metadata", "labels", key)
    taints = sorted({taint.key for taint in (*edit.remove_taints, *edit.add_taints)})
    for key in taints:
        old, new = _spelt(node.spec.taints, key), _spelt(edit.taints_after(node), key)
        edited = mark and key in mark.keys.taint_keys and old != _spelt(mark.taints, key)
        why = Cause.EDIT if edited else Cause.DEMAND if key == FENCE else cause
        yield change(f"taint {key}", old, new, why, "spec", "taints")
    if FENCE in edit.annotations and FENCE not in taints:
        yield change(f"annotation {FENCE}", "present", None, Cause.DEMAND)
    if MARK in edit.annotations and not (edit.labels or set(taints) - {FENCE}):
        yield change(MARK_FIELD, "outdated" if mark else None, edit.annotations[MARK] and "recorded", Cause.DEMAND)


def _spelt(taints: tuple[Taint, ...], key: str) -> str | None:
    return ", ".join(f"{taint.value}:{taint.effect}" for taint in taints if taint.key == key) or None
