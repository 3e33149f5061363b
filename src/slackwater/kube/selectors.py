"""Label selectors and node selectors."""

import re
from collections.abc import Mapping

from slackwater.kube.objects import View

_INTEGER = re.compile(r"[+-]?[0-9]+")


class Requirement(View):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.accepts(labels.get(self.key))

    def accepts(self, value: str | None) -> bool:
        """Whether the key may have this value. `None` stands for absent."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
                    return False
                excess = int(value) - int(self.values[0])
                return excess > 0 if self.operator == "Gt" else excess < 0
        return False


class LabelSelector(View):
    """An empty selector matches everything. An absent one matches nothing, so callers keep `None` apart."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return has_labels(labels, self.match_labels) and all(term.matches(labels) for term in self.match_expressions)


class NodeSelectorTerm(View):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """Unlike a label selector, an empty term matches nothing."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(term.matches(labels) for term in self.match_expressions)
            and all(term.matches({"metadata.name": name}) for term in self.match_fields)
        )


class NodeSelector(View):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()
