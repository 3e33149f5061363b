"""Joins the tide, Mid and federation planners into one plan."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from functools import cache

from msgspec.structs import replace

from slackwater.declaration.model import Cluster, Declaration, Part
from slackwater.errors import SlackwaterError
from slackwater.federation.model.plan import FederationPlan, MemberPlan
from slackwater.federation.planner import plan_federation
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState, Snapshot, if_healthy
from slackwater.mid.plan import MidPlan
from slackwater.mid.planner import plan_mid, withdrawals
from slackwater.plan.model import ClusterPlan, Plan
from slackwater.policy.facts import gather_facts
from slackwater.policy.rules import judge
from slackwater.tide.model.leases import describe_pause, is_watched
from slackwater.tide.model.marks import lending_pools
from slackwater.tide.model.plan import PoolPlan, is_loan
from slackwater.tide.model.pool_object import plan_pool_object
from slackwater.tide.planner import plan_reclaims, plan_tide
from slackwater.tide.state.projection import project, with_loans_reclaimed

_NO_MEMBER = MemberPlan(resources=None)


def plan(
    declaration: Declaration,
    snapshot: Snapshot,
    now: datetime,
    *,
    rebalance: bool = False,
    reclaim_only: bool = False,
) -> Plan:
    """Plan tide, then Mid, then the federation on the clusters as those two leave them, and judge the result.

    With `reclaim_only`, and in an unhealthy cluster, nodes are only reclaimed and Mid is only withdrawn.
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
        workloads={},
        host_unreachable=snapshot.unreachable_host,
        observed=observed,
    )
    federation = _plan_federation(declaration, snapshot, planned.written, rebalance=rebalance)
    names = (cluster.name for cluster in declaration.clusters)
    clusters = {name: replace(clusters[name], member=federation.members[name]) for name in names}
    planned = replace(planned, clusters=clusters, workloads=federation.workloads)
    written = planned.written
    facts = gather_facts(
        readable,
        pools={name: cluster.pools for name, cluster in written.clusters.items()},
        mid={name: cluster.mid for name, cluster in written.clusters.items()},
        workloads=written.workloads,
        settings=declaration.policy,
    )
    return replace(planned, facts=facts, violations=judge(facts.values(), declaration.policy, now))


def _plan_cluster(
    declaration: Declaration, cluster: Cluster, state: ClusterState, *, reclaim_only: bool, now: datetime
) -> ClusterPlan:
    _refuse_shared_nodes(cluster, state)
    stack, observed = declaration.stack, declaration.observe_only
    pools = _plan_pools(cluster, state, observed, reclaim_only=reclaim_only, stack=stack, now=now)
    pool_objects = {
        pool.name: plan_pool_object(pool, state, planned.nodes, stack=stack, now=now)
        for pool in cluster.pools
        if (planned := pools.get(pool.name)) and not (planned.refusal or planned.is_reclaim_only)
    }
    mid = _plan_mid(cluster, state, observed, reclaim_only=reclaim_only, stack=stack, now=now)
    whole = ClusterPlan(unreachable=None, pools=pools, pool_objects=pool_objects, mid=mid, member=_NO_MEMBER)
    written = whole.written(observed).pools
    unreleased = [name for name, pool in pools.items() if pool.removed and name not in written]
    warnings = tuple(_cluster_warnings(state, written, stack=stack, now=now))
    return replace(whole, warnings=warnings, errors=tuple(_unreleased_pool_errors(state, unreleased, stack)))


def _plan_federation(declaration: Declaration, snapshot: Snapshot, written: Plan, *, rebalance: bool) -> FederationPlan:
    pools = {cluster.name: cluster.pools for cluster in declaration.clusters}

    @cache
    def planned(member: str) -> ClusterState:
        return project(snapshot.reachable[member], written.clusters[member].pools.values(), now=written.now)

    def projection(member: str, *, reclaimed: bool) -> ClusterState:
        return with_loans_reclaimed(planned(member), pools[member]) if reclaimed else planned(member)

    # As in KubeAdmiral, a member whose `/healthz` fails is not ready, so its replicas stay as they are.
    healthy = Snapshot(
        clusters={name: if_healthy(each) for name, each in snapshot.clusters.items()}, host=snapshot.host
    )
    mid = {name: cluster.mid.amounts() for name, cluster in written.clusters.items() if cluster.mid}
    return plan_federation(declaration, healthy, mid=mid, project=projection, now=written.now, rebalance=rebalance)


def _plan_pools(
    cluster: Cluster, state: ClusterState, observed: Collection[Part], *, reclaim_only: bool, stack: str, now: datetime
) -> dict[str, PoolPlan]:
    if Part.TIDE not in observed:
        return (plan_reclaims if reclaim_only or state.unhealthy else plan_tide)(cluster, state, stack=stack, now=now)
    # Even while tide is only observed, the stack must reclaim the nodes that it lent.
    lending = lending_pools(state, stack=stack)
    lenders = replace(cluster, pools=tuple(pool for pool in cluster.pools if pool.name in lending))
    reclaims = plan_reclaims(lenders, state, stack=stack, now=now)
    due = {name: pool for name, pool in reclaims.items() if pool.goal.pending}
    return due if reclaim_only else plan_tide(cluster, state, stack=stack, now=now, budgeted=False) | due


def _plan_mid(
    cluster: Cluster, state: ClusterState, observed: Collection[Part], *, reclaim_only: bool, stack: str, now: datetime
) -> MidPlan | None:
    whole = plan_mid(cluster, state, stack=stack, now=now)
    if whole is None or whole.removed:
        return None if reclaim_only else whole
    if Part.MID not in observed:
        return withdrawals(whole, state) if reclaim_only or state.unhealthy else whole
    due = withdrawals(whole, state, only_marked=True)
    if due.goal.pending:
        return due
    return None if reclaim_only else whole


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
    selecting = (
        (node.name, [pool.name for pool in cluster.pools if has_labels(node.metadata.labels, pool.node_selector)])
        for node in (state.nodes if len(cluster.pools) > 1 else ())
    )
    return {node: pools for node, pools in selecting if len(pools) > 1}


def _refuse_shared_nodes(cluster: Cluster, state: ClusterState) -> None:
    for node, pools in shared_nodes(cluster, state).items():
        raise SlackwaterError(
            f"cluster {cluster.name}: the pools {' and '.join(pools)} select the same node, {node}; "
            "narrow a nodeSelector or relabel the node"
        )
