"""Pools that select no node, or the nodes of another."""

from collections.abc import Iterator

from slackwater.declaration.model import Cluster
from slackwater.declaration.validation import suggestion
from slackwater.doctor.findings import Check, Finding
from slackwater.kube.state import ClusterState
from slackwater.planning import shared_nodes
from slackwater.tide.marked_pools import selects_any
from slackwater.wording import listed


def check_selectors(cluster: Cluster, state: ClusterState) -> Iterator[Finding]:
    for pool in cluster.pools:
        if not selects_any(pool, state.nodes):
            yield Check.POOLS.fault(f"the pool {pool.name} selects no node", _mend(pool.node_selector, state))
    if shared := shared_nodes(cluster, state):
        pools = sorted({name for names in shared.values() for name in names})
        yield Check.POOLS.fault(
            f"the pools {' and '.join(pools)} select the same nodes, so nothing can be planned: {listed(list(shared))}",
            "narrow a nodeSelector, or relabel those nodes",
        )


def _mend(selector: dict[str, str], state: ClusterState) -> str:
    for key, value in selector.items():
        values = {node.metadata.labels[key] for node in state.nodes if key in node.metadata.labels}
        if not values:
            return f"no node has the label {key}; mend the nodeSelector, or label the nodes"
        if value not in values:
            return f"no node has {key}={value}; {suggestion(value, values)}"
    return "no node has all the labels of its nodeSelector; mend that, or label the nodes"
