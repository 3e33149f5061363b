"""Parses YAML text into trees, and words what is wrong with it.

Makes a parsed YAML tree mean what it means to kubectl, and refuses one that would exhaust the machine.
"""

import re
from types import SimpleNamespace
from typing import Any

from _ruamel_yaml import CParser
from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.parser import ParserError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import ScannerError

NO_BREAK_SPACE = "a non-breaking space is not a space to YAML; type a plain one"
_LIKELY_CAUSES = {
    r"^(<{7} |={7}\s*$|>{7} )": "a merge conflict is not resolved",
    r"^```": "a Markdown fence is not YAML; remove it",
    r"^ *(- )?[\w./-]+:\xa0": NO_BREAK_SPACE,
}


def compose(text: str) -> list[Any]:
    """One tree for each document."""
    try:
        return _compose(CParser(text))
    except (ScannerError, ParserError):
        # The parser in C is several times faster, but refuses some valid YAML, such as `{image: app:1.2}`.
        return _compose(YAML(typ="safe", pure=True).get_constructor_parser(text)[1])


def _compose(parser: Any) -> list[Any]:
    # The composer in C has no limit of depth, and a deep enough file would overflow its stack.
    parts = SimpleNamespace(_parser=parser, _resolver=VersionedResolver((1, 2)), max_depth=MAX_DEPTH + 1)
    composer = Composer(parts)
    composer.warn_double_anchors = False
    trees = []
    while composer.check_node():
        trees.append(composer.get_node())
    return trees


def syntax_fault(text: str, error: MarkedYAMLError) -> tuple[int, str]:
    """The line, and the likely cause in place of the parser's words where there is one."""
    lines = text.split("\n")
    for pattern, cause in _LIKELY_CAUSES.items():
        if found := re.search(pattern, text, re.MULTILINE):
            return text.count("\n", 0, found.start()) + 1, cause
    # A key without its colon, or a quote that is never closed, is noticed only on a later line.
    begun = error.context in ("while scanning a simple key", "while scanning a quoted scalar")
    number = min((error.context_mark if begun else error.problem_mark).line + 1, len(lines))
    line = lines[number - 1]
    indentation = line[: len(line) - len(line.lstrip())]
    if "\t" in indentation:
        return number, "a tab cannot indent YAML; use spaces"
    if indentation.strip(" \r"):
        return number, NO_BREAK_SPACE
    return number, f"{error.problem} {error.context or ''}".strip()


MAX_DEPTH = 100
_MAX_ALIASED_VALUES = 100_000
# One long text, repeated, is a bomb too.
_CHARACTERS_IN_A_VALUE = 100

_TAG = "tag:yaml.org,2002:"
_BOOLEAN = re.compile(r"yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")
_KEY_THEN_NO_BREAK_SPACE = re.compile(r"[\w./-]+:\xa0|-\xa0")
_OCTAL = re.compile(r"0[0-7]{1,30}")
# What JSON can hold, which leaves out infinity, and numbers so long that converting them would take minutes.
_SPELLINGS = {
    "bool": re.compile(r"true|false|yes|no|on|off", re.IGNORECASE),
    "int": re.compile(r"[+-]?([0-9][0-9_]{,99}|0x[0-9a-fA-F]{1,99}|0o[0-7]{1,99}|0b[01]{1,99})"),
    "float": re.compile(r"[+-]?([0-9][0-9_]{,99}\.?[0-9_]*|\.[0-9][0-9_]*)([eE][+-]?[0-9]{1,2})?"),
}


class TreeReader:
    """Walks each tree of one file once, however often aliases repeat its parts."""

    def __init__(self) -> None:
        self._measured: dict[int, tuple[int, int] | None] = {}
        self._aliased_values = 0

    def normalise(self, node: Any) -> tuple[int, int]:
        """Retag the scalars under `node`. Returns how many values it expands to, and how deep they nest."""
        if id(node) in self._measured:
            return self._count_alias(node)
        self._measured[id(node)] = None
        parts = [self.normalise(child) for child in _retag(node)]
        size = 1 + _text_length(node) // _CHARACTERS_IN_A_VALUE + sum(size for size, _ in parts)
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
        raise _fault(node, NO_BREAK_SPACE)
    if kind in ("timestamp", "value", "merge"):
        node.tag = f"{_TAG}str"
    elif kind == "str" and not node.style and _BOOLEAN.fullmatch(node.value):
        node.tag = f"{_TAG}bool"
    elif kind == "int" and _OCTAL.fullmatch(node.value):
        # As in `defaultMode: 0644`, which YAML 1.2 would read as decimal.
        node.value = f"0o{node.value}"
    elif kind not in ("str", "null") and not (kind in _SPELLINGS and _SPELLINGS[kind].fullmatch(node.value)):
        raise _fault(node, f"cannot be read as {node.tag.replace(_TAG, '!!')}; if it is text, put it in quotes")


def _retag_keys(keys: list[Any]) -> None:
    first_lines: dict[str, int] = {}
    for key in keys:
        if not isinstance(key, ScalarNode):
            raise _fault(key, "a key must be plain text; is this a template that was not rendered?")
        if key.value in first_lines:
            raise _fault(key, f"duplicate key {key.value!r}; it is already on line {first_lines[key.value]}")
        if key.value[:1].isspace() and not key.style:
            raise _fault(key, NO_BREAK_SPACE)
        first_lines[key.value] = key.start_mark.line + 1
        if key.tag != f"{_TAG}merge":
            key.tag = f"{_TAG}str"


def _fault(node: Any, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
