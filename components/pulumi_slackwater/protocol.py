"""What the components and the provider agree on.

A resource's inputs are a goal from the plan; its state is the goal as it was really achieved.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from slackwater.engine.stored_applications import APPLICATIONS, OWN_RESOURCE, decode_stored
from slackwater.federation.model.plan import ApplicationsGoal
from slackwater.kube.manifests import HIDDEN, conceal

GoalT = TypeVar("GoalT", bound=msgspec.Struct)


class ResourceType(StrEnum):
    NODE_ROLES = "slackwater:index:NodeRoles"
    POOL_STATUS = "slackwater:index:PoolStatus"
    MID_RESOURCES = "slackwater:index:MidResources"
    MEMBER_STATUS = "slackwater:index:MemberStatus"
    DEPLOYMENTS = OWN_RESOURCE
    """Only earlier releases made these."""
    APPLICATIONS = APPLICATIONS


# Pulumi does not display names that start with two underscores.
PENDING = "__pending"
"""Input: the goal's `pending`, which says what needs a write now. It is JSON, as Pulumi is slow to copy a tree."""
CIRCUMSTANCES = "__circumstances"
"""Input: a `pending` that asks for no write, and so does not cause an update."""
INHERITED = "__inherited"
"""Input: what the resources of single Deployments hand over, as JSON."""
KEEP = "__keep"
"""Input: the cluster could not be read, so everything stays as it is in the state."""
FACTS = "facts"
"""Input: what the policy pack judges, as JSON. With the underscores, Pulumi would keep it from the pack too."""
NEIGHBOURS = "__neighbours"
"""Input: the contexts of the other clusters, where waiting pods also stop a drain."""
REPAIRS = "repairs"
"""Input: how each object differs from the goal, in words, for what a diff against the state cannot show."""
FAILURE = "failure"
"""State: why the last write failed."""
CLUSTERS = "clusterIds"
"""Input and state: which cluster each of the stack's names stands for."""
BOOKKEEPING = (PENDING, CIRCUMSTANCES, INHERITED, KEEP, FACTS, NEIGHBOURS, REPAIRS, FAILURE)
_SECRETS = "secretValues"


def encode_goal(goal: msgspec.Struct) -> dict[str, Any]:
    fields = msgspec.json.decode(msgspec.json.encode(goal), type=dict[str, Any])
    if pending := fields.pop("pending"):
        fields[PENDING] = msgspec.json.encode(pending).decode()
    return {key: value for key, value in fields.items() if value is not None}


def decode_goal(properties: Mapping[str, Any], goal: type[GoalT]) -> GoalT:
    pending = {"pending": msgspec.json.decode(properties[PENDING])} if PENDING in properties else {}
    return msgspec.convert({**properties, **pending}, goal)


def encode_applications(goal: ApplicationsGoal, secret: Callable[[Any], object]) -> dict[str, Any]:
    """Write each object as JSON, since Pulumi is slow to copy a tree, and all their secret values as one secret."""
    is_due = goal.pending and goal.pending.is_due
    # The inventories go with the last object, and the count of the roster's changes starts again.
    roster = goal.roster if goal.objects or is_due else replace(goal.roster, serial=0)
    fields = encode_goal(replace(goal, roster=roster, objects={}, inherited=None))
    if PENDING in fields and not is_due:
        fields[CIRCUMSTANCES] = fields.pop(PENDING)
    if goal.inherited:
        fields[INHERITED] = msgspec.json.encode(goal.inherited).decode()
    secrets: dict[str, list[Any]] = defaultdict(list)

    def hide(key: str, value: Any) -> str:
        secrets[key].append(value)
        return HIDDEN

    for key, entry in msgspec.to_builtins(goal.objects, order="deterministic").items():
        fields["objects"][key] = msgspec.json.encode(conceal(entry, partial(hide, key))).decode()
    if secrets:
        fields[_SECRETS] = secret(msgspec.json.encode(secrets, order="deterministic").decode())
    return fields


def decode_applications(properties: Mapping[str, Any]) -> ApplicationsGoal:
    if "roster" not in properties:
        return decode_stored(APPLICATIONS, properties)
    secrets = msgspec.json.decode(properties.get(_SECRETS, "{}"))

    def decode(key: str, text: str) -> Any:
        entry = msgspec.json.decode(text)
        values = iter(secrets.get(key, ()))
        return conceal(entry, lambda value: next(values) if value == HIDDEN else value) if key in secrets else entry

    fields = {"objects": {key: decode(key, text) for key, text in properties["objects"].items()}}
    if CIRCUMSTANCES in properties:
        fields[PENDING] = properties[CIRCUMSTANCES]
    if INHERITED in properties:
        fields["inherited"] = msgspec.json.decode(properties[INHERITED])
    return decode_goal({**properties, **fields}, ApplicationsGoal)
