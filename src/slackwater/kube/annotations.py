"""JSON in annotations, where anyone who may edit the object can have put anything."""

from typing import TypeVar

import msgspec

ValueT = TypeVar("ValueT")


def decode_annotation(text: str | None, kind: type[ValueT]) -> ValueT | None:
    """`None` for one that is absent, unreadable or of another version."""
    try:
        return msgspec.json.decode(text, type=kind) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None
