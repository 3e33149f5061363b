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
    holders: dict[str, pulumi.ComponentResource] = {}
    for resource_type in resource_types:
        for name in (each for each in outputs_of(resource_type) if (resource_type, each) not in registered):
            # A pool or Mid keeps its own parent, which a retreat needs. Otherwise one serves all, since a URN
            # holds its parent's type and not its name.
            holder = name if part in (Part.TIDE, Part.MID) else "_observed"
            if holder not in holders:
                options = pulumi.ResourceOptions(parent=parent)
                holders[holder] = pulumi.ComponentResource(f"slackwater:index:{component}", holder, None, options)
                holders[holder].register_outputs({})
            keep(resource_type, name, parent=holders[holder])
