"""Persistent volumes, their claims and classes, and nodes' attach limits: only what ties a pod to some nodes."""

from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.selectors import NodeSelector

DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


class VolumeNodeAffinity(View, frozen=True, kw_only=True):
    required: NodeSelector | None = None


class CsiSource(View, frozen=True, kw_only=True):
    driver: str = ""


class PersistentVolumeSpec(View, frozen=True, kw_only=True):
    csi: CsiSource | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()


class PersistentVolume(Object, frozen=True, kw_only=True):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()


class ClaimSpec(View, frozen=True, kw_only=True):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()


class Claim(Object, frozen=True, kw_only=True):
    spec: ClaimSpec = ClaimSpec()


class TopologyRequirement(View, frozen=True, kw_only=True):
    key: str
    values: tuple[str, ...] = ()


class Topology(View, frozen=True, kw_only=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True, kw_only=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[Topology, ...] = ()


class AttachLimit(View, frozen=True, kw_only=True):
    count: int | None = None


class CsiDriver(View, frozen=True, kw_only=True):
    name: str
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(View, frozen=True, kw_only=True):
    drivers: tuple[CsiDriver, ...] | None = None


class CsiNode(Object, frozen=True, kw_only=True):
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
