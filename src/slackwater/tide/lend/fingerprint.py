"""A digest of all that decides how much a cluster can lend, but for where each online pod happens to run.

Each loan leaves it in the node's mark. While it still matches, the cluster is as that plan left it, and nothing more is
drained: such a gain would come only from how the scheduler shuffled the pods, and would evict some of them again.
"""

from collections import Counter
from collections.abc import Collection

from slackwater.changes import digest
from slackwater.declaration.pools import is_offline
from slackwater.kube.nodes import Node
from slackwater.tide.lend.simulation import Outcome
from slackwater.tide.model.marks import FENCE
from slackwater.tide.model.pods import belongs_to_node
from slackwater.tide.model.roles import Role, label_keys
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode

AT_REST = "neither the pods nor the nodes have changed since the last loans, and a settled pool is not drained again"


def is_at_rest(context: PlanningContext, outcome: Outcome) -> bool:
    """`outcome` lends nothing."""
    recorded = {pool_node.mark.fingerprint for pool_node in context.pool_nodes.values() if pool_node.mark} - {""}
    return bool(recorded) and fingerprint(context, outcome) in recorded


def fingerprint(context: PlanningContext, outcome: Outcome) -> str:
    """As it will be once the drafts are applied."""
    keys = [pool.declared.keys for pool in context.pools]
    ours = {FENCE}.union(*map(label_keys, keys), *(each.taint_keys for each in keys))
    receivers = {target for targets in outcome.placement.targets for target in targets}
    pool_nodes = [
        _pool_node(context, context.pool_nodes[node], is_receiver=node in receivers)
        for node in sorted(context.pool_nodes)
    ]
    nodes = [_node(node, ours) for node in context.state.nodes]
    sizes = context.pod_index.allocatable[[*context.rows, context.pod_index.rows["pods"]]].tolist()
    return digest(([(pool.declared, pool.windows) for pool in context.pools], pool_nodes, nodes, sizes, _work(context)))


def _node(node: Node, ours: Collection[str]) -> object:
    labels = {key: value for key, value in node.metadata.labels.items() if key not in ours}
    taints = [taint for taint in node.spec.taints if taint.key not in ours]
    return node.name, labels, taints, node.ready, node.spec.unschedulable


def _pool_node(context: PlanningContext, pool_node: PoolNode, *, is_receiver: bool) -> object:
    node = pool_node.index
    if not pool_node.role.serves_online:
        lacks_taint = context.needs_taint(pool_node) and not pool_node.drained
        return pool_node.role, lacks_taint, lacks_taint and bool(context.hold(pool_node))
    is_held = bool(context.pool_of[node].rails.cooldown if pool_node.ends_offline_work else context.hold(pool_node))
    taken = context.fixed[context.rows, node] + (
        0 if pool_node.ends_offline_work else context.offline_work[context.rows, node]
    )
    is_busy = is_receiver or bool(context.node_pods[node].reschedulable)
    return pool_node.role, pool_node.role is Role.ONLINE and is_held, is_busy, taken.tolist()


def _work(context: PlanningContext) -> Counter[str]:
    """How many pods of each kind compete for online room. Their names change with every eviction."""
    counts: Counter[str] = Counter()
    for group in context.pod_index.groups:
        pod, shape = group.pods[0], group.shape
        if not (belongs_to_node(pod) or any(is_offline(pod, pool.declared.keys) for pool in context.pools)):
            kind = shape.namespace, pod.metadata.controller, shape.labels, shape.spec, shape.terminating
            counts[digest(kind)] += len(group.pods)
    return counts
