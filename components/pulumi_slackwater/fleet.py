"""A whole stack."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pulumi

from pulumi_slackwater.federated_workload import FederatedWorkload
from pulumi_slackwater.kubernetes_objects import ClusterProvider
from pulumi_slackwater.member_cluster import MemberCluster
from pulumi_slackwater.mid_allocatable import MidAllocatable
from pulumi_slackwater.node_pool import NodePool
from pulumi_slackwater.observed import keep_observed
from pulumi_slackwater.run import Planned, announce, pin_clusters, plain_errors
from slackwater.declaration.model import Declaration, Part
from slackwater.garbage import collect_seldom
from slackwater.handoff import Handoff, offered
from slackwater.planning import Plan, plan
from slackwater.project import load_declaration
from slackwater.reading import read_live


class Fleet(pulumi.ComponentResource):
    """Reads `stacks/<stack>/` in `project`, plans once against the live clusters, and builds the other components.

    `stack` is Pulumi's current stack unless given.
    """

    pools: dict[str, NodePool]
    """By `cluster/pool`."""
    mid: dict[str, MidAllocatable]
    """By cluster."""
    members: dict[str, MemberCluster]
    workloads: dict[str, FederatedWorkload]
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
        collect_seldom()
        handoff = offered()
        declaration, planned = handoff or _plan_afresh(Path(project), stack or pulumi.get_stack())
        pin_clusters(declaration, planned)
        # `slackwater apply` reports the plan's errors itself, which lets Pulumi go on to its deletions.
        announce(planned, self, fail=handoff is None)
        self._child = pulumi.ResourceOptions(parent=self)
        self.pools, self.mid, self.members, self.workloads = {}, {}, {}, {}
        # Pools come first, since Pulumi starts on resources in this order and one of them may hold a reclaim.
        if Part.TIDE not in planned.observed:
            self._add_pools(declaration, planned)
        if Part.MID not in planned.observed:
            self._add_mid(declaration, planned)
        self._add_members(declaration, planned)
        if Part.WORKLOADS not in planned.observed:
            self._add_workloads(declaration, planned)
        for part in planned.observed:
            keep_observed(part, parent=self)
        self.register_outputs({})

    def _add_pools(self, declaration: Declaration, whole: Plan) -> None:
        lenders = [cluster for cluster in declaration.clusters if cluster.pools]
        for cluster in lenders:
            context = cluster.context
            neighbours = [each.context for each in lenders if each is not cluster]
            provider = ClusterProvider(cluster.name, context=context, parent=self)
            planned = Planned(whole, cluster.name, provider, neighbours)
            for pool in cluster.pools:
                name = f"{cluster.name}/{pool.name}"
                self.pools[name] = NodePool(name, context=context, manifest=pool, planned=planned, opts=self._child)

    def _add_mid(self, declaration: Declaration, whole: Plan) -> None:
        for cluster in declaration.clusters:
            if settings := cluster.colocation:
                planned = Planned(whole, cluster.name)
                self.mid[cluster.name] = MidAllocatable(
                    cluster.name, context=cluster.context, settings=settings, planned=planned, opts=self._child
                )

    def _add_members(self, declaration: Declaration, whole: Plan) -> None:
        host_context = None if Part.MEMBERS in whole.observed else declaration.host_context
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
        members = list(self.members.values())
        for each in declaration.workloads:
            # New pods would land on nodes that are about to be lent, only to be evicted or to hold them.
            written = whole.workloads[each.key].goal.pending
            lending = [self.pools[name] for member in written for name in _lending(member, whole) if name in self.pools]
            options = pulumi.ResourceOptions(parent=self, depends_on=lending)
            self.workloads[each.key] = FederatedWorkload(
                each.key, manifests=each, members=members, plan=whole, opts=options
            )


def _lending(cluster: str, whole: Plan) -> list[str]:
    pools = whole.clusters[cluster].pools if cluster in whole.clusters else {}
    return [f"{cluster}/{name}" for name, pool in pools.items() if pool.goal.drains]


def _plan_afresh(project: Path, stack: str) -> Handoff:
    with plain_errors():
        declaration = load_declaration(project, stack)
        return Handoff(declaration, plan(declaration, read_live(declaration), datetime.now(UTC)))
