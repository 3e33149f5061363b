"""Describes the clusters and nodes of a sandbox, and the annotations that steer its agents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from slackwater.kube.objects import PREFIX

_OURS = f"sandbox.{PREFIX}"

KOORDLET = f"{_OURS}koordlet"
"""On a node: while it is "true", the node's NodeMetric is kept fresh."""
KATALYST_AGENT = f"{_OURS}katalyst-agent"
"""On a node: while it is "true", the node's CNR is kept fresh."""
CADVISOR = f"{_OURS}cadvisor"
"""On a node: while it is "false", neither the node nor its pods are scraped."""
USAGE = {"cpu": f"{_OURS}cpu-usage", "memory": f"{_OURS}memory-usage"}
"""On a pod: the quantities that cAdvisor and the metrics API report for it."""
LOAD = {"cpu": f"{_OURS}cpu-load", "memory": f"{_OURS}memory-load"}
"""On a Deployment or StatefulSet: the quantities that its Ready pods use together, in equal shares."""
START_AFTER = f"{_OURS}start-after"
"""On a pod: seconds from its binding until it runs, or "never"."""
STOP_AFTER = f"{_OURS}stop-after"
"""On a pod: seconds from its deletion until it is gone, within its grace period; or "never"."""
RUN_FOR = f"{_OURS}run-for"
"""On a pod: seconds from its start until its containers exit, or "never". Only a Helm hook exits by default."""
EXIT_CODE = f"{_OURS}exit-code"
"""On a pod: the code with which its containers then exit, by default 0."""
UNREADY = f"{_OURS}unready"
"""On a pod: while it is "true", the pod runs and fails its readiness probe."""


@dataclass(frozen=True)
class Prometheus:
    """A made-up history of a cluster. Clusters that give the same URL share a server."""

    url: str
    """As in fleet.yaml."""
    workloads: Mapping[str, int]
    """Each Deployment's `namespace/name`, and its replicas at night."""
    labels: Mapping[str, str] = field(default_factory=dict)
    usage: bool = False
    """Also keep what cAdvisor and kube-state-metrics would report of the cluster's nodes and pods."""


@dataclass(frozen=True)
class Cluster:
    """A cluster that schedules and runs pods."""

    context: str
    nodes: Sequence[Mapping[str, Any]] = ()
    cnrs: bool = False
    """Install the CNR CRD, and run Katalyst's agent on those of `nodes` that do not opt out."""
    node_metrics: bool = False
    """Install the NodeMetric CRD, and run koordlet on those of `nodes` that do not opt out."""
    pool_crd: bool = False
    prometheus: Prometheus | None = None


@dataclass(frozen=True)
class Host:
    """The federation's host, with a FederatedCluster for each member. Its context may also be a cluster's."""

    context: str
    members: Mapping[str, str]
    """Each member's name, and the context of its cluster."""


def node(
    name: str,
    *,
    cpu: str = "16",
    memory: str = "64Gi",
    zone: str = "zone-a",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    taints: Sequence[Mapping[str, str]] = (),
    resources: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """A Ready node, to be created as it is. `resources` adds extended resources or replaces the pod count."""
    size = {"cpu": cpu, "memory": memory, "ephemeral-storage": "500Gi", "pods": "110", **(resources or {})}
    well_known = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": zone}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**well_known, **(labels or {})}, "annotations": {**(annotations or {})}},
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": size,
            "allocatable": dict(size),
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }
