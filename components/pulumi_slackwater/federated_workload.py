"""A Deployment, split between members."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import pulumi

from pulumi_slackwater.member_cluster import MemberCluster
from pulumi_slackwater.protocol import ResourceType
from pulumi_slackwater.resources import Reconciled, goal_inputs
from pulumi_slackwater.run import plain_errors, plan_alone
from slackwater.declaration.workloads import Workload, WorkloadFile, read_workloads
from slackwater.declaration.yaml.documents import Document
from slackwater.errors import SlackwaterError
from slackwater.plan.model import Plan
from slackwater.policy.facts import workload_subject


class FederatedWorkload(pulumi.ComponentResource):
    """Applies a Deployment to each chosen member, with that member's share of the replicas.

    `manifests` are one Deployment and the policy that its label names. They may also have
    override policies. `Fleet` passes `plan`; without it the component reads the members and plans for itself. `Fleet`
    passes `shared` if that resource applies the Deployment along with others.
    """

    split_by: pulumi.Output[str]
    weights: pulumi.Output[dict[str, int]]
    replicas: pulumi.Output[dict[str, int]]
    """By member, after the update."""

    def __init__(
        self,
        name: str,
        *,
        manifests: Sequence[Mapping[str, Any]] | Workload,
        members: Sequence[MemberCluster],
        adopt: bool = False,
        plan: Plan | None = None,
        shared: Reconciled | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("slackwater:index:FederatedWorkload", name, None, opts)
        workload = manifests if isinstance(manifests, Workload) else _read_manifests(name, manifests, members, adopt)
        if plan is None:
            host_context = next((member.host_context for member in members if member.host_context), None)
            clusters = [member.declared for member in members]
            plan = plan_alone(self, clusters, host_context=host_context, workloads=[workload])
        planned = plan.workloads[workload.key]
        if shared:
            achieved = shared.achieved("workloads").apply(
                lambda each: msgspec.json.decode(each[workload.key])["replicas"]
            )
        else:
            inputs = goal_inputs(planned.goal, planned.changes, facts=plan.facts[workload_subject(workload.key)])
            achieved = Reconciled(ResourceType.DEPLOYMENTS, name, inputs, parent=self).achieved("replicas")
        self.split_by = pulumi.Output.from_input(planned.split_by)
        self.weights = pulumi.Output.from_input(planned.weights)
        self.replicas = achieved.apply(lambda counts: {key: int(counts[key]) for key in counts})
        self.register_outputs({})


def _read_manifests(
    name: str, manifests: Sequence[Mapping[str, Any]], members: Sequence[MemberCluster], adopt: bool
) -> Workload:
    source = f"FederatedWorkload {name}"
    with plain_errors():
        documents = [Document(dict(manifest), source) for manifest in manifests]
        labels = {member.declared.name: member.declared.labels for member in members}
        workloads, objects = read_workloads([WorkloadFile(documents)], members=labels, adopt=())
        if objects:
            raise SlackwaterError(f"{source}: only `Fleet` propagates other kinds, such as the {objects[0].key}")
        if len(workloads) != 1:
            raise SlackwaterError(f"{source}: `manifests` must hold one Deployment, not {len(workloads)}")
        if workloads[0].policy.failover_after is not None:
            raise SlackwaterError(f"{source}: only `Fleet` supports failover, since it records when a member went down")
    return msgspec.structs.replace(workloads[0], adopt=adopt)
