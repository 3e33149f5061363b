"""A cluster's Mid-tier resources."""

import json
from collections.abc import Mapping
from typing import Any

import pulumi

from pulumi_slackwater.protocol import ResourceType
from pulumi_slackwater.resources import Reconciled, goal_inputs, keep
from pulumi_slackwater.run import Planned, plain_errors, plan_alone
from slackwater.declaration.colocation import Colocation, read_colocation
from slackwater.declaration.model import Cluster
from slackwater.declaration.yaml.documents import Document
from slackwater.policy.facts import mid_subject

MID_ALLOCATABLE = "slackwater:index:MidAllocatable"


class MidAllocatable(pulumi.ComponentResource):
    """Publishes each node's predicted slack as `kubernetes.io/mid-cpu` and `kubernetes.io/mid-memory`.

    `settings` takes the keys of Koordinator's `colocation-config`. `Fleet` passes `planned`; without it the component
    reads the cluster and plans for itself.
    """

    nodes: pulumi.Output[dict[str, dict[str, int]]]
    """`cpu` in millicores and `memory` in bytes, for each node that advertises them."""

    def __init__(
        self,
        name: str,
        *,
        context: str,
        settings: Mapping[str, Any] | Colocation,
        take_over: bool = False,
        planned: Planned | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(MID_ALLOCATABLE, name, None, opts)
        if planned is None:
            colocation = settings if isinstance(settings, Colocation) else _read_settings(name, settings)
            cluster = Cluster(name=context, context=context, colocation=colocation, take_over_mid=take_over)
            planned = Planned(plan_alone(self, [cluster]), context)
        if plan := planned.part.mid:
            facts = planned.plan.facts.get(mid_subject(planned.cluster))
            inputs = goal_inputs(plan.goal, plan.changes, context=context, facts=facts)
            published = Reconciled(ResourceType.MID_RESOURCES, name, inputs, parent=self)
            self.nodes = published.achieved("nodes").apply(_whole_numbers)
        else:
            keep(ResourceType.MID_RESOURCES, name, parent=self)
            self.nodes = pulumi.Output.from_input({})
        self.register_outputs({})


def _whole_numbers(nodes: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, int]]:
    return {node: {resource: int(amount) for resource, amount in values.items()} for node, values in nodes.items()}


def _read_settings(name: str, settings: Mapping[str, Any]) -> Colocation:
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "slo-controller-config"},
        "data": {"colocation-config": json.dumps(settings)},
    }
    with plain_errors():
        return read_colocation(Document(config_map, f"MidAllocatable {name}"))
