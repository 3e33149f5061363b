"""Views of PodDisruptionBudgets, Leases, and the storage objects that tie a pod to some nodes."""

from datetime import datetime

from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.quantity import Quantities
from slackwater.kube.selectors import LabelSelector, NodeSelector

DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
OUR_NAMESPACE = "kube-system"
"""Slackwater's Leases are here, beside those of Kubernetes' controllers, because every cluster has it."""


class BudgetSpec(View):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(View):
    observed_generation: int | None = None
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class Budget(Object):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    @property
    def needs_scale(self) -> bool:
        """Whether the disruption controller asks each pod's controller how many replicas it wants."""
        return self.spec.max_unavailable is not None or isinstance(self.spec.min_available, str)

    def covers(self, pod: Object) -> bool:
        selector = self.spec.selector
        same_namespace = pod.metadata.namespace == self.metadata.namespace
        return same_namespace and selector is not None and selector.matches(pod.metadata.labels)


BUDGETS = Kind(api_version="policy/v1", name="PodDisruptionBudget", plural="poddisruptionbudgets", view=Budget)


class LeaseSpec(View):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(Object):
    spec: LeaseSpec = LeaseSpec()

    def is_held(self, now: datetime) -> bool:
        spec = self.spec
        if not (spec.holder_identity and spec.renew_time):
            return False
        return now.timestamp() - spec.renew_time.timestamp() <= spec.lease_duration_seconds


def lease_time(moment: datetime) -> str:
    """Format a MicroTime, for which the API server requires exactly six decimals."""
    return moment.isoformat(timespec="microseconds")


LEASES = Kind(
    api_version="coordination.k8s.io/v1",
    name="Lease",
    plural="leases",
    view=Lease,
    # Every node has a lease too.
    field_selector="metadata.namespace!=kube-node-lease",
)


class VolumeNodeAffinity(View):
    required: NodeSelector | None = None


class CsiSource(View):
    driver: str = ""


class ClaimOfVolume(View):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class PersistentVolumeSpec(View):
    csi: CsiSource | None = None
    host_path: View | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    storage_class_name: str = ""
    capacity: Quantities = {}
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    claim_ref: ClaimOfVolume | None = None


class PersistentVolumeStatus(View):
    phase: str = "Available"


class PersistentVolume(Object):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: PersistentVolumeStatus = PersistentVolumeStatus()


class ClaimResources(View):
    requests: Quantities = {}


class ClaimSpec(View):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None


class Claim(Object):
    spec: ClaimSpec = ClaimSpec()


class TopologyRequirement(View):
    key: str
    values: tuple[str, ...] = ()


class Topology(View):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[Topology, ...] = ()


class AttachLimit(View):
    count: int | None = None


class CsiDriver(View):
    name: str
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(View):
    drivers: tuple[CsiDriver, ...] | None = None


class CsiNode(Object):
    spec: CsiNodeSpec = CsiNodeSpec()


VOLUMES = Kind(api_version="v1", name="PersistentVolume", plural="persistentvolumes", view=PersistentVolume)
CLAIMS = Kind(api_version="v1", name="PersistentVolumeClaim", plural="persistentvolumeclaims", view=Claim)
STORAGE_CLASSES = Kind(
    api_version="storage.k8s.io/v1",
    name="StorageClass",
    plural="storageclasses",
    view=StorageClass,
    annotations=(DEFAULT_CLASS,),
)
CSI_NODES = Kind(api_version="storage.k8s.io/v1", name="CSINode", plural="csinodes", view=CsiNode)
