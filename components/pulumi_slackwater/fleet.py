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
from pulumi_slackwater.run import Planned, announce, plain_errors
from slackwater.declaration.model import Cluster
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
        handoff = offered()
        declaration, planned = handoff or _plan_afresh(Path(project), stack or pulumi.get_stack())
        # `slackwater apply` reports the plan's errors itself, which lets Pulumi go on to its deletions.
        announce(planned, self, fail=handoff is None)
        self._child = pulumi.ResourceOptions(parent=self)
        self.pools, self.mid = {}, {}
        lenders = [cluster.context for cluster in declaration.clusters if cluster.pools]
        # Pools come first, since Pulumi starts on resources in this order and one of them may hold a reclaim.
        for cluster in declaration.clusters:
            self._add_pools_and_mid(cluster, planned, [each for each in lenders if each != cluster.context])
        host_context = declaration.host_context
        host = ClusterProvider("_host", context=host_context, parent=self) if host_context else None
        self.members = {
            cluster.name: MemberCluster(
                cluster.name,
                context=cluster.context,
                host_context=host_context,
                labels=cluster.labels,
                resource_plugins=cluster.resource_plugins,
                planned=Planned(planned, cluster.name, host),
                opts=self._child,
            )
            for cluster in declaration.clusters
        }
        members = list(self.members.values())
        self.workloads = {
            each.key: FederatedWorkload(each.key, manifests=each, members=members, plan=planned, opts=self._child)
            for each in declaration.workloads
        }
        self.register_outputs({})

    def _add_pools_and_mid(self, cluster: Cluster, whole: Plan, neighbours: list[str]) -> None:
        context = cluster.context
        provider = ClusterProvider(cluster.name, context=context, parent=self) if cluster.pools else None
        planned = Planned(whole, cluster.name, provider, neighbours)
        for pool in cluster.pools:
            name = f"{cluster.name}/{pool.name}"
            self.pools[name] = NodePool(name, context=context, manifest=pool, planned=planned, opts=self._child)
        if cluster.colocation:
            self.mid[cluster.name] = MidAllocatable(
                cluster.name, context=context, settings=cluster.colocation, planned=planned, opts=self._child
            )


def _plan_afresh(project: Path, stack: str) -> Handoff:
    with plain_errors():
        declaration = load_declaration(project, stack)
        return Handoff(declaration, plan(declaration, read_live(declaration), datetime.now(UTC)))
