"""Sum up how many of a pool's nodes are idle, how many can be lent, and which workloads hold the rest."""

import json
from collections import defaultdict
from collections.abc import Sequence, Set

from slackwater.kube.pods import Pod
from slackwater.kube.workloads import WorkloadName, workload_of
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.model.plan import Blocker, Outlook
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.node_pods import Hold, node_hold
from slackwater.tide.state.pools import PoolState

_NAMING_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/component", "app", "k8s-app", "component", "name")
# These differ from pod to pod, or from one release to the next.
_VOLATILE_LABELS = ("hash", "version", "chart", "revision", "pod-name", "index", "uid")


def outlook(context: PlanningContext, pool: PoolState, bounds: LoanBounds, *, lendable: Set[int]) -> Outlook:
    """Call this before the loans are recorded."""
    offline = len(pool.having(Role.OFFLINE, Role.RESERVE_OFFLINE))
    online = [each.index for each in pool.having(Role.ONLINE) if context.live.nodes.in_service[each.index]]
    spare = bounds.fill([], sorted(online, key=lambda node: context.capacity[node]))
    possible = sum(node in lendable for node in online)
    return Outlook(
        idle=offline + max(len(spare), possible), lendable=offline + possible, blockers=_blockers(context, online)
    )


def _blockers(context: PlanningContext, nodes: Sequence[int]) -> tuple[Blocker, ...]:
    held: dict[WorkloadName, dict[int, tuple[Pod, Hold]]] = defaultdict(dict)
    holders: dict[int, set[WorkloadName]] = defaultdict(set)
    for node in (node for node in nodes if not node_hold(context.pool_nodes[node].node)):
        for pod, hold in context.node_pods[node].holds:
            held[workload := workload_of(pod)][node] = pod, hold
            holders[node].add(workload)

    def frees(workload: WorkloadName) -> int:
        return sum(len(holders[node]) == 1 for node in held[workload])

    def blocker(workload: WorkloadName) -> Blocker:
        pod, hold = next(iter(held[workload].values()))
        is_liftable = all(each.liftable for _, each in held[workload].values())
        names = tuple(context.pod_index.node_names[node] for node in held[workload])
        entry = _evictable_entry(pod) if is_liftable else None
        return Blocker(workload=str(workload), cause=hold.cause, nodes=names, frees=frees(workload), evictable=entry)

    def rank(workload: WorkloadName) -> tuple[int, float, WorkloadName]:
        """Among those that free no node alone, one that shares its nodes with few others comes first."""
        return -frees(workload), -round(sum(1 / len(holders[node]) for node in held[workload]), 9), workload

    return tuple(map(blocker, sorted(held, key=rank)))


def _evictable_entry(pod: Pod) -> str:
    """As a line of YAML. Quotes keep a name such as `no` or `123` text."""
    labels = pod.metadata.labels
    selector = {key: labels[key] for key in _NAMING_LABELS if key in labels} or {
        key: value for key, value in sorted(labels.items()) if not key.endswith(_VOLATILE_LABELS)
    }
    pairs = ", ".join(f"{key}: {json.dumps(value)}" for key, value in selector.items())
    return f"{{namespaces: [{json.dumps(pod.metadata.namespace)}]" + (f", selector: {{{pairs}}}}}" if pairs else "}")
