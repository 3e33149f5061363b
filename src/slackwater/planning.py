"""Joins the three planners into one plan. No I/O, no clock and no Pulumi."""

from collections.abc import Collection, Iterator
from datetime import datetime

import msgspec

from slackwater.changes import Change
from slackwater.declaration.model import Cluster, Declaration, Part
from slackwater.errors import SlackwaterError
from slackwater.federation import MemberPlan, WorkloadPlan, plan_federation
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState, Snapshot, Unreachable, if_healthy
from slackwater.mid import MidPlan, plan_mid, withdrawals
from slackwater.policy.facts import Facts, gather_facts
from slackwater.policy.rules import Violation, judge
from slackwater.tide import PoolPlan, Role, plan_tide, plan_tide_retreat
from slackwater.tide.heartbeat import is_watched
from slackwater.tide.marked_pools import lending_pools
from slackwater.tide.move_kinds import is_loan
from slackwater.tide.pause import describe_pause
from slackwater.tide.pool_object import PoolObjectPlan, plan_pool_object


class ClusterPlan(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    unreachable: Unreachable | None
    pools: dict[str, PoolPlan]
    pool_objects: dict[str, PoolObjectPlan]
    mid: MidPlan | None
    member: MemberPlan
    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()

    def written(self, observed: Collection[Part]) -> "ClusterPlan":
        """Without what is only reported."""
        tide, mid = Part.TIDE not in observed, Part.MID not in observed
        return msgspec.structs.replace(
            self,
            pools={name: pool for name, pool in self.pools.items() if tide or pool.is_retreat},
            pool_objects=self.pool_objects if tide else {},
            mid=self.mid if self.mid and (mid or self.mid.is_retreat) else None,
            member=MemberPlan(resources=self.member.resources) if Part.MEMBERS in observed else self.member,
        )

    def changes(self) -> Iterator[Change]:
        parts = (*self.pools.values(), *self.pool_objects.values(), self.mid, self.member)
        return (change for part in parts if part for change in part.changes)


class Plan(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    stack: str
    now: datetime
    clusters: dict[str, ClusterPlan]
    workloads: dict[str, WorkloadPlan]
    host_unreachable: Unreachable | None
    facts: dict[str, Facts] = {}
    """What the policy rules judge, by subject."""
    violations: tuple[Violation, ...] = ()
    observed: tuple[Part, ...] = ()
    """These parts are reported, and not written."""
    is_retreat: bool = False
    """It covers only some of the stack's clusters, and says nothing of the others."""

    @property
    def forbidden(self) -> bool:
        return any(violation.mandatory for violation in self.violations)

    @property
    def changed(self) -> bool:
        return any(self.changes())

    def written(self) -> "Plan":
        """Without what is only reported."""
        clusters = {name: cluster.written(self.observed) for name, cluster in self.clusters.items()}
        workloads = {} if Part.WORKLOADS in self.observed else self.workloads
        return msgspec.structs.replace(self, clusters=clusters, workloads=workloads)

    def changes(self) -> Iterator[tuple[str, Change]]:
        """Every change that will be written, with the cluster that it concerns."""
        written = self.written()
        for name, cluster in written.clusters.items():
            yield from ((name, change) for change in cluster.changes())
        for key, workload in written.workloads.items():
            yield from ((change.name, msgspec.structs.replace(change, name=key)) for change in workload.changes)

    def warnings(self) -> Iterator[str]:
        yield from (f"observeOnly names {part}, so that part of the plan is not applied" for part in self.observed)
        yield from self._refusals(self.observed)
        yield from self.unread(refused=False)
        yield from self.long_waits()
        for name, cluster in self.clusters.items():
            for part in (cluster, *cluster.pools.values(), cluster.mid, cluster.member):
                yield from (f"{name}: {warning}" for warning in (part.warnings if part else ()))
        for key, workload in self.workloads.items():
            yield from (f"{key}: {warning}" for warning in workload.warnings)

    def long_waits(self) -> Iterator[str]:
        for name, cluster in self.clusters.items():
            yield from (f"{name}: pool {pool}: {each}" for pool, plan in cluster.pools.items() for each in plan.waiting)

    def errors(self) -> Iterator[str]:
        """What makes the run fail, though only after the rest of the plan has gone ahead."""
        yield from self.unread(refused=True)
        yield from self._refusals(set(Part) - set(self.observed))
        yield from (f"{name}: {error}" for name, cluster in self.clusters.items() for error in cluster.errors)

    def _refusals(self, parts: Collection[Part]) -> Iterator[str]:
        for name, cluster in self.clusters.items() if Part.TIDE in parts else ():
            faults = ((pool, plan.refusal or plan.error) for pool, plan in cluster.pools.items())
            yield from (f"{name}: pool {pool}: {fault}" for pool, fault in faults if fault)
        for key, workload in self.workloads.items() if Part.WORKLOADS in parts else ():
            yield from (f"{key}: {error}" for error in workload.errors)

    def unread(self, *, refused: bool) -> Iterator[str]:
        faults = [(f"cluster {name}", cluster.unreachable) for name, cluster in self.clusters.items()]
        for subject, fault in (*faults, ("the host", self.host_unreachable)):
            if fault and fault.refused == refused:
                yield f"{subject} is unreachable and is left as it is: {fault.cause}"


def plan(
    declaration: Declaration,
    snapshot: Snapshot,
    now: datetime,
    *,
    rebalance: bool = False,
    retreat: bool = False,
) -> Plan:
    """Tide, then Mid, then each member's summary and the splits, which count what the first two decided.

    With `retreat`, as in a cluster that is unhealthy, nodes only come back and Mid is only withdrawn.
    """
    stack, states = declaration.stack, snapshot.clusters
    readable = [(each, state) for each in declaration.clusters if isinstance(state := states[each.name], ClusterState)]
    for cluster, state in readable:
        _refuse_shared_nodes(cluster, state)
    observed = declaration.observe_only
    pools = {
        each.name: _plan_pools(each, state, observed, retreat=retreat, stack=stack, now=now) for each, state in readable
    }
    mid = {
        each.name: _plan_mid(each, state, observed, retreat=retreat, stack=stack, now=now) for each, state in readable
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
            if (planned := pools[cluster.name].get(pool.name)) and not (planned.refusal or planned.is_retreat)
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
    facts = gather_facts(readable, pools=written_pools, mid=written_mid, workloads=workloads, limits=declaration.limits)
    return Plan(
        stack=stack,
        now=now,
        clusters=clusters,
        workloads=federation.workloads,
        host_unreachable=_fault(snapshot.host),
        facts=facts,
        violations=judge(facts.values(), declaration.limits, now),
        observed=observed,
    )


def _plan_pools(
    cluster: Cluster, state: ClusterState, observed: Collection[Part], *, retreat: bool, stack: str, now: datetime
) -> dict[str, PoolPlan]:
    if Part.TIDE not in observed:
        return (plan_tide_retreat if retreat or state.unhealthy else plan_tide)(cluster, state, stack=stack, now=now)
    # What the stack has lent, it must bring back.
    lending = lending_pools(state, stack=stack)
    lenders = msgspec.structs.replace(cluster, pools=tuple(pool for pool in cluster.pools if pool.name in lending))
    retreats = plan_tide_retreat(lenders, state, stack=stack, now=now)
    due = {name: pool for name, pool in retreats.items() if pool.goal.pending}
    return due if retreat else plan_tide(cluster, state, stack=stack, now=now, budgeted=False) | due


def _plan_mid(
    cluster: Cluster, state: ClusterState, observed: Collection[Part], *, retreat: bool, stack: str, now: datetime
) -> MidPlan | None:
    whole = plan_mid(cluster, state, stack=stack, now=now)
    if whole is None or whole.removed:
        return None if retreat else whole
    if Part.MID not in observed:
        return withdrawals(whole, state) if retreat or state.unhealthy else whole
    due = withdrawals(whole, state, only_marked=True)
    return due if due.goal.pending else None if retreat else whole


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
