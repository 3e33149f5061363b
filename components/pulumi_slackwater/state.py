"""What Pulumi's state held when the run began."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import pulumi

from pulumi_slackwater.protocol import ResourceType
from slackwater.engine.stored_applications import decode_stored
from slackwater.kube.object_kinds import ASSUMED_KIND
from slackwater.plan.namesakes import Recorded

_MARKER = "slackwater"
_IN_FLEET = "__inFleet"

former_names: dict[str, str] = {}
"""The name in the state of each cluster that has a new key in fleet.yaml."""
_MEMBER_TYPES = ("Applications", "Deployments", "MemberStatus", "FederatedClusterPatch")
"""These are named after the member or the workload, so a new cluster key gives them no alias."""


def name_in_state(resource_type: str, name: str) -> str | None:
    """Return the name under which the state has the resource: its own, or that under its cluster's former key."""
    cluster, slash, rest = name.partition("/")
    is_renamed = cluster in former_names and not resource_type.endswith(_MEMBER_TYPES)
    names = [name, former_names[cluster] + slash + rest] if is_renamed else [name]
    return next((each for each in names if each in outputs_of(resource_type)), None)


def in_state(resource_type: str, name: str) -> bool:
    return name_in_state(resource_type, name) is not None


def aliases_of(resource_type: str, name: str) -> list[pulumi.Alias]:
    """Return aliases for a renamed cluster. Without them, Pulumi would delete its resources and release its nodes."""
    former = name_in_state(resource_type, name)
    return [pulumi.Alias(name=former)] if former not in (None, name) else []


def outputs_of(resource_type: str) -> Mapping[str, dict[str, Any]]:
    """Return the outputs of each resource of this type, in order of name."""
    return _recorded().get(resource_type, {})


def own_resources(*, of_fleet: bool) -> dict[str, dict[str, Any]]:
    """Return the resources that earlier releases gave to single Deployments, of a `Fleet` or of other components."""
    found = outputs_of(ResourceType.DEPLOYMENTS).items()
    return {name: outputs for name, outputs in found if outputs[_IN_FLEET] == of_fleet}


def known_objects(name: str) -> set[str]:
    """Return the keys that the `Applications` resource of this name holds."""
    outputs = outputs_of(ResourceType.APPLICATIONS).get(name, {})
    return {*outputs.get("objects", ()), *(f"{ASSUMED_KIND} {key}" for key in outputs.get("workloads", ()))}


def applied_before() -> Recorded:
    own = (
        decode_stored(ResourceType.DEPLOYMENTS, outputs) for outputs in outputs_of(ResourceType.DEPLOYMENTS).values()
    )
    shared = map(known_objects, outputs_of(ResourceType.APPLICATIONS))
    return Recorded(
        pools={each["pool"]["name"] for each in outputs_of(ResourceType.NODE_ROLES).values()},
        has_mid=bool(outputs_of(ResourceType.MID_RESOURCES)),
        objects={key for keys in (*shared, *(goal.objects for goal in own)) for key in keys},
    )


@cache
def _recorded() -> dict[str, dict[str, dict[str, Any]]]:
    """Read each resource's outputs, by type and name. Callbacks run during the wait, so call it before setting any."""
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    # The engine crashes when asked for the resources of a stack that was never updated. Only an output identifies such
    # a stack in a preview. An update has saved its first resource by now.
    pulumi.export(_MARKER, True)
    if pulumi.runtime.is_dry_run():
        outputs = pulumi.runtime.invoke("pulumi:pulumi:readStackOutputs", {"name": stack}).value
        if _MARKER not in outputs.get("outputs", {}):
            return {}
    found = pulumi.runtime.invoke("pulumi:pulumi:readStackResourceOutputs", {"stackName": stack}).value
    outputs = {
        (each["type"], urn.split("::", 3)[3]): {**each.get("outputs", {}), _IN_FLEET: ":Fleet$" in urn}
        for urn, each in found["outputs"].items()
    }
    by_type: dict[str, dict[str, dict[str, Any]]] = {}
    for resource_type, name in sorted(outputs):
        by_type.setdefault(resource_type, {})[name] = outputs[resource_type, name]
    return by_type
