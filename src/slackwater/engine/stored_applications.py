"""Reads the applications in Pulumi's state, in today's form and in those of earlier releases.

Those kept Deployments apart from other objects, and gave a resource of its own to each one in a small stack.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from slackwater.engine.identity import Pin
from slackwater.federation.model.plan import Address, ApplicationsGoal, ObjectGoal, Roster, Split
from slackwater.kube.object_kinds import object_key
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.value import Value

APPLICATIONS, OWN_RESOURCE = "slackwater:index:Applications", "slackwater:index:Deployments"
STORED_TYPES = (APPLICATIONS, OWN_RESOURCE)
RELEASED = "released"
"""Says of a Deployment's own resource that `Applications` has taken over, so that deleting it deletes nothing."""


class _OldWorkload(Value):
    namespace: str
    name: str
    replicas: dict[str, int] = {}
    split: Split = Split()
    contexts: dict[str, str] = {}

    @property
    def key(self) -> str:
        return object_key(DEPLOYMENTS.name, self.namespace, self.name)

    def goal(self) -> ObjectGoal:
        # A failed update may have created it in any member that it tried.
        return ObjectGoal(
            api_version=DEPLOYMENTS.api_version,
            kind=DEPLOYMENTS.name,
            namespace=self.namespace,
            name=self.name,
            members=tuple(sorted({*self.replicas, *self.contexts})),
            split=self.split,
        )


def decode_stored(resource_type: str, outputs: Mapping[str, Any]) -> ApplicationsGoal:
    """Secret values are not put back, so the result says only what is where."""
    if outputs.get(RELEASED):
        return ApplicationsGoal(stack="")
    if resource_type == OWN_RESOURCE:
        objects = {}
        workloads = [msgspec.convert(outputs, _OldWorkload, strict=False)]
    else:
        objects = {key: msgspec.json.decode(text, type=ObjectGoal) for key, text in outputs["objects"].items()}
        workloads = [msgspec.json.decode(text, type=_OldWorkload) for text in outputs.get("workloads", {}).values()]
    if "roster" in outputs:
        return msgspec.convert({**outputs, "objects": objects}, ApplicationsGoal, strict=False)
    ids = {name: Pin.parse(pin).cluster_id for name, pin in outputs.get("clusterIds", {}).items()}
    members = {
        name: Address(context=context, cluster_id=ids.get(name, "")) for name, context in outputs["contexts"].items()
    }
    objects |= {workload.key: workload.goal() for workload in workloads}
    return ApplicationsGoal(stack=outputs["stack"], roster=Roster(members=members), objects=objects)
