"""The annotations that record a node's role and a running drain's fence, and the pools that they name."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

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
TIME_FOR_THE_NEXT_RUN = timedelta(minutes=10)
"""How long a fence or a surge that one run has left waits for another to carry it on."""
# Well over the longest wait after a failure, so that the next one still counts as being in a row.
_FAILURES_LAST = timedelta(days=3)
TRIALS_LAST = timedelta(days=8)
"""Long enough for a weekly CronJob's next pod to find them."""


class _PoolRecord(Mark):
    stack: str
    pool: str


class Reclaim(Value, omit_defaults=True):
    at: Time
    frees_in: int = 0
    """The seconds that its offline pods could take to stop."""
    on_trial: bool = False
    """A trial reclaim: the planner had a place for a pod, but the pod stayed unschedulable."""
    short_loans: int = 0
    """How many times in a row the pool had reclaimed soon after lending, this time included."""


class Trial(Value, omit_defaults=True):
    """A trial reclaim of one node, for one workload."""

    at: Time
    ended_work: bool = False
    helped: bool = False
    """A full plan has since found a new pod of the workload on the node."""


class Failure(Value):
    """A drain that was given up after it had moved a workload's pods, or because of that workload."""

    count: int
    """How many in a row. A loan that succeeds records 0, which hides the older records on other nodes."""
    at: Time


class Moved(Value, omit_defaults=True):
    """What a drain must remember of a workload whose pods it has begun to move."""

    replicas: int
    """How many were available before. The drain waits until as many are again."""
    deadline: Time
    failures: int = 0
    """How many of its loans had failed in a row before this one."""

    def merged(self, other: "Moved | None") -> "Moved":
        if other is None:
            return self
        return replace(self, replicas=max(self.replicas, other.replicas), deadline=max(self.deadline, other.deadline))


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
    """When online pods were last evicted from it for a waiting pod."""
    failures: dict[str, Failure] = {}
    """By workload. The newest record on any node counts."""
    trials: dict[str, Trial] = {}
    """By workload, the last trial of this node."""
    devices: dict[str, bool] | None = None
    """By extended resource, whether it had any at its last loan, or has been found to have lost it since.

    An older mark has none.
    """

    @property
    def last_reclaim(self) -> Reclaim | None:
        """An older mark has no `reclaim` field, and shows one by a move at the start of the node's cooldown."""
        since = self.online_since
        if self.reclaim or since is None or (self.moved_at or since) < since:
            return self.reclaim
        # A node that joins the pool as its loan is given up has both times too.
        is_given_up = any(failure.at == since for failure in self.failures.values())
        return None if is_given_up else Reclaim(at=since)


class Fence(_PoolRecord):
    ANNOTATION = FENCE

    to_role: Role
    since: Time
    until: Time | None = None
    """If no run has carried the drain on by then, the watcher gives it up."""
    is_spare: bool = False
    """The node is emptied and stays online, for `surviveNodeLoss`."""
    moved: dict[str, Moved] = {}
    """By workload. Each record is written before the first of its pods is moved, so a killed run loses none."""


def recent_failures(marks: Iterable[NodeRoleMark | None], now: datetime) -> dict[str, Failure]:
    """Return each workload's newest record."""
    records = [record for mark in marks if mark and mark.failures for record in mark.failures.items()]
    records.sort(key=lambda record: record[1].at)
    return {workload: failure for workload, failure in records if now - failure.at < _FAILURES_LAST}


def recorded_owner(node: Node, mark: NodeRoleMark | None) -> tuple[str, str] | None:
    """The stack and pool that the node's mark names, or else its fence."""
    record = mark or Fence.read(node)
    return (record.stack, record.pool) if record else None


def is_fenced(node: Node) -> bool:
    """Whether any part of a fence is there."""
    return FENCE in node.metadata.annotations or any(taint.key == FENCE for taint in node.spec.taints)


def room_fence(node: str) -> Taint:
    """The taint that keeps a node's room for the waiting pods that are given its toleration.

    It has no annotation, and whatever ends a drain's fence ends this too. A taint's value has at most 63 characters.
    """
    return Taint(key=FENCE, value=f"waiting-{node[-55:]}", effect="NoSchedule")


def has_room_fence(node: Node) -> bool:
    return room_fence(node.name) in node.spec.taints


def is_draining(node: Node) -> bool:
    """Whether it has a drain's fence, which keeps waiting pods out too."""
    return is_fenced(node) and not has_room_fence(node)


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
    """The pools in which the stack has made a node offline, or has begun to."""
    marks = filter(None, map(NodeRoleMark.read, state.nodes))
    fences = filter(None, map(Fence.read, state.nodes))
    lent = {mark.pool for mark in marks if mark.stack == stack and not mark.role.serves_online}
    return lent | {fence.pool for fence in fences if fence.stack == stack}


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
