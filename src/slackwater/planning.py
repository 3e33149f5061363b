"""Joins the three planners into one plan. No I/O, no clock and no Pulumi."""

from collections.abc import Collection, Iterator
from datetime import datetime

import msgspec

from slackwater.changes import Change
from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.federation import MemberPlan, WorkloadPlan, plan_federation
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState, Snapshot, Unreachable
from slackwater.mid import MidPlan, plan_mid
from slackwater.policy.facts import Facts, gather_facts
from slackwater.policy.rules import Violation, judge
from slackwater.tide import PoolPlan, Role, plan_tide
from slackwater.tide.pool_object import PoolObjectPlan, plan_pool_object


class ClusterPlan(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    unreachable: Unreachable | None
    pools: dict[str, PoolPlan]
    pool_objects: dict[str, PoolObjectPlan]
    mid: MidPlan | None
    member: MemberPlan

    def changes(self) -> Iterator[Change]:
        for part in (*self.pools.values(), *self.pool_objects.values(), self.mid, self.member):
            yield from part.changes if part else ()


class Plan(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    stack: str
    now: datetime
    clusters: dict[str, ClusterPlan]
    workloads: dict[str, WorkloadPlan]
    host_unreachable: Unreachable | None
    facts: dict[str, Facts] = {}
    """What the policy rules judge, by subject."""
    violations: tuple[Violation, ...] = ()

    @property
    def forbidden(self) -> bool:
        return any(violation.mandatory for violation in self.violations)

    @property
    def changed(self) -> bool:
        return any(self.changes())

    def changes(self) -> Iterator[tuple[str, Change]]:
        """Every change, with the cluster that it concerns."""
        for name, cluster in self.clusters.items():
            yield from ((name, change) for change in cluster.changes())
        for key, workload in self.workloads.items():
            yield from ((change.name, msgspec.structs.replace(change, name=key)) for change in workload.changes)

    def warnings(self) -> Iterator[str]:
        yield from self.unread(refused=False)
        for name, cluster in self.clusters.items():
            for part in (*cluster.pools.values(), cluster.mid, cluster.member):
                yield from (f"{name}: {warning}" for warning in (part.warnings if part else ()))
        for key, workload in self.workloads.items():
            yield from (f"{key}: {warning}" for warning in workload.warnings)

    def errors(self) -> Iterator[str]:
        """What makes the run fail, though only after the rest of the plan has gone ahead."""
        yield from self.unread(refused=True)
        for name, cluster in self.clusters.items():
            yield from (f"{name}: pool {pool}: {plan.refusal}" for pool, plan in cluster.pools.items() if plan.refusal)
        for key, workload in self.workloads.items():
            yield from (f"{key}: {error}" for error in workload.errors)

    def unread(self, *, refused: bool) -> Iterator[str]:
        faults = [(f"cluster {name}", cluster.unreachable) for name, cluster in self.clusters.items()]
        for subject, fault in (*faults, ("the host", self.host_unreachable)):
            if fault and fault.refused == refused:
                yield f"{subject} is unreachable and is left as it is: {fault.cause}"


def plan(declaration: Declaration, snapshot: Snapshot, now: datetime, *, rebalance: bool = False) -> Plan:
    """Tide, then Mid, then each member's summary and the splits, which count what the first two decided."""
    stack, states = declaration.stack, snapshot.clusters
    readable = [(each, state) for each in declaration.clusters if isinstance(state := states[each.name], ClusterState)]
    for cluster, state in readable:
        _refuse_shared_nodes(cluster, state)
    pools = {cluster.name: plan_tide(cluster, state, stack=stack, now=now) for cluster, state in readable}
    mid = {cluster.name: plan_mid(cluster, state, stack=stack, now=now) for cluster, state in readable}
    federation = plan_federation(
        declaration,
        snapshot,
        mid={name: planned.amounts() for name, planned in mid.items() if planned},
        lent={name: _lent(planned.values()) for name, planned in pools.items()},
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
        )
        for name in (cluster.name for cluster in declaration.clusters)
    }
    facts = gather_facts(readable, pools=pools, mid=mid, workloads=federation.workloads, limits=declaration.limits)
    return Plan(
        stack=stack,
        now=now,
        clusters=clusters,
        workloads=federation.workloads,
        host_unreachable=_fault(snapshot.host),
        facts=facts,
        violations=judge(facts.values(), declaration.limits, now),
    )


def _fault(state: ClusterState | Unreachable | None) -> Unreachable | None:
    return state if isinstance(state, Unreachable) else None


def _lent(pools: Collection[PoolPlan]) -> set[str]:
    return {node for pool in pools for node, role in pool.nodes.items() if role is Role.OFFLINE}


def _refuse_shared_nodes(cluster: Cluster, state: ClusterState) -> None:
    for node in state.nodes:
        pools = [pool.name for pool in cluster.pools if has_labels(node.metadata.labels, pool.node_selector)]
        if len(pools) > 1:
            raise SlackwaterError(
                f"cluster {cluster.name}: the pools {' and '.join(pools)} select the same node, {node.name}; "
                "narrow a nodeSelector or relabel the node"
            )
