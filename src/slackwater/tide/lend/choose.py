"""Decides which nodes are drained: to repair a taint, to fill the offline reserve, and to be lent.

Says why each node is drained, or is not.
"""

from collections import defaultdict
from collections.abc import Sequence

from slackwater.kube.pods import Pod
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.text import listed
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.candidates import LEAST_GAIN, is_negligible, shrink, take
from slackwater.tide.lend.fingerprint import AT_REST, fingerprint, is_at_rest
from slackwater.tide.lend.outlook import outlook
from slackwater.tide.lend.pacing import first_step, is_on_demand, withhold_drains
from slackwater.tide.lend.search import search
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.model.roles import Role
from slackwater.tide.reserves import offline_rule, offline_shortfall
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode, PoolState
from slackwater.tide.state.projection import planned_allocation
from slackwater.tide.state.work_budget import WorkBudget

_NOT_FOUND = "no plan was found that drains it as well as the others"


def lend(context: PlanningContext, *, budgeted: bool) -> None:
    """Choose the whole goal, and then this run's part of it. Only a `budgeted` run keeps to `maxDrainsPerRun`."""
    simulation = LoanSimulation(context, planned_allocation(context))
    candidates = _candidates(context, simulation)
    limits = LoanBounds(simulation)

    outcome = goal = possible = simulation.attempt([])
    at_rest = is_at_rest(context, outcome)
    if not at_rest:
        withheld = withhold_drains(context, candidates, budgeted=budgeted)
        owed = _owed(simulation, limits, outcome, candidates)
        goal = _choose(
            simulation, limits, owed, [pool_node for pool_node in candidates if not pool_node.hold], withheld
        )
        simulation.allow(0.1)
        possible = take(simulation, limits, goal, _emptiest_first(context, withheld))
        outcome = first_step(simulation, goal, first=set(owed.nodes), budgeted=budgeted)

    for pool in (pool for pool in context.pools if pool.pool_nodes):
        pool.outlook = outlook(context, pool, limits, lendable=possible.nodes)
    record_loans(context, outcome)
    held = [pool_node for pool_node in candidates if not (pool_node.drained or pool_node.hold)]
    explain_holds(simulation, limits, goal, outcome, held, otherwise=AT_REST if at_rest else _NOT_FOUND)
    for pool in context.pools:
        _finish_reserve(context, pool)
    # The digest leaves out offline pods, which are what an `onDemand` pool waits for.
    if outcome.nodes and outcome is goal and not any(map(is_on_demand, context.pools)):
        left = fingerprint(context, outcome)
        for node in outcome.nodes:
            context.pool_nodes[node].fingerprint = left


def _candidates(context: PlanningContext, simulation: LoanSimulation) -> list[PoolNode]:
    """The nodes that nothing of their own holds. A lent node with nothing to evict needs no room to be repaired."""
    candidates = []
    for pool_node in context.pool_nodes.values():
        if pool_node.role is not Role.ONLINE and not context.needs_taint(pool_node):
            continue
        node_pods = context.node_pods[pool_node.index]
        if not (pool_node.role.serves_online or node_pods.evictions or node_pods.holds):
            pool_node.drained = True
            continue
        pool_node.hold = context.hold(pool_node) or simulation.frozen.get(context.pool_of[pool_node.index])
        if not pool_node.hold:
            candidates.append(pool_node)
    return candidates


def _owed(simulation: LoanSimulation, limits: LoanBounds, outcome: Outcome, candidates: list[PoolNode]) -> Outcome:
    """The drains that come before any loan: to repair a taint, and to fill the offline reserve."""
    context = simulation.context
    repairs = [pool_node for pool_node in candidates if not (pool_node.role.serves_online or pool_node.hold)]
    outcome = take(simulation, limits, outcome, _emptiest_first(context, repairs))
    for pool in context.pools:
        online = [pool_node for pool_node in pool.having(Role.ONLINE) if not pool_node.hold]
        outcome = take(simulation, limits, outcome, _emptiest_first(context, online), most=offline_shortfall(pool))
    return outcome


def _choose(
    simulation: LoanSimulation, limits: LoanBounds, base: Outcome, candidates: list[PoolNode], withheld: list[PoolNode]
) -> Outcome:
    context, taken = simulation.context, set(base.nodes)
    rest = [
        pool_node.index for pool_node in candidates if pool_node.role is Role.ONLINE and pool_node.index not in taken
    ]
    # Where drains may never come, no empty node is kept online to receive their pods.
    sparing = {*filter(is_on_demand, context.pools), *(context.pool_of[pool_node.index] for pool_node in withheld)}
    if empty := {node for node in rest if context.pool_of[node] in sparing and not context.evictions[node]}:
        base, rest = search(simulation, limits, base, sorted(empty)), [node for node in rest if node not in empty]
    best = search(simulation, limits, base, rest)
    loans = best.nodes[len(base.nodes) :]
    if not (loans and is_negligible(context, loans, candidates=len(rest))):
        return best
    # Waiting offline pods are reason enough for a small loan.
    trifles = [node for node in loans if context.evictions[node] and not is_on_demand(context.pool_of[node])]
    for node in trifles:
        gain = f"all the loans found would add less than {LEAST_GAIN:.0%} to the lent capacity"
        context.pool_nodes[node].hold = f"{gain}, which is too little to evict {pods_named(context, node)} for"
    return shrink(simulation, base, [node for node in loans if not context.pool_nodes[node].hold])[0]


