"""What a history of applications is made of."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tests.simulation.histories.model import Brief, Event

CLUSTERS = ("east", "west", "north")
HOST = "hub"
WITHOUT_SSD = CLUSTERS[0]
FAILOVER_SECONDS = 60


@dataclass(frozen=True)
class Member(Brief):
    """An entry of fleet.yaml. Only its cluster stays the same through a rename."""

    cluster: str
    name: str
    context: str


@dataclass(frozen=True)
class Application(Brief):
    """One file of manifests, with one workload and one policy."""

    name: str
    """It stays the same through renames. Each object has it in a label, which means nothing to Slackwater."""
    shape: str
    """`divided`, `duplicated`, `autoscaled`, `singleton` (one replica under Recreate) or `stateful`."""
    release: str
    """The name of its objects."""
    namespace: str
    replicas: int
    parts: tuple[str, ...] = ()
    """The kinds of its other objects."""
    placement: tuple[str, ...] = ()
    """Clusters. If none of them is a member, the policy has no placement."""
    has_one_cluster: bool = False
    is_together: bool = False
    fails_over: bool = False
    migrates: bool = False
    start_seconds: int = 5
    hook_seconds: int = 0
    """How long each of its Helm hooks takes, if it has them."""
    image: int = 1
    settings: int = 1
    secret: int = 1
    job: int = 1
    selector: int = 1
    recreates: bool = False
    needs_ssd: bool = False
    is_adopted: bool = False
    """Helm has installed its Deployment in the first cluster."""
    layout: str = ""
    """`linked` for a folder behind a link, `entry` for one with its own entry, or `ignored` for a decrypted Secret."""
    quirk: str = ""
    """Something that Helm and kubectl accept: `empty key`, `variable twice` or `null value`."""
    flaw: str = ""
    """`bad image`, `failed migration`, or the kind of the object that every API server finds invalid."""

    @property
    def kind(self) -> str:
        return "StatefulSet" if self.shape == "stateful" else "Deployment"

    @property
    def is_divided(self) -> bool:
        return self.shape in ("divided", "singleton")

    @property
    def is_singleton(self) -> bool:
        """It declares one replica in all, under Recreate."""
        is_one = self.replicas == 1 and (self.is_divided or (self.shape == "duplicated" and self.is_in_one_cluster))
        return is_one and (self.recreates or self.shape == "singleton")

    @property
    def is_in_one_cluster(self) -> bool:
        return self.has_one_cluster or (self.is_together and self.shape != "duplicated")

    @property
    def is_anchored(self) -> bool:
        """Its workload has a volume, or is kept together with a custom resource."""
        return self.has_volume or (self.is_together and "Database" in self.parts)

    @property
    def has_volume(self) -> bool:
        return self.shape == "stateful" or "PersistentVolumeClaim" in self.parts


@dataclass(frozen=True)
class Commit:
    """What its author means. A `breakage` spoils the files, and changes nothing of that."""

    members: tuple[Member, ...]
    applications: tuple[Application, ...]
    has_host: bool = False
    has_pool: bool = False
    breakage: str = ""
    broken: str = ""
    """The application whose files have the breakage."""

    def application(self, name: str) -> Application | None:
        return next((application for application in self.applications if application.name == name), None)

    def clusters_for(self, application: Application) -> list[str]:
        """Return those that its policy allows."""
        members = [member.cluster for member in self.members]
        return [cluster for cluster in members if cluster in application.placement] or members


@dataclass(frozen=True)
class History:
    subject: ClassVar[str] = "applications"

    seed: int
    members: tuple[str, ...]
    workloads: tuple[Application, ...]
    has_host: bool
    has_pool: bool
    driver: str
    """`watch`, or `up` for a `slackwater apply --yes` every period."""
    period: float
    seconds: float
    events: tuple[Event, ...] = ()

    @property
    def commit(self) -> Commit:
        members = tuple(Member(cluster, cluster, cluster) for cluster in self.members)
        return Commit(members, self.workloads, self.has_host, self.has_pool)

    def setting(self) -> Iterator[str]:
        yield f"members {', '.join(self.members)}" + ", a host" * self.has_host + ", a pool" * self.has_pool
        yield from (f"application {application}" for application in self.workloads)
