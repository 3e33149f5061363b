"""What the tide planner returns. Every value survives a JSON round trip, because plans are saved."""

from datetime import datetime
from enum import StrEnum

import msgspec

from slackwater.changes import Change, Refusal, Target
from slackwater.declaration.pools import Pool
from slackwater.declaration.units import format_duration
from slackwater.text import listed
from slackwater.tide.model.roles import Role
from slackwater.value import Value


class Move(Value):
    """A change of role.

    The two roles are the same where pods are only evicted: for a waiting pod, or so that a node can get its taint.
    """

    node: str
    from_role: Role | None = msgspec.field(name="from")
    to_role: Role | None = msgspec.field(name="to")
    reason: str
    evicts: dict[str, str | None] = {}
    """Each evicted pod, and the node that it was shown to fit on; `None` for an offline pod."""
    replaced: tuple[str, ...] = ()
    """Those of `evicts` that are online and need no place, as their replacements have started."""
    for_spare: bool = False
    """The node is emptied and stays online, for `surviveNodeLoss`."""


class Held(Value, omit_defaults=True):
    node: str
    reason: str
    more: tuple[str, ...] = ()
    """The further pods that hold it, where the reason only counts them."""


class Blocker(Value):
    """A workload whose pods hold nodes."""

    workload: str
    cause: str
    nodes: tuple[str, ...]
    frees: int
    """How many more nodes a simulation could lend with its `evictable` entry, or 0 if it has none."""
    evictable: str | None
    """The entry under `evictable` in fleet.yaml that would lift its holds, where one would."""
    alone: int = 0
    """How many of its nodes nothing else holds."""
    will_be_down: bool = False
    """Evicting its pod takes it down until the replacement is ready."""


class Remedy(Value):
    """A change to fleet.yaml that was planned, and found to let more of the pool be lent."""

    setting: str
    lines: tuple[str, ...]
    """What to write under `tide`, as YAML."""
    frees: int
    gpus: int = 0
    will_be_down: tuple[str, ...] = ()
    """The workloads that only this change lets a loan take down."""
    passes_ceiling: bool = False
    """It would lend more than the policy's `maxLentShare`, and every such plan would be refused."""


class Outlook(Value):
    """How far the pool could go. Both counts include the nodes that are offline already."""

    idle: int
    """The nodes that online work and the guard rails do not need, by the sums of their resources."""
    lendable: int
    """The nodes that can be offline, over however many runs."""
    blockers: tuple[Blocker, ...] = ()
    """Those that would free the most nodes first."""
    idle_gpus: int = 0
    lendable_gpus: int = 0
    remedies: tuple[Remedy, ...] | None = None


class Rise(Value):
    """The forecast: online pods' requests are to rise by no more than this within `lead` seconds."""

    lead: float
    confidence: float
    amounts: dict[str, int] = msgspec.field(name="rise")

    def __str__(self) -> str:
        return f"the forecast for the next {format_duration(self.lead)}, at {self.confidence * 100:g}%,"


class Waiting(Value):
    """Online pods that have waited for minutes, while a pool that could take them has offline or tainted nodes."""

    pods: tuple[str, ...]
    since: datetime
    message: str
    """The scheduler's message."""

    def __str__(self) -> str:
        since = self.since.isoformat(timespec="seconds")
        said = f"; the scheduler says: {self.message}" if self.message else ""
        return f"{listed(self.pods, most=3)} waited since {since}, while nodes are kept for offline work{said}"


class Action(StrEnum):
    """How a node gets to its role. All but `UNFENCE` end in `patch_for`, which also takes off a fence."""

    RECLAIM = "reclaim"
    """Write at once, then delete the `victims` without waiting for budgets. It may be online already."""
    WRITE = "write"
    """Write at once. No pod loses its place."""
    RELEASE = "release"
    """The node leaves the pool: write at once."""
    UNFENCE = "unfence"
    """Take off the fence that an earlier run left, and change nothing else."""
    DRAIN = "drain"
    """Fence, `recheck`, evict, and only then write. Empty nodes too, since a pod may land at any time."""


