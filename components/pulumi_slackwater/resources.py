"""Registers the resources of Slackwater's provider, either to write them or to keep them unchanged."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import pulumi

from pulumi_slackwater.protocol import CLUSTERS, FACTS, FAILURE, KEEP, REPAIRS, ResourceType, encode_goal
from pulumi_slackwater.run import fail_run_at_its_end, pins
from pulumi_slackwater.state import aliases_of, in_state, name_in_state, outputs_of
from slackwater.changes import Change
from slackwater.declaration.model import Part
from slackwater.kube.manifests import conceal
from slackwater.policy.facts import Facts
from slackwater.report.messages import describe_change
from slackwater.text import grouped

_RESOURCES_OF = {
    Part.TIDE: ("NodePool", [ResourceType.NODE_ROLES, ResourceType.POOL_STATUS]),
    Part.MID: ("MidAllocatable", [ResourceType.MID_RESOURCES]),
    Part.WORKLOADS: ("FederatedWorkload", [ResourceType.APPLICATIONS, ResourceType.DEPLOYMENTS]),
    Part.MEMBERS: ("MemberCluster", [ResourceType.MEMBER_STATUS]),
}

registered: set[tuple[ResourceType, str]] = set()
"""The resources of the state that this run has registered so far."""


class Reconciled(pulumi.CustomResource):
    """Brings part of a cluster to a goal. Each of the goal's fields is also an output, as it was really achieved."""

    failure: pulumi.Output[str | None]

    def __init__(
        self,
        resource_type: ResourceType,
        name: str,
        inputs: Mapping[str, Any],
        *,
        parent: pulumi.Resource,
        depends_on: Iterable[pulumi.Resource] = (),
    ) -> None:
        if known_as := name_in_state(resource_type, name):
            registered.add((resource_type, known_as))
        else:
            # A new resource shows all its values, so a list of what differs would only repeat them.
            inputs = {key: value for key, value in inputs.items() if key != REPAIRS}
        options = pulumi.ResourceOptions(
            parent=parent, depends_on=list(depends_on), aliases=aliases_of(resource_type, name)
        )
        super().__init__(resource_type.value, name, {**inputs, CLUSTERS: dict(pins), FAILURE: None}, options)
        if KEEP not in inputs:
            fail_run_at_its_end(self.failure.apply(lambda failure: [failure] if failure else []), self)

    def achieved(self, field: str) -> pulumi.Output[Any]:
        output: pulumi.Output[Any] = getattr(self, field)
        return output


def goal_inputs(
    goal: msgspec.Struct, changes: Iterable[Change], *, context: str | None = None, facts: Facts | None = None
) -> dict[str, Any]:
    repairs = grouped((change.name, describe_change(change)) for change in changes)
    inputs: dict[str, Any] = conceal(encode_goal(goal), pulumi.Output.secret)
    if repairs:
        inputs[REPAIRS] = {name: "; ".join(found) for name, found in repairs.items()}
    if facts:
        inputs[FACTS] = msgspec.json.encode(facts).decode()
    return inputs | ({"context": context} if context else {})


def keep(
    resource_type: ResourceType, name: str, *, parent: pulumi.Resource, depends_on: Iterable[pulumi.Resource] = ()
) -> list[Reconciled]:
    """Keep a resource unchanged, if the state has it. Pulumi would delete one that is not registered."""
    if not in_state(resource_type, name):
        return []
    return [Reconciled(resource_type, name, {KEEP: True}, parent=parent, depends_on=depends_on)]


def keep_observed(part: Part, *, parent: pulumi.Resource) -> None:
    """Keep the part's other resources in the state, even those that have left git: deleting one is a write."""
    component, resource_types = _RESOURCES_OF[part]
    parents: dict[str, pulumi.ComponentResource] = {}
    for resource_type in resource_types:
        for name in (each for each in outputs_of(resource_type) if (resource_type, each) not in registered):
            # A pool or Mid keeps its own parent, as that is in the state. The others can share one, since a URN
            # holds the parent's type and not its name.
            key = name if part in (Part.TIDE, Part.MID) else "_observed"
            if key not in parents:
                options = pulumi.ResourceOptions(parent=parent)
                parents[key] = pulumi.ComponentResource(f"slackwater:index:{component}", key, None, options)
                parents[key].register_outputs({})
            keep(resource_type, name, parent=parents[key])
