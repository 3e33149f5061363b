"""The tests that look at other pods. A gate keeps its counts by domain, so that it can follow pods as they move."""

from typing import Protocol

import numpy as np

from slackwater.scheduling.arrays import Mask, Numbers, sum_by
from slackwater.scheduling.node_table import NodeTable
from slackwater.scheduling.rules import Avoid, Join, Spread
from slackwater.scheduling.shapes import Shape, hard_spreads


class Gate(Protocol):
    cause: str

    def passing(self) -> Mask: ...

    def verdict(self) -> bytes:
        """Cheap to ask for, and the same only while `passing` is."""

    def count(self, node: int, change: int) -> None:
        """A pod of the gate's tally has come to the node, or left it."""


class AvoidGate:
    def __init__(self, rule: Avoid, nodes: NodeTable, tally: Numbers) -> None:
        self.cause = rule.cause
        domains = nodes.domains(rule.topology_key)
        self.is_per_node = len(domains.values) > nodes.size
        self._codes = domains.codes
        self._pods = sum_by(domains.codes, len(domains.values), tally)

    def passing(self) -> Mask:
        empty: Mask = self._pods == 0
        empty[0] = True
        return empty[self._codes]

    def verdict(self) -> bytes:
        return self._pods.astype(np.bool_).tobytes()

    def count(self, node: int, change: int) -> None:
        self._pods[self._codes[node]] += change


class JoinGate:
    cause = "its pod affinity"

    def __init__(self, rule: Join, nodes: NodeTable, tally: Numbers, *, attracts_itself: bool) -> None:
        domains = map(nodes.domains, rule.topology_keys)
        self._by_key = [(each.codes, sum_by(each.codes, len(each.values), tally)) for each in domains]
        self._attracts_itself = attracts_itself

    def passing(self) -> Mask:
        # The first of a group that attracts itself has nobody to join, and may go to any domain.
        is_first = self._attracts_itself and not any(pods[1:].any() for _, pods in self._by_key)
        masks = [(codes > 0) & (is_first | (pods[codes] > 0)) for codes, pods in self._by_key]
        passing: Mask = np.logical_and.reduce(masks)
        return passing

    def verdict(self) -> bytes:
        return b"".join((pods > 0).tobytes() for _, pods in self._by_key)

    def count(self, node: int, change: int) -> None:
        for codes, pods in self._by_key:
            pods[codes[node]] += change


class SpreadGate:
    def __init__(self, rule: Spread, shape: Shape, nodes: NodeTable, tally: Numbers, *, counted: Mask) -> None:
        constraint = rule.constraint
        self.cause = f"its topology spread over {constraint.topology_key}"
        domains = nodes.domains(constraint.topology_key)
        self._codes, self._counted = domains.codes, counted
        self._pods = sum_by(domains.codes, len(domains.values), tally * counted)
        self._eligible = np.flatnonzero(sum_by(domains.codes[counted], len(domains.values)))
        self._enough_domains = len(self._eligible) >= (constraint.min_domains or 1)
        counts_itself = constraint.label_selector is not None and constraint.label_selector.matches(shape.labels)
        self._lead = constraint.max_skew - counts_itself

    def passing(self) -> Mask:
        within = self._within()
        within[0] = False
        return within[self._codes]

    def verdict(self) -> bytes:
        return self._within().tobytes()

    def count(self, node: int, change: int) -> None:
        if self._counted.item(node):
            self._pods[self._codes.item(node)] += change

    def _within(self) -> Mask:
        eligible = self._pods.take(self._eligible)
        fewest = eligible.item(eligible.argmin()) if self._enough_domains else 0
        within: Mask = self._pods <= fewest + self._lead
        return within


def spread_over(rule: Spread, shape: Shape, nodes: NodeTable, *, fenced: Mask) -> Mask:
    """The nodes whose domains and pods count towards the skew."""
    admission = nodes.admission(shape)
    counted: Mask = np.logical_and.reduce(
        [nodes.domains(each.topology_key).codes > 0 for each in hard_spreads(shape.spec)]
    )
    if rule.constraint.node_affinity_policy == "Honor":
        counted &= admission.selected
    if rule.constraint.node_taints_policy == "Honor":
        counted &= admission.tolerated & ~fenced
    return counted
