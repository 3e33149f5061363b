"""Choose the nodes to drain, and record why each other node is held.

Drains that repair a taint or fill the offline reserve come first, and then the loans.
"""

from collections.abc import Sequence

from slackwater.scheduling.pod_index import UNBOUND
from slackwater.scheduling.shapes import ShapedPod
from slackwater.text import listed
from slackwater.tide.lend.back_off import hold_back
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.candidates import LEAST_GAIN, add_in_order, is_negligible, shrink
from slackwater.tide.lend.fingerprint import AT_REST, Fingerprints
from slackwater.tide.lend.outlook import outlooks
from slackwater.tide.lend.pacing import first_step, is_on_demand, withhold_drains
from slackwater.tide.lend.search import search
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.lend.spares import spare_rule
from slackwater.tide.model.roles import Role
from slackwater.tide.reserves import offline_rule, offline_shortfall
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode, PoolState
from slackwater.tide.state.projection import planned_allocation
from slackwater.tide.state.work_budget import WorkBudget

_NOT_FOUND = "no plan was found that drains it as well as the others"
_BUDGET_FOR_EXPLAINING = 200_000
_NAMES = 3


def lend(context: PlanningContext, *, budgeted: bool, explained: bool = True) -> None:
    """Choose the whole goal, and then this run's part of it. Only a `budgeted` run keeps to `maxDrainsPerRun`."""
    candidates, blocked = _candidates(context)
    if not (candidates or explained):
        _finish_reserves(context)
        return
    simulation = LoanSimulation(context, planned_allocation(context))
    for pool_node in candidates if simulation.frozen else ():
        pool_node.hold = simulation.frozen.get(pool_node.pool)
    candidates = [each for each in candidates if not each.hold]
    fingerprints = Fingerprints(simulation, held=blocked)
    bounds = without_spares = LoanBounds(simulation)

    # `outcome` is drained now, `goal` over all runs, and `possible` adds the withheld drains, for the outlook.
    # `best` is the goal before a back-off.
    outcome = goal = best = possible = simulation.attempt([])
    at_rest = bool(candidates) and fingerprints.is_at_rest(outcome)
    if not at_rest:
        withheld = withhold_drains(context, candidates, budgeted=budgeted)
        required = _required_drains(simulation, bounds, outcome, candidates)
        best = _best_loans(simulation, required, [each for each in candidates if not each.hold], withheld)
        goal = hold_back(simulation, required, best)
        if goal.spares:
            simulation = simulation.keeping(goal.spares)
            bounds = LoanBounds(simulation)
        simulation.reset_budget(0.1)
        possible = add_in_order(simulation, bounds, goal, _emptiest_first(context, withheld))
        outcome = first_step(simulation, goal, first=set(required.nodes), budgeted=budgeted)

    if explained:
        for pool, outlook in outlooks(simulation, bounds, possible, totals=without_spares):
            pool.outlook = outlook
    _record_loans(context, outcome)
    held = [each for each in candidates if not (each.drained or each.hold)]
    if explained:
        _explain_holds(
            simulation.keeping(best.spares), bounds, best, outcome, held, otherwise=AT_REST if at_rest else _NOT_FOUND
        )
    for pool_node in held:
        pool_node.hold = pool_node.hold or _NOT_FOUND
    _finish_reserves(context)
    # The fingerprint leaves out offline pods, which are what an `onDemand` pool waits for.
    if outcome.loans and outcome is goal and not any(map(is_on_demand, context.pools)):
        expected = fingerprints.after(outcome)
        for node in outcome.loans:
            context.pool_nodes[node].fingerprint = expected


def _candidates(context: PlanningContext) -> tuple[list[PoolNode], set[int]]:
    """Return the nodes with no pod or condition that blocks a drain, and the others, whose holds this records."""
    candidates, blocked = [], set()
    for pool_node in context.pool_nodes.values():
        if pool_node.role is not Role.ONLINE and not pool_node.needs_taint:
            continue
        if pool_node.is_free_to_taint:
            pool_node.drained = True
            continue
        pool_node.hold = context.hold(pool_node)
        if pool_node.hold:
            blocked.add(pool_node.index)
        else:
            candidates.append(pool_node)
    return candidates, blocked


def _required_drains(
    simulation: LoanSimulation, bounds: LoanBounds, outcome: Outcome, candidates: list[PoolNode]
) -> Outcome:
    """Add the drains that repair a taint or fill the offline reserve."""
    context = simulation.context
    repairs = [each for each in candidates if not (each.is_online or each.hold)]
    outcome = add_in_order(simulation, bounds, outcome, _emptiest_first(context, repairs))
    for pool in (pool for pool in context.pools if offline_shortfall(pool) > 0):
        online = _emptiest_first(context, [each for each in pool.having(Role.ONLINE) if not each.hold])
        outcome = add_in_order(simulation, bounds, outcome, online, most=offline_shortfall(pool))
    return outcome


