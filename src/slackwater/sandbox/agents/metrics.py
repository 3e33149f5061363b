"""Simulates koordlet and Katalyst's agent. Their figures depend only on a node's size and its pods' requests."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.nodes import Node
from slackwater.kube.objects import Kind, Object
from slackwater.kube.pods import Pod, effective_requests
from slackwater.kube.quantity import Amounts, amounts, format_amount
from slackwater.sandbox.agents.kubelet import timestamp
from slackwater.sandbox.agents.usage import SYSTEM_USAGE
from slackwater.sandbox.description import KATALYST_AGENT, KOORDLET
from slackwater.sandbox.objects import CNRS, NODE_METRICS

_KATALYST = "resource.katalyst.kubewharf.io/"
_REFRESH_SECONDS = 60.0
_MANAGER = "sandbox-agent"


@dataclass(frozen=True, kw_only=True)
class Report:
    """The status of a node's NodeMetric or CNR."""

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
    return {resource: system + requested[resource] // 2 for resource, system in SYSTEM_USAGE.items()}


def _node_metric(size: Amounts, requested: Counter[str]) -> dict[str, Any]:
    # An eighth of the node is always reclaimable, so that an empty node offers something too.
    reclaimable = {resource: size.get(resource, 0) // 8 + requested[resource] // 4 for resource in SYSTEM_USAGE}
    return {
        "nodeMetric": {"nodeUsage": _resources(_usage(requested)), "systemUsage": _resources(SYSTEM_USAGE)},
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


class Reporter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._written: dict[tuple[str, str], dict[str, Any]] = {}
        self._refresh_at = 0.0

    def step(self, reports: Sequence[Report]) -> float:
        """Write what has changed, and return the seconds until the next refresh."""
        if time.monotonic() >= self._refresh_at:
            self._written, self._refresh_at = {}, time.monotonic() + _REFRESH_SECONDS
        wanted = {(report.kind.name, report.node.metadata.uid): report for report in reports}
        self._written = {key: status for key, status in self._written.items() if key in wanted}
        for key, report in wanted.items():
            if self._written.get(key) != report.status:
                self._write(report)
                self._written[key] = report.status
        return self._refresh_at - time.monotonic()

    def _write(self, report: Report) -> None:
        path = report.kind.path(report.node.name, subresource="status")
        patch = {"status": report.status | ({"updateTime": timestamp()} if report.kind is NODE_METRICS else {})}
        if self._client.merge_patch(path, patch, manager=_MANAGER):
            return
        try:
            self._client.apply(report.kind.path(report.node.name), _empty_object(report), manager=_MANAGER)
        except ClusterError as error:
            if error.status != HTTPStatus.NOT_FOUND:  # a cluster without the CRD must not hold up the other kind
                raise
        self._client.merge_patch(path, patch, manager=_MANAGER)


def is_written(client: Client, reports: Sequence[Report]) -> bool:
    """Whether the cluster already has these reports."""
    live = {
        (kind.name, item["metadata"]["name"]): item.get("status", {})
        for kind in {report.kind for report in reports}
        for item in (client.get_json(kind.path()) or {}).get("items", ())
    }
    return all(
        report.status.items() <= live.get((report.kind.name, report.node.name), {}).items() for report in reports
    )


def _empty_object(report: Report) -> dict[str, Any]:
    owner = {"apiVersion": "v1", "kind": "Node", "name": report.node.name, "uid": report.node.metadata.uid}
    return {
        "apiVersion": report.kind.api_version,
        "kind": report.kind.name,
        "metadata": {"name": report.node.name, "ownerReferences": [owner]},
        "spec": {},
    }
