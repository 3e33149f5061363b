"""Reads JSON that is embedded in a YAML string, so that its errors name lines of the YAML file."""

import json
import re
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate
from typing import Any

import yaml

from slackwater.declaration.yaml.documents import DeclarationError, Document
from slackwater.declaration.yaml.parse import TOO_DEEP, Node, parse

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
    except yaml.MarkedYAMLError as error:
        raise DeclarationError(f"{lines.location(error.problem_mark.index)}: {error.problem}") from error
    except RecursionError as error:
        raise document.error(path, TOO_DEEP) from error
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
        self._first_line = string.tree.line if string.tree else 0
        written = _written_lines(string.tree.event, string.text) if string.tree else []
        self._visible_by_line = list(accumulate(map(_visible, written)))

    def location(self, offset: int) -> str:
        return f"{self._string.source}:{self._line(offset) + 1}" if self._string.tree else self._string.source

    def tree(self) -> Node | None:
        """The JSON as YAML nodes with the file's lines, or the whole string's node where YAML cannot read it."""
        with suppress(yaml.parser.ParserError, yaml.reader.ReaderError, yaml.scanner.ScannerError):
            if self._string.tree:
                return parse(self._string.data.replace("\t", " "), lambda mark: self._line(mark.index))[0]
        return self._string.tree

    def _line(self, offset: int) -> int:
        visible = min(self._visible_before[offset], self._visible_before[-1] - 1)
        within = min(bisect_right(self._visible_by_line, visible), len(self._visible_by_line) - 1)
        return self._first_line + within


def _written_lines(event: Any, text: str) -> list[str]:
    """Return the string's lines as written in the file, without YAML's header, opening quote and escapes."""
    written = text[event.start_mark.index : event.end_mark.index]
    if event.style in ("|", ">"):
        return ["", *written.split("\n")[1:]]
    lines = written.partition(event.style)[2].splitlines() if event.style else written.splitlines()
    return [_ESCAPE.sub(r"\1", line) if event.style == '"' else line.replace("''", "'") for line in lines]


def _visible(text: str) -> int:
    return len("".join(text.split()))