def _emptiest_first(context: PlanningContext, pool_nodes: list[PoolNode]) -> list[int]:
    nodes = (pool_node.index for pool_node in pool_nodes)
    return sorted(nodes, key=lambda node: (context.online_load[node], context.node_pods[node].evictions, -node))


def _finish_reserve(context: PlanningContext, pool: PoolState) -> None:
    for pool_node in pool.having(Role.OFFLINE):
        if pool_node.hold and pool_node.was is Role.RESERVE_OFFLINE:
            pool_node.role = Role.RESERVE_OFFLINE
    drained = [pool_node for pool_node in pool.having(Role.OFFLINE) if pool_node.drained]
    drained.sort(key=lambda pool_node: (context.online_load[pool_node.index], len(pool_node.evicts), -pool_node.index))
    for pool_node in drained[: max(offline_shortfall(pool), 0)]:
        pool_node.becomes(
            Role.RESERVE_OFFLINE, f"{offline_rule(pool)}, and it is among the emptiest: {pool_node.reason}"
        )
    if (short := offline_shortfall(pool)) > 0:
        pool.warnings.append(f"{offline_rule(pool)} and is {short} short, as the other nodes are held")


_WORK_BUDGET = 200_000
_NAMES = 3


def record_loans(context: PlanningContext, outcome: Outcome) -> None:
    names = context.pod_index.node_names
    for _, pod, source, target in outcome.placement.landings():
        if source != UNBOUND:
            context.pool_nodes[source].evicts[pod.key] = names[target]
    for node in outcome.nodes:
        pool_node, pool = context.pool_nodes[node], context.pool_of[node]
        work = listed(list(pool_node.evicts), most=_NAMES)
        pool_node.evicts |= dict.fromkeys(pod.key for _, pod in context.node_pods[node].displaced)
        pool_node.drained = True
        fits = f"there is room elsewhere for {work}" if work else "it has no online work"
        if not pool_node.role.serves_online:
            taint = pool.declared.keys.evict_online_taint
            pool_node.reason = "; ".join(filter(None, (pool_node.reason, f"it needs the taint {taint}, and {fits}")))
        else:
            rails = (
                pool.rail("headroom", pool.rails.headroom),
                pool.rail("minOnlineNodes", pool.rails.min_online_nodes),
            )
            pool_node.becomes(Role.OFFLINE, f"{fits}, and {rails[0]} and {rails[1]} are kept")


def explain_holds(
    simulation: LoanSimulation,
    limits: LoanBounds,
    goal: Outcome,
    outcome: Outcome,
    pool_nodes: Sequence[PoolNode],
    *,
    otherwise: str,
) -> None:
    """What stands in the way of lending each of the members on top of the `goal`, of which this run lends `outcome`."""
    guests: dict[int, list[Pod]] = defaultdict(list)
    for _, pod, _, target in outcome.placement.landings():
        guests[target].append(pod)
    left = limits.left(goal.nodes)
    simulation.work_budget = WorkBudget(_WORK_BUDGET)
    is_affordable = simulation.work_budget.affords(goal.placement, times=30)
    for pool_node in pool_nodes:
        node = pool_node.index
        limit = limits.broken_by(node, left)
        causes = [f"it receives {_some(guests[node])} in this plan"] if node in guests else []
        if limit and not limit.resource:
            causes.insert(0, limit.reason)
        elif is_affordable and simulation.work_budget and not (failed := simulation.attempt([*goal.nodes, node])).works:
            causes.insert(0, simulation.obstacle(failed, node))
        else:
            pods = pods_named(simulation.context, node)
            causes += [f"it runs {pods}"] if pods else []
            causes.insert(0, limit.reason if limit else otherwise)
        pool_node.hold = "; ".join(causes)


def pods_named(context: PlanningContext, node: int) -> str:
    node_pods = context.node_pods[node]
    return _some([pod for _, pod in (*node_pods.reschedulable, *node_pods.displaced)])


def _some(pods: Sequence[Pod]) -> str:
    """Only the names that are shown are spelt out."""
    return listed([pod.key for pod in pods[:_NAMES]] + [""] * (len(pods) - _NAMES), most=_NAMES)
