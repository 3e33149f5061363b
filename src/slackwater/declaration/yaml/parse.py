"""Parses YAML text into node trees whose scalars mean what they mean to kubectl.

Input that is nested too deeply, or whose aliases expand too far (a "billion laughs" file), is rejected.
"""

import re
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.scanner import Scanner

MAX_DEPTH = 100
_MAX_ALIASED_VALUES = 100_000
# A long string counts as several values, because repeating it also exhausts memory.
_CHARACTERS_PER_VALUE = 100

_TAG = "tag:yaml.org,2002:"
_BOOLEAN = re.compile(r"yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")
_KEY_THEN_NO_BREAK_SPACE = re.compile(r"[\w./-]+:\xa0|-\xa0")
_OCTAL = re.compile(r"0[0-7]{1,30}")
# These exclude infinity, which JSON cannot hold, and numbers so long that converting them would take minutes.
_SCALAR_FORMS = {
    "bool": re.compile(r"true|false|yes|no|on|off", re.IGNORECASE),
    "int": re.compile(r"[+-]?([0-9][0-9_]{,99}|0x[0-9a-fA-F]{1,99}|0o[0-7]{1,99}|0b[01]{1,99})"),
    "float": re.compile(r"[+-]?([0-9][0-9_]{,99}\.?[0-9_]*|\.[0-9][0-9_]*)([eE][+-]?[0-9]{1,2})?"),
}
_NO_BREAK_SPACE = "a non-breaking space is not a space to YAML; type a plain one"
_LIKELY_CAUSES = {
    r"^(<{7} |={7}\s*$|>{7} )": "a merge conflict is not resolved",
    r"^```": "a Markdown fence is not YAML; remove it",
    r"^ *(- )?[\w./-]+:\xa0": _NO_BREAK_SPACE,
}


def parse(text: str) -> list[tuple[Any, Any]]:
    """Return the data and the node tree of each document."""
    # The C parser rejects valid YAML such as `{image: app:1.2}`, and ignores `max_depth`.
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    yaml.max_depth = MAX_DEPTH + 1
    yaml.composer.warn_double_anchors = False
    trees = list(yaml.compose_all(text))
    normaliser = Normaliser()
    for tree in trees:
        normaliser.visit(tree)
    return [(yaml.constructor.construct_document(tree), tree) for tree in trees]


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
    return number, f"{error.problem} {error.context or ''}".strip()


class _Scanner(Scanner):
    """Reads as kubectl does: a tab within a line is white space, and a `%YAML` directive changes nothing."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        # Where a key may start, a tab would be indentation, which YAML forbids.
        while not self.allow_simple_key and self.reader.peek() == "\t":
            self.reader.forward()
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: Any, start_mark: Any) -> Any:
        blanks = []
        while (character := self.reader.peek()) in " \t":
            blanks.append(character)
            self.reader.forward()
        return super().scan_plain_spaces(indent, start_mark) if character in "\r\n" else blanks

    def scan_block_scalar_indentation(self) -> tuple[list[str], int, Any]:
        # ruamel.yaml rejects a block scalar whose first line is a few stray spaces.
        breaks: list[str] = []
        indent = 0
        while True:
            while self.reader.peek() == " ":
                self.reader.forward()
            indent = max(indent, self.reader.column)
            if not (line_break := self.scan_line_break()):
                return breaks, indent, self.reader.get_mark()
            breaks.append(line_break)

    def scan_yaml_directive_value(self, start_mark: Any) -> Any:
        super().scan_yaml_directive_value(start_mark)
        self.yaml_version = (1, 2)
        return self.yaml_version


class Normaliser:
    """Retags one file's nodes and enforces the limits. It visits a node once, however many aliases refer to it."""

    def __init__(self) -> None:
        self._measured: dict[int, tuple[int, int] | None] = {}  # None while the node is being visited
        self._aliased_values = 0

    def visit(self, node: Any) -> tuple[int, int]:
        """Retag the scalars under `node`. Returns how many values it expands to, and how deep they nest."""
        if id(node) in self._measured:
            return self._count_alias(node)
        self._measured[id(node)] = None
        parts = [self.visit(child) for child in _retag(node)]
        size = 1 + _text_length(node) // _CHARACTERS_PER_VALUE + sum(size for size, _ in parts)
        depth = 1 + max((depth for _, depth in parts), default=-1)
        if depth > MAX_DEPTH:
            raise _fault(node, f"values nest more than {MAX_DEPTH} deep")
        self._measured[id(node)] = (size, depth)
        return size, depth

    def _count_alias(self, node: Any) -> tuple[int, int]:
        measured = self._measured[id(node)]
        if measured is None:
            raise _fault(node, "an alias refers to the value that holds it")
        self._aliased_values += measured[0]
        if self._aliased_values > _MAX_ALIASED_VALUES:
            raise _fault(node, f"aliases expand to more than {_MAX_ALIASED_VALUES:,} values")
        return measured


def _text_length(node: Any) -> int:
    if isinstance(node, MappingNode):
        return sum(len(key.value) for key, _ in node.value)
    return len(node.value) if isinstance(node, ScalarNode) else 0


def _retag(node: Any) -> list[Any]:
    """Retag a scalar, or a mapping's keys. Returns the values inside the node."""
    if not isinstance(node, ScalarNode) and node.tag not in (f"{_TAG}map", f"{_TAG}seq"):
        raise _fault(node, f"cannot be read as {node.tag.replace(_TAG, '!!')}")
    if isinstance(node, MappingNode):
        _retag_keys([key for key, _ in node.value])
        return [value for _, value in node.value]
    if not isinstance(node, ScalarNode):
        return list(node.value)
    _retag_scalar(node)
    return []


def _retag_scalar(node: Any) -> None:
    kind = node.tag.removeprefix(_TAG)
    if not node.style and _KEY_THEN_NO_BREAK_SPACE.match(node.value):
        raise _fault(node, _NO_BREAK_SPACE)
    if kind in ("timestamp", "value", "merge"):
        node.tag = f"{_TAG}str"
    elif kind == "str" and not node.style and _BOOLEAN.fullmatch(node.value):
        node.tag = f"{_TAG}bool"
    elif kind == "int" and _OCTAL.fullmatch(node.value):
        # YAML 1.2 would read `defaultMode: 0644` as decimal.
        node.value = f"0o{node.value}"
    elif kind not in ("str", "null") and not (kind in _SCALAR_FORMS and _SCALAR_FORMS[kind].fullmatch(node.value)):
        raise _fault(node, f"cannot be read as {node.tag.replace(_TAG, '!!')}; if it is text, put it in quotes")


def _retag_keys(keys: list[Any]) -> None:
    first_lines: dict[str, int] = {}
    for key in keys:
        if not isinstance(key, ScalarNode):
            raise _fault(key, "a key must be plain text; is this a template that was not rendered?")
        if key.value in first_lines:
            raise _fault(key, f"duplicate key {key.value!r}; it is already on line {first_lines[key.value]}")
        if key.value[:1].isspace() and not key.style:
            raise _fault(key, _NO_BREAK_SPACE)
        first_lines[key.value] = key.start_mark.line + 1
        if key.tag != f"{_TAG}merge":
            key.tag = f"{_TAG}str"


def _fault(node: Any, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
