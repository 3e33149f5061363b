"""A resource plugin of one member."""

import pulumi

from pulumi_slackwater.run import Planned, plan_alone
from slackwater.declaration.model import Cluster
from slackwater.federation.plugins import KATALYST


class CnrPlugin(pulumi.ComponentResource):
    """Collects resources that a member's nodes have but do not advertise, by default from Katalyst's CNRs.

    It writes nothing itself: `MemberCluster` has one for each of its plugins, and publishes their figures.
    """

    plugin: str
    allocatable: pulumi.Output[dict[str, str]]
    """The plugin's totals as Kubernetes quantities. Empty while it is switched off or the member is unreachable."""

    def __init__(
        self,
        name: str,
        *,
        context: str,
        plugin: str = KATALYST,
        planned: Planned | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("slackwater:index:CnrPlugin", name, None, opts)
        cluster = Cluster(name=context, context=context, resource_plugins=(plugin,))
        planned = planned or Planned(plan_alone(self, [cluster]), context)
        self.plugin = plugin
        self.allocatable = pulumi.Output.from_input(planned.part.member.plugins.get(plugin, {}))
        self.register_outputs({})
