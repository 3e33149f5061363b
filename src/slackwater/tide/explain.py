"""Why one node has its role."""

from slackwater.tide.results import PoolPlan
from slackwater.tide.roles import Role


def explain_node(plan: PoolPlan, node: str) -> list[str]:
    """Lines for a person, with nothing cut short; none if the pool has nothing to do with the node."""
    move = next((move for move in plan.moves if move.node == node), None)
    if node not in plan.nodes and move is None:
        return []
    if plan.refusal:
        return [f"stays {plan.nodes[node]}: {plan.refusal}"]
    held = next((held.reason for held in plan.held if held.node == node), None)
    if move:
        lines = [f"{move.from_role or 'outside the pool'} -> {move.to_role or 'outside the pool'}: {move.reason}"]
        lines += [f"is not lent: {held}"] if held and move.reason not in held else []
        for pod, place in move.evicts.items():
            lines.append(f"evicts {pod}, which fits on {place}" if place else f"evicts the offline pod {pod}")
    else:
        lines = [f"stays {plan.nodes[node]}: {held or _why_it_stays(plan, plan.nodes[node])}"]
    lines += [f"is also held: {hold}" for each in plan.held if each.node == node for hold in each.more]
    lines += [
        f"receives {pod} from {other.node}"
        for other in plan.moves
        for pod, place in other.evicts.items()
        if place == node
    ]
    return lines + [f"sets {change}" for change in plan.changes if change.name == node]


def _why_it_stays(plan: PoolPlan, role: Role) -> str:
    pool = plan.goal.pool
    if role is Role.RESERVE_ONLINE:
        return f"reserve.online ({pool.reserve_online}) keeps it for online work"
    if role is Role.RESERVE_OFFLINE:
        return f"reserve.offline ({pool.reserve_offline}) keeps it for offline work"
    return "no waiting online pod needs it, and neither headroom nor minOnlineNodes does"
