"""Reads JSON that is embedded in a YAML string, so that its errors name lines of the YAML file."""

import json
import re
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from slackwater.declaration.yaml.documents import DeclarationError, Document
from slackwater.declaration.yaml.parse import MAX_DEPTH, Normaliser

_ESCAPE = re.compile(r"\\[nrt ]|\\$|\\(.)")
# Python's json module accepts these words, but JSON does not.
_NOT_A_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|Infinity)')


def read_embedded_json(document: Document, *path: str) -> Document:
    string = document.part(*path)
    lines = _LineMap(string)
    try:
        data = _parse(string.data)
        return Document(data, document.source, lines.tree())
    except json.JSONDecodeError as error:
        raise DeclarationError(f"{lines.location(error.pos)}: {path[-1]} is not valid JSON: {error.msg}") from error
    except MarkedYAMLError as error:
        raise DeclarationError(f"{lines.location(error.problem_mark.index)}: {error.problem}") from error
    except RecursionError as error:
        raise document.error(path, f"values nest more than {MAX_DEPTH} deep") from error
    except ValueError as error:
        raise document.error(path, "holds a number that is too long") from error


def _parse(text: str) -> Any:
    data = json.loads(text)
    if word := next((match for match in _NOT_A_NUMBER.finditer(text) if match[1]), None):
        raise json.JSONDecodeError("Expecting value", text, word.start())
    return data


class _LineMap:
    """Maps JSON offsets to file lines. YAML folds and escapes white space, so only other characters are counted."""

    def __init__(self, string: Document) -> None:
        self._string = string
        self._visible_before = [0, *accumulate(not character.isspace() for character in string.data)]
        self._visible_by_line = list(accumulate(map(_visible, _written_lines(string)))) if string.tree else []

    def location(self, offset: int) -> str:
        return f"{self._string.source}:{self._line(offset) + 1}" if self._string.tree else self._string.source

    def tree(self) -> Any:
        """The JSON as YAML nodes with the file's lines, or the whole string's node where YAML cannot read it."""
        tree = None
        with suppress(YAMLError):
            tree = self._string.tree and YAML(typ="safe", pure=True).compose(self._string.data.replace("\t", " "))
        if tree is None:
            return self._string.tree
        self._relocate(tree)
        Normaliser().visit(tree)
        return tree

    def _line(self, offset: int) -> int:
        visible = min(self._visible_before[offset], self._visible_before[-1] - 1)
        within = min(bisect_right(self._visible_by_line, visible), len(self._visible_by_line) - 1)
        return int(self._string.tree.start_mark.line + within)

    def _relocate(self, node: Any) -> None:
        node.start_mark.line = self._line(node.start_mark.index)
        if isinstance(node, MappingNode):
            for key, value in node.value:
                self._relocate(key)
                self._relocate(value)
        elif isinstance(node, SequenceNode):
            for item in node.value:
                self._relocate(item)


def _written_lines(string: Document) -> list[str]:
    """Return the string's lines as written in the file, without YAML's header, opening quote and escapes."""
    node = string.tree
    written = string.text[node.start_mark.index : node.end_mark.index]
    if node.style in ("|", ">"):
        return ["", *written.split("\n")[1:]]
    lines = written.partition(node.style)[2].splitlines() if node.style else written.splitlines()
    return [_ESCAPE.sub(r"\1", line) if node.style == '"' else line.replace("''", "'") for line in lines]


def _visible(text: str) -> int:
    return len("".join(text.split()))
