"""A Deployment, split between members."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import pulumi

from pulumi_slackwater.applications import register_applications
from pulumi_slackwater.member_cluster import MemberCluster
from pulumi_slackwater.resources import Reconciled
from pulumi_slackwater.run import plain_errors, plan_alone
from pulumi_slackwater.state import own_resources
from slackwater.declaration.workloads import DeclaredObject, WorkloadFile, read_workloads
from slackwater.declaration.yaml.documents import Document
from slackwater.errors import SlackwaterError
from slackwater.federation.model.plan import ObjectGoal
from slackwater.plan.model import Plan

FEDERATED_WORKLOAD = "slackwater:index:FederatedWorkload"


class FederatedWorkload(pulumi.ComponentResource):
    """Applies a Deployment to each chosen member, with that member's share of the replicas.

    `manifests` are one Deployment and the policy that its label names. They may also have
    override policies. `Fleet` passes `plan`, and the `shared` resource that applies it; without them the component
    reads the members, and plans and applies for itself.
    """

    split_by: pulumi.Output[str]
    weights: pulumi.Output[dict[str, int]]
    replicas: pulumi.Output[dict[str, int]]
    """By member, after the update."""

    def __init__(
        self,
        name: str,
        *,
        manifests: Sequence[Mapping[str, Any]] | DeclaredObject,
        members: Sequence[MemberCluster],
        adopt: bool = False,
        plan: Plan | None = None,
        shared: Reconciled | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(FEDERATED_WORKLOAD, name, None, opts)
        workload = (
            manifests if isinstance(manifests, DeclaredObject) else _read_manifests(name, manifests, members, adopt)
        )
        if plan is None:
            host_context = next((member.host_context for member in members if member.host_context), None)
            clusters = [member.declared for member in members]
            plan = plan_alone(self, clusters, host_context=host_context, workload=workload)
        if shared is None:
            own = {old: outputs for old, outputs in own_resources(of_fleet=False).items() if old == name}
            shared = register_applications(name, plan, only=workload.key, own_resources=own, parent=self)
        planned = plan.objects[workload.key]
        self.split_by = pulumi.Output.from_input(planned.split_by)
        self.weights = pulumi.Output.from_input(planned.weights)
        entry = shared.achieved("objects").apply(
            lambda objects: msgspec.json.decode(objects[workload.key], type=ObjectGoal)
        )
        self.replicas = entry.apply(lambda goal: goal.split.shares if goal.split else {})
        self.register_outputs({})


def _read_manifests(
    name: str, manifests: Sequence[Mapping[str, Any]], members: Sequence[MemberCluster], adopt: bool
) -> DeclaredObject:
    source = f"FederatedWorkload {name}"
    with plain_errors():
        documents = [Document(dict(manifest), source) for manifest in manifests]
        labels = {member.declared.name: member.declared.labels for member in members}
        workloads = read_workloads([WorkloadFile(documents)], members=labels, adopt=())
        if objects := [declared for declared in workloads if not declared.row.is_divided]:
            raise SlackwaterError(f"{source}: only `Fleet` propagates other kinds, such as the {objects[0].key}")
        if len(workloads) != 1:
            raise SlackwaterError(f"{source}: `manifests` must hold one Deployment, not {len(workloads)}")
        if workloads[0].can_fail_over:
            raise SlackwaterError(f"{source}: only `Fleet` supports failover, since it records when a member went down")
    return msgspec.structs.replace(workloads[0], adopt=adopt)
