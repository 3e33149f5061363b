"""Our memory on a node: what was last applied to it, and the fence of a drain under way."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from slackwater.declaration.pools import Pool, PoolKeys
from slackwater.kube.annotations import decode_annotation
from slackwater.kube.nodes import Node
from slackwater.kube.objects import PREFIX
from slackwater.kube.taints import Taint
from slackwater.tide.roles import Role, labelled_role

MARK = f"{PREFIX}tide"
"""The annotation that holds a `Mark`."""
FENCE = f"{PREFIX}fence"
"""The key of the fence's taint, and of the annotation that holds its `Fence`."""
FENCE_TAINT = Taint(key=FENCE, value="true", effect="NoSchedule")


_Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class _Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: Literal[1] = 1
    stack: str
    pool: str

    def encode(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()


class Reclaim(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    at: _Moment
    frees_in: int = 0
    """The seconds that its offline pods could take to stop."""
    on_trial: bool = False
    """It was made for a pod that the planner had a place for, and that the scheduler went on refusing."""


class Mark(_Record, frozen=True, kw_only=True):
    """Holds enough to remove what was applied after the manifest has changed or gone."""

    role: Role
    keys: PoolKeys
    labels: dict[str, str]
    taints: tuple[Taint, ...] = ()
    moved_at: _Moment | None = None
    online_since: _Moment | None = None
    """When the node last came back from offline work, or lost pods to a drain in vain. The cooldown runs from here."""
    digest: str = ""
    """The pool's declaration at the last write. A different digest alone is no reason to write."""
    situation: str = ""
    """On a lent node: the `situation` that the plan which lent it was to leave, unless a drain budget bound it."""
    reclaim: Reclaim | None = None
    """The last one, which later loans keep."""
    made_room_at: _Moment | None = None
    """When online pods were last evicted from it for a waiting pod. That is tried once for each pod."""

    @property
    def last_reclaim(self) -> Reclaim | None:
        """A mark from before `reclaim` shows one by a move at the start of the node's cooldown."""
        since = self.online_since
        return self.reclaim or (Reclaim(at=since) if since and (self.moved_at or since) >= since else None)


class Fence(_Record, frozen=True, kw_only=True):
    to_role: Role
    since: _Moment


def read_mark(node: Node) -> Mark | None:
    """The node's mark. One that cannot be read counts as absent, so the node is taken as it is."""
    return decode_annotation(node.metadata.annotations.get(MARK), Mark)


def read_fence(node: Node) -> Fence | None:
    return decode_annotation(node.metadata.annotations.get(FENCE), Fence)


def recorded_owner(node: Node, mark: Mark | None) -> tuple[str, str] | None:
    """The stack and pool that the node's mark names, or else its fence."""
    record = mark or read_fence(node)
    return (record.stack, record.pool) if record else None


def is_fenced(node: Node) -> bool:
    """Whether any part of a fence is there."""
    return FENCE in node.metadata.annotations or any(taint.key == FENCE for taint in node.spec.taints)


def current_role(node: Node, pool: Pool) -> Role | None:
    """The role last applied, whatever a hand has done to the labels since; without a mark, the labels' role."""
    if mark := read_mark(node):
        return mark.role if mark.pool == pool.name or mark.pool in pool.formerly else None
    return labelled_role(node.metadata.labels, pool=pool.name, keys=pool.keys)
