"""Annotations that Slackwater writes: JSON marks, and the revision token."""

from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self, TypeVar

import msgspec

from slackwater.kube.objects import PREFIX, Metadata, Object
from slackwater.value import Value

REVISION = f"{PREFIX}revision"
ValueT = TypeVar("ValueT")


def decode_annotation(text: str | None, kind: type[ValueT]) -> ValueT | None:
    """Decode JSON from an annotation. Returns `None` if it is absent or unreadable, since anyone may have edited it."""
    try:
        return msgspec.json.decode(text, type=kind) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None


# Each plan reads the mark of every node several times, and few marks change between plans.
_decode_cached: Callable[[str | None, type], Any] = lru_cache(maxsize=2**14)(decode_annotation)


class Mark(Value):
    """A record that Slackwater keeps as JSON in an annotation. The fields of each subclass are a stored format."""

    ANNOTATION: ClassVar[str]
    version: Literal[1] = 1

    @classmethod
    def read(cls, item: Object) -> Self | None:
        """Return the object's mark. One that is unreadable, or of another version, counts as absent."""
        mark: Self | None = _decode_cached(item.metadata.annotations.get(cls.ANNOTATION), cls)
        return mark

    def encode(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()


def next_revision(live: Metadata | None, *, differs: bool, now: datetime) -> str:
    """Return the token that makes Pulumi's Kubernetes provider repair a manual edit.

    That provider diffs against Pulumi's state and not the cluster, so the token changes whenever the object `differs`.
    """
    kept = None if live is None or differs else live.annotations.get(REVISION)
    return kept or now.isoformat()
