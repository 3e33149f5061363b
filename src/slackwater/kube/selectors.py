"""Label selectors and node selectors."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from slackwater.kube.objects import Object, View
from slackwater.text import grouped

_Label = str | tuple[str, str]  # A key with any value, or a key and its value.
_ValueT = TypeVar("_ValueT")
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


class LabelIndex:
    """Finds the objects that have some labels, without trying them all for each selector."""

    def __init__(self, objects: Sequence[Object]) -> None:
        self._labels = [each.metadata.labels for each in objects]
        self._by_value: dict[str, dict[str | None, list[int]]] = {}

    def having(self, wanted: Mapping[str, str]) -> list[int]:
        """Return their positions, in order."""
        for key in wanted.keys() - self._by_value.keys():
            self._by_value[key] = grouped((labels.get(key), index) for index, labels in enumerate(self._labels))
        shelves: list[Sequence[int]] = [self._by_value[key].get(value, ()) for key, value in wanted.items()]
        shortlist = min(shelves, key=len, default=range(len(self._labels)))
        return [index for index in shortlist if len(wanted) == 1 or has_labels(self._labels[index], wanted)]


class SelectorIndex(Generic[_ValueT]):
    """Finds the selectors that match some labels, without trying them all.

    Each selector is filed under the label that the fewest others ask for, or under a key that it needs.
    """

    def __init__(self, entries: Iterable[tuple[LabelSelector, _ValueT]]) -> None:
        needs = [(selector, value, _needed_labels(selector)) for selector, value in entries]
        popularity = Counter(label for *_, choices in needs for choice in choices for label in choice)
        self._filed: dict[_Label | None, list[tuple[LabelSelector, _ValueT]]] = {}
        for selector, value, choices in needs:
            for label in min(choices, key=lambda each: sum(map(popularity.__getitem__, each)), default=[None]):
                self._filed.setdefault(label, []).append((selector, value))

    def matching(self, labels: Mapping[str, str]) -> list[_ValueT]:
        shelves = filter(None, map(self._filed.get, (None, *labels, *labels.items())))
        return [value for shelf in shelves for selector, value in shelf if selector.matches(labels)]


def _needed_labels(selector: LabelSelector) -> list[Collection[_Label]]:
    """Return sets of labels, such that whatever matches the selector has one label of each set."""
    needed: list[Collection[_Label]] = [[label] for label in selector.match_labels.items()]
    for term in selector.match_expressions:
        if term.operator in ("In", "Exists"):
            needed.append({(term.key, value) for value in term.values} if term.operator == "In" else [term.key])
    return needed
