"""The scheduler's filters that depend only on the node: readiness, cordons, labels and taints."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.kube.nodes import Node
from slackwater.kube.selectors import NodeSelector, Requirement
from slackwater.kube.taints import Taint, tolerated
from slackwater.scheduling.arrays import Codes, Mask, Numbers, mask_of, sum_by
from slackwater.scheduling.shapes import Shape

LabelsAndTaints = tuple[Mapping[str, str], tuple[Taint, ...]]

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


@dataclass(frozen=True)
class Domains:
    """Nodes grouped by the value of one label. In a single cluster, domain 0 holds the nodes without the label."""

    codes: Codes  # Each node's domain.
    values: list[str | None]  # Each domain's label value.
    clusters: Codes  # Each domain's cluster.
    unlabelled: Codes  # Each cluster's first domain, which holds its nodes without the label.

    def total(self, by_node: Numbers) -> Numbers:
        return sum_by(self.codes, len(self.values), by_node)

    def by_cluster(self, by_domain: Numbers | Mask) -> Numbers:
        return np.bincount(self.clusters, by_domain).astype(np.float64, copy=False)

    def split(self, cluster_of_node: Codes, clusters: int) -> "Domains":
        """Give each cluster its own domains, since zones of the same name in two clusters are unrelated."""
        width = len(self.values)
        keys = np.concatenate([np.arange(clusters) * width, cluster_of_node * width + self.codes])
        distinct, codes = np.unique(keys, return_inverse=True)
        values = [self.values[code] for code in (distinct % width).tolist()]
        return Domains(codes[clusters:], values, distinct // width, codes[:clusters])


@dataclass(frozen=True)
class FilterResult:
    """The nodes that pass each filter for one shape. `admitted` passes all of them."""

    selected: Mask
    tolerated: Mask
    in_service: Mask
    reaches_volumes: Mask
    admitted: Mask


class NodeTable:
    """Nodes as they are, or with the labels and taints that `overrides` gives some of them."""

    def __init__(self, nodes: Sequence[Node], overrides: Mapping[int, LabelsAndTaints] | None = None) -> None:
        overrides = overrides or {}
        effective = [overrides.get(i) or (node.metadata.labels, node.spec.taints) for i, node in enumerate(nodes)]
        self.size = len(nodes)
        self._labels = [labels for labels, _ in effective]
        self._ready = np.array([node.ready for node in nodes], dtype=np.bool_)
        self.in_service: Mask = self._ready & ~np.array([node.spec.unschedulable for node in nodes], dtype=np.bool_)
        self._tainted: dict[Taint, list[int]] = {}
        for index, (_, taints) in enumerate(effective):
            for taint in taints:
                if taint.repels:
                    self._tainted.setdefault(taint, []).append(index)
        self._domains: dict[str | None, Domains] = {None: _domains([node.name for node in nodes])}
        self._filter_results: dict[bytes, FilterResult] = {}

    def domains(self, key: str | None) -> Domains:
        """For `None`, each node is a domain of its own."""
        if key is not None and key not in self._domains:
            self._domains[key] = _domains([labels.get(key) for labels in self._labels])
        return self._domains[key]

    def tainted(self, *, ignoring: Collection[Taint]) -> Mask:
        """Return the nodes with a NoSchedule or NoExecute taint."""
        others = (nodes for taint, nodes in self._tainted.items() if taint not in ignoring)
        return mask_of([node for nodes in others for node in nodes], self.size)

    def filter_result(self, shape: Shape) -> FilterResult:
        if shape.node_rules not in self._filter_results:
            self._filter_results[shape.node_rules] = self._filter_result(shape)
        return self._filter_results[shape.node_rules]

    def _filter_result(self, shape: Shape) -> FilterResult:
        spec = shape.spec
        labels = [Requirement(key=key, operator="In", values=(value,)) for key, value in spec.node_selector.items()]
        selected = self._matching(labels)
        if spec.required_nodes:
            selected &= self._selected_by(spec.required_nodes)
        tolerates = np.ones(self.size, dtype=np.bool_)
        for taint, nodes in self._tainted.items():
            if not tolerated(taint, spec.tolerations):
                tolerates[nodes] = False
        in_service = self._ready if tolerated(_CORDON, spec.tolerations) else self.in_service
        reaches_volumes = np.ones(self.size, dtype=np.bool_)
        for selector in shape.volume_nodes:
            reaches_volumes &= self._selected_by(selector)
        admitted = selected & tolerates & in_service & reaches_volumes
        return FilterResult(selected, tolerates, in_service, reaches_volumes, admitted)

    def _selected_by(self, selector: NodeSelector) -> Mask:
        mask = np.zeros(self.size, dtype=np.bool_)
        for term in selector.node_selector_terms:
            if term.match_expressions or term.match_fields:
                mask |= self._matching(term.match_expressions) & self._matching(term.match_fields, by_name=True)
        return mask

    def _matching(self, requirements: Sequence[Requirement], *, by_name: bool = False) -> Mask:
        mask = np.ones(self.size, dtype=np.bool_)
        for requirement in requirements:
            domains = self.domains(None if by_name else requirement.key)
            mask &= np.array([requirement.accepts(value) for value in domains.values])[domains.codes]
        return mask


def _domains(values: Sequence[str | None]) -> Domains:
    codes: dict[str | None, int] = {None: 0}
    of_node = np.array([codes.setdefault(value, len(codes)) for value in values], dtype=np.intp)
    return Domains(of_node, list(codes), clusters=np.zeros(len(codes), np.intp), unlabelled=np.zeros(1, np.intp))
