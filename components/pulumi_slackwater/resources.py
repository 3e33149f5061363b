"""A resource of our own provider.

Parts of a stack that a run does not write: they are only observed, or policy holds them back.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import pulumi

from pulumi_slackwater.protocol import CLUSTERS, FACTS, FAILURE, KEEP, REPAIRS, ResourceType, conceal, encode_goal
from pulumi_slackwater.run import fail_run_at_its_end, pins
from pulumi_slackwater.state import aliases_of, in_state, name_in_state, outputs_of
from slackwater.changes import Change
from slackwater.declaration.model import Part
from slackwater.policy.facts import Facts
from slackwater.report.messages import describe_change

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
    repairs: dict[str, list[str]] = {}
    for change in changes:
        repairs.setdefault(change.name, []).append(describe_change(change))
    inputs: dict[str, Any] = conceal(encode_goal(goal), pulumi.Output.secret)
    if repairs:
        inputs[REPAIRS] = {name: "; ".join(found) for name, found in repairs.items()}
    if facts:
        inputs[FACTS] = msgspec.json.encode(facts).decode()
    return inputs | ({"context": context} if context else {})


def keep(
    resource_type: ResourceType, name: str, *, parent: pulumi.Resource, depends_on: Iterable[pulumi.Resource] = ()
) -> list[Reconciled]:
    """Leave a resource as the state has it, if it does. One that the program does not mention would be deleted.

    Under `--target`, one that comes before what it depends on in the state makes the engine register that twice, and
    write a state that it cannot read. So `depends_on` must be as it was.
    """
    if not in_state(resource_type, name):
        return []
    return [Reconciled(resource_type, name, {KEEP: True}, parent=parent, depends_on=depends_on)]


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
