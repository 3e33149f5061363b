"""What the federation planner returns. Goals go into Pulumi's state, so they hold no pods or reasons."""

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from slackwater.changes import Cause, Change, Refusal, Target
from slackwater.kube.hooks import Event
from slackwater.kube.object_kinds import kind_name, short_key
from slackwater.kube.objects import Time
from slackwater.value import Value

PRESENT = "present"
"""The value in a change to `Target.OBJECT`."""
NEW_NAMESPACE = "namespace"
"""The key of the change that creates a workload's namespace."""
COUNT_TOLERANCE = 0.1
"""An autoscaler's count moves all the time. A smaller change takes no update to record, and spoils no saved plan."""


class Resources(Value):
    """A FederatedCluster's `status.resources`."""

    schedulable_nodes: int
    allocatable: dict[str, str]
    available: dict[str, str]


class MemberGoal(Value):
    stack: str
    host: str  # The host's kubeconfig context.
    member: str
    labels: tuple[str, ...] = ()  # The keys of the labels that we own.
    found: dict[str, str] = {}  # Earlier values of those labels and the plugins annotation, to restore.
    ready: bool | None = None  # None while KubeAdmiral's controller maintains the status.
    resources: Resources | None = None
    pending: tuple[str, ...] = ()  # The fields that need a write.


class StandIns(Value):
    """Says that part of a split stands in for replicas that are down or unschedulable."""

    covered: tuple[str, ...]  # The members that have those replicas.
    failed: tuple[str, ...]  # Those of them that have failed over.
    base: dict[str, int]  # The shares without the stand-ins.


class Split(Value):
    """A decision on where a workload's replicas go. Members keep a copy, and the highest serial is the current one."""

    serial: int = 0
    total: int = 0
    basis: str = ""  # A digest of the policy and the pod's requests.
    shares: dict[str, int] = {}  # For each member that is to have the workload.
    receivers: dict[str, int] = {}  # The members that grow while another shrinks, and their earlier counts.
    adopted: tuple[str, ...] = ()  # The members whose copy existed before we managed it.
    stand_ins: StandIns | None = None
    boosts: dict[str, int] = {}
    """The counts that members are raised to, above their shares, to take over from an autoscaled one."""
    stops_first: bool = False
    """Its one replica must never run twice, so it stops in one member before it starts in another."""

    def count_for(self, member: str) -> int:
        return self.boosts.get(member) or self.shares.get(member, 0)

    @property
    def base(self) -> dict[str, int]:
        """The shares without any stand-ins."""
        return self.stand_ins.base if self.stand_ins else self.shares


class Variant(Value, omit_defaults=True):
    """The manifest of the members that some override rules target."""

    members: tuple[str, ...]
    rules: tuple[int, ...]
    manifest: dict[str, Any]
    min_replicas: int | None = None
    """For an autoscaler, the minimum that holds while its workload takes over replicas."""


class ObjectGoal(Value, omit_defaults=True):
    """It holds no digest, since whoever has one can test a guess at a secret value."""

    api_version: str
    kind: str
    namespace: str
    name: str
    manifest: dict[str, Any] = {}
    """Empty once it has left git."""
    variants: tuple[Variant, ...] | None = None
    adopt: bool = False
    members: tuple[str, ...]
    """Those that are to have it, and those that it cannot leave yet."""
    split: Split | None = None
    ignored: tuple[str, ...] = ()  # The fields that keep their live values.
    first_counts: dict[str, int] = {}  # By member, what a whole copy starts with in place of its `spec.replicas`.
    is_exclusive: bool = False  # Its policy has `maxClusters`.
    is_follower: bool = False
    is_watched: bool = False  # A watcher has seen it declared.
    is_held: bool = False  # A watcher has held its deletion back.

    @property
    def kind_name(self) -> str:
        return kind_name(self.api_version, self.kind)

    def manifest_for(self, member: str) -> dict[str, Any]:
        for variant in self.variants or ():
            if member in variant.members:
                return variant.manifest
        return self.manifest


Copy = tuple[str, str]
"""An object's key, and a member."""


class Removal(Value, omit_defaults=True):
    """One live object that may be deleted. A writer removes no other, and may find that this one must wait."""

    member: str
    cluster_id: str
    uid: str
    is_release: bool = False
    """It only loses its mark."""
    after: tuple[Copy, ...] = ()
    """What takes its place, and must be ready first."""
    follows_replicas: bool = False
    """It goes only once its replicas are available in other members."""
    stops_first: bool = False
    """Its one replica must never run twice, so it stops before what takes its place is written."""
    is_rerun: bool = False
    """It is a hook's last run, and goes only when the next is due to start."""


class HookRun(Value):
    key: str
    event: Event
    members: tuple[str, ...]


class Release(Value):
    """An application that has a hook to run."""

    keys: tuple[str, ...]
    before: tuple[HookRun, ...]
    waiting: tuple[Copy, ...]
    """What is written between the hooks."""
    after: tuple[HookRun, ...]

    @property
    def runs(self) -> tuple[HookRun, ...]:
        return self.before + self.after


class Writes(Value, omit_defaults=True):
    """What needs a write now."""

    objects: dict[str, tuple[str, ...]] = {}  # The members, by key.
    removals: dict[str, tuple[Removal, ...]] = {}
    gone: dict[str, ObjectGoal] = {}  # The objects that have left git, and that `removals` takes from every member.
    started: tuple[str, ...] = ()  # The workloads that get a new split.
    trials: tuple[tuple[str, ...], ...] = ()  # The keys that change together, for each application.
    refused: tuple[str, ...] = ()  # Those of the `trials` that the plan has already found to be wrong.
    routes: dict[str, dict[str, tuple[Copy, ...]]] = {}  # By key, each `ObjectPlan.after`.
    releases: tuple[Release, ...] = ()
    inventories: tuple[str, ...] = ()
    unreachable: tuple[str, ...] = ()

    @property
    def is_due(self) -> bool:
        return bool(self.objects or self.removals or self.releases or self.inventories)


