"""A pool and its nodes while they are being planned. Each stage records its decisions here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from operator import attrgetter
from weakref import ref

import msgspec

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import Pool, PoolKeys, offline_rank
from slackwater.kube.nodes import Node
from slackwater.kube.pods import Pod
from slackwater.kube.selectors import LabelIndex
from slackwater.text import grouped, listed
from slackwater.tide.model.marks import MARK, NodeRoleMark, Reclaim, current_role, has_room_fence, recorded_owner
from slackwater.tide.model.node_patch import InOrder
from slackwater.tide.model.plan import Outlook, Rise, Waiting
from slackwater.tide.model.roles import POOL_LABEL, Role
from slackwater.tide.state.node_pods import NodePods

_COOLDOWNS_IN_A_SHORT_LOAN = 3


class PoolNode(msgspec.Struct, kw_only=True, eq=False):
    pool_ref: "ref[PoolState]"
    """Weak, because a cycle would keep each plan's pods in the watcher's memory until a full garbage collection."""
    node: Node
    name: str
    index: int
    mark: NodeRoleMark | None
    was_in_order: bool
    """Its labels, taints and mark are just those of the role that it `was` in."""
    was_offline: bool
    has_offline_taint: bool
    lacks_fatal_taint: bool
    """The pool's taint for offline nodes is NoExecute, and the node does not have it."""
    pods: NodePods = msgspec.field(default_factory=NodePods)
    """Filled in when the `PlanningContext` is made."""
    was: Role | None
    """The role before this plan, or `None` if the node is joining the pool."""
    role: Role
    reason: str = ""
    hold: str | None = None
    """Why this plan does not drain it."""
    drained: bool = False
    cleared: bool = False
    """It is online already, and its offline pods are deleted."""
    urgent: bool = False
    on_trial: bool = False
    makes_room: bool = False
    next_loan: bool = False
    fingerprint: str = ""
    """This and the four flags above are explained in `Step`, which they become."""
    evicts: dict[str, str | None] = {}
    tried_for: tuple[str, ...] = ()
    helped: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()
    keeps_room: bool = False
    admits: tuple[str, ...] = ()
    """These five become fields of `Step` too."""
    carries_on: bool = False
    """An earlier run began its drain, so its surged pods stay as they are."""
    keeps_surges: bool = False
    """Its surged pods make room for a waiting pod, and stay as they are too."""
    surges_first: bool = False
    """The pods that make room have no place yet, so none may go before its replacement is ready."""

    @property
    def pool(self) -> "PoolState":
        pool = self.pool_ref()
        assert pool
        return pool

    @property
    def is_online(self) -> bool:
        """As planned so far. The online reserve counts."""
        return self.role.serves_online

    @property
    def needs_no_patch(self) -> bool:
        """So it is for most nodes in most plans, which can then skip them."""
        return self.was_in_order and self.role is self.was

    @property
    def is_reclaimed(self) -> bool:
        return self.was_offline and self.role.serves_online

    @property
    def ends_offline_work(self) -> bool:
        return self.cleared or (self.was_offline and self.role.serves_online)

    @property
    def needs_taint(self) -> bool:
        """Offline, but without the pool's NoExecute taint. Adding that deletes pods, so it takes a drain."""
        return self.lacks_fatal_taint and not self.role.serves_online

    @property
    def is_free_to_taint(self) -> bool:
        """Offline with nothing to evict, so that repairing its taint needs no room elsewhere."""
        return not (self.is_online or self.pods.evictions or self.pods.holds)

    @property
    def has_room_fence(self) -> bool:
        return not self.was_in_order and has_room_fence(self.node)

    @property
    def last_reclaim(self) -> Reclaim | None:
        return self.mark.last_reclaim if self.mark else None

    @property
    def devices_to_regain(self) -> list[str]:
        """What an online node had at its last loan, and lists as 0. One with a new device has been reconfigured."""
        had = self.mark.devices if self.mark and not self.was_offline else None
        if not had:
            return []
        devices = self.node.devices
        if any(has_any and not had.get(name) for name, has_any in devices.items()):
            return []
        return sorted(name for name, has_any in devices.items() if had.get(name) and not has_any)

    def rank_of(self, pod: Pod) -> float:
        return offline_rank(pod, self.pool.keys, is_lent=self.was_offline)

    def becomes(self, role: Role, reason: str) -> None:
        self.role, self.reason = role, reason

    def add_reason(self, reason: str) -> None:
        self.reason = f"{self.reason}; {reason}" if self.reason else reason


