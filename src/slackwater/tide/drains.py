"""Plans the drains that an earlier run began: a full plan carries them on, and a reclaim-only plan may end them."""

from collections.abc import Iterator
from datetime import datetime

from slackwater.kube.nodes import Node
from slackwater.kube.pods import Pod
from slackwater.kube.surges import Surge
from slackwater.scheduling.pod_index import UNBOUND, ShapeGroup
from slackwater.tide.lend.candidates import shrink
from slackwater.tide.lend.simulation import LoanSimulation
from slackwater.tide.model.marks import FENCE, FENCE_TAINT, TIME_FOR_THE_NEXT_RUN, Fence
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode, PoolState
from slackwater.tide.state.projection import planned_allocation

_UNDER_WAY = "the pool has a drain to finish first"


def carry_on_drains(context: PlanningContext) -> None:
    """A drain that has moved no pod has nothing to lose, so its fences are planned afresh."""
    for pool in context.pools:
        fences = _fences(pool)
        if not any(fence.moved for fence in fences.values()):
            continue
        pool.frozen = pool.frozen or _UNDER_WAY
        if context.pause or not pool.drain_budget:
            continue
        for pool_node, fence in fences.items():
            _carry_on(pool_node, fence)


def finish_making_room(context: PlanningContext) -> None:
    """A pod that was surged to make room for a waiting one is evicted once its replacement is ready."""
    for pool_node in context.pool_nodes.values() if context.surged else ():
        pods = context.surged.get(pool_node.name, ())
        if not (pods and all(map(_makes_room_until, pods))) or why_surges_end(context, pool_node.node) or context.pause:
            continue
        surging = {context.disruptions.owners.name_of(pod) for pod in pods}
        demand = context.pending.demand
        others = [group for group in demand if context.disruptions.owners.name_of(group.pods[0]) not in surging]
        if len(others) < len(demand) and not any(_may_use(context, group, pool_node) for group in others):
            # Nothing needs the room any more. The pods go back, so no work is ended for their replacements.
            context.pending.demand = others
            continue
        pool_node.keeps_surges = True
        pool_node.pool.frozen = "pods are being moved to make room for a waiting pod"
        if replaced := [pod.key for pod in pods if context.disruptions.is_replaced(pod)]:
            pool_node.evicts |= dict.fromkeys(replaced)
            pool_node.makes_room = True
            pool_node.add_reason("its pods make room for a waiting pod, and their replacements are ready")


def _may_use(context: PlanningContext, group: ShapeGroup, pool_node: PoolNode) -> bool:
    return bool(context.all_online.filter_result(group.shape).admitted[pool_node.index])


def place_remaining_pods(context: PlanningContext) -> None:
    """Name the pods that each drain has yet to move. Give up a node that a reclaim needs, or whose pods fit nowhere."""
    draining = [pool_node for pool_node in context.pool_nodes.values() if pool_node.carries_on]
    if not draining:
        return
    for pool_node in draining:
        fence = Fence.read(pool_node.node)
        if pool_node.is_online and not (fence and fence.is_spare):
            _give_up(pool_node, pool_node.reason)
    fenced = [pool_node.index for pool_node in context.pool_nodes.values() if pool_node.next_loan]
    simulation = LoanSimulation(context, planned_allocation(context), started=True).keeping(fenced)
    wanted = [pool_node.index for pool_node in draining if pool_node.carries_on]
    outcome, dropped = shrink(simulation, simulation.attempt([]), wanted, roomiest=True)
    for node, failed in dropped.items():
        _give_up(context.pool_nodes[node], simulation.obstacle(failed, node))
    names = context.pod_index.node_names
    for _, pod, source, target in outcome.placement.landings():
        if source != UNBOUND:
            context.pool_nodes[source].evicts[pod.key] = names[target]
    for node in outcome.nodes:
        pool_node = context.pool_nodes[node]
        pool_node.evicts |= dict.fromkeys(pod.key for _, pod in pool_node.pods.displaced)
        pool_node.evicts |= dict.fromkeys(pod.key for pod in context.surged.get(pool_node.name, ()))
    for pool in {pool_node.pool for pool_node in draining}:
        if not any(pool_node.carries_on for pool_node in pool.pool_nodes):
            for pool_node in pool.pool_nodes:
                pool_node.next_loan = False


