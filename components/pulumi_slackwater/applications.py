"""The one resource that applies a stack's objects.

Pulumi saves its whole state after each resource, so a resource for each object would take quadratic time. Nor could it
delete a ConfigMap in the same run as its last user, and after it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import pulumi
from msgspec.structs import replace

from pulumi_slackwater.protocol import FACTS, REPAIRS, ResourceType, encode_applications
from pulumi_slackwater.resources import Reconciled
from pulumi_slackwater.state import in_state, known_objects
from slackwater.engine.stored_applications import RELEASED, decode_stored
from slackwater.federation.goal import applications_goal
from slackwater.federation.model.plan import ApplicationsGoal, Roster
from slackwater.kube.object_kinds import short_key
from slackwater.plan.model import Plan
from slackwater.policy.facts import WorkloadFacts
from slackwater.report.messages import shared_change_lines


def register_applications(
    name: str,
    plan: Plan,
    *,
    only: str = "",
    own_resources: Mapping[str, Mapping[str, Any]],
    parent: pulumi.Resource,
    depends_on: Iterable[pulumi.Resource] = (),
) -> Reconciled:
    """`own_resources` are the outputs, by name, of the resources that earlier releases gave to single Deployments."""
    unreleased = {old: outputs for old, outputs in own_resources.items() if not outputs.get(RELEASED)}
    inherited = _merged([decode_stored(ResourceType.DEPLOYMENTS, outputs) for outputs in unreleased.values()])
    known = {*known_objects(name), *(inherited.objects if inherited else ())}
    goal = applications_goal(plan.objects, plan.inventory, stack=plan.stack, only=only, known=known)
    inputs = encode_applications(replace(goal, inherited=inherited), pulumi.Output.secret)
    changing = ((short_key(key), planned) for key, planned in plan.objects.items() if planned.shared_changes)
    if repairs := {key: "; ".join(shared_change_lines(planned)) for key, planned in changing}:
        inputs[REPAIRS] = repairs
    if facts := [each for each in plan.facts.values() if isinstance(each, WorkloadFacts) and each.rolls_out]:
        inputs[FACTS] = msgspec.json.encode(facts).decode()
    applications = Reconciled(ResourceType.APPLICATIONS, name, inputs, parent=parent, depends_on=depends_on)
    # Pulumi deletes what is not registered. That is harmless only once the state says that it was handed over.
    for old in unreleased:
        Reconciled(ResourceType.DEPLOYMENTS, old, {RELEASED: True}, parent=parent, depends_on=[applications])
    return applications


def needs_applications(name: str, plan: Plan, own_resources: Mapping[str, object]) -> bool:
    is_declared = any(not planned.removed for planned in plan.objects.values())
    return bool(is_declared or own_resources or in_state(ResourceType.APPLICATIONS, name))


def _merged(goals: list[ApplicationsGoal]) -> ApplicationsGoal | None:
    if not goals:
        return None
    members = {name: address for goal in goals for name, address in goal.roster.members.items()}
    objects = {key: old for goal in goals for key, old in goal.objects.items()}
    return replace(goals[0], roster=Roster(members=members), objects=objects)