@dataclass(frozen=True)
class ShortLoans:
    """A run of loans that were each reclaimed soon."""

    count: int
    at: datetime
    """When the last was reclaimed."""
    nodes: int
    """How many nodes came back then."""


@dataclass(kw_only=True, eq=False)
class PoolState:
    declared: Pool
    rails: GuardRails
    """The guard rails in force now, given the open `windows`."""
    windows: list[str]
    pool_nodes: list[PoolNode] = field(default_factory=list)
    leavers: list[Node] = field(default_factory=list)
    """The nodes to release: they were the pool's, and it no longer selects them."""
    selected: int = 0
    """The base of percentages. As in Katalyst, it counts selected nodes that another pool has taken."""
    warnings: list[str] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    frozen: str | None = None
    """Why the pool lends nothing for now."""
    outlook: Outlook | None = None
    rise: Rise | None = None

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def keys(self) -> PoolKeys:
        return self.declared.keys

    @property
    def nodes(self) -> list[Node]:
        return [*(each.node for each in self.pool_nodes), *self.leavers]

    def having(self, *roles: Role) -> list[PoolNode]:
        return [each for each in self.pool_nodes if each.role in roles]

    @property
    def online_reserve(self) -> int:
        return min(self.declared.reserve_online.rounded_up(self.selected), len(self.pool_nodes))

    @property
    def offline_reserve(self) -> int:
        wanted = self.declared.reserve_offline.rounded_down(self.selected)
        return min(wanted, len(self.pool_nodes) - self.online_reserve)

    @property
    def min_online(self) -> int:
        return min(self.rails.min_online_nodes, len(self.pool_nodes) - self.online_reserve - self.offline_reserve)

    @property
    def drain_budget(self) -> int:
        return self.rails.max_drains_per_run.rounded_up(len(self.pool_nodes))

    @cached_property
    def short_loans(self) -> ShortLoans | None:
        """`None` unless the pool's last reclaim came soon after a loan."""
        latest = max(self._reclaims, key=attrgetter("at"), default=None)
        if latest is None or not latest.short_loans:
            return None
        began = latest.at - timedelta(seconds=self.rails.cooldown)
        together = [reclaim for reclaim in self._reclaims if reclaim.at >= began and reclaim.short_loans]
        return ShortLoans(latest.short_loans, latest.at, len(together))

    def count_short_loans(self, now: datetime) -> int:
        """Return what `short_loans` would count after a reclaim at this moment."""
        lent = (node.mark for node in self.pool_nodes if node.was is Role.OFFLINE)
        lent_at = max((mark.moved_at for mark in lent if mark and mark.moved_at), default=None)
        reclaimed_at = max((reclaim.at for reclaim in self._reclaims), default=None)
        count = self.short_loans.count if self.short_loans else 0
        cooldown = timedelta(seconds=self.rails.cooldown)
        if lent_at is None or (reclaimed_at and lent_at <= reclaimed_at):
            # Nothing was lent since the last reclaim, so one that follows it closely is part of the same rise.
            return count if reclaimed_at and now - reclaimed_at < cooldown else 0
        return count + 1 if now - lent_at < _COOLDOWNS_IN_A_SHORT_LOAN * cooldown else 0

    @cached_property
    def _reclaims(self) -> list[Reclaim]:
        """A trial says nothing of demand."""
        return [reclaim for node in self.pool_nodes if (reclaim := node.last_reclaim) and not reclaim.on_trial]

    def rail(self, key: str, value: object) -> str:
        """Name a guard rail in a message, with the window that sets it."""
        windows = [each for each in self.declared.rails.windows if each.name in self.windows and key in each.overrides]
        return f"{key} ({value}, in the window {windows[-1].name})" if windows else f"{key} ({value})"