class Address(Value):
    """How to find a member again once it has left fleet.yaml."""

    context: str
    cluster_id: str = ""


class Roster(Value, omit_defaults=True):
    """What each member's inventory says of all members."""

    members: dict[str, Address] = {}
    serial: int = 0
    """Rises when `members` changes, since a member that was down has an older copy."""
    outages: dict[str, Time] = {}
    """When each member was first found to be down."""
    counts: dict[str, dict[str, int]] = {}
    """By key and member, the last count of an autoscaled workload that can fail over."""


class ApplicationsGoal(Value):
    """A stack's objects, which one writer applies in the order in which they need each other."""

    stack: str
    only: str = ""
    roster: Roster = Roster()
    departed: tuple[str, ...] = ()
    """The members of the roster that have left fleet.yaml."""
    objects: dict[str, ObjectGoal] = {}
    pending: Writes | None = None
    inherited: "ApplicationsGoal | None" = None
    """What other resources of the state hand over to this one."""


class MemberPatch(Value):
    """The labels and annotations that we own on a FederatedCluster."""

    uid: str
    labels: dict[str, str]
    annotations: dict[str, str]


class MemberPlan(Value):
    resources: Resources | None  # None for an unreachable member.
    plugins: dict[str, dict[str, str]] = {}  # Each plugin's part of `resources`.
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()
    patch: MemberPatch | None = None
    goal: MemberGoal | None = None


class Objection(Value):
    """Why one member fails one filter."""

    filter: str
    reason: str
    evicts: bool = True  # If false, a member that already runs the workload keeps its replicas.


class Reasoning(Value):
    """What `explain` needs beyond the result."""

    total: int = 0
    divided: bool = True
    objections: dict[str, tuple[Objection, ...]] = {}
    figures: dict[str, tuple[int, int]] = {}  # Each member's available and allocatable, in whole units.
    bounds: dict[str, tuple[int, int | None]] = {}  # The policy's minimum and maximum, if it sets either.
    room: dict[str, int] = {}  # How many replicas a member can hold, if that limited its share.
    current: dict[str, int] = {}
    autoscaled: tuple[str, ...] = ()


class SharedChange(Value):
    """One change in several members, since an object may go to hundreds. The change itself names none."""

    change: Change
    members: tuple[str, ...]


class ObjectPlan(Value, omit_defaults=True, dict=True):
    goal: ObjectGoal
    shared_changes: tuple[SharedChange, ...] = ()
    written: tuple[str, ...] = ()
    """The members in which it is applied or scaled."""
    removals: tuple[Removal, ...] = ()
    held: tuple[str, ...] = ()
    """The members from which only a reviewed apply may delete it."""
    removed: bool = False
    """This stack applied it, and git no longer declares it."""
    warnings: tuple[str, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    errors: tuple[str, ...] = ()
    is_refused: bool = False
    """Git changes it, and its errors keep that from being applied."""
    stalled: tuple[str, ...] = ()
    """The members in which its rollout has passed its progress deadline."""
    filtered: dict[str, str] = {}
    method: str = ""
    leaders: tuple[str, ...] = ()  # The workloads that it follows.
    application: int = 0
    due: dict[str, Event] = {}
    """For a hook, the members in which it is to run. Where it cannot, its release waits."""
    after: dict[str, tuple[Copy, ...]] = {}
    """By member, the workloads that must be ready before it is switched to them."""
    after_hooks: tuple[str, ...] = ()
    """The members in which it is written only once its release's first hooks have succeeded."""
    # The rest is set only for a workload whose replicas can be divided.
    split_by: str = ""
    weights: dict[str, int] = {}
    replicas: dict[str, int] = {}  # After all moves.
    has_new_split: bool = False
    reasoning: Reasoning = Reasoning()

    @property
    def is_left_alone(self) -> bool:
        """A split is applied in all members or in none. Any other object's error concerns only some."""
        return self.goal.split is not None and bool(self.refusals or self.errors)

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        """Each member's changes, with the member as their name."""
        changes = (replace(shared.change, name=member) for shared in self.shared_changes for member in shared.members)
        return tuple(sorted(changes, key=attrgetter("name")))

    @property
    def rolls_out(self) -> bool:
        """Whether a manifest that is in place gets new values from git."""
        return any(is_from_git(shared.change) for shared in self.shared_changes)


def is_from_git(change: Change) -> bool:
    return change.target is Target.FIELD and change.cause is Cause.DECLARATION and change.key != NEW_NAMESPACE


class InventoryPlan(Value):
    roster: Roster = Roster()
    departed: tuple[str, ...] = ()
    pending: tuple[str, ...] = ()  # The members whose inventory is out of date.
    unreachable: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()  # Only those that no object's change explains.
    warnings: tuple[str, ...] = ()


def divided(objects: Mapping[str, ObjectPlan]) -> dict[str, ObjectPlan]:
    """Return the plans that have a split, by the names that reports give them."""
    return {short_key(key): planned for key, planned in objects.items() if planned.goal.split is not None}


class FederationPlan(Value):
    members: dict[str, MemberPlan]
    objects: dict[str, ObjectPlan] = {}
    inventory: InventoryPlan = InventoryPlan()

    @property
    def workloads(self) -> dict[str, ObjectPlan]:
        return divided(self.objects)
