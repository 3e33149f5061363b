"""A hash of all that decides how much a cluster can lend, except where each online pod runs.

Each loan stores it in the node's mark. While it still matches, nothing more is drained: any gain would come only from
how the scheduler shuffled the pods, and would evict some of them again.
"""

from collections import Counter
from collections.abc import Collection
from functools import cached_property

import msgspec

from slackwater.changes import digest
from slackwater.kube.nodes import Node
from slackwater.tide.lend.back_off import nodes_held_back
from slackwater.tide.lend.margins import Margins
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.model.marks import FENCE
from slackwater.tide.model.plan import Rise
from slackwater.tide.model.roles import Role, label_keys
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode, PoolState

AT_REST = "neither the pods nor the nodes have changed since the last loans, and a settled pool is not drained again"


class Fingerprints:
    """`held` are the nodes that may not be drained, whatever room there is elsewhere."""

    def __init__(self, simulation: LoanSimulation, *, held: Collection[int]) -> None:
        self._context = simulation.context
        self._margins = simulation.margins
        self._held = held

    def is_at_rest(self, outcome: Outcome) -> bool:
        """Whether the cluster is as the last loans left it. Pass an `outcome` that lends nothing."""
        recorded = {each.mark.fingerprint for each in self._context.pool_nodes.values() if each.mark} - {""}
        return bool(recorded) and self.after(outcome) in recorded

    def after(self, outcome: Outcome) -> str:
        """Hash the cluster as it will be after this plan."""
        context = self._context
        receivers = {target for targets in outcome.placement.targets for target in targets}
        pool_nodes = [self._pool_node(context.pool_nodes[node], receivers) for node in sorted(context.pool_nodes)]
        pools = [(pool.declared, pool.windows, *_margins(context, pool, self._margins[pool])) for pool in context.pools]
        return digest((pools, pool_nodes, *self._unchanged_by_loans))

    @cached_property
    def _unchanged_by_loans(self) -> list[msgspec.Raw]:
        context, keys = self._context, [pool.keys for pool in self._context.pools]
        ours = {FENCE}.union(*map(label_keys, keys), *(each.taint_keys for each in keys))
        nodes = [_node(node, ours) for node in context.state.nodes]
        sizes = context.pod_index.allocatable[[*context.rows, context.pod_index.rows["pods"]]].tolist()
        return [msgspec.Raw(msgspec.json.encode(each, order="sorted")) for each in (nodes, sizes, _work(context))]

    @cached_property
    def _taken(self) -> list[list[list[float]]]:
        """By node, the requests that stay on it: with its offline work, and without."""
        context = self._context
        return [each[context.rows].T.tolist() for each in (context.fixed + context.offline_work, context.fixed)]

    def _pool_node(self, pool_node: PoolNode, receivers: Collection[int]) -> object:
        node = pool_node.index
        if not pool_node.is_online:
            lacks_taint = not pool_node.drained and pool_node.needs_taint
            return pool_node.role, lacks_taint, lacks_taint and node in self._held
        is_cleared = pool_node.ends_offline_work
        is_held = bool(pool_node.pool.rails.cooldown) if is_cleared else node in self._held
        is_busy = node in receivers or (bool(pool_node.pods.reschedulable) and not pool_node.drained)
        return pool_node.role, pool_node.role is Role.ONLINE and is_held, is_busy, self._taken[is_cleared][node]


def _margins(context: PlanningContext, pool: PoolState, margins: Margins) -> list[object]:
    """Only those beyond the guard rails in force, which the pool's settings and windows give."""
    room = margins.room
    kept = margins.min_online, room.headroom, nodes_held_back(pool.short_loans, pool.rails, context.now)
    is_usual = kept == (pool.min_online, pool.rails.headroom, 0)
    return [*_forecast_nodes(context, pool, room.rise), *(() if is_usual else kept)]


def _forecast_nodes(context: PlanningContext, pool: PoolState, rise: Rise | None) -> list[int]:
    """The forecast differs each minute, so it counts only in whole nodes."""
    if not rise:
        return []
    sizes = context.pod_index.allocatable[:, context.mask(pool.pool_nodes)].max(axis=1).clip(min=1)
    return [int(amount // sizes[context.pod_index.rows[name]]) for name, amount in rise.amounts.items()]


def _node(node: Node, ours: Collection[str]) -> object:
    labels = {key: value for key, value in node.metadata.labels.items() if key not in ours}
    taints = [taint for taint in node.spec.taints if taint.key not in ours]
    return node.name, labels, taints, node.ready, node.spec.unschedulable


def _work(context: PlanningContext) -> Counter[str]:
    """How many pods of each kind compete for online room. Their names change with every eviction."""
    counts: Counter[str] = Counter()
    for group in context.pod_index.groups:
        pod, shape = group.pods[0], group.shape
        if context.is_online_pod(pod):
            kind = shape.namespace, pod.metadata.controller, shape.labels, shape.spec, shape.terminating
            counts[digest(kind)] += len(group.pods)
    return counts
