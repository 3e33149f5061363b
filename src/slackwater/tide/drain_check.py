"""Checks that a running drain makes against live state, with the planner's own code: is it still safe, and wanted?"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from slackwater.declaration.pools import Pool
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.scheduling.simulate import simulate
from slackwater.text import listed
from slackwater.tide.drains import finish_making_room
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.candidates import shrink
from slackwater.tide.lend.simulation import LoanSimulation
from slackwater.tide.model.marks import is_draining
from slackwater.tide.model.node_patch import unfence_patch
from slackwater.tide.model.plan import RolesGoal
from slackwater.tide.model.pods import may_be_demand
from slackwater.tide.model.roles import Role
from slackwater.tide.reclaim.make_room import make_room
from slackwater.tide.reclaim.simulation import ReclaimSimulation, to_be_ended
from slackwater.tide.state.context import PlanningContext, index_pods
from slackwater.tide.state.index import ClusterIndex, planning_context
from slackwater.tide.state.pending import could_be_online, could_take, pod_names, unbound
from slackwater.tide.state.pools import PoolNode, PoolReader, read_pool_state
from slackwater.tide.state.projection import is_mislabelled, planned_allocation


@dataclass(frozen=True, kw_only=True)
class Eviction:
    pod: Pod
    node: str
    place: str | None
    """Where its replacement fits; `None` for an offline pod."""


@dataclass(frozen=True, kw_only=True)
class Recheck:
    held: dict[str, str]
    """The nodes to give up, and why. Unfence them before evicting: the places below may be on them."""
    evictions: tuple[Eviction, ...]
    """From all the other nodes, in order. Each has a place once the unbound pods and those before it have theirs."""


def recheck(
    state: ClusterState,
    goal: RolesGoal,
    nodes: Collection[str],
    *,
    now: datetime,
    started: bool = False,
    is_shared: bool = False,
    named_only: bool = False,
) -> Recheck:
    """Check that `nodes` can still be drained, whether or not their fences show in `state` yet.

    Pass `started` after the first eviction. PodDisruptionBudgets, replica counts and guard rails, which the drain
    itself disturbs, then hold no node: they only pace it. If it `is_shared`, another drain is moving one of its
    workloads, which disturbs the same but for the guard rails.
    With `named_only`, a pod that the plan did not name holds its node.
    """
    pool = read_pool_state(goal.pool, state.nodes, stack=goal.stack, now=now)
    context = PlanningContext(state, index_pods(state), [pool], now=now, started=started or is_shared)
    pool_nodes = {each.name: each for each in pool.pool_nodes if each.name in nodes}
    names = context.pod_index.node_names
    held = {name: "it is gone, or is no longer in the pool" for name in sorted(nodes) if name not in pool_nodes}
    held |= {
        name: hold for name, each in pool_nodes.items() if not each.is_free_to_taint and (hold := context.hold(each))
    }
    held = _unplanned(pool_nodes.values(), goal) | held if named_only else held
    draining = [each for name, each in pool_nodes.items() if name not in held]
    # As in the plan, the offline reserve and a repair ask for no room unless they evict something.
    free = {each for each in draining if not each.pods.evictions and _is_required(each, goal)}
    # These are fenced for now and online afterwards, so their room counts for the guard rails.
    staying = {step.node for step in goal.pending if step.next_loan} - held.keys()
    spares = [pool_node for pool_node in pool.pool_nodes if pool_node.name in staying]
    unfenced = {
        pool_node.index: (pool_node.node.metadata.labels, unfence_patch(pool_node.node).taints_after(pool_node.node))
        for pool_node in (*pool_nodes.values(), *spares)
    }
    allocation = context.live.copy(nodes=NodeTable(state.nodes, unfenced), fenced=context.mask(free))
    allocation.shift(context.terminating_on(nodes), -1)
    simulation = LoanSimulation(context, allocation, started=started).keeping([spare.index for spare in spares])
    # The first are given up last, and no loan is safe without its spares.
    wanted = sorted(
        (each.index for each in draining if each not in free), key=lambda node: node not in simulation.spares
    )
    if frozen := simulation.frozen.get(pool):
        held |= {names[node]: frozen for node in wanted}
        wanted = []
    elif not started:
        wanted, refused = _within_count_bounds(simulation, wanted)
        held |= refused
    # A scheduler that has departed from the simulation will again, so give up one large node and not many small ones.
    outcome, dropped = shrink(simulation, simulation.attempt([]), wanted, roomiest=started)
    held |= {names[node]: simulation.obstacle(failed, node) for node, failed in dropped.items()}
    if not (started or outcome.loans) and held:
        held |= {names[node]: "no loan is left to empty it for" for node in outcome.nodes}
        outcome = simulation.attempt([])
    evictions = [
        Eviction(pod=pod, node=names[source], place=names[target])
        for _, pod, source, target in outcome.placement.landings()
        if source != UNBOUND
    ]
    for node in sorted(outcome.nodes):
        evictions += [Eviction(pod=pod, node=names[node], place=None) for _, pod in context.node_pods[node].displaced]
    return Recheck(held=dict(sorted(held.items())), evictions=tuple(evictions))


@dataclass(frozen=True, kw_only=True)
class Victims:
    pods: list[Pod]
    surge_first: bool
    """Their places are reclaimed only once their replacements wait."""


def recheck_room(state: ClusterState, goal: RolesGoal, *, now: datetime) -> dict[str, Victims]:
    """By node, the pods that `makes_room` names, if a fresh plan evicts the same and can place them now."""
    pool = read_pool_state(goal.pool, state.nodes, stack=goal.stack, now=now)
    simulation = ReclaimSimulation(PlanningContext(state, index_pods(state), [pool], now=now))
    finish_making_room(simulation.context)
    make_room(simulation, simulation.before, is_recheck=True)
    planned = {pod for step in goal.pending for pod in step.makes_room}
    return {
        pool_node.name: Victims(
            pods=[pod for pod in state.pods_on(pool_node.name) if pod.key in pool_node.evicts],
            surge_first=pool_node.surges_first,
        )
        for pool_node in pool.pool_nodes
        if pool_node.makes_room and pool_node.evicts.keys() <= planned
    }


def has_demand(state: ClusterState) -> bool:
    return any(map(may_be_demand, state.pods_on("")))


def room_needed(
    state: ClusterState,
    declared: Sequence[Pool],
    fenced: Collection[str],
    *,
    stack: str,
    now: datetime,
    index: ClusterIndex | None = None,
) -> str | None:
    """Why a drain of `fenced` must end: waiting online pods have no place, and its pool could give them one.

    With no node `fenced`, it tells whether any pool could, by a write.
    """
    # Making the context also brings an index up to date, which is better done before a pod waits.
    if not (index or has_demand(state)):
        return None
    pools = list(map(PoolReader(state.nodes, stack=stack, now=now).read, declared))
    # Another pool's drain takes no pod either.
    closed = [node.name for node in state.nodes if is_draining(node)] if fenced else ()
    return room_needed_in(planning_context(state, pools, index, now=now), fenced, closed=closed)


def room_needed_in(context: PlanningContext, fenced: Collection[str], *, closed: Collection[str] = ()) -> str | None:
    """`closed` are further nodes that take no pod."""
    if not context.pending.demand:
        return None
    pool_nodes = context.pool_nodes.values()
    lent = [each for each in pool_nodes if each.role is Role.OFFLINE]
    mislabelled = context.mask(each for each in pool_nodes if is_mislabelled(each))
    occupied = context.mask(each for each in pool_nodes if each.is_online and to_be_ended(context, each.index))
    helpful = context.mask(lent) | mislabelled | occupied
    if fenced:
        draining = {pool_node.pool for pool_node in pool_nodes if pool_node.name in fenced}
        helpful = context.mask(pool_node for pool_node in pool_nodes if pool_node.pool in draining)
        helpful &= could_be_online(context)
    shut = {*fenced, *closed}
    taking_none = context.mask(pool_node for pool_node in pool_nodes if pool_node.name in shut) | mislabelled
    allocation = planned_allocation(context, reclaiming=set(lent)).copy(fenced=taking_none, absent=context.mask(lent))
    allocation.shift(context.terminating_on(shut), -1)
    for group in simulate(allocation, unbound(allocation, context.pending.demand)).stranded():
        if (could_take(context, allocation, group.shape) & helpful).any():
            return f"online pods need room: {pod_names(group)}"
    return None


def _unplanned(pool_nodes: Iterable[PoolNode], goal: RolesGoal) -> dict[str, str]:
    """The nodes with a pod that would have to go, although the plan did not name it."""
    victims = {pod for step in goal.pending for pod in step.victims}
    held = {}
    for pool_node in pool_nodes:
        to_go = (*pool_node.pods.reschedulable, *pool_node.pods.displaced)
        if new := [pod.key for _, pod in to_go if pod.key not in victims]:
            held[pool_node.name] = f"it has gained {listed(new, most=3)} since the plan"
    return held


def _is_required(pool_node: PoolNode, goal: RolesGoal) -> bool:
    """Whether the drain repairs a taint or fills the offline reserve."""
    return not pool_node.is_online or goal.roles.get(pool_node.name) is Role.RESERVE_OFFLINE


def _within_count_bounds(simulation: LoanSimulation, nodes: list[int]) -> tuple[list[int], dict[str, str]]:
    """Reapply the guard rails that count nodes: since the plan, nodes may have failed or a window opened."""
    bounds = LoanBounds(simulation, counts_only=True, one_run=True)
    allowed = bounds.fill([], nodes)
    left, names = bounds.left(allowed), simulation.context.pod_index.node_names
    broken = ((node, bounds.broken_by(node, left)) for node in sorted(set(nodes) - set(allowed)))
    return allowed, {names[node]: bound.reason for node, bound in broken if bound}
