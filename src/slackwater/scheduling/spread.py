"""Topology spread constraints, as kube-scheduler's PodTopologySpread filter applies them.

A pod may go to a domain if that leaves the domain at most maxSkew pods above the global minimum, which is the count
of the emptiest eligible domain. The simulation asks this pod by pod, and federation asks how many pods fit in all.
"""

from functools import reduce

import numpy as np

from slackwater.kube.pods import SpreadConstraint
from slackwater.scheduling.arrays import Mask, Numbers
from slackwater.scheduling.node_filters import Domains, NodeTable
from slackwater.scheduling.shapes import Shape, hard_spreads


def eligible_nodes(constraint: SpreadConstraint, shape: Shape, nodes: NodeTable, *, fenced: Mask | None = None) -> Mask:
    """Return the nodes whose domains and pods count towards the skew. A fence is a taint that no pod tolerates."""
    passed = nodes.filter_result(shape)
    masks = [nodes.domains(each.topology_key).codes > 0 for each in hard_spreads(shape.spec)]
    if constraint.node_affinity_policy == "Honor":
        masks.append(passed.selected)
    if constraint.node_taints_policy == "Honor":
        masks.append(passed.tolerated if fenced is None else passed.tolerated & ~fenced)
    return reduce(np.logical_and, masks)


class SpreadPredicate:
    """One constraint, given the matching pods on each node. Only `capacity` supports domains of several clusters."""

    def __init__(
        self, constraint: SpreadConstraint, shape: Shape, domains: Domains, pods: Numbers, *, eligible: Mask
    ) -> None:
        self.cause = f"its topology spread over {constraint.topology_key}"
        self._domains, self._codes, self._eligible = domains, domains.codes, eligible
        self._pods = domains.total(pods * eligible)
        compared = np.zeros(len(domains.values), dtype=np.bool_)
        compared[domains.codes[eligible]] = True
        # With fewer domains than minDomains, the global minimum is 0: the count of the unlabelled nodes' domain.
        compared[domains.unlabelled] = domains.by_cluster(compared) < (constraint.min_domains or 1)
        self._compared = compared.nonzero()[0]  # The domains over which the global minimum is taken.
        matches_itself = constraint.label_selector is not None and constraint.label_selector.matches(shape.labels)
        self._lead = constraint.max_skew - matches_itself  # How far above it a domain may be and still take a pod.

    def passing(self) -> Mask:
        within = self._within_skew()
        within[0] = False
        return within[self._codes]

    def cache_key(self) -> bytes:
        return self._within_skew().tobytes()

    def count(self, node: int, change: int) -> None:
        if self._eligible.item(node):
            self._pods[self._codes.item(node)] += change

    def capacity(self, room: Numbers) -> Numbers:
        """Return how many more pods each domain takes, given each node's room. The pods must match the selector.

        Domains fill until the global minimum stops rising, which is when the smallest of them is full.
        """
        room, clusters = self._domains.total(room * self._eligible), self._domains.clusters
        minimum = np.full(len(self._domains.unlabelled), np.inf)
        np.minimum.at(minimum, clusters[self._compared], (self._pods + room)[self._compared])
        taken: Numbers = np.clip(minimum[clusters] + self._lead + 1 - self._pods, 0, room)
        return taken

    def _within_skew(self) -> Mask:
        compared = self._pods.take(self._compared)
        within: Mask = self._pods <= compared.item(compared.argmin()) + self._lead
        return within
