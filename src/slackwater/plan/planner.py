"""Joins the three planners into one plan. No I/O, no clock and no Pulumi."""

from collections.abc import Collection, Iterator
from datetime import datetime

import msgspec

from slackwater.declaration.model import Cluster, Declaration, Part
from slackwater.errors import SlackwaterError
from slackwater.federation.planner import plan_federation
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState, Snapshot, Unreachable, if_healthy
from slackwater.mid.plan import MidPlan
from slackwater.mid.planner import plan_mid, withdrawals
from slackwater.plan.model import ClusterPlan, Plan
from slackwater.policy.facts import gather_facts
from slackwater.policy.rules import judge
from slackwater.tide.model.leases import describe_pause, is_watched
from slackwater.tide.model.marks import lending_pools
from slackwater.tide.model.plan import PoolPlan, is_loan
from slackwater.tide.model.pool_object import plan_pool_object
from slackwater.tide.model.roles import Role
from slackwater.tide.planner import plan_reclaims, plan_tide


def plan(
    declaration: Declaration,
    snapshot: Snapshot,
    now: datetime,
    *,
    rebalance: bool = False,
    reclaim_only: bool = False,
) -> Plan:
    """Tide, then Mid, then each member's summary and the splits, which count what the first two decided.

    With `reclaim_only`, as in a cluster that is unhealthy, nodes only come back and Mid is only withdrawn.
    """
    stack, states = declaration.stack, snapshot.clusters
    readable = [(each, state) for each in declaration.clusters if isinstance(state := states[each.name], ClusterState)]
    for cluster, state in readable:
        _refuse_shared_nodes(cluster, state)
    observed = declaration.observe_only
    pools = {
        each.name: _plan_pools(each, state, observed, reclaim_only=reclaim_only, stack=stack, now=now)
        for each, state in readable
    }
    mid = {
        each.name: _plan_mid(each, state, observed, reclaim_only=reclaim_only, stack=stack, now=now)
        for each, state in readable
    }
    written_pools = {name: {} if Part.TIDE in observed else planned for name, planned in pools.items()}
    written_mid = {name: None if Part.MID in observed else planned for name, planned in mid.items()}
    federation = plan_federation(
        declaration,
        _healthy(snapshot),
        mid={name: planned.amounts() for name, planned in written_mid.items() if planned},
        lent={name: _lent(planned.values(), applied=Part.TIDE not in observed) for name, planned in pools.items()},
        now=now,
        rebalance=rebalance,
    )
    pool_objects = {
        cluster.name: {
            pool.name: plan_pool_object(pool, state, planned.nodes, stack=stack, now=now)
            for pool in cluster.pools
            if (planned := pools[cluster.name].get(pool.name)) and not (planned.refusal or planned.is_reclaim_only)
        }
        for cluster, state in readable
    }
    clusters = {
        name: ClusterPlan(
            unreachable=_fault(states[name]),
            pools=pools.get(name, {}),
            pool_objects=pool_objects.get(name, {}),
            mid=mid.get(name),
            member=federation.members[name],
            warnings=tuple(_cluster_warnings(states[name], written_pools.get(name, {}), stack=stack, now=now)),
            errors=tuple(_abandoned(states[name], pools.get(name, {}), stack=stack)) if Part.TIDE in observed else (),
        )
        for name in (cluster.name for cluster in declaration.clusters)
    }
    workloads = {} if Part.WORKLOADS in observed else federation.workloads
    facts = gather_facts(
        readable, pools=written_pools, mid=written_mid, workloads=workloads, settings=declaration.policy
    )
    return Plan(
        stack=stack,
        now=now,
        clusters=clusters,
        workloads=federation.workloads,
        host_unreachable=_fault(snapshot.host),
        facts=facts,
        violations=judge(facts.values(), declaration.policy, now),
        observed=observed,
    )


def _plan_pools(
    cluster: Cluster, state: ClusterState, observed: Collection[Part], *, reclaim_only: bool, stack: str, now: datetime
) -> dict[str, PoolPlan]:
    if Part.TIDE not in observed:
        return (plan_reclaims if reclaim_only or state.unhealthy else plan_tide)(cluster, state, stack=stack, now=now)
    # What the stack has lent, it must bring back.
    lending = lending_pools(state, stack=stack)
    lenders = msgspec.structs.replace(cluster, pools=tuple(pool for pool in cluster.pools if pool.name in lending))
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
    return due if due.goal.pending else None if reclaim_only else whole


def _abandoned(state: ClusterState | Unreachable, pools: dict[str, PoolPlan], *, stack: str) -> Iterator[str]:
    lending = lending_pools(state, stack=stack) if isinstance(state, ClusterState) else ()
    for name in (name for name, pool in pools.items() if pool.removed and name in lending):
        yield (
            f"the pool {name} has left git while observeOnly names tide, so nothing would reclaim its offline nodes; "
            "declare it again, run `slackwater reclaim --all`, or take tide out of observeOnly"
        )


def _healthy(snapshot: Snapshot) -> Snapshot:
    """As in KubeAdmiral, a member whose `/healthz` fails is not ready, so its replicas stay as they are."""
    return Snapshot(clusters={name: if_healthy(state) for name, state in snapshot.clusters.items()}, host=snapshot.host)


def _fault(state: ClusterState | Unreachable | None) -> Unreachable | None:
    return state if isinstance(state, Unreachable) else None


def _lent(pools: Collection[PoolPlan], *, applied: bool) -> set[str]:
    roles: dict[str, Role | None] = {node: role for pool in pools for node, role in pool.nodes.items()}
    if not applied:
        roles |= {move.node: move.from_role for pool in pools for move in pool.moves}
    return {node for node, role in roles.items() if role is Role.OFFLINE}


def _cluster_warnings(
    state: ClusterState | Unreachable, pools: dict[str, PoolPlan], *, stack: str, now: datetime
) -> Iterator[str]:
    if not isinstance(state, ClusterState):
        return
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
    """Each node that several pools select, with their names."""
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
