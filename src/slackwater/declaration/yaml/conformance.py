"""Says quickly that data fits a JSON Schema, so that only a file with a fault pays for importing jsonschema.

That import alone takes five times as long as Python's start. A test holds the two to the same verdicts.
"""

import re
from collections.abc import Callable
from functools import reduce
from operator import getitem
from typing import Any

_NUMBERS = (int, float)
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_NOT_RULES = {"$schema", "$defs", "title", "description", "default", "expected", "then", "else"}
# Each keyword: the types that it speaks of, and its test.
_BOUNDS: dict[str, tuple[tuple[type, ...], Callable[[Any, Any], object]]] = {
    "minimum": (_NUMBERS, lambda data, least: data >= least),
    "maximum": (_NUMBERS, lambda data, most: data <= most),
    "minLength": ((str,), lambda data, least: len(data) >= least),
    "pattern": ((str,), lambda data, pattern: re.search(pattern, data)),
    "minItems": ((list,), lambda data, least: len(data) >= least),
    "maxItems": ((list,), lambda data, most: len(data) <= most),
    "minProperties": ((dict,), lambda data, least: len(data) >= least),
    "required": ((dict,), lambda data, keys: all(key in data for key in keys)),
}


class _UnsureError(Exception):
    pass


def surely_conforms(data: Any, schema: dict[str, Any]) -> bool:
    """False also where the schema or the data is of a sort that is left to jsonschema."""
    try:
        return _fits(data, schema, schema)
    except _UnsureError:
        return False


def _fits(data: Any, schema: Any, root: Any) -> bool:
    if isinstance(schema, bool):
        return schema
    if data is not None and type(data) not in _TYPES:
        raise _UnsureError
    return all(_obeys(data, keyword, schema, root) for keyword in schema if keyword not in _NOT_RULES)


def _obeys(data: Any, keyword: str, schema: Any, root: Any) -> bool:
    rule = schema[keyword]
    if keyword in _BOUNDS:
        types, test = _BOUNDS[keyword]
        return type(data) not in types or bool(test(data, rule))
    entries = data.items() if type(data) is dict else ()
    match keyword:
        case "type":
            return not _type_names(data).isdisjoint([rule] if isinstance(rule, str) else rule)
        case "$ref":
            return _fits(data, reduce(getitem, rule.split("/")[1:], root), root)
        case "properties":
            return all(_fits(value, rule[key], root) for key, value in entries if key in rule)
        case "additionalProperties":
            return all(_fits(value, rule, root) for key, value in entries if key not in schema.get("properties", ()))
        case "propertyNames":
            return all(_fits(key, rule, root) for key, _ in entries)
        case "items":
            return type(data) is not list or all(_fits(item, rule, root) for item in data)
        case "if":
            return _fits(data, schema.get("then" if _fits(data, rule, root) else "else", True), root)
        # Python takes 1 and True for equal and JSON does not, so only text is compared here.
        case "enum" if type(data) is str:
            return data in rule
        case "const" if type(data) is str:
            return bool(data == rule)
        case "uniqueItems" if type(data) is list and all(type(item) is str for item in data):
            return not rule or len(set(data)) == len(data)
    raise _UnsureError


def _type_names(data: Any) -> set[str]:
    if type(data) is int or (type(data) is float and data.is_integer()):
        return {"integer", "number"}
    return {_TYPES.get(type(data), "null")}
