"""The outline of an applied manifest, from which a later plan shows what changes.

It is kept in an annotation. A value that may be secret is reduced to one byte of its hash, and in a snapshot to none.
"""

import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from slackwater.kube.fields import item_names
from slackwater.kube.manifests import Manifest, pod_template
from slackwater.kube.marks import decode_annotation
from slackwater.kube.object_kinds import is_custom
from slackwater.kube.objects import PREFIX

OUTLINE = f"{PREFIX}outline"
MAY_BE_SECRET = frozenset({"env", "command", "args", "annotations", "httpHeaders", "data", "binaryData"})

_HASHED = "#"
_HASH = re.compile(f'"{_HASHED}[0-9a-f]{{2}}"')
_LONGEST_VALUE = 200
_MOST_BYTES = 8192


class Difference(NamedTuple):
    path: str
    old: str | None
    new: str | None


def outline_of(manifest: Manifest) -> str:
    """Empty for a manifest that is too large, as a CustomResourceDefinition is."""
    fields = {key: value for key, value in manifest.items() if key not in ("apiVersion", "kind")}
    fields["metadata"] = {key: value for key, value in fields["metadata"].items() if key not in ("name", "namespace")}
    # Any value of a kind that is not known may be a secret.
    is_unknown = is_custom(manifest["apiVersion"]) and pod_template(manifest) is None
    encoded = msgspec.json.encode(_reduced(fields, is_hidden=is_unknown), order="sorted")
    return encoded.decode() if len(encoded) <= _MOST_BYTES else ""


@lru_cache(maxsize=64)
def differences(old: str, new: str) -> list[Difference]:
    before = dict(_leaves(decode_annotation(old, dict[str, Any]) or {}, ""))
    after = dict(_leaves(decode_annotation(new, dict[str, Any]) or {}, ""))
    if not (before and after):
        return []
    return [
        Difference(path, _shown(before.get(path), "(as applied)"), _shown(after.get(path), "(as declared)"))
        for path in sorted(before.keys() | after.keys())
        if before.get(path) not in (after.get(path), _HASHED) or path not in after
    ]


def without_hashes(outline: str) -> str:
    return _HASH.sub(f'"{_HASHED}"', outline)


def _reduced(value: Any, *, is_hidden: bool) -> Any:
    if isinstance(value, dict):
        return {key: _reduced(item, is_hidden=is_hidden or key in MAY_BE_SECRET) for key, item in value.items()}
    if isinstance(value, list):
        items = [_reduced(item, is_hidden=is_hidden) for item in value]
        for item, whole in zip(items, value, strict=True):
            if isinstance(whole, dict) and isinstance(whole.get("name"), str):
                item["name"] = whole["name"]
        return items
    if is_hidden or (isinstance(value, str) and len(value) > _LONGEST_VALUE):
        return _HASHED + hashlib.blake2b(repr(value).encode(), digest_size=1).hexdigest()
    return value


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        names = item_names(value)
        for index, item in enumerate(value):
            is_named_only = names and len(item) == 1
            rest = {key: field for key, field in item.items() if key != "name"} if names else item
            yield from _leaves(item if is_named_only else rest, f"{path}[{names[index] if names else index}]")
    else:
        yield path, value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _shown(value: str | None, instead: str) -> str | None:
    return instead if value and value.startswith(_HASHED) else value
