"""What the federation planner returns."""

from slackwater.changes import Change
from slackwater.federation.goals import MemberGoal, Resources, Value, WorkloadGoal


class MemberPatch(Value, frozen=True, kw_only=True):
    """The metadata that is ours on a FederatedCluster."""

    uid: str
    labels: dict[str, str]
    annotations: dict[str, str]


class MemberPlan(Value, frozen=True, kw_only=True):
    resources: Resources | None
    """`None` for a member that could not be read."""
    plugins: dict[str, dict[str, str]] = {}
    """What each running plugin adds to `resources`: its totals over the counted nodes."""
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()
    patch: MemberPatch | None = None
    goal: MemberGoal | None = None


class Objection(Value, frozen=True, kw_only=True):
    """One filter's verdict against one member."""

    filter: str
    reason: str
    evicts: bool = True
    """Otherwise a member that already runs the workload keeps what it has."""


class Reasoning(Value, frozen=True, kw_only=True):
    """What `explain` needs beyond the result."""

    total: int = 0
    divided: bool = True
    method: str = ""
    objections: dict[str, tuple[Objection, ...]] = {}
    figures: dict[str, tuple[int, int]] = {}
    """Each member's available and allocatable, in whole units."""
    bounds: dict[str, tuple[int, int | None]] = {}
    """The policy's minimum and maximum, where it sets either."""
    room: dict[str, int] = {}
    """The replicas that a member's nodes can hold, where that limited its share."""
    current: dict[str, int] = {}
    autoscaled: tuple[str, ...] = ()


class WorkloadPlan(Value, frozen=True, kw_only=True):
    split_by: str
    weights: dict[str, int]
    replicas: dict[str, int]
    """Once every move is complete. A member that is not to have the Deployment is left out."""
    filtered: dict[str, str]
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    removed: bool = False
    """This stack applied it, and git no longer declares it."""
    goal: WorkloadGoal
    reasoning: Reasoning = Reasoning()


class FederationPlan(Value, frozen=True, kw_only=True):
    members: dict[str, MemberPlan]
    workloads: dict[str, WorkloadPlan]
