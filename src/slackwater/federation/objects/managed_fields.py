"""Reads an object's managedFields to find manual edits and earlier field managers.

Whoever changes or removes a field takes it from our field manager, so edits show without reading values, which may be
secret. We take over the fields of earlier managers, since a field that they co-own would survive its removal from git.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from slackwater.changes import Cause, Change, Target
from slackwater.federation.model.outline import MAY_BE_SECRET
from slackwater.kube.fields import item_name
from slackwater.kube.objects import FIELD_MANAGER, ManagedFields, ManagedMetadata
from slackwater.text import listed

_Path = tuple[str | dict[str, Any], ...]  # Each step is a field's name, or a list item.

SELECTOR = ("spec", "selector")

_REPLICAS = ("f:spec", "f:replicas")
_INSTALLERS = ("kubectl", "helm")
_NEVER_MANAGED = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))
_REPORTED_BY_ENTRY = ("metadata", "labels", "annotations", "env", "resources", "securityContext")
"""These are reported by their entries, which say more than the name, and the server adds some of them empty."""
_DEFAULTED = {
    *("replicas", "progressDeadlineSeconds", "revisionHistoryLimit", "strategy", "dnsPolicy", "restartPolicy"),
    *("schedulerName", "terminationGracePeriodSeconds", "imagePullPolicy", "terminationMessagePath", "protocol"),
    *("terminationMessagePolicy", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold", "scheme"),
    *("defaultMode", "serviceAccount", "kubectl.kubernetes.io/last-applied-configuration"),
}


def is_ours(entry: ManagedFields) -> bool:
    return (entry.manager, entry.operation, entry.subresource) == (FIELD_MANAGER, "Apply", "")


def is_controller(manager: str | None) -> bool:
    """Controllers such as Argo Rollouts add a key to a Service's selector, and so take all of it."""
    return manager is not None and "controller" in manager


def earlier_managers(entries: Sequence[ManagedFields]) -> list[ManagedFields]:
    """Return the managers that wrote the whole manifest, and kubectl or Helm commands that share a field with us.

    A controller that owns only its own fields, such as an autoscaler, is not included.
    """
    others = [each for each in entries if each.manager != FIELD_MANAGER and not each.subresource]
    ours: set[tuple[str, ...]] = set()
    if any(each.manager.startswith(_INSTALLERS) for each in others):
        ours = {leaf for each in filter(is_ours, entries) for leaf in _leaves(each.fields())} - {_REPLICAS}
    return [
        each
        for each in others
        if ("f:selector" in each.fields().get("f:spec", {}) and not is_controller(each.manager))
        or (each.manager.startswith(_INSTALLERS) and not ours.isdisjoint(_leaves(each.fields())))
    ]


