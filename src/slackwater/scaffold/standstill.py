"""Guard rails under which a pool stays as it is, so that adopting it and lending more are two changes."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.model import Cluster
from slackwater.declaration.units import Share
from slackwater.kube.leases import LEASES
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.tide import PoolPlan, Role, plan_tide
from slackwater.tide.move_kinds import is_loan, is_reclaim

_NO_HEADROOM = Share(0, percent=True)


def standstill(
    cluster: Cluster, state: ClusterState, *, stack: str, now: datetime
) -> tuple[dict[str, dict[str, object]], dict[str, PoolPlan]]:
    """Each pool's overrides, as fleet.yaml spells them, and the plans that they give.

    What still moves has no role, fills a reserve, or is reclaimed for a pod that waits.
    """

    state = _handed_over(state)

    def plans(rails: Callable[[str], GuardRails]) -> dict[str, PoolPlan]:
        pools = tuple(replace(pool, rails=rails(pool.name)) for pool in cluster.pools)
        planned = plan_tide(replace(cluster, pools=pools), state, stack=stack, now=now)
        return {pool.name: planned[pool.name] for pool in pools}

    in_service = {node.name for node in state.nodes if node.ready and not node.spec.unschedulable}
    loose = plans(lambda _: GuardRails(min_online_nodes=0, headroom=_NO_HEADROOM))
    rails = {name: GuardRails(min_online_nodes=len(_online(plan) & in_service)) for name, plan in loose.items()}
    overrides: dict[str, dict[str, object]] = {name: {"minOnlineNodes": rails[name].min_online_nodes} for name in rails}
    for name, plan in plans(rails.__getitem__).items():
        if sum(map(is_reclaim, plan.moves)) > sum(map(is_reclaim, loose[name].moves)):
            rails[name] = replace(rails[name], headroom=_NO_HEADROOM)
            overrides[name]["headroom"] = str(_NO_HEADROOM)
    return overrides, plans(rails.__getitem__)


def _online(plan: PoolPlan) -> set[str]:
    """The online tide nodes, were the plan to lend none."""
    lent = {move.node for move in plan.moves if is_loan(move) and move.to_role is Role.OFFLINE}
    return lent | {node for node, role in plan.nodes.items() if role is Role.ONLINE}


def _handed_over(state: ClusterState) -> ClusterState:
    """With no sign of Katalyst's controller, and no pause. The first plan that moves anything comes after those."""

    def anonymous(pod: Pod) -> Pod:
        containers = tuple(replace(each, name="", command=(), args=()) for each in pod.spec.containers)
        return replace(pod, spec=replace(pod.spec, containers=containers))

    return ClusterState({**state.objects, TIDE_POOLS: (), LEASES: (), PODS: map(anonymous, state.pods)})
