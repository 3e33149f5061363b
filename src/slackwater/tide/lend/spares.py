"""Choose spare nodes, which stay online and empty so that a large pod survives the loss of its node.

The scheduler spreads evicted pods over the emptiest nodes. So however few nodes are lent, no gap is left for a pod that
takes much of a node. A spare is fenced like the nodes that are lent, and emptied like them if it has pods.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from slackwater.scheduling.arrays import mask_of
from slackwater.scheduling.shapes import Shape
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.reserves import offline_shortfall
from slackwater.tide.state.pools import PoolState

_NODES_TRIED = 3


def with_more_spares(simulation: LoanSimulation, base: Outcome, candidates: Sequence[int]) -> Outcome | None:
    """Add to `base` a spare for each large pod that has broken `surviveNodeLoss`, and that no spare could take yet."""
    outcome = base
    for lost, shape in simulation.node_loss.large_pods_without_place():
        takers = _takers(simulation, lost, shape)
        if set(takers).isdisjoint(outcome.spares):
            options = _best_first(simulation, lost, set(takers) - set(outcome.nodes), candidates)
            attempts = (_with_spare(simulation, outcome, node) for node in options[:_NODES_TRIED])
            outcome = next((attempt for attempt in attempts if attempt.works), outcome)
    return None if outcome is base else outcome


def can_keep_spares(simulation: LoanSimulation, outcome: Outcome) -> bool:
    """An offline reserve that is still short would take an empty node at once."""
    pool_of = simulation.context.pool_of
    loans = Counter(pool_of[node] for node in outcome.loans)
    return all(loans[pool_of[node]] >= offline_shortfall(pool_of[node]) for node in outcome.spares)


def without_needless_spares(simulation: LoanSimulation, outcome: Outcome) -> Outcome:
    """A pool that lends nothing has no pod evicted for a spare."""
    pool_of = simulation.context.pool_of
    lenders = {pool_of[node] for node in outcome.loans}
    needed = [node for node in outcome.spares if pool_of[node] in lenders]
    if len(needed) == len(outcome.spares):
        return outcome
    fewer = simulation.keeping(needed).attempt([*needed, *outcome.loans])
    return fewer if fewer.works else outcome


def spare_rule(pool: PoolState) -> str:
    return f"{pool.rail('surviveNodeLoss', 'true')} keeps it empty, for a pod that would fit in no other node's gaps"


def _with_spare(simulation: LoanSimulation, outcome: Outcome, node: int) -> Outcome:
    return simulation.keeping([*outcome.spares, node]).attempt([*outcome.nodes, node])


def _takers(simulation: LoanSimulation, lost: int, shape: Shape) -> list[int]:
    """The pool's other online nodes that would have room for the pod once emptied."""
    context, allocation = simulation.context, simulation.allocation
    others = mask_of(context.members[context.pool_of[lost]], context.size) & simulation.online
    others[lost] = False
    has_room = allocation.room(shape, allocation.free + context.online_work) >= 1
    takers: list[int] = np.flatnonzero(others & has_room & allocation.open_to(shape)).tolist()
    return takers


def _best_first(simulation: LoanSimulation, lost: int, nodes: Collection[int], candidates: Sequence[int]) -> list[int]:
    """One that is empty already comes first, or each run of a long loan could empty another."""
    context = simulation.context
    emptied = simulation.allocation.free + context.online_work
    holds_all = np.asarray((emptied >= context.online_work[:, lost, None]).all(axis=0))
    drainable = {node for node in candidates if not context.node_pods[node].displaced}

    def cost(node: int) -> tuple[bool, bool, bool, float, float, int]:
        has_pods = bool(context.evictions[node])
        return not holds_all[node], has_pods, node in drainable, context.capacity[node], context.online_load[node], node

    return sorted((node for node in nodes if node in drainable or not context.evictions[node]), key=cost)
