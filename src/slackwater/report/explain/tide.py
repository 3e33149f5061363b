"""Explains why a node has its role, and what the pools do to a workload's pods."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from slackwater.declaration.pools import is_offline
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.report.messages import describe_change, describe_refusal
from slackwater.scheduling.pod_index import PodIndex
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.model.pods import belongs_to_node, waits_for_mid, wants_room
from slackwater.tide.model.roles import Role
from slackwater.tide.state.headroom import readable
from slackwater.tide.state.node_pods import EvictionBlockers


def explain_node(plan: PoolPlan, node: str) -> list[str]:
    """Explain a node that is in the pool or leaves it, with nothing abbreviated."""
    move = next((move for move in plan.moves if move.node == node), None)
    if plan.refusal:
        return [f"stays {plan.nodes[node]}: {describe_refusal(plan.refusal)}"]
    held = next((held.reason for held in plan.held if held.node == node), None)
    if move:
        lines = [f"{move.from_role or 'outside the pool'} -> {move.to_role or 'outside the pool'}: {move.reason}"]
        lines += [f"is not lent: {held}"] if held else []
        for pod, place in move.evicts.items():
            if pod in move.replaced:
                lines.append(f"evicts {pod} once its replacement is ready")
            else:
                lines.append(f"evicts {pod}, which fits on {place}" if place else f"ends the offline pod {pod}")
    else:
        lines = [f"stays {plan.nodes[node]}: {held or _why_it_stays(plan, plan.nodes[node])}"]
    if plan.rise and node in plan.nodes:
        amounts = ", ".join(f"{readable(name, amount)} of {name}" for name, amount in plan.rise.amounts.items())
        lines.append(f"{plan.rise} is that the pool's online pods ask for at most this much more: {amounts}")
    lines += [f"is also held: {hold}" for each in plan.held if each.node == node for hold in each.more]
    for other in plan.moves:
        lines += [f"receives {pod} from {other.node}" for pod, place in other.evicts.items() if place == node]
    return lines + [f"sets {describe_change(change)}" for change in plan.changes if change.name == node]


def explain_pods(
    pods: Sequence[Pod], plans: Mapping[str, PoolPlan], state: ClusterState, *, now: datetime
) -> Iterator[str]:
    """Explain the pods of one workload. `plans` are those of their cluster's pools."""
    if not plans:
        yield "The cluster has no pool, so nothing moves its pods"
        return
    pod_index, first = PodIndex(state), pods[0]
    holds = EvictionBlockers(state, pod_index, now=now)
    workload = str(holds.disruptions.owners.name_of(first))
    offline = any(is_offline(first, plan.goal.pool.keys) for plan in plans.values())
    if belongs_to_node(first):
        yield "Part of its nodes: its pods are never evicted"
    elif offline:
        yield "Offline: it runs on lent nodes, and a reclaim ends its pods"
    else:
        yield "Online: nodes are reclaimed when its pods wait, and a loan may evict its pods"
    for pod in pods:
        node = pod.spec.node_name
        if (plan := next((plan for plan in plans.values() if node in plan.nodes), None)) is None:
            yield f"{pod.name}: {f'on {node}, which is in no pool' if node else _why_unbound(pod, pod_index)}"
            continue
        evicts = next((move.evicts for move in plan.moves if move.node == node), {})
        fate = "stays"
        if pod.metadata.deletion_timestamp:
            fate = "is terminating"
        elif is_surged(pod):
            fate = "serves outside its ReplicaSet until its replacement is ready"
        elif pod.key in evicts:
            fate = f"is evicted, and fits on {evicts[pod.key]}" if evicts[pod.key] else "is ended"
            fate += "; its replacement starts first" if evicts[pod.key] and holds.disruptions.surges(pod) else ""
        elif not (offline or belongs_to_node(pod)) and (hold := holds.of_evicted(pod, plan.goal.pool.rails.at(now))):
            fate = f"may not be evicted, as it {hold.cause}"
        yield f"{pod.name}: on {node} ({plan.nodes[node]} after this plan); {fate}"
    blockers = (each for plan in plans.values() if plan.outlook for each in plan.outlook.blockers)
    for blocker in (each for each in blockers if each.workload == workload):
        yield f"It holds {', '.join(blocker.nodes)}"
        if blocker.evictable:
            yield f"This entry under `tide.evictable` in fleet.yaml would let its pods go: - {blocker.evictable}"


def _why_unbound(pod: Pod, pod_index: PodIndex) -> str:
    if pod.spec.scheduling_gates:
        return "has a scheduling gate, so no node is reclaimed for it"
    if pod.metadata.deletion_timestamp and not wants_room(pod):
        return "is terminating"
    if waits_for_mid(pod):
        return "waits for Mid, so no node is reclaimed for it"
    if not wants_room(pod):
        return "has a priority below -10, so no node is reclaimed for it"
    if obstacle := pod_index.storage.needs(pod).obstacle:
        return f"waits, and no node is reclaimed for it, as {obstacle}"
    message = pod.refusal.message if pod.refusal else ""
    return "waits for a node" + (f"; the scheduler says: {message}" if message else "")


def _why_it_stays(plan: PoolPlan, role: Role) -> str:
    pool = plan.goal.pool
    if role is Role.RESERVE_ONLINE:
        return f"reserve.online ({pool.reserve_online}) keeps it for online work"
    if role is Role.RESERVE_OFFLINE:
        return f"reserve.offline ({pool.reserve_offline}) keeps it for offline work"
    return "no waiting online pod needs it, and neither headroom nor minOnlineNodes does"
