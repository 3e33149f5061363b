"""The annotations that record a node's role and a running drain's fence, and the pools that they name."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from slackwater.declaration.pools import Pool, PoolKeys
from slackwater.kube.marks import Mark
from slackwater.kube.nodes import Node
from slackwater.kube.objects import PREFIX, Time
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import Taint
from slackwater.tide.model.roles import POOL_LABEL, Role, labelled_role
from slackwater.value import Value

MARK = f"{PREFIX}tide"
"""The annotation that holds a `NodeRoleMark`."""
FENCE = f"{PREFIX}fence"
"""The key of the fence's taint, and of the annotation that holds its `Fence`."""
FENCE_TAINT = Taint(key=FENCE, value="true", effect="NoSchedule")


class _PoolRecord(Mark):
    stack: str
    pool: str


class Reclaim(Value, omit_defaults=True):
    at: Time
    frees_in: int = 0
    """The seconds that its offline pods could take to stop."""
    on_trial: bool = False
    """A trial reclaim: the planner had a place for a pod, but the pod stayed unschedulable."""


class NodeRoleMark(_PoolRecord):
    """Holds enough to remove what was applied after the manifest has changed or gone."""

    ANNOTATION = MARK

    role: Role
    keys: PoolKeys
    labels: dict[str, str]
    taints: tuple[Taint, ...] = ()
    moved_at: Time | None = None
    online_since: Time | None = None
    """When the node last came back from offline work, or lost pods to a drain in vain. The cooldown runs from here."""
    digest: str = ""
    """The pool's declaration at the last write. A different digest alone is no reason to write."""
    fingerprint: str = msgspec.field(name="situation", default="")
    """Hash of the cluster state expected after this loan. Empty if maxDrainsPerRun limited the plan."""
    reclaim: Reclaim | None = None
    """The last reclaim. Later loans keep it."""
    made_room_at: Time | None = None
    """When online pods were last evicted from it for a waiting pod. That is tried once for each pod."""

    @property
    def last_reclaim(self) -> Reclaim | None:
        """An older mark has no `reclaim` field, and shows one by a move at the start of the node's cooldown."""
        since = self.online_since
        return self.reclaim or (Reclaim(at=since) if since and (self.moved_at or since) >= since else None)


class Fence(_PoolRecord):
    ANNOTATION = FENCE

    to_role: Role
    since: Time


def recorded_owner(node: Node, mark: NodeRoleMark | None) -> tuple[str, str] | None:
    """The stack and pool that the node's mark names, or else its fence."""
    record = mark or Fence.read(node)
    return (record.stack, record.pool) if record else None


def is_fenced(node: Node) -> bool:
    """Whether any part of a fence is there."""
    return FENCE in node.metadata.annotations or any(taint.key == FENCE for taint in node.spec.taints)


def current_role(node: Node, pool: Pool) -> Role | None:
    """The role in the node's mark, even if the labels were edited since. Without a mark, the labels' role."""
    if mark := NodeRoleMark.read(node):
        return mark.role if mark.pool == pool.name or mark.pool in pool.formerly else None
    return labelled_role(node.metadata.labels, pool=pool.name, keys=pool.keys)


def marked_pools(state: ClusterState, *, stack: str) -> list[Pool]:
    """Rebuild the stack's pools from its nodes' marks, without their reserves or guard rails."""
    keys = {mark.pool: mark.keys for node in state.nodes if (mark := NodeRoleMark.read(node)) and mark.stack == stack}
    return [by_its_marks(Pool(name=name, node_selector={}, keys=keys[name])) for name in sorted(keys)]


def by_its_marks(pool: Pool) -> Pool:
    """Make the pool select the nodes that it has now."""
    return replace(pool, node_selector={POOL_LABEL: pool.name})


def has_lost_its_nodes(pool: Pool, state: ClusterState, *, stack: str) -> bool:
    """Its selector matches nothing while nodes carry its mark, which is far more often a typo than a wish."""
    return not state.nodes_with(pool.node_selector) and any(
        each.name == pool.name for each in marked_pools(state, stack=stack)
    )


def lending_pools(state: ClusterState, *, stack: str) -> set[str]:
    """The pools in which the stack has made a node offline."""
    marks = filter(None, map(NodeRoleMark.read, state.nodes))
    return {mark.pool for mark in marks if mark.stack == stack and not mark.role.serves_online}


def compare_with_marks(declared: Sequence[Pool], state: ClusterState, *, stack: str) -> tuple[list[Pool], list[Pool]]:
    """The declared pools, each with the names that it had before, and the pools that have left git."""
    known = {pool.name for pool in declared}
    keys: dict[str, PoolKeys] = {}
    nodes: dict[str, list[Node]] = {}
    for node in state.nodes:
        mark = NodeRoleMark.read(node)
        record = mark or Fence.read(node)
        if record and record.stack == stack and record.pool not in known:
            nodes.setdefault(record.pool, []).append(node)
            keys |= {record.pool: mark.keys} if mark else {}
    renamed = [
        replace(pool, formerly=tuple(name for name in sorted(nodes) if selects_any(pool, nodes[name])))
        for pool in declared
    ]
    return renamed, [Pool(name=name, node_selector={}, keys=keys.get(name, PoolKeys())) for name in sorted(nodes)]


def selects_any(pool: Pool, nodes: Collection[Node]) -> bool:
    return any(has_labels(node.metadata.labels, pool.node_selector) for node in nodes)
