"""Checks that the pods which a saved plan ends for online work must still go, and that their room would still serve.

A new plan may choose other nodes only because they have become cheaper. So where the two differ, the planner runs once
more, with nothing to choose from but what the saved plan names. What it leaves running then would be ended in vain.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from slackwater.kube.state import ClusterState
from slackwater.scheduling.simulate import simulate
from slackwater.text import listed
from slackwater.tide.model.marks import current_role
from slackwater.tide.model.plan import Action, PoolPlan, Step
from slackwater.tide.reclaim.simulation import to_be_ended
from slackwater.tide.stages import Scope, run_stages
from slackwater.tide.state.context import PlanningContext, index_pods
from slackwater.tide.state.pending import unbound
from slackwater.tide.state.pools import PoolNode, PoolReader
from slackwater.tide.state.projection import planned_allocation

_NAMES = 3
_NOTHING_WAITS = "no online pod waits any more"


def ended_in_vain(
    saved: Mapping[str, PoolPlan], fresh: Mapping[str, PoolPlan], state: ClusterState, *, now: datetime
) -> Iterator[tuple[str, str]]:
    """Yield each cause with its pool's name. A cluster's pools are judged together, as they are planned."""
    steps = _steps_for_demand(saved)
    fresh_steps = _steps_for_demand(fresh)
    victims = _running_victims(steps, state)
    if not any(victims.values()):
        return
    is_same_plan = victims == _running_victims(fresh_steps, state) and _trials(steps) == _trials(fresh_steps)
    if is_same_plan:
        return

    context = _plan_within(steps, fresh, state, now)
    for pool_node in context.pool_nodes.values():
        if not (pods := victims.get(pool_node.name)):
            continue
        step = steps[pool_node.name]
        if step.makes_room:
            deed = f"evict {listed(pods, most=_NAMES)} from {step.node}"
            cause = _why_not_evict(context, pool_node, step, fresh_steps)
        else:
            deed = f"end {listed(pods, most=_NAMES)} on {step.node}"
            cause = _why_not_end(context, pool_node, step, fresh_steps)
        if cause:
            yield pool_node.pool.name, f"it would {deed}, but {cause}"


def _steps_for_demand(plans: Mapping[str, PoolPlan]) -> dict[str, Step]:
    steps = (step for plan in plans.values() for step in plan.goal.pending)
    return {step.node: step for step in steps if step.action is Action.RECLAIM or step.makes_room}


def _trials(steps: Mapping[str, Step]) -> set[str]:
    return {node for node, step in steps.items() if step.on_trial}


def _running_victims(steps: Mapping[str, Step], state: ClusterState) -> dict[str, list[str]]:
    """By node. A pod that has gone or is terminating has nothing left to lose."""
    victims = {}
    for node, step in steps.items():
        named = {*step.victims, *step.makes_room}
        running = (pod for pod in state.pods_on(node) if not pod.metadata.deletion_timestamp)
        victims[node] = sorted(pod.key for pod in running if pod.key in named)
    return victims


def _plan_within(
    steps: Mapping[str, Step], fresh: Mapping[str, PoolPlan], state: ClusterState, now: datetime
) -> PlanningContext:
    """Plan as if only the nodes of `steps` could be reclaimed, and only their victims ended."""
    plans = [plan for plan in fresh.values() if not plan.refusal]
    cordoned = {}
    for plan in plans:
        for node in state.nodes_with(plan.goal.pool.node_selector):
            role = current_role(node, plan.goal.pool)
            if role and not role.serves_online and node.name not in steps:
                cordoned[node.name] = replace(node, spec=replace(node.spec, unschedulable=True))
    state = state.changed(cordoned, {})

    pools = []
    for plan in plans:
        reader = PoolReader(state.nodes, stack=plan.goal.stack, now=now)
        pool = reader.read(plan.goal.pool, removed=plan.removed)
        # The cordons would skew a new forecast.
        pool.rise = plan.rise
        pools.append(pool)
    context = PlanningContext(state, index_pods(state), pools, now=now)

    named = {pod for step in steps.values() for pod in step.victims}
    unnamed = {
        pool_node: [pod for pod in to_be_ended(context, pool_node.index) if pod.key not in named]
        for pool_node in context.pool_nodes.values()
        if pool_node.name not in cordoned
    }
    context.spare(unnamed)
    makes_room = any(step.makes_room for step in steps.values())
    run_stages(context, Scope(reclaim_only=not makes_room, explained=False, has_forecast=True))
    return context


def _why_not_end(
    context: PlanningContext, pool_node: PoolNode, step: Step, fresh_steps: Mapping[str, Step]
) -> str | None:
    spared = [pod.key for pod in pool_node.pods.spared]
    if any(pod in step.victims for pod in spared):
        return "no online work that ranks as high needs the room"
    # The limits that the saved plan is planned within must not be what creates the need.
    if pool_node.ends_offline_work and fresh_steps:
        is_unrecorded_trial = pool_node.on_trial and not step.on_trial
        return "it is no longer known that the waiting pods can use the room" if is_unrecorded_trial else None
    if not context.pending.demand:
        return f"{_NOTHING_WAITS}, and no guard rail or reserve needs the node"
    if step.on_trial:
        return "the node is no longer due for a trial"
    if not (stranded := _stranded(context)):
        return "the pods that wait have room without that"
    beside = f" beside {listed(spared, most=_NAMES)}, which the plan does not end" if spared else ""
    return f"the waiting {stranded} could not use the room{beside}"


def _why_not_evict(
    context: PlanningContext, pool_node: PoolNode, step: Step, fresh_steps: Mapping[str, Step]
) -> str | None:
    is_room_needed = any(fresh_step.makes_room for fresh_step in fresh_steps.values())
    if pool_node.makes_room and is_room_needed:
        # The writer would evict nothing then, and the reclaims for these pods would be in vain.
        others = sorted(pool_node.evicts.keys() - set(step.makes_room))
        return f"making room there now takes {listed(others, most=_NAMES)}" if others else None
    if not context.pending.demand:
        return _NOTHING_WAITS
    held = (f"{pod.key} {hold.cause}" for pod, hold in pool_node.pods.holds if pod.key in step.makes_room)
    if hold := next(held, None):
        return hold
    if pool_node.makes_room or not (stranded := _stranded(context)):
        return "the pods that wait can get room without that"
    return f"that is no longer a way to make room for the waiting {stranded}"


def _stranded(context: PlanningContext) -> str:
    """Name the waiting pods that the planned reclaims leave with no place."""
    allocation = planned_allocation(context)
    groups = simulate(allocation, unbound(allocation, context.pending.demand)).stranded()
    return listed([pod.key for group in groups for pod in group.pods], most=_NAMES)
