"""Parses YAML text into trees, and words what is wrong with it."""

import re
from types import SimpleNamespace
from typing import Any

from _ruamel_yaml import CParser
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.parser import ParserError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import ScannerError

from slackwater.declaration.yaml_tree import MAX_DEPTH, NO_BREAK_SPACE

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
