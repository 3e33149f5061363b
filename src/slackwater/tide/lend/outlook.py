"""Sum up how many of a pool's nodes are idle, how many can be lent, and which workloads hold the rest."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from slackwater.declaration.pools import is_daemon
from slackwater.kube.pods import Pod
from slackwater.kube.taints import tolerated
from slackwater.kube.workloads import WorkloadName
from slackwater.tide.lend.back_off import nodes_held_back
from slackwater.tide.lend.bounds import LoanBounds
from slackwater.tide.lend.candidates import add_in_order, is_negligible
from slackwater.tide.lend.simulation import LoanSimulation, Outcome
from slackwater.tide.model.plan import Blocker, Outlook
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.node_pods import Hold, node_hold
from slackwater.tide.state.pools import PoolState
from slackwater.tide.state.work_budget import WorkBudget

_BUDGET_FOR_BLOCKERS = 50_000
_SIMULATIONS_PER_POOL = 4
_NAMING_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/component", "app", "k8s-app", "component", "name")
# These differ from pod to pod, or from one release to the next.
_VOLATILE_LABELS = ("hash", "version", "chart", "revision", "pod-name", "index", "uid")


def outlooks(
    simulation: LoanSimulation, bounds: LoanBounds, possible: Outcome, *, totals: LoanBounds
) -> Iterator[tuple[PoolState, Outlook]]:
    """`possible` has every possible loan, and `totals` knows of no spare. Call this before recording the loans."""
    context = simulation.context
    lendable = set(possible.loans)
    gpus = context.pod_index.allocatable[context.pod_index.gpu_rows].sum(axis=0)
    simulation.work_budget = WorkBudget(_BUDGET_FOR_BLOCKERS)
    find_freed = partial(_freed, simulation, bounds, possible)
    for pool in (pool for pool in context.pools if pool.pool_nodes):
        offline = [pool_node.index for pool_node in pool.having(Role.OFFLINE, Role.RESERVE_OFFLINE)]
        online = [pool_node.index for pool_node in pool.having(Role.ONLINE)]
        online = [node for node in online if context.live.nodes.in_service[node]]
        loans = [node for node in online if node in lendable]
        unneeded = totals.fill([], sorted(online, key=lambda node: context.capacity[node]))
        idle = offline + max(loans, unneeded, key=len)
        lendable_gpus = int(gpus[offline + loans].sum())
        outlook = Outlook(
            idle=len(idle),
            lendable=len(offline + loans),
            blockers=_blockers(context, online, find_freed),
            idle_gpus=max(int(gpus[idle].sum()), lendable_gpus),
            lendable_gpus=lendable_gpus,
        )
        yield pool, outlook


def _freed(simulation: LoanSimulation, bounds: LoanBounds, possible: Outcome, nodes: Sequence[int]) -> set[int]:
    """Those of a pool's held nodes that are shown to be lendable on top of the others, within the work budget."""
    context = simulation.context
    if not (nodes and simulation.work_budget.affords(possible.placement, times=_SIMULATIONS_PER_POOL)):
        return set()
    pool = context.pool_of[nodes[0]]
    is_backing_off = nodes_held_back(pool.short_loans, pool.rails, context.now)
    if context.pause or pool.frozen or pool in simulation.frozen or is_backing_off:
        return set()
    more = add_in_order(simulation, bounds, possible, [node for node in nodes if node not in possible.spares])
    return set(more.loans) - set(possible.loans)


def _blockers(
    context: PlanningContext, nodes: Sequence[int], find_freed: Callable[[Sequence[int]], set[int]]
) -> tuple[Blocker, ...]:
    held: dict[WorkloadName, dict[int, tuple[Pod, Hold]]] = defaultdict(dict)
    holders: dict[int, set[WorkloadName]] = defaultdict(set)
    for node in (node for node in nodes if not node_hold(context.pool_nodes[node].node)):
        for pod, hold in context.node_pods[node].holds:
            held[workload := context.disruptions.owners.name_of(pod)][node] = pod, hold
            holders[node].add(workload)

    def held_alone(workload: WorkloadName) -> list[int]:
        return [node for node in held[workload] if len(holders[node]) == 1]

    def blocker(workload: WorkloadName) -> Blocker:
        pod, hold = next(iter(held[workload].values()))
        is_liftable = workload in liftable
        stays = is_daemon(pod) or any(tolerated(keys.evict_online_taint, pod.spec.tolerations) for keys in context.keys)
        alone = held_alone(workload)
        loans = [node for node in alone if node in freed]
        if loans and is_negligible(context, loans, candidates=len(nodes)):
            loans = []
        return Blocker(
            workload=str(workload),
            cause=hold.cause,
            nodes=tuple(context.pod_index.node_names[node] for node in held[workload]),
            alone=len(alone),
            frees=len(loans),
            evictable=entries.get(workload),
            will_be_down=is_liftable and not stays and context.disruptions.takes_down(pod),
        )

    def rank(workload: WorkloadName) -> tuple[int, float, WorkloadName]:
        """Among those that hold no node alone, one that shares its nodes with few others comes first."""
        share = sum(1 / len(holders[node]) for node in held[workload])
        return -len(held_alone(workload)), -round(share, 9), workload

    ranked = sorted(held, key=rank)
    liftable = {workload for workload in held if all(hold.liftable for _, hold in held[workload].values())}
    entries = _evictable_entries({workload: [pod for pod, _ in held[workload].values()] for workload in liftable})
    freed = find_freed([node for workload in ranked if workload in liftable for node in held_alone(workload)])
    return tuple(map(blocker, ranked))


def _evictable_entries(pods: Mapping[WorkloadName, Sequence[Pod]]) -> dict[WorkloadName, str]:
    """Two releases of one chart have the same naming labels, and an entry for one must not let the other go."""
    entries = {workload: _evictable_entry(pods[workload], _NAMING_LABELS) for workload in pods}
    uses = Counter(entries.values())
    alike = (workload for workload, entry in entries.items() if uses[entry] > 1)
    return entries | {workload: _evictable_entry(pods[workload], naming_labels=()) for workload in alike}


def _evictable_entry(pods: Sequence[Pod], naming_labels: Sequence[str]) -> str:
    """As a line of YAML. Quotes keep a name such as `no` or `123` text."""
    pod = pods[0]
    # A group's leader and its workers, for one, differ in some labels.
    labels = dict(set(pod.metadata.labels.items()).intersection(*(other.metadata.labels.items() for other in pods)))
    selector = {key: labels[key] for key in naming_labels if key in labels} or {
        key: value for key, value in sorted(labels.items()) if not key.endswith(_VOLATILE_LABELS)
    }
    pairs = ", ".join(f"{key}: {json.dumps(value)}" for key, value in selector.items())
    return f"{{namespaces: [{json.dumps(pod.metadata.namespace)}]" + (f", selector: {{{pairs}}}}}" if pairs else "}")
