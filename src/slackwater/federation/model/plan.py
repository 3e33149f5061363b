"""What the federation planner returns. Goals go into Pulumi's state, so they hold no pods, times or reasons."""

from typing import Any

from slackwater.changes import Change, Refusal
from slackwater.value import Value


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


class Split(Value):
    """A decision on where a workload's replicas go. Members keep a copy, and the highest serial is the current one."""

    serial: int = 0
    total: int = 0
    basis: str = ""  # A digest of the policy and the pod's requests.
    shares: dict[str, int] = {}  # For each member that is to have the Deployment.
    receivers: dict[str, int] = {}  # The members that grow while another shrinks, and their earlier counts.
    adopted: tuple[str, ...] = ()  # The members whose Deployment existed before we managed it.


class Step(Value):
    """What needs a write in one member."""

    context: str
    deployment: bool = False
    note: bool = False  # The witness's copy of the split.


class WorkloadGoal(Value):
    stack: str
    namespace: str
    name: str
    deployment: dict[str, Any] = {}  # The manifest without spec.replicas. Empty once it has left git.
    digest: str = ""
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


class FederationPlan(Value):
    members: dict[str, MemberPlan]
    workloads: dict[str, WorkloadPlan]
