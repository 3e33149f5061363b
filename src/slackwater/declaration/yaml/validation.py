"""Validates documents against the JSON Schemas, and explains the errors.

A schema may put `expected` beside its constraints: words that finish the sentence "must be ...".
"""

import difflib
import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slackwater.declaration.yaml.documents import Document, Fault

if TYPE_CHECKING:
    from jsonschema import Draft202012Validator, ValidationError

SCHEMAS = Path(__file__).parent.with_name("schemas")

_NUMBER_OR_BOOLEAN = re.compile(r"[0-9]+|true|false")
_TYPE_WORDS = {
    "object": "a mapping",
    "array": "a list",
    "string": "text (put it in quotes)",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "empty",
}


def validate(document: Document, schema: str) -> None:
    """Raise a `DeclarationError` with file and line unless the document fits `schemas/<schema>.json`."""
    if fault := find_fault(document.data, schema):
        raise document.error(*fault)


def find_faults(data: Any, schema: str) -> list[Fault]:
    """Return every schema violation, with one for each value at most."""
    errors = list(_validator(schema).iter_errors(data))
    # A misspelled key is both unknown and missing. Reporting it as unknown is more useful.
    errors.sort(key=lambda error: error.validator != "additionalProperties")
    first = {tuple(error.absolute_path): error for error in reversed(errors)}
    return [_explain(error) for error in errors if first[tuple(error.absolute_path)] is error]


def find_fault(data: Any, schema: str) -> Fault | None:
    """Return the path and message of the first schema violation, if there is one."""
    return next(iter(find_faults(data, schema)), None)


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest known name, or else all of them."""
    by_lower_case = {option.lower(): option for option in sorted(known)}
    if close := difflib.get_close_matches(str(name).lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]!r}?"
    return f"known: {', '.join(by_lower_case.values()) or 'none'}"


@cache
def _validator(schema: str) -> "Draft202012Validator":
    # This import is slow, and the Pulumi provider loads this module without validating anything.
    from jsonschema import Draft202012Validator

    return Draft202012Validator(json.loads((SCHEMAS / f"{schema}.json").read_bytes()))


def _explain(error: "ValidationError") -> Fault:
    path = list(error.absolute_path)
    schema: Any = error.schema
    instance: Any = error.instance
    rule: Any = error.validator_value
    if error.validator == "additionalProperties":
        known = schema.get("properties", {})
        unknown = next(key for key in instance if key not in known)
        return [*path, str(unknown)], f"unknown key; {suggestion(unknown, known)}"
    if error.validator == "required":
        return path, f"the key {next(key for key in rule if key not in instance)!r} is missing"
    if "expected" in schema:
        expected = schema["expected"]
    elif error.validator == "type":
        expected = " or ".join(_TYPE_WORDS[name] for name in ([rule] if isinstance(rule, str) else rule))
    elif error.validator in ("enum", "const"):
        expected = " or ".join(map(repr, rule if error.validator == "enum" else [rule]))
    else:
        return path, error.message
    quoted = error.validator == "type" and isinstance(instance, str) and _NUMBER_OR_BOOLEAN.fullmatch(instance)
    unquote = "; leave out the quotes" if quoted and rule in ("integer", "number", "boolean") else ""
    may_be_secret = "env" in path or "overriders" in path or (path[:1], path[2:3]) == (["clusters"], ["prometheus"])
    return path, f"must be {expected}" + ("" if may_be_secret else f", not {_describe(instance)}{unquote}")


def _describe(value: object) -> str:
    if isinstance(value, dict | list):
        return _TYPE_WORDS["object" if isinstance(value, dict) else "array"] if value else "empty"
    return "empty" if value is None else json.dumps(value, ensure_ascii=False, default=str)
