"""Merge patches and strategic merge patches. Neither changes its input."""

from typing import Any

_MERGE_KEYS = {"ownerReferences": "uid", "conditions": "type", "containers": "name"}


def merged(old: Any, patch: Any, *, strategic: bool = False) -> Any:
    if not isinstance(patch, dict):
        return patch
    result = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif strategic and key in _MERGE_KEYS:
            result[key] = _merged_list(result.get(key, []), value, _MERGE_KEYS[key])
        elif not key.startswith("$"):
            result[key] = merged(result.get(key), value, strategic=strategic)
    return result


def _merged_list(old: list[Any], patch: list[Any], key: str) -> list[Any]:
    if {"$patch": "replace"} in patch:
        return [entry for entry in patch if "$patch" not in entry]
    entries = {entry[key]: entry for entry in old}
    for entry in patch:
        if entry.get("$patch") == "delete":
            entries.pop(entry[key], None)
        else:
            entries[entry[key]] = merged(entries.get(entry[key]), entry, strategic=True)
    return list(entries.values())


def with_removals(old: Any, new: Any) -> Any:
    """Return an apply as a merge patch: it removes the fields that the apply before it had."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    gone = dict.fromkeys(old.keys() - new.keys() - {"uid", "resourceVersion"})
    return gone | {key: with_removals(old.get(key), value) for key, value in new.items()}
