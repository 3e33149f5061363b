"""What Pulumi's state held when the run began."""

from functools import cache
from typing import Any

import pulumi

from pulumi_slackwater.protocol import ResourceType
from slackwater.plan.namesakes import Recorded

_MARKER = "slackwater"

former_names: dict[str, str] = {}
"""For each cluster that has a new key in fleet.yaml, the one that the state knows."""
_MEMBER_TYPES = ("Deployments", "MemberStatus", "FederatedClusterPatch")
"""These go by the member's name, or by none, so a new key gives them no former name."""


def name_in_state(resource_type: str, name: str) -> str | None:
    """The resource's own name, or the one that it had under its cluster's former key."""
    cluster, slash, rest = name.partition("/")
    is_renamed = cluster in former_names and not resource_type.endswith(_MEMBER_TYPES)
    names = [name, former_names[cluster] + slash + rest] if is_renamed else [name]
    return next((each for each in names if (resource_type, each) in recorded()), None)


def in_state(resource_type: str, name: str) -> bool:
    return name_in_state(resource_type, name) is not None


def aliases_of(resource_type: str, name: str) -> list[pulumi.Alias]:
    """Without these, a new key for a cluster would delete its resources, and so release its nodes."""
    former = name_in_state(resource_type, name)
    return [pulumi.Alias(name=former)] if former not in (None, name) else []


def renamed_clusters() -> list[str]:
    """Those whose roles or Mid the state still has under a former key."""
    known = {
        name.partition("/")[0]
        for kind in (ResourceType.NODE_ROLES, ResourceType.MID_RESOURCES)
        for name in outputs_of(kind)
    }
    return [name for name, former in former_names.items() if former in known]


def outputs_of(resource_type: str) -> dict[str, dict[str, Any]]:
    """By name."""
    return {name: outputs for (found, name), outputs in sorted(recorded().items()) if found == resource_type}


def applied_before() -> Recorded:
    workloads = outputs_of(ResourceType.DEPLOYMENTS).values()
    return Recorded(
        pools={each["pool"]["name"] for each in outputs_of(ResourceType.NODE_ROLES).values()},
        has_mid=bool(outputs_of(ResourceType.MID_RESOURCES)),
        workloads={f"{each['namespace']}/{each['name']}" for each in workloads},
    )


@cache
def recorded() -> dict[tuple[str, str], dict[str, Any]]:
    """Each resource's outputs, by type and name. Callbacks run while it waits, so it is read before any is set."""
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    # The engine crashes when asked for the resources of a stack that was never updated, and only an output tells
    # such a stack from another. An update has saved its first resource by now.
    pulumi.export(_MARKER, True)
    if pulumi.runtime.is_dry_run():
        outputs = pulumi.runtime.invoke("pulumi:pulumi:readStackOutputs", {"name": stack}).value
        if _MARKER not in outputs.get("outputs", {}):
            return {}
    found = pulumi.runtime.invoke("pulumi:pulumi:readStackResourceOutputs", {"stackName": stack}).value
    return {(each["type"], urn.split("::", 3)[3]): each.get("outputs", {}) for urn, each in found["outputs"].items()}
