"""Finds hand edits of a Deployment without reading its values, which may be secret.

Whoever changes or removes a field takes it from our field manager, so a declared field that is no longer ours was
edited.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from slackwater.changes import Cause, Change
from slackwater.federation.holdings import Holding
from slackwater.kube.objects import FIELD_MANAGER
from slackwater.kube.workloads import DEPLOYMENTS

_Path = tuple[str | dict[str, Any], ...]
"""A step is a field's name, or the list item itself."""

_NEVER_MANAGED = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))
_MAY_BE_SECRET = ("env", "command", "args", "annotations", "httpHeaders")


def hand_edits(holding: Holding, manifest: Mapping[str, Any]) -> Iterator[Change]:
    """`manifest` must be the one last applied. A snapshot without managedFields shows no edit."""
    entries = holding.live.metadata.managed_fields
    if not entries:
        return
    ours = next((each.fields() for each in entries if (each.manager, each.operation) == (FIELD_MANAGER, "Apply")), {})
    for path, declared in _lost(manifest, ours, ()):
        viewed = {"metadata": {"labels": holding.live.metadata.labels}, "spec": msgspec.to_builtins(holding.live.spec)}
        editors = (each.manager for each in entries if each.manager != FIELD_MANAGER and _owns(each.fields(), path))
        editor = next(editors, None)
        live = _scalar(_descend(viewed, path))
        hidden = any(step in _MAY_BE_SECRET for step in path)
        yield Change(
            kind=DEPLOYMENTS.name,
            name=holding.member,
            field=_spelt(path),
            old=(None if hidden else live) or ("(another value)" if editor else None),
            new=(None if hidden else _scalar(declared)) or "(as declared)",
            cause=Cause.EDIT,
            manager=editor,
        )


def _lost(declared: Any, owned: Mapping[str, Any], path: _Path) -> Iterator[tuple[_Path, Any]]:
    children: list[tuple[Any, Any]] = []
    if isinstance(declared, dict):
        children = sorted(declared.items())
    elif isinstance(declared, list):
        children = [(item, item) for item in declared if isinstance(item, dict)]
    for step, value in children:
        if (child := _child(owned, step)) is not None:
            # A field with no children in the set is owned whole.
            yield from _lost(value, child, (*path, step)) if child.keys() - {"."} else ()
        elif isinstance(value, dict) and isinstance(step, str):
            yield from _lost(value, {}, (*path, step))
        elif value != [] and (*path, step) not in _NEVER_MANAGED:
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


def _spelt(path: _Path) -> str:
    def name(item: Mapping[str, Any]) -> object:
        return next((item[key] for key in ("name", "containerPort", "topologyKey", "ip") if key in item), "")

    return "".join(f".{step}" if isinstance(step, str) else f"[{name(step)}]" for step in path).removeprefix(".")