class PoolReader:
    """Reads a cluster's nodes once, for any number of pools."""

    def __init__(self, nodes: Sequence[Node], *, stack: str, now: datetime) -> None:
        self._nodes, self._stack, self._now = nodes, stack, now
        self._labels = LabelIndex(nodes)
        self._marks = list(map(NodeRoleMark.read, nodes))
        self._owners = [_owner(node, mark, stack=stack) for node, mark in zip(nodes, self._marks, strict=True)]
        self._owned = grouped(zip(self._owners, range(len(nodes)), strict=True))

    def read(self, declared: Pool, *, removed: bool = False) -> PoolState:
        """Find the pool's nodes. One that joins starts online, which evicts nothing."""
        stack, selected = self._stack, [] if removed else self._labels.having(declared.node_selector)
        windows = [window.name for window in declared.rails.open_windows(self._now)]
        pool = PoolState(declared=declared, rails=declared.rails.at(self._now), windows=windows, selected=len(selected))
        taken: dict[str, list[str]] = {}
        is_in_order, taint, pool_ref = InOrder(declared, stack=stack), declared.keys.evict_online_taint, ref(pool)
        for index in selected:
            node, mark, owner = self._nodes[index], self._marks[index], self._owners[index]
            if _may_take(owner, declared, stack=stack):
                was = mark.role if mark else current_role(node, declared)
                has_taint = taint in node.spec.taints
                pool_node = PoolNode(
                    pool_ref=pool_ref,
                    node=node,
                    name=node.metadata.name,
                    index=index,
                    mark=mark,
                    was=was,
                    was_in_order=mark is not None and is_in_order(node, mark),
                    was_offline=was is not None and not was.serves_online,
                    has_offline_taint=has_taint,
                    lacks_fatal_taint=taint.effect == "NoExecute" and not has_taint,
                    role=was or Role.ONLINE,
                    reason="" if was else "it matches the pool's nodeSelector",
                )
                pool.pool_nodes.append(pool_node)
            elif owner:
                whose = f"the pool {owner[1]}" if owner[0] == stack else f"the stack {owner[0]} (annotation {MARK})"
                taken.setdefault(whose, []).append(node.name)
        leaving = set(self._owned.get((stack, declared.name), ())).difference(selected)
        pool.leavers = [self._nodes[index] for index in sorted(leaving)]
        pool.warnings += [f"not taken, as they belong to {whose}: {listed(names)}" for whose, names in taken.items()]
        if not (removed or pool.selected):
            pool.warnings.append(f"the nodeSelector of the pool {declared.name} matches no node")
        return pool


def read_pool_state(declared: Pool, nodes: Sequence[Node], *, stack: str, now: datetime) -> PoolState:
    """Read a single pool. Several should share a `PoolReader`."""
    return PoolReader(nodes, stack=stack, now=now).read(declared)


def belongs_elsewhere(node: Node, pool: Pool, *, stack: str) -> bool:
    return not _may_take(_owner(node, NodeRoleMark.read(node), stack=stack), pool, stack=stack)


def _may_take(owner: tuple[str, str] | None, pool: Pool, *, stack: str) -> bool:
    return owner is None or (owner[0] == stack and (owner[1] == pool.name or owner[1] in pool.formerly))


def _owner(node: Node, mark: NodeRoleMark | None, *, stack: str) -> tuple[str, str] | None:
    if owner := recorded_owner(node, mark):
        return owner
    name = node.metadata.labels.get(POOL_LABEL)
    return None if name is None else (stack, name)
