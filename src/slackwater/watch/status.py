"""What the watcher knows of itself at one moment. Each part replaces its own value whole, so none is read half made."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from slackwater.kube.state import ClusterState
from slackwater.mid.shortage import Lack
from slackwater.tide.model.marks import NodeRoleMark
from slackwater.tide.model.plan import PoolPlan, Waiting
from slackwater.tide.model.roles import Role
from slackwater.watch.back_off import Failure


@dataclass(frozen=True, kw_only=True)
class PoolStatus:
    nodes: Mapping[Role, int]
    waiting: tuple[Waiting, ...] = ()
    failing: Mapping[str, int] = field(default_factory=dict)
    """By workload, how many of its loans have failed in a row."""


@dataclass(frozen=True, kw_only=True)
class MidStatus:
    short_nodes: Mapping[Lack, int]
    unmeasured_nodes: int


@dataclass(frozen=True, kw_only=True)
class ClusterStatus:
    is_reachable: bool | None = None
    """`None` until the first check has ended."""
    is_paused: bool = False
    seconds_due: float = 0
    """How long a reclaim or a Mid withdrawal has been due, or a check for one has been overdue."""
    pools: Mapping[str, PoolStatus] = field(default_factory=dict)
    """As last read."""
    fences_overdue: Mapping[str, float] = field(default_factory=dict)
    """By pool, the seconds for which a fence has outlived its deadline."""
    mid: MidStatus | None = None
    """Set where Mid comes from Prometheus."""


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    """How the full runs are going."""

    last_success: datetime | None = None
    rejection: str = ""
    """Why the newest declaration is not applied."""
    is_locked: bool = False
    failure: Failure | None = None
    held: tuple[str, ...] = ()
    """The objects whose deletion waits for a reviewed apply."""
    reachable: Mapping[str, bool] = field(default_factory=dict)
    """Every member, as the last plan found it."""


@dataclass(frozen=True, kw_only=True)
class Status:
    is_leader: bool = False
    runs: RunStatus = RunStatus()
    clusters: Mapping[str, ClusterStatus] = field(default_factory=dict)
    """Those with a pool or Mid."""
    credential_expiries: Mapping[str, datetime] = field(default_factory=dict)
    """By context, for the credentials that do not renew."""


def pool_statuses(state: ClusterState, plans: Mapping[str, PoolPlan]) -> dict[str, PoolStatus]:
    counts = Counter((mark.pool, mark.role) for node in state.nodes if (mark := NodeRoleMark.read(node)))
    return {
        pool: PoolStatus(
            nodes={role: counts[pool, role] for role in Role}, waiting=planned.waiting, failing=planned.failing
        )
        for pool, planned in plans.items()
    }
