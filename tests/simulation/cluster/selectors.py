"""Label selectors, node selectors, and the selectors of a request's query."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from tests.simulation.cluster.objects import Json, labels_of

_TERM = re.compile(r"(!?)([\w./-]+)(?:\s*(!=|==|=| in | notin )\s*(\([^)]*\)|[^,]*))?")


def has_labels(item: Json, wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels_of(item).items()


def selects(selector: Json, item: Json) -> bool:
    expressions = selector.get("matchExpressions", ())
    return has_labels(item, selector.get("matchLabels", {})) and all(
        _holds(expression, labels_of(item)) for expression in expressions
    )


def selects_node(selector: Json, node: Json) -> bool:
    fields = {"metadata.name": node["metadata"]["name"]}
    return any(
        selects(term, node) and all(_holds(expression, fields) for expression in term.get("matchFields", ()))
        for term in selector["nodeSelectorTerms"]
    )


@lru_cache(maxsize=256)
def query_filter(field_selector: str, label_selector: str) -> Callable[[Json], bool]:
    fields = _parse(field_selector)
    labels = {"matchExpressions": _parse(label_selector)}
    if not (field_selector or label_selector):
        return lambda _: True

    def matches(item: Json) -> bool:
        values = {expression["key"]: _field(item, expression["key"]) for expression in fields}
        return all(_holds(expression, values) for expression in fields) and selects(labels, item)

    return matches


def _parse(selector: str) -> list[Json]:
    expressions = []
    for negation, key, operator, values in _TERM.findall(selector):
        if not operator:
            expressions.append({"key": key, "operator": "DoesNotExist" if negation else "Exists"})
            continue
        name = "NotIn" if operator.strip() in ("!=", "notin") else "In"
        expressions.append({"key": key, "operator": name, "values": re.split(r"\s*,\s*", values.strip("()"))})
    return expressions


def _field(item: Json, path: str) -> str:
    section, _, key = path.partition(".")
    return item.get(section, {}).get(key, "")


def _holds(expression: Json, values: Mapping[str, str]) -> bool:
    value = values.get(expression["key"])
    match expression["operator"]:
        case "In":
            return value in expression["values"]
        case "NotIn":
            return value not in expression["values"]
        case "Exists":
            return value is not None
    return value is None
