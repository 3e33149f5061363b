"""Each node's free resources and pod counts, live or in a simulation, and which nodes a pod fits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from slackwater.scheduling.arrays import Mask, Numbers, sum_by
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.pod_constraints import Affinity, AffinityPredicate, Avoid, AvoidPredicate, Predicate
from slackwater.scheduling.pod_index import UNBOUND, PodIndex
from slackwater.scheduling.shapes import Shape
from slackwater.scheduling.spread import SpreadPredicate, eligible_nodes

Batch = tuple[Shape, Sequence[int]]  # Pods of one shape, as the index of each one's node.


class Load(NamedTuple):
    """Some pods, summed by node."""

    requested: Numbers
    counts: dict[int, Numbers]  # By tally.


@dataclass(frozen=True, kw_only=True, eq=False)
class Allocation:
    """`shift` and `place` change an allocation, so simulate on a `copy`."""

    pod_index: PodIndex
    nodes: NodeTable
    free: Numbers
    tallies: list[Numbers]  # Each array is replaced and never changed, so copies share them.
    fenced: Mask  # Nodes that take no pod, but still count as domains for topology spread.
    absent: Mask  # Lent or lost nodes, which take no pod.
    away: NodeTable  # The labels and taints by which absent nodes count for topology spread.

    @classmethod
    def of(cls, pod_index: PodIndex, nodes: NodeTable, *, away: NodeTable | None = None) -> Self:
        none, no_pods = np.zeros(nodes.size, dtype=np.bool_), np.zeros(nodes.size)
        tallies = [no_pods] * len(pod_index.rules.members)
        free = pod_index.allocatable.copy()
        allocation = cls(
            pod_index=pod_index, nodes=nodes, free=free, tallies=tallies, fenced=none, absent=none, away=away or nodes
        )
        allocation.shift(((group.shape, group.nodes) for group in pod_index.groups if group.nodes[0] != UNBOUND), +1)
        return allocation

    def copy(self, *, nodes: NodeTable | None = None, fenced: Mask | None = None, absent: Mask | None = None) -> Self:
        return type(self)(
            pod_index=self.pod_index,
            nodes=nodes or self.nodes,
            free=self.free.copy(),
            tallies=self.tallies.copy(),
            fenced=self.fenced if fenced is None else fenced,
            absent=self.absent if absent is None else absent,
            away=self.away,
        )

    def shift(self, batches: Iterable[Batch], change: int) -> None:
        """Put pods on their nodes (+1) or take them off (-1)."""
        self.add(self.load(list(batches)), change)

    def load(self, batches: Sequence[Batch]) -> Load:
        counted: dict[int, list[int]] = defaultdict(list)
        for shape, nodes in batches:
            for tally in self.pod_index.rules.of(shape).counted_in:
                counted[tally] += nodes
        return Load(self.requested(batches), {tally: sum_by(on, self.nodes.size) for tally, on in counted.items()})

    def add(self, load: Load, change: int, among: Mask | None = None) -> None:
        """Put the load on its nodes (+1) or take it off (-1), if they are `among` these."""
        times = change if among is None else change * among
        self.free[:] -= load.requested * times
        self.count(load, change, among)

    def count(self, load: Load, change: int, among: Mask | None = None) -> None:
        """Like `add`, but only for the rules of affinity and spread."""
        times = change if among is None else change * among
        for tally, counts in load.counts.items():
            self.tallies[tally] = self.tallies[tally] + counts * times

    def requested(self, batches: Sequence[Batch]) -> Numbers:
        """Sum the pods' requests by node."""
        nodes = np.fromiter(chain.from_iterable(on for _, on in batches), dtype=np.intp)
        shapes = np.array([shape.index for shape, _ in batches], dtype=np.intp)
        counts = np.array([len(on) for _, on in batches], dtype=np.intp)
        return np.array([sum_by(nodes, self.nodes.size, row[shapes].repeat(counts)) for row in self.pod_index.requests])

    def room(self, shape: Shape, free: Numbers | None = None) -> Numbers:
        """Return how many such pods each node has the resources for, not rounded down."""
        return self.pod_index.room(shape, self._visible_free(shape, free))

    def open_to(self, shape: Shape) -> Mask:
        return self.nodes.filter_result(shape).admitted & self.taking

    @cached_property
    def taking(self) -> Mask:
        return ~(self.fenced | self.absent)

    def predicates(self, shape: Shape) -> Iterator[tuple[Predicate, bool]]:
        """Yield each filter that depends on other pods, and whether pods of this shape count in it."""
        rules = self.pod_index.rules.of(shape)
        for rule in rules.tests:
            tally, own = self.tallies[rule.tally], rule.tally in rules.counted_in
            if isinstance(rule, Avoid):
                yield AvoidPredicate(rule, self.nodes, tally), own
            elif isinstance(rule, Affinity):
                yield AffinityPredicate(rule, self.nodes, tally, attracts_itself=own), own
            else:
                spread = rule.constraint
                eligible = eligible_nodes(spread, shape, self.nodes, fenced=self.fenced)
                if self.absent.any():
                    if_away = eligible_nodes(spread, shape, self.away, fenced=self.fenced)
                    eligible = np.where(self.absent, if_away, eligible)
                domains = self.nodes.domains(spread.topology_key)
                yield SpreadPredicate(spread, shape, domains, tally, eligible=eligible), own

    def fits(self, shape: Shape, free: Numbers | None = None) -> Mask:
        """Return the nodes that pass every filter for one more such pod. `free` overrides the free resources."""
        mask = self.open_to(shape) & (self.room(shape, free) >= 1)
        for predicate, _ in self.predicates(shape):
            mask &= predicate.passing()
        return mask

    def sure_places(self, shape: Shape) -> int:
        """Return a number of nodes for the pod, which each other pod's arrival, or the loss of one node, lowers by 1.

        While it is above 0, the pod fits somewhere. It is 0 where the pod's constraints allow no such promise.
        """
        mask, spreads = self.open_to(shape) & (self.room(shape) >= 1), []
        for rule in self.pod_index.rules.of(shape).tests:
            tally = self.tallies[rule.tally]
            if isinstance(rule, Avoid):
                predicate = AvoidPredicate(rule, self.nodes, tally)
                mask &= predicate.passing() & predicate.is_per_node
            elif isinstance(rule, Affinity):
                for domains in map(self.nodes.domains, rule.topology_keys):
                    mask &= (domains.codes > 0) & (domains.total(np.sign(tally)) > 1)[domains.codes]
            else:
                spreads.append(rule.constraint)
        if not spreads:
            return int(np.count_nonzero(mask))
        # The emptiest domain always passes one constraint, but any domain may turn out to be the emptiest.
        counts = self.nodes.domains(spreads[0].topology_key).total(mask.astype(np.float64))[1:]
        return int(counts.min()) if len(spreads) == 1 and len(counts) >= (spreads[0].min_domains or 1) else 0

    def why_not(self, shape: Shape, among: Mask, free: Numbers | None = None) -> str:
        """Count the nodes by the first filter that they fail, like the scheduler's FailedScheduling event."""
        failures: Counter[str] = Counter()
        for cause, passing in self._filters(shape, self._visible_free(shape, free)):
            failures[cause] += int((among & ~passing).sum())
            among = among & passing
        causes = (f"{cause} ({count} node{'s' * (count > 1)})" for cause, count in failures.most_common() if count)
        return ", ".join(causes) or "there is no other node"

    def _visible_free(self, shape: Shape, free: Numbers | None) -> Numbers:
        """Return the free resources as the pod's own scheduler sees them."""
        free, withheld = self.free if free is None else free, self.pod_index.withheld_from(shape)
        return free if withheld is None else free - withheld

    def _filters(self, shape: Shape, free: Numbers) -> Iterator[tuple[str, Mask]]:
        passed = self.nodes.filter_result(shape)
        yield "cordoned or not ready", passed.in_service
        yield "its node selector or node affinity", passed.selected
        yield "a taint that it does not tolerate", passed.tolerated
        yield "its volume's node affinity", passed.reaches_volumes
        for row, resource in enumerate(self.pod_index.resources):
            if request := shape.requests.get(resource):
                yield "too many pods" if resource == "pods" else f"not enough {resource}", free[row] >= request
        for predicate, _ in self.predicates(shape):
            yield predicate.cause, predicate.passing()
