"""Between Pulumi's property values and plain Python."""

from collections.abc import Mapping, Sequence
from typing import Any

from pulumi.provider.experimental.property_value import PropertyValue

Properties = dict[str, PropertyValue]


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
