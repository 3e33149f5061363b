"""The field managers that applied a Deployment before us.

A field that they still co-own would outlive its removal from git, so their fields become ours.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from slackwater.kube.objects import FIELD_MANAGER, ManagedFields

_REPLICAS = ("f:spec", "f:replicas")


def is_ours(entry: ManagedFields) -> bool:
    return (entry.manager, entry.operation, entry.subresource) == (FIELD_MANAGER, "Apply", "")


def earlier_managers(entries: Sequence[ManagedFields]) -> list[ManagedFields]:
    """Whoever wrote the whole manifest, and a kubectl command that shares a field with us.

    A controller that keeps fields of its own there, such as an autoscaler, is none of them.
    """
    others = [each for each in entries if each.manager != FIELD_MANAGER and not each.subresource]
    by_hand = any(each.manager.startswith("kubectl") for each in others)
    ours = (
        {leaf for each in filter(is_ours, entries) for leaf in _leaves(each.fields())} - {_REPLICAS}
        if by_hand
        else set()
    )
    return [
        each
        for each in others
        if "f:selector" in each.fields().get("f:spec", {})
        or (each.manager.startswith("kubectl") and not ours.isdisjoint(_leaves(each.fields())))
    ]


def merged(sets: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The union of some managers' fields."""
    union: dict[str, Any] = {}
    for key in dict.fromkeys(key for fields in sets for key in fields):
        children = [fields[key] for fields in sets if key in fields]
        # With no children a field is itself a member, which among children is spelt ".".
        union[key] = merged(children) | ({".": {}} if any(children) and not all(children) else {})
    return union


def _leaves(fields: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, children in fields.items():
        if children:
            yield from _leaves(children, (*path, key))
        elif key != ".":
            yield (*path, key)
