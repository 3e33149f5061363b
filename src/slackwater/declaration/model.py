"""A stack as immutable values. They hold no file names or lines, so equal declarations have equal digests."""

from enum import StrEnum

from slackwater.declaration.colocation import DEFAULT_EVICTION_PERCENT, Colocation, MidSource
from slackwater.declaration.policy_settings import PolicySettings
from slackwater.declaration.pools import Pool
from slackwater.declaration.prometheus import Prometheus
from slackwater.declaration.workloads import DeclaredObject
from slackwater.value import Value


class Part(StrEnum):
    """What `observeOnly` can name."""

    TIDE = "tide"
    MID = "mid"
    WORKLOADS = "workloads"
    MEMBERS = "members"


class Cluster(Value):
    name: str
    context: str
    labels: dict[str, str] = {}
    resource_plugins: tuple[str, ...] = ()
    pools: tuple[Pool, ...] = ()
    colocation: Colocation | None = None
    take_over_mid: bool = False
    """Take over the Mid resources from koord-manager."""
    prometheus: Prometheus | None = None
    mid_source: MidSource = MidSource.KOORDLET
    mid_eviction_percent: int = DEFAULT_EVICTION_PERCENT
    """The share of a node's memory above which Mid pods are evicted, if Mid comes from Prometheus."""

    @property
    def has_mid_from_prometheus(self) -> bool:
        return self.colocation is not None and self.mid_source is MidSource.PROMETHEUS


class Declaration(Value):
    """Clusters, pools and objects are sorted by name."""

    stack: str = ""
    clusters: tuple[Cluster, ...]
    host_context: str | None = None
    objects: tuple[DeclaredObject, ...] = ()
    generated: tuple[str, ...] = ()
    """The keys of objects that pods refer to, and that something in the member makes."""
    enable_katalyst_support: bool = True
    cluster_health_check_period: float = 30.0
    """Seconds."""
    policy: PolicySettings = PolicySettings()
    observe_only: tuple[Part, ...] = ()
    """Planned and reported, but never written."""
    only: str = ""
    """The key of the one object that a component plans for by itself. The stack's others are not its business."""

    @property
    def workloads(self) -> list[DeclaredObject]:
        """The objects whose replicas can be divided."""
        return [declared for declared in self.objects if declared.row.is_divided]

    @property
    def can_fail_over(self) -> bool:
        return any(declared.can_fail_over for declared in self.objects)

    @property
    def health_timeout(self) -> float:
        return min(self.cluster_health_check_period / 2, 30.0)


def health_check_period(seconds: float) -> float:
    if seconds < 15:
        raise ValueError(f"the health check period must be at least 15s, not {seconds:g}s")
    return seconds
