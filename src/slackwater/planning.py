"""Joins the three planners into one plan. No I/O, no clock and no Pulumi."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from functools import partial

import msgspec

from slackwater.changes import Change
from slackwater.declaration.model import Cluster, Declaration, Part
from slackwater.errors import SlackwaterError
from slackwater.federation import MemberPlan, WorkloadPlan, plan_federation
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState, Snapshot, Unreachable
from slackwater.mid import MidPlan, plan_mid
from slackwater.policy.facts import Facts, gather_facts
from slackwater.policy.rules import Violation, judge
from slackwater.tide import PoolPlan, Role, plan_tide
from slackwater.tide.heartbeat import is_watched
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

    def changes(self, *, except_in: Collection[Part] = ()) -> Iterator[Change]:
        parts: dict[Part, Sequence[PoolPlan | PoolObjectPlan | MidPlan | MemberPlan]] = {
            Part.TIDE: [*self.pools.values(), *self.pool_objects.values()],
            Part.MID: [self.mid] if self.mid else [],
            Part.MEMBERS: [self.member],
        }
        return (change for part in parts if part not in except_in for each in parts[part] for change in each.changes)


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

    def changes(self) -> Iterator[tuple[str, Change]]:
        """Every change that will be written, with the cluster that it concerns."""
        for name, cluster in self.clusters.items():
            yield from ((name, change) for change in cluster.changes(except_in=self.observed))
        for key, workload in () if Part.WORKLOADS in self.observed else self.workloads.items():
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

    def _refusals(self, parts: Collection[Part]) -> Iterator[str]:
        for name, cluster in self.clusters.items() if Part.TIDE in parts else ():
            yield from (f"{name}: pool {pool}: {plan.refusal}" for pool, plan in cluster.pools.items() if plan.refusal)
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
    plan_pools: Callable[..., dict[str, PoolPlan]] | None = None,
) -> Plan:
    """Tide, then Mid, then each member's summary and the splits, which count what the first two decided."""
    stack, states = declaration.stack, snapshot.clusters
    readable = [(each, state) for each in declaration.clusters if isinstance(state := states[each.name], ClusterState)]
    for cluster, state in readable:
        _refuse_shared_nodes(cluster, state)
    observed = declaration.observe_only
    plan_pools = plan_pools or partial(plan_tide, budgeted=Part.TIDE not in observed)
    pools = {cluster.name: plan_pools(cluster, state, stack=stack, now=now) for cluster, state in readable}
    mid = {cluster.name: plan_mid(cluster, state, stack=stack, now=now) for cluster, state in readable}
    written_pools = {name: {} if Part.TIDE in observed else planned for name, planned in pools.items()}
    written_mid = {name: None if Part.MID in observed else planned for name, planned in mid.items()}
    federation = plan_federation(
        declaration,
        snapshot,
        mid={name: planned.amounts() for name, planned in written_mid.items() if planned},
        lent={name: _lent(planned.values(), applied=Part.TIDE not in observed) for name, planned in pools.items()},
        now=now,
        rebalance=rebalance,
    )
    pool_objects = {
        cluster.name: {
            pool.name: plan_pool_object(pool, state, planned.nodes, stack=stack, now=now)
            for pool in cluster.pools
            if not (planned := pools[cluster.name][pool.name]).refusal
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
            warnings=tuple(_lending_warnings(states[name], written_pools.get(name, {}), stack=stack, now=now)),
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


def _fault(state: ClusterState | Unreachable | None) -> Unreachable | None:
    return state if isinstance(state, Unreachable) else None


def _lent(pools: Collection[PoolPlan], *, applied: bool) -> set[str]:
    roles: dict[str, Role | None] = {node: role for pool in pools for node, role in pool.nodes.items()}
    if not applied:
        roles |= {move.node: move.from_role for pool in pools for move in pool.moves}
    return {node for node, role in roles.items() if role is Role.OFFLINE}


def _lending_warnings(
    state: ClusterState | Unreachable, pools: dict[str, PoolPlan], *, stack: str, now: datetime
) -> Iterator[str]:
    if not (pools and isinstance(state, ClusterState)):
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