def merged(sets: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The union of some managers' fields."""
    union: dict[str, Any] = {}
    for key in dict.fromkeys(key for fields in sets for key in fields):
        children = [fields[key] for fields in sets if key in fields]
        # A field without children is owned itself, which FieldsV1 writes as "." once it has children.
        union[key] = merged(children) | ({".": {}} if any(children) and not all(children) else {})
    return union


def hand_edits(metadata: ManagedMetadata, manifest: Mapping[str, Any], *, spec: object = None) -> Iterator[Change]:
    """`manifest` must be the one last applied. A snapshot without managedFields shows no edit.

    `spec` is a view of the live one, from which the edited values are shown.
    """
    entries = metadata.managed_fields
    if not entries:
        return
    ours = next((bytes(each.fields_v1) for each in entries if is_ours(each)), b"{}")
    for path, declared in _lost_fields(msgspec.json.encode(manifest), ours):
        # A Service's selector is owned whole.
        is_selector = manifest["kind"] == "Service" and path[:2] == SELECTOR
        owned = SELECTOR if is_selector else path
        editors = (each.manager for each in entries if each.manager != FIELD_MANAGER and _owns(each.fields(), owned))
        editor = next(editors, None)
        # An empty value leaves the field to a controller, as for a claim's volume or a webhook's CA.
        if declared == "" and "env" not in path:
            continue
        if is_selector and is_controller(editor):
            continue
        live = _scalar(_descend({"metadata": {"labels": metadata.labels}, "spec": msgspec.to_builtins(spec)}, path))
        hidden = any(isinstance(step, str) and step in MAY_BE_SECRET for step in path)
        yield Change(
            kind=manifest["kind"],
            name="",
            target=Target.FIELD,
            key=_format_path(path),
            old=(None if hidden else live) or ("(another value)" if editor else None),
            new=(None if hidden else _scalar(declared)) or "(as declared)",
            cause=Cause.EDIT,
            manager=editor,
        )


def takeover_warnings(member: str, metadata: ManagedMetadata, manifest: Mapping[str, Any]) -> Iterator[str]:
    for entry in earlier_managers(metadata.managed_fields):
        lost = f", as with {listed(paths)}" if (paths := list(undeclared(entry.fields(), manifest))) else ""
        yield (
            f"in {member} it takes over the fields of {entry.manager}, "
            f"and those that git does not declare are removed or go back to their defaults{lost}"
        )


def undeclared(fields: Mapping[str, Any], manifest: Any, path: _Path = ()) -> Iterator[str]:
    """Yield the fields that a manager owns and the manifest lacks, except server defaults."""
    for key, children in fields.items():
        if key == "." or key.startswith("v:") or key[2:] in _DEFAULTED:
            continue
        step = key[2:] if key.startswith("f:") else msgspec.json.decode(key[2:])
        if isinstance(step, str):
            declared = manifest.get(step) if isinstance(manifest, dict) else None
        else:
            declared = next((item for item in manifest or () if _child({key: children}, item) is not None), None)
        if declared is not None or step in _REPORTED_BY_ENTRY:
            yield from undeclared(children, declared, (*path, step))
        else:
            yield _format_path((*path, step))


def _leaves(fields: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, children in fields.items():
        if children:
            yield from _leaves(children, (*path, key))
        elif key != ".":
            yield (*path, key)


@lru_cache(maxsize=16)
def _lost_fields(manifest: bytes, owned: bytes) -> list[tuple[_Path, Any]]:
    """Takes JSON so that it can be cached: an object's members are compared one after another, and are mostly alike."""
    return list(_not_owned(msgspec.json.decode(manifest), msgspec.json.decode(owned), ()))


def _not_owned(declared: Any, owned: Mapping[str, Any], path: _Path) -> Iterator[tuple[_Path, Any]]:
    children: list[tuple[Any, Any]] = []
    if isinstance(declared, dict):
        children = sorted(declared.items())
    elif isinstance(declared, list):
        children = [(item, item) for item in declared if isinstance(item, dict)]
    for step, value in children:
        if (child := _child(owned, step)) is not None:
            # A field with no children in the set is owned whole.
            yield from _not_owned(value, child, (*path, step)) if child.keys() - {"."} else ()
        elif isinstance(value, dict) and isinstance(step, str):
            yield from _not_owned(value, {}, (*path, step))
        elif value not in ([], None) and (*path, step) not in _NEVER_MANAGED:
            yield (*path, step), value


def _child(fields: Mapping[str, Any], step: str | Mapping[str, Any]) -> Any:
    if isinstance(step, str):
        return fields.get(f"f:{step}")
    # A list item's key may hold a field that the server defaulted, such as a port's protocol.
    item = {"protocol": "TCP", **step}
    keyed = ((msgspec.json.decode(key[2:]), child) for key, child in fields.items() if key.startswith("k:"))
    return next((child for key, child in keyed if all(item.get(name, key[name]) == key[name] for name in key)), None)


def _owns(fields: Any, path: _Path) -> bool:
    return fields is not None and (not path or _owns(_child(fields, path[0]), path[1:]))


def _descend(value: Any, path: _Path) -> Any:
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = next((item for item in value or () if item.get("name") == step.get("name")), None)
    return value


def _scalar(value: Any) -> str | None:
    return None if value is None or isinstance(value, dict | list | tuple) else str(value)


def _format_path(path: _Path) -> str:
    return "".join(f".{step}" if isinstance(step, str) else f"[{item_name(step) or ''}]" for step in path).removeprefix(
        "."
    )
