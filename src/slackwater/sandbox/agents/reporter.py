"""Writes NodeMetrics and CNRs: when their figures change, and once a minute to keep them fresh."""

import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from slackwater.kube.client import Client, ClusterError
from slackwater.sandbox.agents.kubelet import timestamp
from slackwater.sandbox.agents.reports import Report
from slackwater.sandbox.crds import NODE_METRICS

_REFRESH_SECONDS = 60.0
_MANAGER = "sandbox-agent"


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
    """Whether the cluster holds these reports."""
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
