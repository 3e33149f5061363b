"""A pool's plan while it is being made: its members, and what each stage has decided about them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import Pool
from slackwater.kube.nodes import Node
from slackwater.kube.selectors import has_labels
from slackwater.text import listed
from slackwater.tide.model.marks import MARK, NodeRoleMark, Reclaim, current_role, recorded_owner
from slackwater.tide.model.plan import Outlook, Waiting
from slackwater.tide.model.roles import POOL_LABEL, Role


@dataclass(kw_only=True, eq=False)
class PoolNode:
    node: Node
    index: int
    mark: NodeRoleMark | None
    was: Role | None
    role: Role
    reason: str = ""
    hold: str | None = None
    drained: bool = False
    cleared: bool = False
    """It is online already, and its offline pods are ended."""
    urgent: bool = False
    """Pods wait for its room, so its offline pods get no more than `reclaimGrace`."""
    on_trial: bool = False
    makes_room: bool = False
    """It stays online, and the pods in `evicts` leave it for a waiting pod."""
    next_loan: bool = False
    """A later run is to drain it, so this run's evicted pods are kept off it."""
    fingerprint: str = ""
    evicts: dict[str, str | None] = field(default_factory=dict)

    @property
    def is_reclaimed(self) -> bool:
        return self.was is not None and not self.was.serves_online and self.role.serves_online

    @property
    def ends_offline_work(self) -> bool:
        return self.is_reclaimed or self.cleared

    @property
    def last_reclaim(self) -> Reclaim | None:
        return self.mark.last_reclaim if self.mark else None

    def becomes(self, role: Role, reason: str) -> None:
        self.role, self.reason = role, reason


@dataclass(kw_only=True, eq=False)
class PoolState:
    declared: Pool
    rails: GuardRails
    """Those in force now."""
    windows: list[str]
    pool_nodes: list[PoolNode] = field(default_factory=list)
    leavers: list[Node] = field(default_factory=list)
    selected: int = 0
    """The base of percentages. As in Katalyst, it counts selected nodes that another pool has taken."""
    warnings: list[str] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    frozen: str | None = None
    """Why the pool lends nothing for now."""
    outlook: Outlook | None = None

    @property
    def nodes(self) -> list[Node]:
        return [*(pool_node.node for pool_node in self.pool_nodes), *self.leavers]

    def having(self, *roles: Role) -> list[PoolNode]:
        return [pool_node for pool_node in self.pool_nodes if pool_node.role in roles]

    @property
    def online_reserve(self) -> int:
        return min(self.declared.reserve_online.rounded_up(self.selected), len(self.pool_nodes))

    @property
    def offline_reserve(self) -> int:
        return min(
            self.declared.reserve_offline.rounded_down(self.selected), len(self.pool_nodes) - self.online_reserve
        )

    @property
    def min_online(self) -> int:
        return min(self.rails.min_online_nodes, len(self.pool_nodes) - self.online_reserve - self.offline_reserve)

    @property
    def drain_budget(self) -> int:
        return self.rails.max_drains_per_run.rounded_up(len(self.pool_nodes))

    def rail(self, key: str, value: object) -> str:
        """A guard rail as a reason names it."""
        windows = [
            window.name
            for window in self.declared.rails.windows
            if window.name in self.windows and key in window.overrides
        ]
        return f"{key} ({value}, in the window {windows[-1]})" if windows else f"{key} ({value})"


def read_pool_state(
    declared: Pool, nodes: Sequence[Node], *, stack: str, now: datetime, removed: bool = False
) -> PoolState:
    """Find the pool's nodes. One that joins starts online, which costs no pod its place."""
    windows = [window.name for window in declared.rails.open_windows(now)]
    pool = PoolState(declared=declared, rails=declared.rails.at(now), windows=windows)
    taken: dict[str, list[str]] = {}
    for index, node in enumerate(nodes):
        mark = NodeRoleMark.read(node)
        owner = _owner(node, mark, stack=stack)
        if not removed and has_labels(node.metadata.labels, declared.node_selector):
            pool.selected += 1
            if _may_take(owner, declared, stack=stack):
                was = current_role(node, declared)
                reason = "" if was else "it matches the pool's nodeSelector"
                pool_node = PoolNode(node=node, index=index, mark=mark, was=was, role=was or Role.ONLINE, reason=reason)
                pool.pool_nodes.append(pool_node)
            elif owner:
                whose = f"the pool {owner[1]}" if owner[0] == stack else f"the stack {owner[0]} (annotation {MARK})"
                taken.setdefault(whose, []).append(node.name)
        elif owner == (stack, declared.name):
            pool.leavers.append(node)
    pool.warnings += [f"not taken, as they belong to {whose}: {listed(names)}" for whose, names in taken.items()]
    if not (removed or pool.selected):
        pool.warnings.append(f"the nodeSelector of the pool {declared.name} matches no node")
    return pool


def belongs_elsewhere(node: Node, pool: Pool, *, stack: str) -> bool:
    return not _may_take(_owner(node, NodeRoleMark.read(node), stack=stack), pool, stack=stack)


def _may_take(owner: tuple[str, str] | None, pool: Pool, *, stack: str) -> bool:
    return owner is None or (owner[0] == stack and (owner[1] == pool.name or owner[1] in pool.formerly))


def _owner(node: Node, mark: NodeRoleMark | None, *, stack: str) -> tuple[str, str] | None:
    if owner := recorded_owner(node, mark):
        return owner
    name = node.metadata.labels.get(POOL_LABEL)
    return None if name is None else (stack, name)
