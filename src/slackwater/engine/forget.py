"""Removes a member that will not return from a declaration and from an exported Pulumi state."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from slackwater.declaration.model import Declaration
from slackwater.declaration.workloads import DeclaredObject
from slackwater.engine.stored_applications import STORED_TYPES, decode_stored
from slackwater.errors import SlackwaterError
from slackwater.kube.object_kinds import short_key

Json = dict[str, Any]


@dataclass(frozen=True)
class Traces:
    """What an exported state holds of one member."""

    member: str
    contexts: frozenset[str]
    """Its kubeconfig context, or several if that has changed."""
    resources: frozenset[str]
    """The URNs of the resources that Pulumi cannot delete without reaching it."""
    replicas: dict[str, int]
    """Its replicas of each workload."""


def find_traces(state: Json, declaration: Declaration, member: str) -> Traces:
    resources = _resources(state)
    applications = [decode_stored(each["type"], each["outputs"]) for each in resources if each["type"] in STORED_TYPES]
    contexts = {goal.roster.members[member].context for goal in applications if member in goal.roster.members}
    contexts |= {cluster.context for cluster in declaration.clusters if cluster.name == member}
    named = (each for each in resources if _name(each).partition("/")[0] == member)
    contexts |= {context for each in named if (context := each.get("inputs", {}).get("context"))}
    for cluster in declaration.clusters:
        if cluster.name != member and cluster.context in contexts:
            raise SlackwaterError(f"the member {cluster.name} uses the context of {member}, {cluster.context!r}")
    # A member's status is stored on the host, which may be the same cluster.
    reached = {each["urn"] for each in resources if _context_of(each) in contexts}
    reached |= {each["urn"] for each in resources if each.get("provider", "").rpartition("::")[0] in reached}
    splits = {short_key(key): old.split for goal in applications for key, old in goal.objects.items() if old.split}
    replicas = {key: split.shares.get(member, 0) for key, split in sorted(splits.items())}
    return Traces(member, frozenset(contexts), frozenset(reached), replicas)


def erase(state: Json, traces: Traces) -> Json:
    """Return the state without anything that would make Pulumi or a provider contact the member."""
    kept = [_without(each, traces) for each in _resources(state) if each["urn"] not in traces.resources]
    return state | {"deployment": state["deployment"] | {"resources": kept}}


def without_member(declaration: Declaration, traces: Traces) -> Declaration:
    """Return the declaration without the member, and without the host if that is the same cluster."""
    clusters = tuple(cluster for cluster in declaration.clusters if cluster.name != traces.member)
    if not clusters:
        raise SlackwaterError(
            f"{traces.member} is the only member; drop the whole stack with `pulumi stack rm --force`"
        )
    return replace(
        declaration,
        clusters=clusters,
        host_context=None if declaration.host_context in traces.contexts else declaration.host_context,
        objects=tuple(_without_placement(each, traces.member) for each in declaration.objects),
    )


def _without_placement(declared: DeclaredObject, member: str) -> DeclaredObject:
    policy = declared.policy
    # An empty placement would allow every member, which only the policy's author may decide.
    if policy and (placement := {name: each for name, each in policy.placement.items() if name != member}):
        return replace(declared, policy=replace(policy, placement=placement))
    return declared


def _without(resource: Json, traces: Traces) -> Json:
    if urns := resource.get("dependencies"):
        resource = resource | {"dependencies": [urn for urn in urns if urn not in traces.resources]}
    for side in ("inputs", "outputs"):
        if pins := resource.get(side, {}).get("clusterIds"):
            kept = {name: pin for name, pin in pins.items() if pin.partition(" at ")[2] not in traces.contexts}
            resource = resource | {side: resource[side] | {"clusterIds": kept}}
    if resource["type"] in STORED_TYPES:
        return resource | {side: _without_address(resource[side], traces.member) for side in ("inputs", "outputs")}
    return resource


def _without_address(goal: Json, member: str) -> Json:
    """A member that has no address is never contacted, so the objects may go on naming it."""
    if "roster" in goal:
        members = {name: address for name, address in goal["roster"].get("members", {}).items() if name != member}
        departed = [name for name in goal.get("departed", ()) if name != member]
        return goal | {"roster": goal["roster"] | {"members": members}, "departed": departed}
    if "contexts" in goal:
        return goal | {"contexts": {name: context for name, context in goal["contexts"].items() if name != member}}
    return goal


def _resources(state: Json) -> list[Json]:
    return state["deployment"].get("resources") or []


def _name(resource: Json) -> str:
    return str(resource["urn"].split("::", 3)[3])


def _context_of(resource: Json) -> object:
    inputs = resource.get("inputs", {})
    is_ours = resource["type"].startswith(("slackwater:", "pulumi:providers:kubernetes"))
    return (inputs.get("context") or inputs.get("host")) if is_ours else None