def drains_to_end(context: PlanningContext) -> Iterator[tuple[str, str]]:
    """Yield each node whose fence or surged pods must not wait for a full run, and why."""
    for node in context.state.nodes:
        fence = Fence.read(node) if FENCE in node.metadata.annotations else None
        if fence and fence.until and fence.until < context.now:
            yield node.name, f"no run has finished the drain that began at {fence.since.isoformat(timespec='seconds')}"
        elif context.surged and (cause := why_surges_end(context, node)):
            yield node.name, cause


def why_surges_end(context: PlanningContext, node: Node) -> str | None:
    """Return why the node's surged pods must go back to their ReplicaSets."""
    for pod in context.surged.get(node.name, ()):
        until = _makes_room_until(pod)
        if cause := context.disruptions.why_stale(pod):
            return f"{pod.key} is outside its ReplicaSet, and {cause}"
        if _is_late(context, pod):
            return f"{pod.key} is outside its ReplicaSet, and its replacement has not become ready in time"
        if until and until + TIME_FOR_THE_NEXT_RUN < context.now:
            return f"{pod.key} is outside its ReplicaSet, and no run has evicted it"
        if not until and FENCE_TAINT not in node.spec.taints:
            return f"{pod.key} is outside its ReplicaSet, and its drain has ended"
    return None


def late_surges(context: PlanningContext, node: str) -> dict[str, int]:
    """Return the workloads that have failed to replace a pod that makes room here, with their earlier failures."""
    disruptions = context.disruptions
    names = (str(disruptions.owners.name_of(pod)) for pod in context.surged.get(node, ()) if _is_late(context, pod))
    return {name: disruptions.count_failures(name) for name in names}


def _is_late(context: PlanningContext, pod: Pod) -> bool:
    until = _makes_room_until(pod)
    return until is not None and until < context.now and not context.disruptions.is_replaced(pod)


def _makes_room_until(pod: Pod) -> datetime | None:
    surge = Surge.read(pod)
    return surge.makes_room_until if surge else None


def _fences(pool: PoolState) -> dict[PoolNode, Fence]:
    unsettled = (pool_node for pool_node in pool.pool_nodes if not pool_node.was_in_order)
    return {pool_node: fence for pool_node in unsettled if (fence := Fence.read(pool_node.node))}


def _carry_on(pool_node: PoolNode, fence: Fence) -> None:
    # Removing a fence's taint is how a person stops a loan.
    if FENCE_TAINT not in pool_node.node.spec.taints:
        return
    if fence.to_role.serves_online and not fence.is_spare:
        pool_node.next_loan = pool_node.role is fence.to_role
        return
    if pool_node.role is Role.RESERVE_ONLINE:
        return
    pool_node.carries_on = True
    pool_node.drained = True
    pool_node.next_loan = fence.is_spare
    # A node goes to the offline reserve only if that still lacks one, which the last stage decides.
    role = Role.OFFLINE if pool_node.role is Role.ONLINE and not fence.is_spare else pool_node.role
    pool_node.becomes(role, f"its drain began at {fence.since.isoformat(timespec='seconds')}, and goes on")


def _give_up(pool_node: PoolNode, cause: str) -> None:
    pool_node.carries_on = False
    pool_node.drained = False
    pool_node.next_loan = False
    pool_node.hold = f"its drain is given up: {cause}"
    pool_node.pool.warnings.append(f"{pool_node.name} not lent: {cause}")
    pool_node.becomes(pool_node.was or Role.ONLINE, pool_node.hold)