class Step(Value, omit_defaults=True):
    node: str
    role: Role | None
    """The node's `current_role` when it was planned."""
    action: Action
    tainted: bool = False
    """Whether the node is to have its new role's taint."""
    keep_online_label: bool = False
    """For a release: pods would be stranded without the label that they select."""
    fingerprint: str = msgspec.field(name="situation", default="")
    """For a drain: what goes into the node's mark."""
    urgent: bool = False
    """For a reclaim: online pods wait, so offline pods get no more than `reclaimGrace`."""
    frees_in: int = 0
    on_trial: bool = False
    short_loans: int = 0
    """For a reclaim: these three go into the node's mark."""
    tried_for: tuple[str, ...] = ()
    """For a trial reclaim: the workloads whose pods wait."""
    helped: tuple[str, ...] = ()
    """The workloads for which an earlier trial of the node has turned out to help."""
    lost: tuple[str, ...] = ()
    """For a reclaim: the extended resources that the node has lost while it was lent."""
    victims: tuple[str, ...] = ()
    """For a reclaim or a drain: the pods that it ends. The writer ends no other."""
    next_loan: bool = False
    """The node stays online, and is fenced while others are drained, for a later loan or to stay empty."""
    makes_room: tuple[str, ...] = ()
    """The online pods to evict from a node that stays online, for a waiting pod that can use no other."""
    keeps_room: bool = False
    """The node has its `room_fence`, as other pods would otherwise take the room that waiting pods need."""
    admits: tuple[str, ...] = ()
    """The pods that it is kept for, or that room is made for. Each is given the fence's toleration."""
    blamed: dict[str, int] = {}
    """The workloads whose surges to make room have failed, each with the count of its earlier failures."""
    reattach: bool = False
    """A surged pod here goes back to its ReplicaSet, since its drain has ended or its workload has changed."""
    reason: str = ""
    """Set on a move, for its Event, and where the watcher ends a drain."""


class RolesGoal(Value):
    """What the writer is to do. This becomes Pulumi's inputs."""

    stack: str
    pool: Pool
    roles: dict[str, Role]
    """Every node of the pool once the plan is applied. A node that leaves is absent."""
    pending: tuple[Step, ...] = ()
    """Exactly the nodes that need a write, in the order to act."""

    @property
    def drains(self) -> bool:
        return any(step.action is Action.DRAIN for step in self.pending)

    @property
    def waits_for_pods(self) -> bool:
        """Whether the writer follows pods for a while, which a watcher does from its own cache."""
        return self.drains or any(step.makes_room or step.keeps_room for step in self.pending)


class PoolPlan(Value):
    nodes: dict[str, Role]
    moves: tuple[Move, ...] = ()
    held: tuple[Held, ...] = ()
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()
    waiting: tuple[Waiting, ...] = ()
    failing: dict[str, int] = {}
    """By workload, how many of its loans have failed in a row."""
    outlook: Outlook | None = None
    rise: Rise | None = None
    refusal: Refusal | str | None = None
    """Why nothing may move. It is text only in a plan that an earlier release saved."""
    removed: bool = False
    """Git no longer declares the pool, and its nodes are released."""
    is_reclaim_only: bool = msgspec.field(name="isRetreat", default=False)
    """It only brings nodes back. So no policy rule blocks it, and it is written even where tide is only observed."""
    error: str | None = None
    """What is wrong with the declaration, where that makes the plan reclaim-only."""
    goal: RolesGoal

    @property
    def changed(self) -> bool:
        """Whether a label or taint changes. Marking a node that is already right changes nothing that pods see."""
        return bool(self.moves) or any(change.target is not Target.MARK for change in self.changes)


def is_loan(move: Move) -> bool:
    """The node goes to offline work, from online work or from outside the pool."""
    before, after = move.from_role, move.to_role
    return (before is None or before.serves_online) and after is not None and not after.serves_online


def is_reclaim(move: Move) -> bool:
    before, after = move.from_role, move.to_role
    return before is not None and not before.serves_online and after is not None and after.serves_online


def serves_demand(move: Move) -> bool:
    """A reclaim, or an eviction for waiting pods from a node that is online already."""
    if move.for_spare:
        return False
    return is_reclaim(move) or (move.to_role is not None and move.to_role.serves_online and bool(move.evicts))
