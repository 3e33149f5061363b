"""The base class of plans, marks, declarations and views of Kubernetes objects."""

from typing import Any, dataclass_transform

import msgspec


class _KeywordOnly(msgspec.StructMeta):
    """msgspec does not pass `kw_only` on to subclasses, as it does its other options."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        return super().__new__(cls, name, bases, namespace, **{"kw_only": True, **options})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(msgspec.field,))
class Value(msgspec.Struct, metaclass=_KeywordOnly, frozen=True, rename="camel"):
    """An immutable record with keyword-only fields, which JSON spells in camel case."""
