"""Joins the tide, Mid and federation planners into one plan."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache

from msgspec.structs import replace

from slackwater.declaration.model import Cluster, Declaration, Part
from slackwater.errors import SlackwaterError
from slackwater.federation.model.plan import FederationPlan, MemberPlan
from slackwater.federation.planner import plan_federation
from slackwater.kube.nodes import NODES
from slackwater.kube.state import ClusterState, Snapshot, if_healthy
from slackwater.mid.plan import MidPlan
from slackwater.mid.planner import plan_mid, withdrawals
from slackwater.plan.capacity import capacity_of
from slackwater.plan.model import ClusterPlan, Plan
from slackwater.policy.facts import gather_facts
from slackwater.policy.rules import judge
from slackwater.text import grouped
from slackwater.tide.model.leases import describe_pause, is_watched
from slackwater.tide.model.marks import lending_pools
from slackwater.tide.model.plan import PoolPlan, is_loan
from slackwater.tide.model.pool_object import plan_pool_object
from slackwater.tide.planner import plan_tide
from slackwater.tide.reclaim_only import plan_reclaims
from slackwater.tide.state.index import ClusterIndex
from slackwater.tide.state.projection import project, with_loans_reclaimed

_NO_MEMBER = MemberPlan(resources=None)


def plan(
    declaration: Declaration,
    snapshot: Snapshot,
    now: datetime,
    *,
    rebalance: bool = False,
    reclaim_only: bool = False,
    is_unattended: bool = False,
) -> Plan:
    """Plan tide, then Mid, then the federation on the clusters as those two leave them, and judge the result.

    With `reclaim_only`, and in an unhealthy cluster, nodes are only reclaimed and Mid is only withdrawn. A plan that
    `is_unattended` leaves the deletions that could lose the most to a reviewed one.
    """
    states, observed = snapshot.reachable, declaration.observe_only
    readable = [(cluster, states[cluster.name]) for cluster in declaration.clusters if cluster.name in states]
    clusters = {
        name: ClusterPlan(unreachable=fault, pools={}, pool_objects={}, mid=None, member=_NO_MEMBER)
        for name, fault in snapshot.unreachable.items()
    }
    for cluster, state in readable:
        clusters[cluster.name] = _plan_cluster(declaration, cluster, state, reclaim_only=reclaim_only, now=now)
    planned = Plan(
        stack=declaration.stack,
        now=now,
        clusters=clusters,
        host_unreachable=snapshot.unreachable_host,
        observed=observed,
    )
    federation = _plan_federation(
        declaration, snapshot, planned.written, rebalance=rebalance, is_unattended=is_unattended
    )
    names = (cluster.name for cluster in declaration.clusters)
    clusters = {name: replace(clusters[name], member=federation.members[name]) for name in names}
    planned = replace(
        planned,
        clusters=clusters,
        objects=federation.objects,
        inventory=federation.inventory,
    )
    written = planned.written
    facts = gather_facts(
        readable,
        pools={name: cluster.pools for name, cluster in written.clusters.items()},
        mid={name: cluster.mid for name, cluster in written.clusters.items()},
        objects=written.objects,
        settings=declaration.policy,
    )
    return replace(planned, facts=facts, violations=judge(facts.values(), declaration.policy, now))


def _plan_cluster(
    declaration: Declaration, cluster: Cluster, state: ClusterState, *, reclaim_only: bool, now: datetime
) -> ClusterPlan:
    stack, observed = declaration.stack, declaration.observe_only
    pools = (due_reclaims if reclaim_only else _plan_pools)(declaration, cluster, state, now)
    pool_objects = {
        pool.name: plan_pool_object(pool, state, planned.nodes, stack=stack, now=now)
        for pool in cluster.pools
        if (planned := pools.get(pool.name)) and not (planned.refusal or planned.is_reclaim_only)
    }
    if reclaim_only:
        mid = due_withdrawals(declaration, cluster, state, now)
    else:
        mid = _plan_mid(declaration, cluster, state, pools, now)
    whole = ClusterPlan(unreachable=None, pools=pools, pool_objects=pool_objects, mid=mid, member=_NO_MEMBER)
    written = whole.written(observed).pools
    unreleased = [name for name, pool in pools.items() if pool.removed and name not in written]
    warnings = tuple(_cluster_warnings(state, written, stack=stack, now=now))
    offers = cluster.has_mid_from_prometheus and Part.MID not in observed and mid and mid.goal.nodes
    if offers and not is_watched(state, stack=stack, now=now):
        warnings += (
            "Mid comes from Prometheus, and no `slackwater watch` is alive to evict Mid pods from a full node",
        )
    errors = tuple(_unreleased_pool_errors(state, unreleased, stack))
    return replace(whole, warnings=warnings, errors=errors, capacity=None if reclaim_only else capacity_of(state))


def _plan_federation(
    declaration: Declaration, snapshot: Snapshot, written: Plan, *, rebalance: bool, is_unattended: bool
) -> FederationPlan:
    pools = {cluster.name: cluster.pools for cluster in declaration.clusters}

    @cache
    def planned(member: str) -> ClusterState:
        return project(snapshot.reachable[member], written.clusters[member].pools.values(), now=written.now)

    def projection(member: str, *, reclaimed: bool) -> ClusterState:
        return with_loans_reclaimed(planned(member), pools[member]) if reclaimed else planned(member)

    # As in KubeAdmiral, a member whose `/healthz` fails is not ready, so its replicas stay as they are.
    healthy = Snapshot(
        clusters={name: if_healthy(each) for name, each in snapshot.clusters.items()},
        departed=snapshot.departed,
        host=snapshot.host,
    )
    mid = {name: cluster.mid.amounts() for name, cluster in written.clusters.items() if cluster.mid}
    return plan_federation(
        declaration,
        healthy,
        mid=mid,
        project=projection,
        now=written.now,
        rebalance=rebalance,
        is_unattended=is_unattended,
    )


def due_reclaims(
    declaration: Declaration, cluster: Cluster, state: ClusterState, now: datetime, index: ClusterIndex | None = None
) -> dict[str, PoolPlan]:
    """Plan only what online pods cannot wait for. Even while tide is only observed, a stack reclaims what it lent."""
    if shared := shared_nodes(cluster, state):
        # They fail a full plan, but must not block the reclaim of other nodes.
        state = state.replacing({NODES: [node for node in state.nodes if node.name not in shared]})
    if is_observed := Part.TIDE in declaration.observe_only:
        lending = lending_pools(state, stack=declaration.stack)
        cluster = replace(cluster, pools=tuple(pool for pool in cluster.pools if pool.name in lending))
    plans = plan_reclaims(cluster, state, stack=declaration.stack, now=now, index=index, is_observed=is_observed)
    return {name: pool for name, pool in plans.items() if pool.goal.pending or not is_observed}


def due_withdrawals(declaration: Declaration, cluster: Cluster, state: ClusterState, now: datetime) -> MidPlan | None:
    return withdrawals_of(declaration, plan_mid(cluster, state, stack=declaration.stack, now=now), state)


def _plan_pools(declaration: Declaration, cluster: Cluster, state: ClusterState, now: datetime) -> dict[str, PoolPlan]:
    refuse_shared_nodes(cluster, state)
    if Part.TIDE in declaration.observe_only:
        whole = plan_tide(cluster, state, stack=declaration.stack, now=now, budgeted=False)
        return whole | due_reclaims(declaration, cluster, state, now)
    if state.unhealthy:
        return due_reclaims(declaration, cluster, state, now)
    return plan_tide(cluster, state, stack=declaration.stack, now=now)


def _plan_mid(
    declaration: Declaration, cluster: Cluster, state: ClusterState, pools: dict[str, PoolPlan], now: datetime
) -> MidPlan | None:
    # A lent node offers no Mid. While tide is only observed, its loans are not made.
    moves = () if Part.TIDE in declaration.observe_only else (move for pool in pools.values() for move in pool.moves)
    moved = {move.node: move.to_role is not None and not move.to_role.serves_online for move in moves}
    whole = plan_mid(cluster, state, stack=declaration.stack, now=now, moved=moved)
    if whole and not whole.removed and (state.unhealthy or Part.MID in declaration.observe_only):
        return withdrawals_of(declaration, whole, state) or whole
    return whole


def withdrawals_of(declaration: Declaration, whole: MidPlan | None, state: ClusterState) -> MidPlan | None:
    if whole is None or whole.removed:
        return None
    is_observed = Part.MID in declaration.observe_only
    due = withdrawals(whole, state, only_marked=is_observed)
    return due if due.goal.pending or not is_observed else None


def _unreleased_pool_errors(state: ClusterState, unreleased: Sequence[str], stack: str) -> Iterator[str]:
    lending = lending_pools(state, stack=stack) if unreleased else ()
    for name in (name for name in unreleased if name in lending):
        yield (
            f"the pool {name} has left git while observeOnly names tide, so nothing would reclaim its offline nodes; "
            "declare it again, run `slackwater reclaim --all`, or take tide out of observeOnly"
        )


def _cluster_warnings(state: ClusterState, pools: dict[str, PoolPlan], *, stack: str, now: datetime) -> Iterator[str]:
    if state.unhealthy:
        yield f"it is unhealthy, so only reclaims and Mid withdrawals go ahead: {state.unhealthy}"
    if not pools:
        return
    if pause := describe_pause(state):
        yield pause
    lends = any(is_loan(move) for pool in pools.values() for move in pool.moves)
    if lends and not is_watched(state, stack=stack, now=now):
        yield "this plan lends nodes, and no `slackwater watch` is alive to reclaim them when demand returns"


def shared_nodes(cluster: Cluster, state: ClusterState) -> dict[str, list[str]]:
    """Return each node that several pools select, with the pools' names."""
    pools = cluster.pools if len(cluster.pools) > 1 else ()
    selecting = grouped((node.name, pool.name) for pool in pools for node in state.nodes_with(pool.node_selector))
    return {node: names for node, names in sorted(selecting.items()) if len(names) > 1}


def refuse_shared_nodes(cluster: Cluster, state: ClusterState) -> None:
    for node, pools in shared_nodes(cluster, state).items():
        raise SlackwaterError(
            f"cluster {cluster.name}: the pools {' and '.join(pools)} select the same node, {node}; "
            "narrow a nodeSelector or relabel the node"
        )
