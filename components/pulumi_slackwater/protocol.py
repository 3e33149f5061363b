"""What the components and the provider agree on.

A resource's inputs are a goal from the plan; its state is the goal as it was really achieved.
"""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, TypeVar

import msgspec

GoalT = TypeVar("GoalT", bound=msgspec.Struct)


class ResourceType(StrEnum):
    NODE_ROLES = "slackwater:index:NodeRoles"
    POOL_STATUS = "slackwater:index:PoolStatus"
    MID_RESOURCES = "slackwater:index:MidResources"
    MEMBER_STATUS = "slackwater:index:MemberStatus"
    DEPLOYMENTS = "slackwater:index:Deployments"


# Pulumi does not display names that start with two underscores.
PENDING = "__pending"
"""Input: the goal's `pending`, which says what needs a write now. It is JSON, as Pulumi is slow to copy a tree."""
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
BOOKKEEPING = (PENDING, KEEP, FACTS, NEIGHBOURS, REPAIRS, FAILURE)


def encode_goal(goal: msgspec.Struct) -> dict[str, Any]:
    fields = msgspec.json.decode(msgspec.json.encode(goal), type=dict[str, Any])
    if pending := fields.pop("pending"):
        fields[PENDING] = msgspec.json.encode(pending).decode()
    return {key: value for key, value in fields.items() if value is not None}


def decode_goal(properties: Mapping[str, Any], goal: type[GoalT]) -> GoalT:
    pending = {"pending": msgspec.json.decode(properties[PENDING])} if PENDING in properties else {}
    return msgspec.convert({**properties, **pending}, goal)


def conceal(data: Any, secret: Callable[[Any], object]) -> Any:
    """Return `data` with each container's environment values passed through `secret`."""
    if isinstance(data, list):
        return [conceal(item, secret) for item in data]
    if not isinstance(data, dict):
        return data
    concealed = {key: conceal(value, secret) for key, value in data.items()}
    if isinstance(data.get("env"), list):
        concealed["env"] = [
            each | {"value": secret(each["value"])} if "value" in each else each for each in data["env"]
        ]
    return concealed
