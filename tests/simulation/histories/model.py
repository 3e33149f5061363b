"""What a history is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

STACK = "prod"
CLUSTER = "east"
ANY = "*"
"""As an event's workload: the one whose pod Slackwater has last written."""


class Brief:
    def __str__(self) -> str:
        changed = (entry.name for entry in fields(self) if getattr(self, entry.name) != entry.default)
        return " ".join(f"{name}={getattr(self, name)}" for name in changed)


@dataclass(frozen=True)
class Node(Brief):
    name: str
    cpu: int = 8
    gpus: int = 0
    gpu_source: str = "plugin"
    """Or `DeviceClass` or `extender`, for GPUs that the node's status does not show."""
    zone: str = "a"
    tier: int = 0
    """The value of a taint that only a toleration with `Gt` gets past."""


@dataclass(frozen=True)
class Workload(Brief):
    """Each has a namespace of its own, with the same name."""

    name: str
    kind: str
    """A controller's kind; or `Batch` or `Mid`, for a Job that runs on lent nodes or on Mid resources."""
    replicas: int
    cpu: float = 1
    gpus: int = 0
    start_seconds: int = 5
    stop_seconds: int = 1
    strategy: tuple[int | str, int | str] | str = ("25%", "25%")
    """A Deployment's maxSurge and maxUnavailable, or `Recreate`. A StatefulSet's may be `OnDelete`."""
    min_ready_seconds: int = 0
    is_ordered: bool = True
    budget: tuple[str, int | str] | None = None
    service_selects_revision: bool = False
    priority: int = 0
    never_preempts: bool = False
    one_for_each_node: bool = False
    zone: str = ""
    node: str = ""
    """The only node that its pods may use."""
    volume: str = ""
    """`network`, `local`, or `missing` for a local volume that nobody has made."""
    tolerates_lent_nodes: bool = False
    has_no_selector: bool = False
    """For `Batch`: it only tolerates lent nodes, and so runs on online ones too."""
    tolerates_tiers: bool = False
    has_pod_level_resources: bool = False
    is_safe_to_evict: bool = False
    is_refused_by_extender: bool = False

    @property
    def is_online(self) -> bool:
        return self.kind not in ("Batch", "Mid")

    @property
    def is_hopeless(self) -> bool:
        """No node would ever take its pods."""
        return self.volume == "missing" or self.is_refused_by_extender


@dataclass(frozen=True)
class Commit(Brief):
    rails: dict[str, Any] = field(default_factory=dict)
    """`tide` in fleet.yaml."""
    pool: str = "general"
    has_mid: bool = False
    has_prometheus: bool = False
    is_broken: bool = False
    violates_policy: bool = False


@dataclass(frozen=True)
class DailyPeak(Brief):
    """A workload has scaled up at this time on each of the last days."""

    workload: str
    usual: int
    replicas: int
    at: int
    seconds: int = 3600


@dataclass(frozen=True)
class Event:
    at: float
    action: str
    """A method of `Events`."""
    arguments: dict[str, Any] = field(default_factory=dict)
    after_pod_write: float | None = None
    """If set, it waits from `at` for Slackwater's next write to an online pod, and then for so many seconds."""

    def __str__(self) -> str:
        return " ".join([self.action, *(f"{name}={value}" for name, value in self.arguments.items())])


@dataclass(frozen=True)
class History:
    subject: ClassVar[str] = "lending"

    seed: int
    nodes: tuple[Node, ...]
    workloads: tuple[Workload, ...]
    commit: Commit
    driver: str
    """`watch`, or `up` for a plain `pulumi up` every period."""
    period: float
    seconds: float
    events: tuple[Event, ...] = ()
    peak: DailyPeak | None = None

    def setting(self) -> Iterator[str]:
        yield f"commit {self.commit}"
        yield from (f"node {node}" for node in self.nodes)
        yield from (f"workload {workload}" for workload in self.workloads)
