"""What the rules need to know of a plan. Facts go into Pulumi's inputs, where the policy pack reads them.

The class names are JSON tags, and so are part of a stored format.
"""

from collections.abc import Iterable, Mapping

import msgspec

from slackwater.changes import Cause
from slackwater.declaration.model import Cluster
from slackwater.declaration.policy_settings import PolicySettings
from slackwater.federation.model.plan import ObjectPlan
from slackwater.kube.nodes import NODES
from slackwater.kube.object_kinds import short_key
from slackwater.kube.quantity import amounts
from slackwater.kube.state import ClusterState
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.mid.plan import MidPlan
from slackwater.tide.model.plan import PoolPlan, is_loan, serves_demand
from slackwater.value import Value


class _Facts(Value, tag=True):
    subject: str


class PoolFacts(_Facts):
    size: int
    online_reserve: int
    offline: int
    """The number of offline nodes once the plan is applied."""
    loans: dict[str, dict[str, str]]
    """Each node that is lent, with those of its labels that `protectedNodes` selects on."""
    reclaims: bool = msgspec.field(name="retreats")
    """True if the plan reclaims a node or withdraws Mid anywhere in the stack."""


class MidFacts(_Facts):
    declared_percent: int
    """The highest threshold in git."""
    raised_percent: dict[str, int]
    """The percentage on offer, for each node whose Mid rises and ends above the ceiling."""
    raises: bool
    raises_by_declaration: bool
    reclaims: bool = msgspec.field(name="retreats")


class WorkloadFacts(_Facts):
    rolls_out: bool


Facts = PoolFacts | MidFacts | WorkloadFacts


def pool_subject(cluster: str, pool: str) -> str:
    return f"pool {cluster}/{pool}"


def mid_subject(cluster: str) -> str:
    return f"Mid in {cluster}"


def workload_subject(key: str) -> str:
    return f"workload {key}"


def gather_facts(
    clusters: Iterable[tuple[Cluster, ClusterState]],
    *,
    pools: Mapping[str, Mapping[str, PoolPlan]],
    mid: Mapping[str, MidPlan | None],
    objects: Mapping[str, ObjectPlan],
    settings: PolicySettings,
) -> dict[str, Facts]:
    moves = (move for plans in pools.values() for plan in plans.values() for move in plan.moves)
    mid_changes = (change for plan in mid.values() if plan for change in plan.changes)
    reclaims = any(map(serves_demand, moves)) or any(change.new is None for change in mid_changes)
    facts: list[Facts] = []
    for cluster, state in clusters:
        for name, plan in pools[cluster.name].items():
            if not (plan.removed or plan.refusal or plan.is_reclaim_only):
                facts.append(_pool_facts(pool_subject(cluster.name, name), plan, state, settings, reclaims=reclaims))
        if (mid_plan := mid[cluster.name]) and not mid_plan.is_reclaim_only:
            facts.append(_mid_facts(cluster, mid_plan, state, settings, reclaims=reclaims))
    for key, planned in objects.items():
        rolls_out = any(shared.change.cause is Cause.DECLARATION for shared in planned.shared_changes)
        if rolls_out or planned.goal.split:
            subject = workload_subject(short_key(key)) if planned.goal.split else key
            facts.append(WorkloadFacts(subject=subject, rolls_out=rolls_out))
    return {each.subject: each for each in facts}


def _pool_facts(
    subject: str, plan: PoolPlan, state: ClusterState, settings: PolicySettings, *, reclaims: bool
) -> PoolFacts:
    nodes, selected = state.by_key(NODES), {key for selector in settings.protected_selectors for key in selector}
    return PoolFacts(
        subject=subject,
        size=len(plan.nodes),
        online_reserve=min(len(plan.nodes), plan.goal.pool.reserve_online.rounded_up(len(plan.nodes))),
        offline=sum(not role.serves_online for role in plan.nodes.values()),
        loans={
            move.node: {key: value for key, value in nodes[move.node].metadata.labels.items() if key in selected}
            for move in plan.moves
            if is_loan(move)
        },
        reclaims=reclaims,
    )


def _mid_facts(
    cluster: Cluster, plan: MidPlan, state: ClusterState, settings: PolicySettings, *, reclaims: bool
) -> MidFacts:
    colocation, nodes = cluster.colocation, state.by_key(NODES)
    strategies = [colocation.strategy, *(each.strategy for each in colocation.node_configs)] if colocation else []
    enabled = [each for each in strategies if each.enable and strategies[0].enable]
    raised: dict[str, int] = {}
    for name in sorted({change.name for change in plan.changes}):
        if values := plan.nodes.get(name):
            size, live = amounts(nodes[name].status.capacity), amounts(nodes[name].status.allocatable)
            offers = ((values.cpu, MID_CPU, "cpu"), (values.memory, MID_MEMORY, "memory"))
            shares = [-(-100 * new // size.get(whole, 1)) for new, key, whole in offers if new > live.get(key, 0)]
            if shares:
                raised[name] = max(shares)
    ceiling = 100 if settings.max_mid_percent is None else settings.max_mid_percent
    return MidFacts(
        subject=mid_subject(cluster.name),
        declared_percent=max((max(each.cpu_cap_percent, each.memory_cap_percent) for each in enabled), default=0),
        raised_percent={name: percent for name, percent in raised.items() if percent > ceiling},
        raises=bool(raised),
        raises_by_declaration=any(each.name in raised and each.cause is Cause.DECLARATION for each in plan.changes),
        reclaims=reclaims,
    )
