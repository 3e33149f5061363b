"""The plan of a whole stack."""

from collections.abc import Collection, Iterator
from datetime import datetime

import msgspec

from slackwater.changes import Change
from slackwater.declaration.model import Part
from slackwater.federation.model.plan import MemberPlan, WorkloadPlan
from slackwater.kube.state import Unreachable
from slackwater.mid.plan import MidPlan
from slackwater.policy.facts import Facts
from slackwater.policy.rules import Violation
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.model.pool_object import PoolObjectPlan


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
            pools={name: pool for name, pool in self.pools.items() if tide or pool.is_reclaim_only},
            pool_objects=self.pool_objects if tide else {},
            mid=self.mid if self.mid and (mid or self.mid.is_reclaim_only) else None,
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
    is_reclaim_only: bool = msgspec.field(name="isRetreat", default=False)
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
