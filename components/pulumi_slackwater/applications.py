"""The one resource that applies a stack's objects, and the Deployments that have no resource of their own.

Pulumi saves its whole state after each resource, so a resource for each object would take quadratic time. Nor could it
delete a ConfigMap in the same run as its last user, and after it.
"""

from collections.abc import Collection, Iterable

import msgspec
import pulumi
from msgspec.structs import replace

from pulumi_slackwater.protocol import FACTS, REPAIRS, ResourceType, encode_applications
from pulumi_slackwater.resources import Reconciled
from pulumi_slackwater.state import applications_in_state, in_state
from slackwater.declaration.model import Declaration
from slackwater.federation.model.plan import ApplicationsGoal, Writes
from slackwater.plan.model import Plan
from slackwater.policy.facts import WorkloadFacts
from slackwater.report.messages import change_lines, shared_change_lines

_NAME = "applications"
_MOST_RESOURCES = 50
"""Up to so many Deployments, the time that their own resources take is hardly more than linear."""


def with_own_resource(declaration: Declaration) -> set[str]:
    """Return the Deployments that get a resource each. One that is in the state stays where it is."""
    is_small = not declaration.objects and len(declaration.workloads) <= _MOST_RESOURCES
    shared = applications_in_state("workloads")
    keys = (each.key for each in declaration.workloads)
    return {key for key in keys if in_state(ResourceType.DEPLOYMENTS, key) or (is_small and key not in shared)}


def register_applications(
    declaration: Declaration,
    plan: Plan,
    *,
    own: Collection[str],
    parent: pulumi.Resource,
    depends_on: Iterable[pulumi.Resource],
) -> Reconciled | None:
    """Register nothing for a stack that has never needed the resource."""
    objects = {key: each for key, each in plan.objects.items() if each.goal}
    workloads = {each.key: plan.workloads[each.key] for each in declaration.workloads if each.key not in own}
    if not (objects or workloads or plan.inventory.pending or in_state(ResourceType.APPLICATIONS, _NAME)):
        return None
    leaving = (plan.workloads[key].goal for key in sorted(own))
    writes = Writes(
        objects={key: each.written for key, each in objects.items() if each.shared_changes},
        workloads={key: each.goal.pending for key, each in workloads.items() if each.goal.pending},
        inventories=plan.inventory.pending,
    )
    # These two say how to write, and are no reason to.
    pending = replace(
        writes,
        unreachable=tuple(name for name, each in plan.clusters.items() if each.member.resources is None),
        draining=tuple(
            (member, goal.namespace)
            for goal in leaving
            for member, step in goal.pending.items()
            if step.deployment and member not in goal.replicas
        ),
    )
    goal = ApplicationsGoal(
        stack=plan.stack,
        contexts={cluster.name: cluster.context for cluster in declaration.clusters},
        objects={key: each.goal for key, each in objects.items() if each.goal},
        workloads={key: replace(each.goal, pending={}) for key, each in workloads.items()},
        outages=plan.inventory.outages,
        pending=pending,
    )
    inputs = encode_applications(goal, pulumi.Output.secret, is_due=writes != Writes())
    repairs = {key: "; ".join(shared_change_lines(each)) for key, each in objects.items() if each.shared_changes}
    repairs |= {key: "; ".join(change_lines(each.changes)) for key, each in workloads.items() if each.changes}
    facts = [each for each in plan.facts.values() if isinstance(each, WorkloadFacts) and each.rolls_out]
    inputs |= ({REPAIRS: repairs} if repairs else {}) | ({FACTS: msgspec.json.encode(facts).decode()} if facts else {})
    component = pulumi.ComponentResource(
        "slackwater:index:FederatedWorkload", _NAME, None, pulumi.ResourceOptions(parent=parent)
    )
    component.register_outputs({})
    return Reconciled(ResourceType.APPLICATIONS, _NAME, inputs, parent=component, depends_on=depends_on)
