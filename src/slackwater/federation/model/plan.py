"""What the federation planner returns. Goals go into Pulumi's state, so they hold no pods or reasons."""

from datetime import datetime
from typing import Any

from slackwater.changes import Change, Refusal
from slackwater.value import Value

PRESENT = "present"
"""The value in a change to `Target.OBJECT`."""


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
    shares: dict[str, int] = {}  # For each member that is to have the Deployment.
    receivers: dict[str, int] = {}  # The members that grow while another shrinks, and their earlier counts.
    adopted: tuple[str, ...] = ()  # The members whose Deployment existed before we managed it.
    stand_ins: StandIns | None = None

    @property
    def base(self) -> dict[str, int]:
        """The shares without any stand-ins."""
        return self.stand_ins.base if self.stand_ins else self.shares


class Step(Value):
    """What needs a write in one member."""

    context: str
    deployment: bool = False
    note: bool = False  # The witness's copy of the split.


class Variant(Value):
    """The manifest of the members that some override rules target."""

    members: tuple[str, ...]
    rules: tuple[int, ...]
    manifest: dict[str, Any]
    digest: str


def _variant_for(member: str, variants: tuple[Variant, ...] | None) -> Variant | None:
    return next((each for each in variants if member in each.members), None) if variants else None


class WorkloadGoal(Value):
    stack: str
    namespace: str
    name: str
    deployment: dict[str, Any] = {}  # The manifest without spec.replicas. Empty once it has left git.
    digest: str = ""
    variants: tuple[Variant, ...] | None = None
    adopt: bool = False
    replicas: dict[str, int] = {}
    """The split's shares. A writer's result also includes replicas kept for a receiver that is not ready."""
    split: Split = Split()
    witness: str | None = None  # The member that keeps a note of the split, if only one has the Deployment.
    contexts: dict[str, str] = {}
    pending: dict[str, Step] = {}

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def manifest_for(self, member: str) -> tuple[dict[str, Any], str]:
        """Return the member's manifest and its digest."""
        found = _variant_for(member, self.variants)
        return (found.manifest, found.digest) if found else (self.deployment, self.digest)


class ObjectGoal(Value, omit_defaults=True):
    api_version: str
    kind: str
    namespace: str
    name: str
    manifest: dict[str, Any] = {}
    digest: str
    variants: tuple[Variant, ...] | None = None
    adopt: bool = False
    members: tuple[str, ...]
    """Those that are to have it. A writer's result also includes those from which it could not be removed yet."""
    is_exclusive: bool = False  # Its policy has `maxClusters`.
    is_follower: bool = False

    def manifest_for(self, member: str) -> tuple[dict[str, Any], str]:
        """Return the member's manifest and its digest."""
        found = _variant_for(member, self.variants)
        return (found.manifest, found.digest) if found else (self.manifest, self.digest)


class Writes(Value, omit_defaults=True):
    """What needs a write now."""

    objects: dict[str, tuple[str, ...]] = {}  # The members, by key.
    workloads: dict[str, dict[str, Step]] = {}
    inventories: tuple[str, ...] = ()
    unreachable: tuple[str, ...] = ()
    draining: tuple[tuple[str, str], ...] = ()
    """Each member and namespace that a Deployment is leaving, if that has a Pulumi resource of its own."""


class ApplicationsGoal(Value):
    """Many objects and Deployments, which one writer applies in the order in which they need each other."""

    stack: str
    contexts: dict[str, str]
    objects: dict[str, ObjectGoal] = {}
    workloads: dict[str, WorkloadGoal] = {}
    outages: dict[str, datetime] = {}
    pending: Writes | None = None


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
    method: str = ""
    objections: dict[str, tuple[Objection, ...]] = {}
    figures: dict[str, tuple[int, int]] = {}  # Each member's available and allocatable, in whole units.
    bounds: dict[str, tuple[int, int | None]] = {}  # The policy's minimum and maximum, if it sets either.
    room: dict[str, int] = {}  # How many replicas a member can hold, if that limited its share.
    current: dict[str, int] = {}
    autoscaled: tuple[str, ...] = ()


class WorkloadPlan(Value):
    split_by: str
    weights: dict[str, int]
    replicas: dict[str, int]  # After all moves. Only members that are to have the Deployment are listed.
    filtered: dict[str, str]
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    errors: tuple[str, ...] = ()
    removed: bool = False  # This stack applied it, and git no longer declares it.
    goal: WorkloadGoal
    reasoning: Reasoning = Reasoning()

    @property
    def is_left_alone(self) -> bool:
        return bool(self.refusals or self.errors)


class SharedChange(Value):
    """One change in several members, since an object may go to hundreds. The change itself names none."""

    change: Change
    members: tuple[str, ...]


class ObjectPlan(Value, omit_defaults=True):
    goal: ObjectGoal | None  # None once it has left git.
    shared_changes: tuple[SharedChange, ...] = ()
    warnings: tuple[str, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    errors: tuple[str, ...] = ()
    filtered: dict[str, str] = {}
    method: str
    leaders: tuple[str, ...] = ()  # The workloads that it follows.

    @property
    def written(self) -> tuple[str, ...]:
        """The members that need a write."""
        return tuple(sorted({member for each in self.shared_changes for member in each.members}))


class InventoryPlan(Value):
    outages: dict[str, datetime] = {}
    pending: tuple[str, ...] = ()  # The members whose inventory is out of date.
    changes: tuple[Change, ...] = ()  # Only those that no object's change explains.


class FederationPlan(Value):
    members: dict[str, MemberPlan]
    workloads: dict[str, WorkloadPlan]
    objects: dict[str, ObjectPlan] = {}
    inventory: InventoryPlan = InventoryPlan()
