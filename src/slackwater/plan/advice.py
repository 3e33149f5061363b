"""Finds the changes to fleet.yaml that would let more idle nodes be lent, by planning each of them.

That takes several plans, so only the reports that a person reads ask for it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.declaration.guard_rails import GuardRails, PodRule, read_pod_rule
from slackwater.declaration.model import Cluster, Declaration, Part
from slackwater.declaration.pools import is_offline
from slackwater.declaration.units import Share
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.plan.model import Plan
from slackwater.tide.lend.fingerprint import AT_REST
from slackwater.tide.model.marks import NodeRoleMark
from slackwater.tide.model.plan import Blocker, Outlook, PoolPlan, Remedy
from slackwater.tide.model.pods import belongs_to_node
from slackwater.tide.model.roles import Role
from slackwater.tide.planner import plan_tide
from slackwater.tide.state.context import index_pods
from slackwater.tide.state.node_pods import EvictionBlockers

BLOCKERS_SHOWN = 5
EVICTABLE = "evictable"
_EVICT_SOLE_REPLICAS = "evictSoleReplicas"
_COVERS_NO_POD = PodRule(namespaces=())

# A cluster's size is its pods, plus this for each node.
_PODS_PER_NODE = 10
_LARGEST_CLUSTER = 1000
"""Up to this size, all the plans together take about a second."""
_WORK_IN_DETAIL = 1_000_000
"""The size times the number of changes that are tried."""
_WORK_FOR_ENTRIES = 20_000
"""The size times the number of `evictable` entries that are tried together. A single one takes no further plan."""
_MOST_ENTRIES = 20


class _Change(NamedTuple):
    setting: str
    lines: tuple[str, ...]
    apply: Callable[[GuardRails], GuardRails]
    pools: Sequence[str]
    """Those that it may help."""
    entries: Sequence[str] = ()
    """For `evictable`, the most promising first."""


def advised(plan: Plan, declaration: Declaration, snapshot: Snapshot, *, detail: bool = False) -> Plan:
    """Return the plan with remedies in its pools' outlooks."""
    clusters = dict(plan.clusters)
    for cluster in declaration.clusters:
        if state := snapshot.reachable.get(cluster.name):
            planned = clusters[cluster.name]
            pools = Adviser(declaration, cluster, state, plan.now).with_remedies(planned.pools, detail=detail)
            clusters[cluster.name] = replace(planned, pools=pools)
    return replace(plan, clusters=clusters)


def blockers_shown(outlook: Outlook, *, detail: bool) -> Sequence[Blocker]:
    return outlook.blockers if detail else outlook.blockers[:BLOCKERS_SHOWN]


