"""Finds the offline nodes of tide pools on which no Mid pod could run."""

from collections.abc import Mapping

from slackwater.declaration.model import Cluster
from slackwater.kube.mid import asks_for_mid
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerated


def closed_to_mid(cluster: Cluster, state: ClusterState, moved: Mapping[str, bool]) -> set[str]:
    """`moved` says of some nodes whether they are about to be offline. The taint tells of the others."""
    # The watcher withdraws koordlet's offers without reading the pods, and leaves this question to a full plan.
    if not cluster.pools or PODS not in state.objects:
        return set()
    tolerations = {group.example.spec.tolerations for group in state.pod_groups if asks_for_mid(group.example)}
    closed = set()
    for pool in cluster.pools:
        taint = pool.keys.evict_online_taint
        if any(tolerated(taint, of_one_pod) for of_one_pod in tolerations):
            continue
        for node in state.nodes_with(pool.node_selector):
            if moved.get(node.name, taint in node.spec.taints):
                closed.add(node.name)
    return closed
