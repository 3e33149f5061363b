"""JSON in annotations, where anyone who may edit the object can have put anything.

The token that makes Pulumi's Kubernetes provider see a hand edit.

That provider compares a program with Pulumi's state and not with the cluster. So the program echoes a token kept on
the object while the object is right, and offers a new one when it is not.
"""

from datetime import datetime
from typing import TypeVar

import msgspec

from slackwater.kube.objects import PREFIX, Metadata

ValueT = TypeVar("ValueT")


def decode_annotation(text: str | None, kind: type[ValueT]) -> ValueT | None:
    """`None` for one that is absent, unreadable or of another version."""
    try:
        return msgspec.json.decode(text, type=kind) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None


REVISION = f"{PREFIX}revision"


def next_revision(live: Metadata | None, *, differs: bool, now: datetime) -> str:
    kept = None if live is None or differs else live.annotations.get(REVISION)
    return kept or now.isoformat()
