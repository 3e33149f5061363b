"""Finds the offline nodes of tide pools on which no Mid pod could run."""

from collections.abc import Mapping

from slackwater.declaration.model import Cluster
from slackwater.kube.mid import asks_for_mid
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerated


def closed_to_mid(cluster: Cluster, state: ClusterState, moved: Mapping[str, bool]) -> set[str]:
    """`moved` says of some nodes whether they are about to be offline."""
    # The watcher withdraws koordlet's offers without reading the pods, and leaves this question to a full plan.
    if not cluster.pools or PODS not in state.objects:
        return set()
    tolerations = {group.example.spec.tolerations for group in state.pod_groups if asks_for_mid(group.example)}
    closed = set()
    for pool in cluster.pools:
        taint = pool.keys.evict_online_taint
        label = pool.keys.offline_label
        if any(tolerated(taint, of_one_pod) for of_one_pod in tolerations):
            continue
        for node in state.nodes_with(pool.node_selector):
            # Either will do, since a plan puts back the other if someone has removed it.
            is_offline = taint in node.spec.taints or node.metadata.labels.get(label.key) == label.value
            if moved.get(node.name, is_offline):
                closed.add(node.name)
    return closed
