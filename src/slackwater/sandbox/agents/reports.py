"""What koordlet and Katalyst's agent report. It depends only on a node's size and its pods, so it never wobbles."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from slackwater.kube.nodes import Node
from slackwater.kube.objects import Kind, Object
from slackwater.kube.pods import Pod
from slackwater.kube.quantity import Amounts, amounts, format_amount
from slackwater.kube.requests import effective_requests
from slackwater.sandbox.crds import CNRS, NODE_METRICS
from slackwater.sandbox.description import KATALYST_AGENT, KOORDLET

_SYSTEM_USAGE = {"cpu": 250, "memory": 2**30}
_KATALYST = "resource.katalyst.kubewharf.io/"


@dataclass(frozen=True, kw_only=True)
class Report:
    """The status of the object that is named as the node."""

    kind: Kind[Object]
    node: Node
    status: dict[str, Any]


def reports(nodes: Sequence[Node], pods: Sequence[Pod]) -> list[Report]:
    requested: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for pod in pods:
        if pod.status.phase == "Running":
            requested[pod.spec.node_name].update(effective_requests(pod.spec))
    return [
        Report(kind=kind, node=node, status=status(amounts(node.status.allocatable), requested[node.name]))
        for node in nodes
        for annotation, kind, status in ((KOORDLET, NODE_METRICS, _node_metric), (KATALYST_AGENT, CNRS, _cnr))
        if node.metadata.annotations.get(annotation) == "true"
    ]


def _usage(requested: Counter[str]) -> Amounts:
    """Pods use half of what they ask for."""
    return {resource: system + requested[resource] // 2 for resource, system in _SYSTEM_USAGE.items()}


def _node_metric(size: Amounts, requested: Counter[str]) -> dict[str, Any]:
    # The eighth of the node gives an empty one something to offer too.
    reclaimable = {resource: size.get(resource, 0) // 8 + requested[resource] // 4 for resource in _SYSTEM_USAGE}
    return {
        "nodeMetric": {"nodeUsage": _resources(_usage(requested)), "systemUsage": _resources(_SYSTEM_USAGE)},
        "prodReclaimableMetric": {"resource": _resources(reclaimable)},
    }


def _cnr(size: Amounts, requested: Counter[str]) -> dict[str, Any]:
    spare = {resource: max(0, size.get(resource, 0) - used) // 2 for resource, used in _usage(requested).items()}
    reclaimed = {
        f"{_KATALYST}reclaimed_millicpu": str(spare["cpu"]),
        f"{_KATALYST}reclaimed_memory": format_amount("memory", spare["memory"]),
    }
    return {"resources": {"allocatable": reclaimed, "capacity": reclaimed}, "topologyPolicy": "None"}


def _resources(figures: Amounts) -> dict[str, Any]:
    return {"resources": {resource: format_amount(resource, amount) for resource, amount in figures.items()}}
