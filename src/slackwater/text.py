"""Helpers for building messages and reports."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

KeyT = TypeVar("KeyT")
ItemT = TypeVar("ItemT")

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_WORKFLOW_COMMAND = re.compile(r"^\s*:(?=:)|##(?=\[)")


def printable(line: str) -> str:
    """Escape a line, so that a name from a cluster cannot move the cursor, start a line or command a CI runner."""
    line = _CONTROL.sub(lambda control: control[0].encode("unicode_escape").decode(), line)
    return _WORKFLOW_COMMAND.sub(r"\g<0>\\", line)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], *, most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def grouped(pairs: Iterable[tuple[KeyT, ItemT]]) -> dict[KeyT, list[ItemT]]:
    groups: dict[KeyT, list[ItemT]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups
