"""The plan of a whole stack."""

from collections.abc import Collection, Iterator
from datetime import datetime
from functools import cached_property
from itertools import product

import msgspec
from msgspec.structs import replace

from slackwater.changes import Change
from slackwater.declaration.model import Cluster, Declaration, Part
from slackwater.federation.model.inventory import inventory_lease
from slackwater.federation.model.plan import InventoryPlan, MemberPlan, ObjectPlan, divided
from slackwater.kube.state import Unreachable
from slackwater.mid.plan import MidPlan
from slackwater.plan.capacity import Capacity
from slackwater.policy.facts import Facts
from slackwater.policy.rules import Violation
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.model.pool_object import PoolObjectPlan
from slackwater.value import Value


class ClusterPlan(Value):
    unreachable: Unreachable | None
    pools: dict[str, PoolPlan]
    pool_objects: dict[str, PoolObjectPlan]
    mid: MidPlan | None
    member: MemberPlan
    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    capacity: Capacity | None = None

    def written(self, observed: Collection[Part]) -> "ClusterPlan":
        """Return the plan without the `observed` parts, except for their reclaims and Mid withdrawals."""
        tide, mid = Part.TIDE not in observed, Part.MID not in observed
        return replace(
            self,
            pools={name: pool for name, pool in self.pools.items() if tide or pool.is_reclaim_only},
            pool_objects=self.pool_objects if tide else {},
            mid=self.mid if self.mid and (mid or self.mid.is_reclaim_only) else None,
            member=MemberPlan(resources=self.member.resources) if Part.MEMBERS in observed else self.member,
        )

    def changes(self) -> Iterator[Change]:
        parts = (*self.pools.values(), *self.pool_objects.values(), self.mid, self.member)
        return (change for part in parts if part for change in part.changes)


class Plan(Value, dict=True):
    stack: str
    now: datetime
    clusters: dict[str, ClusterPlan]
    objects: dict[str, ObjectPlan] = {}
    inventory: InventoryPlan = InventoryPlan()
    host_unreachable: Unreachable | None
    facts: dict[str, Facts] = {}
    """What the policy rules judge, by subject."""
    violations: tuple[Violation, ...] = ()
    observed: tuple[Part, ...] = ()
    """The parts that `observeOnly` names. They are reported but not written."""
    is_reclaim_only: bool = msgspec.field(name="isRetreat", default=False)
    """A reclaim-only plan may cover only some of the stack's clusters."""

    @cached_property
    def workloads(self) -> dict[str, ObjectPlan]:
        return divided(self.objects)

    @cached_property
    def whole_objects(self) -> dict[str, ObjectPlan]:
        return {key: planned for key, planned in self.objects.items() if planned.goal.split is None}

    @property
    def forbidden(self) -> bool:
        return any(violation.mandatory for violation in self.violations)

    @property
    def changed(self) -> bool:
        return any(self.changes())

    @cached_property
    def written(self) -> "Plan":
        """The plan without the parts that `observeOnly` names. Reclaims and Mid withdrawals always stay."""
        clusters = {name: cluster.written(self.observed) for name, cluster in self.clusters.items()}
        return replace(self.without_workloads() if Part.WORKLOADS in self.observed else self, clusters=clusters)

    def without_workloads(self) -> "Plan":
        return replace(self, objects={}, inventory=InventoryPlan())

    def changes(self) -> Iterator[tuple[str, Change]]:
        """Yield every change that will be written, with its cluster."""
        for name, cluster in self.written.clusters.items():
            yield from ((name, change) for change in cluster.changes())
        for key, planned in self.written.objects.items():
            for each in planned.shared_changes:
                yield from product(each.members, [replace(each.change, name=key.partition(" ")[2])])
        yield from (
            (change.name, replace(change, name=inventory_lease(self.stack)))
            for change in self.written.inventory.changes
        )

    def pools(self) -> dict[str, PoolPlan]:
        """Return every pool's plan, by `cluster/pool`."""
        return {f"{name}/{key}": pool for name, each in self.clusters.items() for key, pool in each.pools.items()}

    def long_waits(self) -> Iterator[str]:
        for name, cluster in self.clusters.items():
            yield from (f"{name}: pool {pool}: {each}" for pool, plan in cluster.pools.items() for each in plan.waiting)

    def unread(self, *, refused: bool) -> Iterator[str]:
        faults = [(f"cluster {name}", cluster.unreachable) for name, cluster in self.clusters.items()]
        for subject, fault in (*faults, ("the host", self.host_unreachable)):
            if fault and fault.refused == refused:
                yield f"{subject} is unreachable and is left as it is: {fault.cause}"


def written_declaration(declaration: Declaration, plan: Plan | None = None) -> Declaration:
    """Return the declaration without the parts that `observeOnly` names, unless `plan` reclaims or withdraws there."""
    observed, due = declaration.observe_only, plan.written.clusters if plan else {}

    def written(cluster: Cluster) -> Cluster:
        part = due.get(cluster.name)
        pools = (pool for pool in cluster.pools if Part.TIDE not in observed or (part and pool.name in part.pools))
        has_mid = Part.MID not in observed or (part and part.mid)
        return replace(cluster, pools=tuple(pools), colocation=cluster.colocation if has_mid else None)

    return replace(
        declaration,
        clusters=tuple(map(written, declaration.clusters)),
        objects=() if Part.WORKLOADS in observed else declaration.objects,
        host_context=None if Part.MEMBERS in observed else declaration.host_context,
    )
