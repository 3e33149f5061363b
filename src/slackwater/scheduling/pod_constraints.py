"""The scheduler's filters that depend on other pods: host ports, pod affinity and anti-affinity, topology spread.

`ConstraintIndex` reduces each to a rule about a tally, which counts the matching pods on each node. A `Predicate` sums
a tally by topology domain, and follows the pods as a simulation moves them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
import numpy as np

from slackwater.kube.pods import PodAffinityTerm, SpreadConstraint
from slackwater.kube.selectors import LabelSelector, has_labels
from slackwater.scheduling.arrays import Mask, Numbers
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.shapes import HostPort, Shape, hard_spreads

_NAMESPACE_NAME = "kubernetes.io/metadata.name"


@dataclass(frozen=True)
class Avoid:
    """No pod of the tally may be in the node's domain."""

    tally: int
    topology_key: str | None  # None for the node itself.
    cause: str


@dataclass(frozen=True)
class Affinity:
    """A pod of the tally must be in the node's domain under every key."""

    tally: int
    topology_keys: tuple[str, ...]


@dataclass(frozen=True)
class Spread:
    tally: int
    constraint: SpreadConstraint


@dataclass
class Constraints:
    """What one shape must obey, and the tallies that its pods count towards."""

    tests: list[Avoid | Affinity | Spread] = field(default_factory=list)
    counted_in: set[int] = field(default_factory=set)


class ConstraintIndex:
    def __init__(self, shapes: Sequence[Shape], namespaces: Mapping[str, Mapping[str, str]]) -> None:
        self._shapes = shapes
        self._namespaces = namespaces
        self._rules = [Constraints() for _ in shapes]
        self._tallies: dict[bytes, int] = {}
        self.members: list[list[Shape]] = []  # The shapes that each tally counts.
        self._by_label: dict[tuple[str, str], list[Shape]] = defaultdict(list)
        self._by_port: dict[int, list[Shape]] = defaultdict(list)
        for shape in shapes:
            for label in shape.labels.items():
                self._by_label[label].append(shape)
            for port in shape.host_ports:
                self._by_port[port.port].append(shape)
        for shape in shapes:
            self.of(shape).tests += [self._port(port) for port in shape.host_ports]
            if terms := shape.spec.attracting_terms:
                keys = tuple(term.topology_key for term in terms)
                self.of(shape).tests.append(Affinity(self._matching(terms, shape.namespace), keys))
            self.of(shape).tests += [self._spread(shape, constraint) for constraint in hard_spreads(shape.spec)]
        self._add_anti_affinity()

    def of(self, shape: Shape) -> Constraints:
        return self._rules[shape.index]

    def _add_anti_affinity(self) -> None:
        owners: dict[tuple[int, str], list[Shape]] = defaultdict(list)
        for shape in self._shapes:
            for term in shape.spec.repelling_terms:
                owners[self._matching([term], shape.namespace), term.topology_key].append(shape)
        for (repelled, key), shapes in owners.items():
            repelling = self._tally(("owners", repelled, key), shapes.copy)
            for shape in shapes:
                self.of(shape).tests.append(Avoid(repelled, key, "its pod anti-affinity"))
            for shape in self.members[repelled]:
                self.of(shape).tests.append(Avoid(repelling, key, "another pod's anti-affinity"))

    def _port(self, port: HostPort) -> Avoid:
        users = (shape for shape in self._by_port[port.port] if any(map(port.clashes_with, shape.host_ports)))
        return Avoid(self._tally(("port", port), lambda: users), None, f"host port {port.port} is taken")

    def _spread(self, shape: Shape, constraint: SpreadConstraint) -> Spread:
        selector = constraint.label_selector
        own = {key: shape.labels[key] for key in constraint.match_label_keys if key in shape.labels}

        def peers() -> Iterable[Shape]:
            # Here, unlike in an affinity term, an empty selector counts no pod.
            if selector is None or not (own or selector.match_labels or selector.match_expressions):
                return ()
            in_namespace = (peer for peer in self._selected_by(selector) if peer.namespace == shape.namespace)
            return (peer for peer in in_namespace if has_labels(peer.labels, own) and not peer.terminating)

        return Spread(self._tally(("spread", shape.namespace, selector, own), peers), constraint)

    def _matching(self, terms: Sequence[PodAffinityTerm], namespace: str) -> int:
        """Return the tally of the pods that match all of the terms."""

        def members() -> Iterable[Shape]:
            shortlist = self._selected_by(terms[0].label_selector)
            return (shape for shape in shortlist if all(self._matches(term, namespace, shape) for term in terms))

        return self._tally(("terms", namespace, terms), members)

    def _matches(self, term: PodAffinityTerm, own_namespace: str, shape: Shape) -> bool:
        if term.label_selector is None or not term.label_selector.matches(shape.labels):
            return False
        if term.namespace_selector is None:
            return shape.namespace in (term.namespaces or (own_namespace,))
        labels = {**self._namespaces.get(shape.namespace, {}), _NAMESPACE_NAME: shape.namespace}
        return shape.namespace in term.namespaces or term.namespace_selector.matches(labels)

    def _selected_by(self, selector: LabelSelector | None) -> list[Shape]:
        if selector is None:
            return []
        shortlists = [self._by_label.get(label, []) for label in selector.match_labels.items()]
        for term in selector.match_expressions:
            if term.operator == "In" and len(term.values) == 1:
                shortlists.append(self._by_label.get((term.key, term.values[0]), []))
        return [shape for shape in min(shortlists, key=len, default=self._shapes) if selector.matches(shape.labels)]

    def _tally(self, identity: object, members: Callable[[], Iterable[Shape]]) -> int:
        key = msgspec.json.encode(identity, order="deterministic")
        if key not in self._tallies:
            self._tallies[key] = len(self.members)
            self.members.append(list(dict.fromkeys(members())))
            for shape in self.members[-1]:
                self.of(shape).counted_in.add(self._tallies[key])
        return self._tallies[key]


