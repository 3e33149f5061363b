"""What every planner reports: the fields that it would write, and why they differ."""

import hashlib
from enum import StrEnum

import msgspec


class Cause(StrEnum):
    EDIT = "edit"
    """Someone else changed a field that we had applied."""
    DECLARATION = "declaration"
    """Git asks for something that has not been applied."""
    DEMAND = "demand"
    """Pods, nodes or metrics have moved."""


class Change(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """One field of one live object that differs from the plan. `None` stands for absent."""

    kind: str
    name: str
    field: str
    old: str | None
    new: str | None
    cause: Cause
    manager: str | None = None
    """The field manager that made an edit, where the object tells."""

    def __str__(self) -> str:
        old, new = ("none" if value is None else value for value in (self.old, self.new))
        editor = f" (edited by {self.manager or 'someone else'})" if self.cause is Cause.EDIT else ""
        return f"{self.field}: {old} -> {new}{editor}"


def digest(declared: object) -> str:
    """Fingerprint part of a declaration, so that a mark on an object can say what it was applied from."""
    return hashlib.sha256(msgspec.json.encode(declared, order="sorted")).hexdigest()[:16]