def _best_loans(
    simulation: LoanSimulation, base: Outcome, candidates: list[PoolNode], withheld: list[PoolNode]
) -> Outcome:
    context, taken = simulation.context, set(base.nodes)
    rest = [each.index for each in candidates if each.role is Role.ONLINE and each.index not in taken]
    if not rest:
        return base
    bounds = LoanBounds(simulation, node_loss=True)
    # Where drains may never come, no empty node is kept online to receive their pods.
    sparing = {*filter(is_on_demand, context.pools), *(each.pool for each in withheld)}
    if empty := {node for node in rest if context.pool_of[node] in sparing and not context.evictions[node]}:
        base, rest = search(simulation, bounds, base, sorted(empty)), [node for node in rest if node not in empty]
    best = search(simulation, bounds, base, rest)
    loans = best.loans[len(base.loans) :]
    if not (loans and is_negligible(context, loans, candidates=len(rest))):
        return best
    # Waiting offline pods are reason enough for a small loan.
    not_worth_it = [node for node in loans if context.evictions[node] and not is_on_demand(context.pool_of[node])]
    for node in not_worth_it:
        gain = f"all the loans found would add less than {LEAST_GAIN:.0%} to the lent capacity"
        context.pool_nodes[node].hold = f"{gain}, which is too little to evict {_evicted_names(context, node)} for"
    worthwhile = [node for node in loans if not context.pool_nodes[node].hold]
    return shrink(simulation.keeping(base.spares), base, worthwhile)[0]


def _emptiest_first(context: PlanningContext, pool_nodes: list[PoolNode]) -> list[int]:
    nodes = [each.index for each in pool_nodes]
    return sorted(nodes, key=lambda node: (context.online_load[node], context.evictions[node], -node))


def _finish_reserves(context: PlanningContext) -> None:
    for pool in context.pools:
        _finish_reserve(context, pool)


def _finish_reserve(context: PlanningContext, pool: PoolState) -> None:
    """Keep held nodes in the offline reserve, and fill it up with the emptiest of the drained nodes."""
    for pool_node in pool.having(Role.OFFLINE):
        if pool_node.hold and pool_node.was is Role.RESERVE_OFFLINE:
            pool_node.role = Role.RESERVE_OFFLINE
    drained = [each for each in pool.having(Role.OFFLINE) if each.drained]
    drained.sort(key=lambda each: (context.online_load[each.index], len(each.evicts), -each.index))
    for each in drained[: max(offline_shortfall(pool), 0)]:
        each.becomes(Role.RESERVE_OFFLINE, f"{offline_rule(pool)}, and it is among the emptiest: {each.reason}")
    if (short := offline_shortfall(pool)) > 0:
        pool.warnings.append(f"{offline_rule(pool)} and is {short} short, as the other nodes are held")


def _record_loans(context: PlanningContext, outcome: Outcome) -> None:
    names = context.pod_index.node_names
    for _, pod, source, target in outcome.placement.landings():
        if source != UNBOUND:
            context.pool_nodes[source].evicts[pod.key] = names[target]
    _record_spares(context, outcome)
    for node in outcome.loans:
        pool_node, pool = context.pool_nodes[node], context.pool_of[node]
        work = listed(list(pool_node.evicts), most=_NAMES)
        pool_node.evicts |= dict.fromkeys(pod.key for _, pod in pool_node.pods.displaced)
        pool_node.drained = True
        fits = f"there is room elsewhere for {work}" if work else "it has no online work"
        if not pool_node.is_online:
            pool_node.add_reason(f"it needs the taint {pool.keys.evict_online_taint}, and {fits}")
        else:
            headroom = pool.rail("headroom", pool.rails.headroom)
            min_online = pool.rail("minOnlineNodes", pool.rails.min_online_nodes)
            pool_node.becomes(Role.OFFLINE, f"{fits}, and {headroom} and {min_online} are kept")


def _record_spares(context: PlanningContext, outcome: Outcome) -> None:
    draining = {context.pool_of[node] for node in outcome.nodes if context.evictions[node]}
    for pool_node in (context.pool_nodes[node] for node in outcome.spares):
        rule = spare_rule(pool_node.pool)
        pool_node.next_loan = pool_node.pool in draining
        if pool_node.evicts:
            pool_node.drained = True
            pool_node.add_reason(
                f"{rule}, and there is room elsewhere for {listed(list(pool_node.evicts), most=_NAMES)}"
            )
        if pool_node.role is Role.ONLINE:
            pool_node.hold = pool_node.hold or rule


def _explain_holds(
    simulation: LoanSimulation,
    bounds: LoanBounds,
    goal: Outcome,
    outcome: Outcome,
    pool_nodes: Sequence[PoolNode],
    *,
    otherwise: str,
) -> None:
    """Record why each of `pool_nodes` cannot be lent on top of the `goal`, of which this run lends `outcome`."""
    arrivals = outcome.placement.arrivals
    left = bounds.left(goal.nodes)
    simulation.work_budget = WorkBudget(_BUDGET_FOR_EXPLAINING)
    is_affordable = simulation.work_budget.affords(goal.placement, times=30)
    for pool_node in pool_nodes:
        node = pool_node.index
        bound = bounds.broken_by(node, left)
        causes = [f"it receives {_first_names(arrivals[node])} in this plan"] if node in arrivals else []
        if bound and not bound.resource:
            causes.insert(0, bound.reason)
        elif is_affordable and simulation.work_budget and not (failed := simulation.attempt([*goal.nodes, node])).works:
            causes.insert(0, simulation.obstacle(failed, node))
        else:
            pods = _evicted_names(simulation.context, node)
            causes += [f"it runs {pods}"] if pods else []
            causes.insert(0, bound.reason if bound else otherwise)
        pool_node.hold = "; ".join(causes)


def _evicted_names(context: PlanningContext, node: int) -> str:
    node_pods = context.node_pods[node]
    return _first_names([*node_pods.reschedulable, *node_pods.displaced])


def _first_names(pods: Sequence[ShapedPod]) -> str:
    """List the pods, without building the keys that are not shown."""
    return listed([pod.key for _, pod in pods[:_NAMES]] + [""] * (len(pods) - _NAMES), most=_NAMES)
