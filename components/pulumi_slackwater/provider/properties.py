"""Converts between Pulumi's property values and plain Python, and computes the per-node detailed diff."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pulumi.provider.experimental.property_value import PropertyValue
from pulumi.provider.experimental.provider import PropertyDiff, PropertyDiffKind

from pulumi_slackwater.protocol import BOOKKEEPING, FAILURE, KEEP, PENDING, REPAIRS

Properties = dict[str, PropertyValue]
KeyPath = tuple[str | int, ...]


def plain(value: PropertyValue) -> Any:
    inner = value.value
    if isinstance(inner, Mapping):
        return {key: plain(item) for key, item in inner.items()}
    if isinstance(inner, Sequence) and not isinstance(inner, str):
        return [plain(item) for item in inner]
    # Pulumi has only floats, and Kubernetes refuses 3.0 replicas.
    return int(inner) if isinstance(inner, float) and inner.is_integer() else inner


def plain_map(properties: Properties) -> dict[str, Any]:
    return {key: plain(value) for key, value in properties.items()}


class Secret:
    """Marks a plain value that Pulumi must encrypt and hide."""

    def __init__(self, value: Any) -> None:
        self.value = value


def wrapped(value: Any) -> PropertyValue:
    if isinstance(value, Secret):
        return wrapped(value.value).with_secret(True)
    if isinstance(value, dict):
        return PropertyValue(wrapped_map(value))
    if isinstance(value, list | tuple):
        return PropertyValue([wrapped(item) for item in value])
    return PropertyValue(float(value) if type(value) is int else value)


def wrapped_map(values: Mapping[str, Any]) -> Properties:
    return {key: wrapped(value) for key, value in values.items()}


def detailed_diff(state: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, PropertyDiff]:
    """Diff the last achieved state against the inputs, and add the repairs that the live cluster needs."""
    if inputs.get(KEEP):
        return {}
    old, new = ({key: side[key] for key in side if key not in BOOKKEEPING} for side in (state, inputs))
    found = dict(_differences((), old, new))
    shown = {step for path in found for step in path}
    found |= {(REPAIRS, key): PropertyDiffKind.ADD for key in inputs.get(REPAIRS, ()) if key not in shown}
    if state.get(FAILURE):
        found[(FAILURE,)] = PropertyDiffKind.DELETE
    if inputs.get(PENDING) and not found:
        found[(PENDING,)] = PropertyDiffKind.ADD
    return {_format_path(path): PropertyDiff(kind, input_diff=False) for path, kind in found.items()}


def _differences(path: KeyPath, old: Any, new: Any) -> Iterator[tuple[KeyPath, PropertyDiffKind]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() | new.keys():
            yield from _differences((*path, key), old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences((*path, index), *pair)
    elif old is None or new is None:
        yield path, PropertyDiffKind.ADD if old is None else PropertyDiffKind.DELETE
    else:
        yield path, PropertyDiffKind.UPDATE


def _format_path(path: KeyPath) -> str:
    # Always in brackets, since node names and label keys hold dots.
    first, *rest = path
    steps = (step if isinstance(step, int) else '"' + step.replace('"', '\\"') + '"' for step in rest)
    return str(first) + "".join(f"[{step}]" for step in steps)