class Predicate(Protocol):
    cause: str

    def passing(self) -> Mask: ...

    def cache_key(self) -> bytes:
        """Return a cheap value that changes whenever `passing` does."""

    def count(self, node: int, change: int) -> None:
        """Record that a pod of the tally has arrived on the node (+1) or left it (-1)."""


class AvoidPredicate:
    def __init__(self, rule: Avoid, nodes: NodeTable, tally: Numbers) -> None:
        self.cause = rule.cause
        domains = nodes.domains(rule.topology_key)
        self.is_per_node = len(domains.values) > nodes.size
        self._codes = domains.codes
        self._pods = domains.total(tally)

    def passing(self) -> Mask:
        empty: Mask = self._pods == 0
        empty[0] = True
        return empty[self._codes]

    def cache_key(self) -> bytes:
        return self._pods.astype(np.bool_).tobytes()

    def count(self, node: int, change: int) -> None:
        self._pods[self._codes[node]] += change


class AffinityPredicate:
    cause = "its pod affinity"

    def __init__(self, rule: Affinity, nodes: NodeTable, tally: Numbers, *, attracts_itself: bool) -> None:
        domains = map(nodes.domains, rule.topology_keys)
        self._by_key = [(each.codes, each.total(tally)) for each in domains]
        self._attracts_itself = attracts_itself

    def passing(self) -> Mask:
        # The first pod of a workload with affinity to itself may go to any domain.
        is_first = self._attracts_itself and not any(pods[1:].any() for _, pods in self._by_key)
        masks = [(codes > 0) & (is_first | (pods[codes] > 0)) for codes, pods in self._by_key]
        passing: Mask = np.logical_and.reduce(masks)
        return passing

    def cache_key(self) -> bytes:
        return b"".join((pods > 0).tobytes() for _, pods in self._by_key)

    def count(self, node: int, change: int) -> None:
        for codes, pods in self._by_key:
            pods[codes[node]] += change
