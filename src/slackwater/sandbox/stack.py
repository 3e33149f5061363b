"""Starts a sandbox with the clusters and nodes that a stack's declaration calls for."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slackwater.sandbox.description import Cluster, Host, Prometheus, node
from slackwater.sandbox.sandbox import Sandbox
from slackwater.toolchain import sandbox_pulumi

if TYPE_CHECKING:  # the keeper process imports this package, and has no use for the YAML and schema libraries
    from slackwater.declaration import model

_NODES_IN_A_POOL = 6
_NODES_WITHOUT_A_POOL = 3
_WORKLOADS_OF_A_BARE_STACK = {"default/web": 6}
_ZONES = ("zone-a", "zone-b")
_KATALYST_PLUGIN = "node.katalyst.kubewharf.io"


def start(declaration: model.Declaration, project_dir: Path, directory: Path | None = None) -> Sandbox:
    """Start the stack's clusters and select the stack. The sandbox ends, at the latest, with this process."""
    sandbox_pulumi()  # a first fetch can take minutes, which the clusters need not spend running
    clusters, host = describe(declaration)
    sandbox = Sandbox(clusters, host=host, directory=directory)
    try:
        sandbox.select_stack(declaration.stack, project_dir=project_dir)
    except BaseException:
        sandbox.down()
        raise
    return sandbox


def up(declaration: model.Declaration, project_dir: Path, directory: Path) -> Path:
    """Start a sandbox that runs until `down`, and return the shell file to source."""
    sandbox = start(declaration, project_dir, directory)
    sandbox.leave_running()
    return sandbox.directory / "env"


def describe(declaration: model.Declaration) -> tuple[list[Cluster], Host | None]:
    clusters = [
        Cluster(
            cluster.context,
            nodes=_nodes(cluster),
            cnrs=_KATALYST_PLUGIN in cluster.resource_plugins,
            node_metrics=cluster.colocation is not None and not cluster.has_mid_from_prometheus,
            prometheus=_prometheus(cluster, declaration),
        )
        for cluster in declaration.clusters
    ]
    members = {cluster.name: cluster.context for cluster in declaration.clusters}
    return clusters, Host(declaration.host_context, members) if declaration.host_context else None


def _prometheus(cluster: model.Cluster, declaration: model.Declaration) -> Prometheus | None:
    if cluster.prometheus is None:
        return None
    counts = {
        f"{each.namespace}/{each.name}": 1 if each.replicas is None else each.replicas for each in declaration.workloads
    }
    shares = {key: math.ceil(count / len(declaration.clusters)) for key, count in counts.items()}
    settings, usage = cluster.prometheus, cluster.has_mid_from_prometheus
    return Prometheus(settings.url, shares or _WORKLOADS_OF_A_BARE_STACK, settings.selector, usage)


def _nodes(cluster: model.Cluster) -> list[dict[str, Any]]:
    groups = [pool.node_selector for pool in cluster.pools for _ in range(_NODES_IN_A_POOL)]
    return [
        node(f"{cluster.name}-{index + 1}", zone=_ZONES[index % len(_ZONES)], labels=labels)
        for index, labels in enumerate(groups or [{}] * _NODES_WITHOUT_A_POOL)
    ]
