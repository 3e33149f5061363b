"""Parses YAML text into nodes that know their lines, and whose scalars mean what they mean to kubectl.

libyaml, from which kubectl's parser was ported, gives the events. Building the nodes here lets input that is nested
too deeply, or whose aliases expand too far (a "billion laughs" file), be rejected before it costs anything.
"""

import base64
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import yaml
from yaml import MarkedYAMLError

_MAX_DEPTH = 100
TOO_DEEP = f"values nest more than {_MAX_DEPTH} deep"
_MAX_ALIASED_VALUES = 100_000
# A long string counts as several values, because repeating it also exhausts memory.
_CHARACTERS_PER_VALUE = 100
# No longer whole number fits 64 bits, and converting a much longer one would take minutes.
_MAX_DIGITS = 100

_TAG = "tag:yaml.org,2002:"
_SCALAR_TYPE = re.compile(
    r"(?P<null>|~|null|Null|NULL)"
    r"|(?P<bool>true|True|TRUE|yes|Yes|YES|on|On|ON|false|False|FALSE|no|No|NO|off|Off|OFF)"
    r"|(?P<infinite>[+-]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))"
    r"|(?P<number>[-+.0-9][-+.0-9a-fA-FxXoO_]*)"
)
_WHOLE_NUMBER = re.compile(r"[+-]?((?P<octal>0[0-7]+)|0|[1-9][0-9]*|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+)")
_FRACTION = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_TAGGED_TYPES = {"null": type(None), "bool": bool, "int": int, "float": float}
# The tag is not shown, as it may be a password that starts with an exclamation mark.
_WRONG_TAG = "cannot be read as a value with that tag; if it is text, put it in quotes"
_KEY_THEN_NO_BREAK_SPACE = re.compile(r"[\w./-]+:\xa0|-\xa0")
_NO_BREAK_SPACE = "a non-breaking space is not a space to YAML; type a plain one"
_LIKELY_CAUSES = {
    r"^(<{7} |={7}\s*$|>{7} )": "a merge conflict is not resolved",
    r"^```": "a Markdown fence is not YAML; remove it",
    r"^ *(- )?[\w./-]+:\xa0": _NO_BREAK_SPACE,
}


@dataclass(slots=True)
class Node:
    data: Any
    line: int
    """Counted from 0."""
    event: Any
    children: dict[str | int, tuple["Node", "Node"]] = field(default_factory=dict)
    """The key's node and the value's, by key or index. A list item is its own key."""
    size: int = 1
    depth: int = 0


def parse(text: str, line_of: Callable[[Any], int] = attrgetter("line"), *, last_key_wins: bool = False) -> list[Node]:
    """Return each document's root. `line_of` maps a parser's mark to a line of the file.

    A key that a mapping has with two values is an error, unless `last_key_wins`, as it does for Helm and kubectl.
    """
    events = yaml.parse(text, Loader=yaml.CSafeLoader)
    builder = _Builder(events, line_of, last_key_wins=last_key_wins)
    return [builder.node(next(events), 0) for event in events if isinstance(event, yaml.DocumentStartEvent)]


def syntax_fault(text: str, error: MarkedYAMLError) -> tuple[int, str]:
    """Return a syntax error's line, and its likely cause or else the parser's message."""
    lines = text.split("\n")
    for pattern, cause in _LIKELY_CAUSES.items():
        if found := re.search(pattern, text, re.MULTILINE):
            return text.count("\n", 0, found.start()) + 1, cause
    # A key without its colon, or a quote that is never closed, is noticed only on a later line.
    noticed_late = error.context in ("while scanning a simple key", "while scanning a quoted scalar")
    number = min((error.context_mark if noticed_late else error.problem_mark).line + 1, len(lines))
    line = lines[number - 1]
    indentation = line[: len(line) - len(line.lstrip())]
    if "\t" in indentation:
        return number, "a tab cannot indent YAML; use spaces"
    if indentation.strip(" \r"):
        return number, _NO_BREAK_SPACE
    if "nesting depth" in error.problem:  # libyaml reads ahead, and so may reach its own limit first
        return number, TOO_DEEP
    return number, f"{error.problem} {error.context or ''}".strip()


class _Builder:
    def __init__(self, events: Iterator[Any], line_of: Callable[[Any], int], *, last_key_wins: bool) -> None:
        self._events = events
        self._line_of = line_of
        self._last_key_wins = last_key_wins
        self._anchors: dict[str, Node | None] = {}  # None until the anchored value ends
        self._aliased_values = 0

    def node(self, event: Any, depth: int, *, is_key: bool = False) -> Node:
        node = (
            self._alias(event)
            if isinstance(event, yaml.AliasEvent)
            else Node(None, self._line_of(event.start_mark), event)
        )
        if depth + node.depth > _MAX_DEPTH:
            raise _fault(event, TOO_DEEP)
        if node.event is not event:
            return node
        if event.anchor:
            self._anchors[event.anchor] = None
        if isinstance(event, yaml.ScalarEvent):
            node.data = event.value if is_key else _scalar(event)
            node.size += len(event.value) // _CHARACTERS_PER_VALUE
        else:
            self._collect(node, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, event: Any) -> Node:
        if event.anchor not in self._anchors:
            # The name is not shown, as it may be a password that starts with an asterisk.
            raise _fault(event, "found undefined alias; if it is text, put it in quotes")
        if (node := self._anchors[event.anchor]) is None:
            raise _fault(event, "an alias refers to the value that holds it")
        self._aliased_values += node.size
        if self._aliased_values > _MAX_ALIASED_VALUES:
            raise _fault(node.event, f"aliases expand to more than {_MAX_ALIASED_VALUES:,} values")
        return node

    def _collect(self, node: Node, depth: int) -> None:
        if node.event.tag not in (None, "!", f"{_TAG}map", f"{_TAG}seq"):
            raise _fault(node.event, _WRONG_TAG)
        is_mapping = isinstance(node.event, yaml.MappingStartEvent)
        children = node.children
        merged: list[Node] = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            key = value = self.node(event, depth, is_key=is_mapping)
            name = _key_name(key) if is_mapping else len(children)
            if is_mapping:
                value = self.node(next(self._events), depth)
            if name == "<<" and not key.event.style:
                merged.append(value)
            else:
                if name in children:
                    self._check_repeated_key(node, key, value)
                children[name] = key, value
            node.size += value.size + is_mapping * (key.size - 1)
            node.depth = max(node.depth, value.depth + 1)
        for source in reversed(merged):
            _merge(node, source)
        data = {name: value.data for name, (_, value) in children.items()}
        node.data = data if is_mapping else list(data.values())

    def _check_repeated_key(self, mapping: Node, key: Node, value: Node) -> None:
        name = key.event.value
        first_key, first_value = mapping.children[name]
        if first_value.data == value.data:
            return
        problem = f"duplicate key {name!r}; it is already on line {first_key.line + 1}"
        if not self._last_key_wins:
            raise _fault(key.event, problem)
        # Two objects have run together. Reading only the second would delete the first.
        if name in ("kind", "metadata") and "kind" in mapping.children:
            raise _fault(key.event, f"{problem}; is a `---` missing between two objects?")


def _key_name(key: Node) -> str:
    if not isinstance(key.event, yaml.ScalarEvent):
        raise _fault(key.event, "a key must be plain text; is this a template that was not rendered?")
    name: str = key.event.value
    if name[:1].isspace() and not key.event.style:
        raise _fault(key.event, _NO_BREAK_SPACE)
    return name


def _merge(mapping: Node, merged: Node) -> None:
    """Apply `<<`. The mapping's own keys win, and then those of the earlier sources."""
    for source in [item for item, _ in merged.children.values()] if isinstance(merged.data, list) else [merged]:
        if not isinstance(source.data, dict):
            raise _fault(source.event, "only a mapping can be merged with <<")
        for name, entry in source.children.items():
            mapping.children.setdefault(name, entry)


def _scalar(event: Any) -> Any:
    text: str = event.value
    if not event.style and _KEY_THEN_NO_BREAK_SPACE.match(text):
        raise _fault(event, _NO_BREAK_SPACE)
    if event.tag not in (None, "!"):
        return _tagged(event)
    return text if event.style else _unquoted(event)


def _unquoted(event: Any) -> Any:
    text: str = event.value
    if not (match := _SCALAR_TYPE.fullmatch(text)):
        return text
    if match.lastgroup == "null":
        return None
    if match.lastgroup == "bool":
        return text.lower() in ("true", "yes", "on")
    if match.lastgroup == "infinite":
        raise _fault(event, "is a number that JSON does not have; if it is text, put it in quotes")
    return _number_or_text(text)


def _number_or_text(text: str) -> int | float | str:
    """What does not fit 64 bits is text to kubectl, so Kustomize prints a commit such as 8e41725 without quotes."""
    digits = text.replace("_", "")
    if len(digits) <= _MAX_DIGITS and (match := _WHOLE_NUMBER.fullmatch(digits)):
        # A leading zero means octal, as in `defaultMode: 0644`.
        whole = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if not _FRACTION.fullmatch(digits) or not math.isfinite(number := float(digits)):
        return text
    # To kubectl 089 is a fraction, but its JSON has a whole number.
    return int(number) if digits.lstrip("+-").isdigit() and abs(number) < 2**63 else number


def _tagged(event: Any) -> Any:
    tag = event.tag.removeprefix(_TAG)
    if tag in ("str", "timestamp"):
        return event.value
    if tag == "binary":
        try:
            return base64.b64decode("".join(event.value.split()), validate=True).decode()
        except ValueError:
            raise _fault(event, _WRONG_TAG) from None
    value = _unquoted(event)
    if tag == "float" and type(value) is int:
        return float(value)
    if type(value) is not _TAGGED_TYPES.get(tag):
        raise _fault(event, _WRONG_TAG)
    return value


def _fault(event: Any, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
