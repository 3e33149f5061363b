"""Keeps a reclaim from ending an offline pod for a waiting pod that ranks lower. `offline_rank` gives the ranks."""

import math
from collections.abc import Iterable, Sequence

from slackwater.scheduling.pod_index import ShapeGroup
from slackwater.text import listed
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode

ORDINARY_PRIORITY = 0
"""A guard rail or a reserve ends offline pods as a waiting pod of this priority would."""


def priority_floors(context: PlanningContext) -> list[float]:
    """Split the waiting pods into bands that may end the same offline pods, and return each one's lowest priority.

    The highest band comes first. Nearly always there is only one.
    """
    priorities = sorted({group.shape.spec.priority or 0 for group in context.pending.demand})
    if not priorities:
        return [-math.inf]
    floors: list[float] = [priorities[0]]
    # The guard rails may end pods that are spared for a waiting pod of a lower priority.
    priorities = sorted({*priorities, max(priorities[0], ORDINARY_PRIORITY)})
    if len(priorities) == 1:
        return floors
    ranked = (pool_node for pool_node in context.pool_nodes.values() if pool_node.pods.rank > floors[0])
    ranks = {pool_node.rank_of(pod) for pool_node in ranked for pod in pool_node.pods.offline}
    for priority in priorities[1:]:
        if any(floors[-1] < rank <= priority for rank in ranks):
            floors.append(priority)
    return floors[::-1]


def spare_above(context: PlanningContext, priority: float, pool_nodes: Iterable[PoolNode]) -> None:
    """Spare the offline pods that rank above the priority, except where this plan ends them for a higher one."""
    spared = {}
    for pool_node in pool_nodes:
        if pool_node.pods.rank > priority and not pool_node.urgent:
            spared[pool_node] = [pod for pod in pool_node.pods.offline if pool_node.rank_of(pod) > priority]
    context.spare(spared)


def warn_of_spared(context: PlanningContext, unserved: Sequence[ShapeGroup]) -> None:
    for pool in context.pools if unserved else ():
        if spared := sorted(pod.key for pool_node in pool.pool_nodes for pod in pool_node.pods.spared):
            label = pool.keys.offline_label
            pool.warnings.append(
                f"the offline {listed(spared, most=3)} may not be ended for waiting pods of a lower priority; "
                f"batch work that is to give way to any online pod needs the nodeSelector {label.key}: {label.value}, "
                "and no system priority class"
            )
