"""Finds the changes to fleet.yaml that would let more idle nodes be lent, by planning each of them.

That takes several plans, so only the reports that a person reads ask for it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.declaration.guard_rails import GuardRails, read_pod_rule
from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.units import Share
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.plan.model import Plan
from slackwater.tide.model.marks import NodeRoleMark
from slackwater.tide.model.plan import Blocker, Outlook, PoolPlan, Remedy
from slackwater.tide.model.roles import Role
from slackwater.tide.planner import plan_tide

BLOCKERS_SHOWN = 5
EVICTABLE = "evictable"

# A cluster's size is its pods, plus this for each node.
_PODS_PER_NODE = 10
_LARGEST_CLUSTER = 1000
"""Up to this size, all the plans together take well under a second."""
_WORK_IN_DETAIL = 1_000_000
"""The sum of the sizes of all the plans."""


class _Change(NamedTuple):
    setting: str
    lines: tuple[str, ...]
    apply: Callable[[GuardRails], GuardRails]
    pools: Sequence[str]
    """Those that it may help."""


def advised(plan: Plan, declaration: Declaration, snapshot: Snapshot, *, detail: bool = False) -> Plan:
    """Return the plan with remedies in its pools' outlooks."""
    clusters = dict(plan.clusters)
    for cluster in declaration.clusters:
        if state := snapshot.reachable.get(cluster.name):
            planned = clusters[cluster.name]
            pools = with_remedies(cluster, state, planned.pools, stack=plan.stack, now=plan.now, detail=detail)
            clusters[cluster.name] = replace(planned, pools=pools)
    return replace(plan, clusters=clusters)


def with_remedies(
    cluster: Cluster, state: ClusterState, plans: Mapping[str, PoolPlan], *, stack: str, now: datetime, detail: bool
) -> dict[str, PoolPlan]:
    """A large cluster gets remedies only with `detail`, and the largest get only the first few changes tried."""
    outlooks = {name: plan.outlook for name, plan in plans.items() if plan.outlook}
    held = {name: outlook for name, outlook in outlooks.items() if outlook.idle > outlook.lendable}
    size = len(state.pods) + _PODS_PER_NODE * len(state.nodes)
    if not held or (size > _LARGEST_CLUSTER and not detail):
        return dict(plans)
    changes = [
        *_evictions(cluster, held, detail=detail),
        *_guard_rails(state, {name: plans[name] for name in held}, now),
    ]
    remedies: dict[str, list[Remedy]] = {name: [] for name in held}
    for change in changes[: max(_WORK_IN_DETAIL // size, 1)]:
        # Like an edit under `tide`, it applies to every pool. Pools that share pods compete for the same room.
        pools = tuple(replace(pool, rails=change.apply(pool.rails)) for pool in cluster.pools)
        after = plan_tide(replace(cluster, pools=pools), state, stack=stack, now=now)
        for name in change.pools:
            if remedy := _remedy(change, held[name], after[name].outlook):
                remedies[name].append(remedy)
    outlooks |= {name: replace(outlook, remedies=tuple(remedies[name])) for name, outlook in held.items()}
    return {name: replace(plan, outlook=outlooks.get(name)) for name, plan in plans.items()}


def blockers_shown(outlook: Outlook, *, detail: bool) -> Sequence[Blocker]:
    return outlook.blockers if detail else outlook.blockers[:BLOCKERS_SHOWN]


def _remedy(change: _Change, before: Outlook, after: Outlook | None) -> Remedy | None:
    if after is None or after.lendable <= before.lendable:
        return None
    gpus = max(after.lendable_gpus - before.lendable_gpus, 0)
    return Remedy(setting=change.setting, lines=change.lines, frees=after.lendable - before.lendable, gpus=gpus)


def _evictions(cluster: Cluster, outlooks: Mapping[str, Outlook], *, detail: bool) -> Iterator[_Change]:
    with_entries = {pool.name for pool in cluster.pools if pool.rails.evictable}
    for name, outlook in outlooks.items():
        blockers = blockers_shown(outlook, detail=detail)
        if entries := list(dict.fromkeys(blocker.evictable for blocker in blockers if blocker.evictable)):
            yield _evicting(entries, name, has_entries=name in with_entries)


def _evicting(entries: Sequence[str], pool: str, *, has_entries: bool) -> _Change:
    rules = tuple(map(read_pod_rule, entries))
    note = ["  # Add these to the list that the pool has now, which may be in its own settings."] if has_entries else []
    lines = (f"{EVICTABLE}:", *note, *(f"  - {entry}" for entry in entries))
    return _Change(EVICTABLE, lines, lambda rails: replace(rails, evictable=rails.evictable + rules), [pool])


def _guard_rails(state: ClusterState, plans: Mapping[str, PoolPlan], now: datetime) -> Iterator[_Change]:
    """Yield the lifting of each guard rail that may be holding a node."""
    rails = {name: plan.goal.pool.rails.at(now) for name, plan in plans.items()}
    marks = filter(None, map(NodeRoleMark.read, state.nodes))
    has_cooled = any(mark.online_since or mark.failures for mark in marks)

    def lifted(setting: str, written: str, may_hold: Callable[[str], object], **values: object) -> Iterator[_Change]:
        if pools := list(filter(may_hold, plans)):
            yield _Change(setting, (f"{setting}: {written}",), lambda rails: replace(rails, **values), pools)

    def has_sole_replicas(name: str) -> bool:
        outlook = plans[name].outlook
        blockers = outlook.blockers if outlook else ()
        return bool(not rails[name].evict_sole_replicas and any(blocker.evictable for blocker in blockers))

    def is_near_minimum(name: str) -> bool:
        plan = plans[name]
        others = sum(role is not Role.RESERVE_ONLINE for role in plan.nodes.values())
        return bool(plan.outlook and 0 < rails[name].min_online_nodes >= others - plan.outlook.idle)

    yield from lifted("surviveNodeLoss", "false", lambda name: rails[name].survive_node_loss, survive_node_loss=False)
    yield from lifted("evictSoleReplicas", "true", has_sole_replicas, evict_sole_replicas=True)
    yield from lifted("cooldown", "0s", lambda name: has_cooled and rails[name].cooldown, cooldown=0.0)
    yield from lifted("headroom", "0%", lambda name: rails[name].headroom.amount, headroom=Share(0, percent=True))
    yield from lifted("forecast", "false", lambda name: plans[name].rise, forecast=None)
    yield from lifted("minOnlineNodes", "0", is_near_minimum, min_online_nodes=0)
