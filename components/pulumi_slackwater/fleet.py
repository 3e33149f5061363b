"""A whole stack."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

import pulumi

from pulumi_slackwater.applications import needs_applications, register_applications
from pulumi_slackwater.federated_workload import FEDERATED_WORKLOAD, FederatedWorkload
from pulumi_slackwater.kubernetes_objects import ClusterProvider
from pulumi_slackwater.member_cluster import MemberCluster
from pulumi_slackwater.mid_allocatable import MID_ALLOCATABLE, MidAllocatable
from pulumi_slackwater.node_pool import NODE_POOL, NodePool
from pulumi_slackwater.resources import keep_observed
from pulumi_slackwater.run import Planned, announce, pin_clusters, plain_errors, plan_afresh
from pulumi_slackwater.state import aliases_of, applied_before, own_resources
from slackwater.declaration.model import Declaration, Part
from slackwater.declaration.project import load_declaration
from slackwater.engine.handoff import Handoff, offered, report_namesake
from slackwater.gc_tuning import reduce_gc
from slackwater.kube.object_kinds import kind_named
from slackwater.plan.model import Plan, written_declaration
from slackwater.plan.namesakes import describe_strays, find_strays
from slackwater.plan.reclaim_only import narrowed
from slackwater.writers.applied_commit import record_commit

_APPLICATIONS = "applications"


class Fleet(pulumi.ComponentResource):
    """Reads `stacks/<stack>/` in `project`, plans once against the live clusters, and builds the other components.

    `stack` is Pulumi's current stack unless given.
    """

    pools: dict[str, NodePool]
    """By `cluster/pool`."""
    mid: dict[str, MidAllocatable]
    """By cluster."""
    members: dict[str, MemberCluster]
    workloads: Mapping[str, FederatedWorkload]
    """By `namespace/name`."""

    def __init__(
        self,
        name: str,
        *,
        project: str | os.PathLike[str] = ".",
        stack: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("slackwater:index:Fleet", name, None, opts)
        reduce_gc()
        handoff = offered()
        declaration, planned = handoff or _plan_afresh(Path(project), stack or pulumi.get_stack())
        pin_clusters(declaration, planned)
        written = planned.written
        if not planned.is_reclaim_only:
            self._check_for_namesake(written)
        # `slackwater apply` reports the plan's errors itself, which lets Pulumi go on to its deletions.
        announce(planned, self, fail=handoff is None)
        if not (handoff or pulumi.runtime.is_dry_run() or planned.is_reclaim_only):
            for warning in record_commit(Path(project), declaration, planned):
                pulumi.warn(warning, self)
        self._child = pulumi.ResourceOptions(parent=self)
        self.pools, self.mid, self.members, self.workloads = {}, {}, {}, {}
        to_write = written_declaration(declaration, planned)
        # Pools come first, since Pulumi starts on resources in this order and one of them may hold a reclaim.
        self._add_pools(to_write, written, lenders=[each.context for each in declaration.clusters if each.pools])
        self._add_mid(to_write, written)
        self._add_members(to_write, planned)
        kept = tuple(Part) if planned.forbidden else planned.observed
        if not (Part.WORKLOADS in kept or planned.is_reclaim_only):
            self._add_workloads(to_write, planned)
        for part in kept:
            keep_observed(part, parent=self)
        self.register_outputs({})

    def _check_for_namesake(self, written: Plan) -> None:
        recorded = applied_before()
        if strays := list(find_strays(written, recorded)):
            message = describe_strays(strays, stack=written.stack)
            if not any(recorded) or any(each.is_written for each in strays):
                report_namesake()
                raise pulumi.RunError(message)
            pulumi.warn(message, self)

    def _add_pools(self, declaration: Declaration, written: Plan, *, lenders: Sequence[str]) -> None:
        for cluster in (cluster for cluster in declaration.clusters if cluster.pools):
            context, neighbours = cluster.context, [each for each in lenders if each != cluster.context]
            provider = ClusterProvider(cluster.name, context=context, parent=self)
            planned = Planned(written, cluster.name, provider, neighbours)
            for pool in cluster.pools:
                name = f"{cluster.name}/{pool.name}"
                options = pulumi.ResourceOptions(parent=self, aliases=aliases_of(NODE_POOL, name))
                self.pools[name] = NodePool(name, context=context, manifest=pool, planned=planned, opts=options)

    def _add_mid(self, declaration: Declaration, written: Plan) -> None:
        for cluster in declaration.clusters:
            name, settings = cluster.name, cluster.colocation
            if settings:
                options = pulumi.ResourceOptions(parent=self, aliases=aliases_of(MID_ALLOCATABLE, name))
                self.mid[name] = MidAllocatable(
                    name, context=cluster.context, settings=settings, planned=Planned(written, name), opts=options
                )

    def _add_members(self, declaration: Declaration, whole: Plan) -> None:
        host_context = declaration.host_context
        host = ClusterProvider("_host", context=host_context, parent=self) if host_context else None
        for cluster in declaration.clusters:
            self.members[cluster.name] = MemberCluster(
                cluster.name,
                context=cluster.context,
                host_context=host_context,
                labels=cluster.labels,
                resource_plugins=cluster.resource_plugins,
                planned=Planned(whole, cluster.name, host),
                opts=self._child,
            )

    def _add_workloads(self, declaration: Declaration, whole: Plan) -> None:
        own = own_resources(of_fleet=True)
        if not needs_applications(_APPLICATIONS, whole, own):
            return
        # New pods would land on nodes that are about to be lent, only to be evicted or to hold them.
        with_pods = (
            planned for planned in whole.objects.values() if kind_named(planned.goal.kind_name).template is not None
        )
        written = sorted({member for planned in with_pods for member in planned.written})
        lending = [self.pools[name] for member in written for name in _lending(member, whole) if name in self.pools]
        parent = pulumi.ComponentResource(FEDERATED_WORKLOAD, _APPLICATIONS, None, self._child)
        parent.register_outputs({})
        shared = register_applications(_APPLICATIONS, whole, own_resources=own, parent=parent, depends_on=lending)
        declared = {each.short_key: each for each in declaration.workloads}

        @cache
        def component(key: str) -> FederatedWorkload:
            members = list(self.members.values())
            return FederatedWorkload(
                key, manifests=declared[key], members=members, plan=whole, shared=shared, opts=self._child
            )

        self.workloads = _Components(declared, component)


class _Components(Mapping[str, FederatedWorkload]):
    """Registers a component only if the program asks for it, since each one makes Pulumi save its whole state."""

    def __init__(self, keys: Collection[str], component: Callable[[str], FederatedWorkload]) -> None:
        self._keys, self._component = keys, component

    def __getitem__(self, key: str) -> FederatedWorkload:
        return self._component(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def _lending(cluster: str, whole: Plan) -> list[str]:
    pools = whole.clusters[cluster].pools if cluster in whole.clusters else {}
    return [f"{cluster}/{name}" for name, pool in pools.items() if pool.goal.drains]


def _plan_afresh(project: Path, stack: str) -> Handoff:
    with plain_errors():
        declaration = load_declaration(project, stack)
        planned = plan_afresh(declaration)
    return Handoff(narrowed(declaration, planned.clusters) if planned.is_reclaim_only else declaration, planned)
