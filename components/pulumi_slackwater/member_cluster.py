"""A member of the federation."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import pulumi
import pulumi_kubernetes

from pulumi_slackwater.cnr_plugin import CnrPlugin
from pulumi_slackwater.kubernetes_objects import ClusterObjects, ClusterProvider
from pulumi_slackwater.protocol import ResourceType
from pulumi_slackwater.resources import Reconciled, goal_inputs, keep
from pulumi_slackwater.run import Planned, plan_alone
from slackwater.declaration.model import Cluster
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS


class MemberCluster(pulumi.ComponentResource):
    """Sums a member's resources and, where there is a host, updates its FederatedCluster.

    `member` is the FederatedCluster's name, by default `name`. `Fleet` passes `planned`; without it the component
    reads the clusters and plans for itself.
    """

    declared: Cluster
    host_context: str | None
    plugins: dict[str, CnrPlugin]
    ready: pulumi.Output[bool]
    resources: pulumi.Output[dict[str, Any] | None]
    """As in `FederatedCluster.status.resources`; `None` while the member is unreachable."""

    def __init__(
        self,
        name: str,
        *,
        context: str,
        member: str | None = None,
        host_context: str | None = None,
        labels: Mapping[str, str] | None = None,
        resource_plugins: Sequence[str] = (),
        planned: Planned | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("slackwater:index:MemberCluster", name, None, opts)
        self._provider_name = f"{name}/provider"
        self.host_context = host_context
        self.declared = Cluster(
            name=member or name, context=context, labels=dict(labels or {}), resource_plugins=tuple(resource_plugins)
        )
        planned = planned or Planned(plan_alone(self, [self.declared], host_context=host_context), self.declared.name)
        child = pulumi.ResourceOptions(parent=self)
        self.plugins = {
            plugin: CnrPlugin(f"{name}/{plugin}", context=context, plugin=plugin, planned=planned, opts=child)
            for plugin in resource_plugins
        }
        if host_context:
            provider = planned.provider or ClusterProvider(name, context=host_context, parent=self)
            self._update_federated_cluster(name, planned, ClusterObjects(self, provider))
        self.ready = pulumi.Output.from_input(planned.part.member.resources is not None)
        self.resources = pulumi.Output.from_input(msgspec.to_builtins(planned.part.member.resources))
        self.register_outputs({})

    @cached_property
    def provider(self) -> pulumi_kubernetes.Provider:
        """For a program's own resources on this member.

        It is registered on first use, so a stack that has no use for it runs no plugin for it.
        """
        return ClusterProvider(self._provider_name, context=self.declared.context, parent=self)

    def _update_federated_cluster(self, name: str, planned: Planned, objects: ClusterObjects) -> None:
        plan = planned.part.member
        if plan.patch and plan.goal:
            metadata = {"name": planned.cluster, **msgspec.structs.asdict(plan.patch)}
            patch = objects.patch(name, FEDERATED_CLUSTERS, metadata)
            inputs = goal_inputs(plan.goal, plan.changes)
            Reconciled(ResourceType.MEMBER_STATUS, name, inputs, parent=self, depends_on=[patch])
        elif planned.plan.host_unreachable:
            kept = objects.keep(name, FEDERATED_CLUSTERS, patch=True)
            keep(ResourceType.MEMBER_STATUS, name, parent=self, depends_on=kept)