@dataclass
class Adviser:
    declaration: Declaration
    cluster: Cluster
    state: ClusterState
    now: datetime

    def plan(self, edit: Callable[[GuardRails], GuardRails] = lambda rails: rails) -> dict[str, PoolPlan]:
        """Plan the pools as `slackwater plan` would after the edit."""
        # Like an edit under `tide`, it applies to every pool. Pools that share pods compete for the same room.
        pools = tuple(replace(pool, rails=edit(pool.rails)) for pool in self.cluster.pools)
        cluster = replace(self.cluster, pools=pools)
        budgeted = Part.TIDE not in self.declaration.observe_only
        return plan_tide(cluster, self.state, stack=self.declaration.stack, now=self.now, budgeted=budgeted)

    def with_remedies(self, plans: Mapping[str, PoolPlan], *, detail: bool) -> dict[str, PoolPlan]:
        """A large cluster gets remedies only with `detail`, and the largest get only the first few changes tried."""
        outlooks = {name: plan.outlook for name, plan in plans.items() if plan.outlook}
        held = {name: outlook for name, outlook in outlooks.items() if outlook.idle > outlook.lendable}
        size = len(self.state.pods) + _PODS_PER_NODE * len(self.state.nodes)
        if not held or (size > _LARGEST_CLUSTER and not detail):
            return dict(plans)
        most_entries = min(max(_WORK_FOR_ENTRIES // (size * len(held)), 1), _MOST_ENTRIES)
        changes = [
            *self._evictions(held, detail=detail, most=most_entries),
            *_guard_rails(self.state, {name: plans[name] for name in held}, self.now),
        ]
        remedies: dict[str, list[Remedy]] = {name: [] for name in held}
        for change in changes[: max(_WORK_IN_DETAIL // size, 1)]:
            after = self.plan(change.apply)
            for name in change.pools:
                if remedy := self._checked(change, plans[name], after[name]):
                    remedies[name].append(remedy)
        outlooks |= {name: replace(outlook, remedies=tuple(remedies[name])) for name, outlook in held.items()}
        return {name: replace(plan, outlook=outlooks.get(name)) for name, plan in plans.items()}

    def _checked(self, change: _Change, before: PoolPlan, after: PoolPlan) -> Remedy | None:
        if change.entries and _lendable(after) > _lendable(before):
            change, after = self._without_needless_entries(change, after)
            if not self._is_due_to_entries(before, after):
                return None
        remedy = _remedy(change, before.outlook, after.outlook) if before.outlook else None
        policy = self.declaration.policy
        if remedy and policy.max_lent_share and "lent-share-ceiling" not in policy.advisory:
            remedy = replace(
                remedy, passes_ceiling=_lendable(after) > policy.max_lent_share.rounded_down(len(after.nodes))
            )
        lifts_holds = change.setting in (EVICTABLE, _EVICT_SOLE_REPLICAS)
        if remedy and lifts_holds and (down := self._taken_down_by(change)):
            return replace(remedy, will_be_down=down)
        return remedy

    def _evictions(self, outlooks: Mapping[str, Outlook], *, detail: bool, most: int) -> Iterator[_Change]:
        for name, outlook in outlooks.items():
            if entries := _promising_entries(outlook, detail=detail)[:most]:
                yield self._evicting(entries, name)

    def _evicting(self, entries: Sequence[str], pool_name: str) -> _Change:
        rules = tuple(map(read_pod_rule, entries))
        lines = [f"{EVICTABLE}:"]
        if any(pool.name == pool_name and pool.rails.evictable for pool in self.cluster.pools):
            lines.append("  # Add these to the list that the pool has now, which may be in its own settings.")
        lines += (f"  - {entry}" for entry in entries)
        return _Change(EVICTABLE, tuple(lines), _adding(rules), [pool_name], entries)

    def _without_needless_entries(self, change: _Change, after: PoolPlan) -> tuple[_Change, PoolPlan]:
        """Drop entries until the plan lends less without any one of the rest."""
        (name,) = change.pools
        unchecked = list(change.entries)
        while unchecked and len(change.entries) > 1:
            entry = unchecked.pop()
            shorter = self._evicting([other for other in change.entries if other != entry], name)
            without = self.plan(shorter.apply)[name]
            if _lendable(without) >= _lendable(after):
                change = shorter
                after = without
                # The search is not exact, so what it needed in the longer list is checked again, last.
                unchecked = [other for other in change.entries if other not in unchecked] + unchecked
        return change, after

    def _is_due_to_entries(self, before: PoolPlan, after: PoolPlan) -> bool:
        """Any edit at all lets a settled pool be drained again, so there the entries must do more than that."""
        if not any(held.reason.startswith(AT_REST) for held in before.held):
            return True
        unsettled = self.plan(_adding((_COVERS_NO_POD,)))[before.goal.pool.name]
        return _lendable(after) > _lendable(unsettled)

    def _taken_down_by(self, change: _Change) -> tuple[str, ...]:
        """Look at every pod of every pool, since the change outlasts this plan and may cover more than it was for."""
        disruptions = self._holds.disruptions
        down = set()
        for pool in self.cluster.pools:
            nodes = {node.name for node in self.state.nodes_with(pool.node_selector)}
            before = pool.rails.at(self.now)
            after = change.apply(pool.rails).at(self.now)
            for group in self.state.pod_groups:
                pod = group.example
                if pod.metadata.deletion_timestamp or not disruptions.takes_down(pod):
                    continue
                is_online = not (belongs_to_node(pod) or is_offline(pod, pool.keys))
                if is_online and group.on(nodes) and self._is_let_go(pod, before, after):
                    down.add(str(disruptions.owners.name_of(pod)))
        return tuple(sorted(down))

    def _is_let_go(self, pod: Pod, before: GuardRails, after: GuardRails) -> bool:
        hold = self._holds.of_evicted(pod, after)
        return not (hold and hold.lasting) and hold != self._holds.of_evicted(pod, before)

    @cached_property
    def _holds(self) -> EvictionBlockers:
        pod_index = index_pods(self.state)
        # As for a started drain, a budget that allows nothing just now hides no other hold.
        return EvictionBlockers(self.state, pod_index, now=self.now, started=True, owners=pod_index.owners)


def _lendable(plan: PoolPlan) -> int:
    return plan.outlook.lendable if plan.outlook else 0


def _remedy(change: _Change, before: Outlook, after: Outlook | None) -> Remedy | None:
    if after is None or after.lendable <= before.lendable:
        return None
    gpus = max(after.lendable_gpus - before.lendable_gpus, 0)
    return Remedy(setting=change.setting, lines=change.lines, frees=after.lendable - before.lendable, gpus=gpus)


def _adding(rules: tuple[PodRule, ...]) -> Callable[[GuardRails], GuardRails]:
    return lambda rails: replace(rails, evictable=rails.evictable + rules)


def _promising_entries(outlook: Outlook, *, detail: bool) -> list[str]:
    """Leave out a workload whose every node would stay held by one that no entry can help."""
    stay_held = {node for blocker in outlook.blockers if not blocker.evictable for node in blocker.nodes}
    blockers = [
        blocker for blocker in blockers_shown(outlook, detail=detail) if not stay_held.issuperset(blocker.nodes)
    ]
    blockers.sort(key=lambda blocker: -blocker.frees)
    return list(dict.fromkeys(blocker.evictable for blocker in blockers if blocker.evictable))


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
    yield from lifted(_EVICT_SOLE_REPLICAS, "true", has_sole_replicas, evict_sole_replicas=True)
    yield from lifted("cooldown", "0s", lambda name: has_cooled and rails[name].cooldown, cooldown=0.0)
    yield from lifted("headroom", "0%", lambda name: rails[name].headroom.amount, headroom=Share(0, percent=True))
    yield from lifted("forecast", "false", lambda name: plans[name].rise, forecast=None)
    yield from lifted("minOnlineNodes", "0", is_near_minimum, min_online_nodes=0)
