"""Paths to a manifest's fields as plans show them, such as `spec.template.spec.containers[web].image`."""

from collections.abc import Iterable, Iterator
from typing import Any

_ITEM_KEYS = ("name", "containerPort", "port", "topologyKey", "ip")


def item_name(item: dict[str, Any]) -> object:
    """Return what tells an item of a list from the others, or `None`."""
    return next((item[key] for key in _ITEM_KEYS if key in item), None)


def item_names(items: list[Any]) -> list[str] | None:
    """Return `None` for a list whose items only their places tell apart."""
    names = [item_name(item) if isinstance(item, dict) else None for item in items]
    texts = list(map(str, names))
    return texts if None not in names and len(set(texts)) == len(texts) else None


def is_within(field: str, path: str) -> bool:
    return field.startswith(path) and field[len(path) : len(path) + 1] in ("", ".", "[")


def paths_in(value: Any, path: str = "") -> Iterator[str]:
    for step, child in _children(value, path).items():
        yield step
        yield from paths_in(child, step)


def with_live_field(declared: Any, live: Any, path: str, at: str = "") -> Any:
    """Return a copy of `declared` in which the field is as in `live`, or absent if it is there."""
    lives = _children(live, at)
    values = {}
    for step, child in _children(declared, at).items():
        if step != path:
            values[step] = with_live_field(child, lives.get(step), path, step) if is_within(path, step) else child
        elif step in lives:
            values[step] = lives[step]
    if isinstance(declared, dict):
        return {key: values[_step(at, key)] for key in declared if _step(at, key) in values}
    return list(values.values()) if isinstance(declared, list) else declared


def without_fields(manifest: dict[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    for path in paths:
        manifest = with_live_field(manifest, {}, path)
    return manifest


def _children(value: Any, path: str) -> dict[str, Any]:
    if isinstance(value, dict):
        return {_step(path, key): child for key, child in value.items()}
    if isinstance(value, list):
        names = item_names(value) or range(len(value))
        return {f"{path}[{name}]": item for name, item in zip(names, value, strict=True)}
    return {}


def _step(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
