"""Parts of a stack that a run does not write: they are only observed, or policy holds them back."""

import pulumi

from pulumi_slackwater.protocol import ResourceType
from pulumi_slackwater.reconciled import keep, registered
from pulumi_slackwater.state import outputs_of
from slackwater.declaration.model import Part

_WRITERS = {
    Part.TIDE: ("NodePool", [ResourceType.NODE_ROLES, ResourceType.POOL_STATUS]),
    Part.MID: ("MidAllocatable", [ResourceType.MID_RESOURCES]),
    Part.WORKLOADS: ("FederatedWorkload", [ResourceType.DEPLOYMENTS]),
    Part.MEMBERS: ("MemberCluster", [ResourceType.MEMBER_STATUS]),
}


def keep_observed(part: Part, *, parent: pulumi.Resource) -> None:
    """Keep whatever else the state has of the part, even what has left git: deleting it would be a write."""
    component, resource_types = _WRITERS[part]
    # A resource's URN holds its parent's type and not its name, so one parent serves them all.
    holder = pulumi.ComponentResource(
        f"slackwater:index:{component}", "_observed", None, pulumi.ResourceOptions(parent=parent)
    )
    for resource_type in resource_types:
        for name in outputs_of(resource_type):
            if (resource_type, name) not in registered:
                keep(resource_type, name, parent=holder)
    holder.register_outputs({})
